"""How long a key may pause: learnt from the gaps between its readings and between its arrivals.

A pause is part of a key's rhythm once it has happened twice, so one outage teaches nothing, and
sleeping every night or uploading every hour does. It is forgotten after one to two periods.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streamdet.detection.state import Doubles, Integers, Slots
from streamdet.jit import inlined, loop
from streamdet.records.batch import NO_TIME

SHORTEST = 30e9  # ns
PERIOD = 15 * 86_400e9  # ns: two weekends
FEWEST = 8  # gaps that make a rhythm
MEAN_GAPS, USUAL_PAUSES = 10, 3  # a key may pause for this many of each

# A key's rhythm in the current period, in ns.
SPAN, COUNT = 0, 1  # the sum and number of its gaps
READINGS, ARRIVALS = 2, 4  # each: the longest gap, then the second longest
EARLIER = 6  # the limit that the period before gave
OFF = 7  # 1 while its running condition does not hold
RHYTHM = 8


@loop
def hear(
    rhythms: Doubles, heard: Integers, slots: Slots, time: Integers, off: NDArray[np.bool_]
) -> None:
    """Take readings, each key's in order. `heard` is each key's latest time."""
    for row, slot in enumerate(slots):
        rhythm = rhythms[slot]
        if heard[slot] != NO_TIME and time[row] > heard[slot] and not rhythm[OFF]:
            gap = float(time[row]) - float(heard[slot])
            _rank(rhythm, READINGS, gap)
            rhythm[SPAN] += gap
            rhythm[COUNT] += 1
            if rhythm[SPAN] - rhythm[READINGS] > PERIOD and rhythm[COUNT] >= FEWEST:
                rhythm[EARLIER] = _limit(rhythm)
                for field in range(EARLIER):
                    rhythm[field] = 0
        heard[slot], rhythm[OFF] = time[row], off[row]


@loop
def note_arrivals(rhythms: Doubles, slots: Slots, gaps: Integers) -> None:
    for row, slot in enumerate(slots):
        _rank(rhythms[slot], ARRIVALS, float(gaps[row]))


@loop
def find_limits(rhythms: Doubles, slots: Slots, limits: Doubles) -> None:
    """Infinite for a key that has shown no rhythm yet."""
    for row, slot in enumerate(slots):
        known = rhythms[slot, COUNT] >= FEWEST or rhythms[slot, EARLIER] > 0
        limits[row] = max(_limit(rhythms[slot]), rhythms[slot, EARLIER]) if known else math.inf


@inlined
def _rank(rhythm: Doubles, longest: int, gap: float) -> None:
    rhythm[longest + 1] = max(rhythm[longest + 1], min(rhythm[longest], gap))
    rhythm[longest] = max(rhythm[longest], gap)


@inlined
def _limit(rhythm: Doubles) -> float:
    mean = (rhythm[SPAN] - rhythm[READINGS]) / max(rhythm[COUNT] - 1, 1)
    usual = max(rhythm[READINGS + 1], rhythm[ARRIVALS + 1])
    return max(SHORTEST, MEAN_GAPS * mean, USUAL_PAUSES * usual)
