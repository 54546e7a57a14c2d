"""Each key's rolling threshold: the score that its normal peaks pass once in so many readings.

A key keeps a fading histogram of its scores' peaks, to which the model's own histogram is added.
The threshold extends the tail of that sum to the user's budget.
"""

import math

import numpy as np

from streamdet.detection import state as s
from streamdet.detection.state import BINS, Doubles, Floats, State
from streamdet.jit import loop

LOWEST, BIN_WIDTH = 0.5, 0.06  # bin b starts at LOWEST * exp(b * BIN_WIDTH)
TAIL_PEAKS = 16.0  # the fewest peaks that the tail is fitted to
FAULT = 2.0  # an episode that peaks this many times past the threshold is left out of the tail


@loop
def note(tail: Doubles, score: float, share: float) -> None:
    """Count a normal reading; `share` is the part of its channels that were present."""
    tail[s.PEAK] = max(tail[s.PEAK], score)
    tail[s.READINGS] += share
    tail[s.SEEN] += share


@loop
def end_block(tail: Doubles, peaks: Floats) -> None:
    """A block's peak counts if it tops its neighbours': they would have been one incident."""
    if tail[s.RISING] and tail[s.EARLIER_PEAK] > tail[s.PEAK]:
        count(peaks, tail[s.EARLIER_PEAK])
    tail[s.RISING] = tail[s.PEAK] >= tail[s.EARLIER_PEAK]
    tail[s.EARLIER_PEAK], tail[s.PEAK] = tail[s.PEAK], 0.0


@loop
def end_episode(tail: Doubles, peaks: Floats) -> None:
    """An episode that only just passed the threshold was likely one of the budgeted ones."""
    if tail[s.EPISODE_PEAK] < FAULT:
        count(peaks, tail[s.EPISODE_PEAK] * tail[s.THRESHOLD])
    tail[s.THRESHOLD] = tail[s.PEAK] = tail[s.EARLIER_PEAK] = tail[s.RISING] = 0.0


@loop
def count(peaks: Floats, score: float) -> None:
    peaks[min(int(math.log(max(score / LOWEST, 1.0)) / BIN_WIDTH), BINS - 1)] += 1


@loop
def forget(tail: Doubles, peaks: Floats, budget: float) -> None:
    """Keep about the latter half of a key's life, as ranges settle, and at most 50 budgets."""
    memory = min(max(tail[s.SEEN] / 2, 2000.0), max(50 * budget, 10_000.0))
    if tail[s.READINGS] > memory:
        for b in range(BINS):
            peaks[b] *= memory / tail[s.READINGS]
        tail[s.READINGS] = memory


@loop
def current(state: State, slot: int, shared: Floats, shared_readings: float, budget: float) -> float:
    tail = state.tail[slot]
    if tail[s.THRESHOLD] == 0:
        tail[s.THRESHOLD] = _level(tail, state.peaks[slot], shared, shared_readings, budget)
    return float(tail[s.THRESHOLD])


@loop
def _level(
    tail: Doubles, peaks: Floats, shared: Floats, shared_readings: float, budget: float
) -> float:
    """The score passed once in `budget` readings. `shared` is peaks for each reading."""
    borrowed = min(shared_readings, budget)
    borrowed *= borrowed / (borrowed + tail[s.READINGS])
    allowed = (tail[s.READINGS] + borrowed) / budget
    wanted = max(TAIL_PEAKS, 2 * allowed)
    found = total = 0.0
    start = 0.0
    for b in range(BINS - 1, -1, -1):
        mass = peaks[b] + borrowed * shared[b]
        taken = min(mass, wanted - found)
        if taken > 0:
            start = b + 1 - taken / mass
            total += taken * (start + b + 1) / 2
            found += taken
    excess = min((total / found - start) * BIN_WIDTH, 0.25)
    return LOWEST * math.exp(start * BIN_WIDTH + excess * math.log(max(found / allowed, 1.0)))


def generic_peaks() -> Floats:
    """[BINS] peaks for each reading, on a typical healthy stream."""
    edges = LOWEST * np.exp(np.arange(BINS + 1) * BIN_WIDTH)
    return (-np.diff(np.minimum(edges / 1.0, 1e9).clip(1) ** -10.0) / 100).astype(np.float32)
