"""One reading's ratios to its score, and to what each column was expected to be."""

import math

import numpy as np

from streamdet.detection import policy as p
from streamdet.detection import signals as g
from streamdet.detection import state as s
from streamdet.detection.signals import Signals
from streamdet.detection.state import Doubles, Floats, State
from streamdet.jit import loop

HUGE = 1e8  # a ratio counts up to this, so that its fourth power fits a float32


@loop
def pool(ratios: Floats, power: Floats) -> None:
    """Each column's sum of fourth powers: the strongest signal leads, and agreement adds to it."""
    # A fault in one column spills into the others in the signals that read them all.
    for signal in range(g.RELATION, g.SLOW_DENSE + 1):
        strongest = np.float32(0)
        for c in range(len(power)):
            strongest = max(strongest, abs(ratios[signal, c]))
        for c in range(len(power)):
            ratios[signal, c] *= abs(ratios[signal, c]) == strongest
    for c in range(len(power)):
        power[c] = 0
    for signal in range(g.COUNT):
        for c in range(len(power)):
            square = min(ratios[signal, c] * ratios[signal, c], np.float32(HUGE**2))
            power[c] += square * square


@loop
def strongest(power: Floats) -> float:
    """The score of the strangest column."""
    most = np.float32(0)
    for column_power in power:
        most = max(most, column_power)
    return math.sqrt(math.sqrt(most))


@loop
def aged(tail: Doubles, score: float, limit: float, tune: Doubles) -> float:
    """The score as reported: it sinks towards the threshold as an excess lasts, but never to it.

    So the start of a fault outranks its aftermath, and the thousandth reading of an old one.
    """
    excess = math.log(score / limit) if score > limit else 0.0
    reported = limit * math.exp(excess / (1 + tune[10] * tail[s.STALENESS])) if excess else score
    tail[s.STALENESS] += (excess - tail[s.STALENESS]) / tune[11]
    return reported


@loop
def deviation(state: State, slot: int, signals: Signals, ratios: Floats, c: int) -> float:
    """Observed less expected, in sensor units, by the strongest signal that implies a value."""
    z, most = signals.residual[c], abs(ratios[g.FORECAST, c])
    for signal in range(g.COUNT):
        if abs(ratios[signal, c]) > most and g.KINDS[signal] in (g.POSITION, g.DISTANCE):
            most = abs(ratios[signal, c])
            z = signals.values[g.LEVEL if g.KINDS[signal] == g.POSITION else signal, c]
    return float(z * state.units[slot, s.SCALE, c])


@loop
def apply_rules(
    state: State, slot: int, rules: Doubles, signals: Signals, ratios: Floats, power: Floats
) -> float:
    """Silence the columns whose deviation is not worth an alert, and return their score.

    An excursion keeps the sign that it began with, or the way back from a dip would be a rise.
    """
    ignored, side = 0.0, state.recent[slot, s.SIDE]
    for c in range(len(power)):
        off = deviation(state, slot, signals, ratios, c)
        if power[c] <= 1:
            side[c] = 0
        elif abs(ratios[g.LEVEL, c]) > 1:
            side[c] = np.sign(ratios[g.LEVEL, c])
        elif side[c] == 0 and not math.isnan(off):
            side[c] = np.sign(off)
        if rules[p.DIRECTION, c] * side[c] < 0 or abs(off) < rules[p.MIN_DEVIATION, c]:
            ignored, power[c] = max(ignored, power[c]), min(power[c], 0.5)
    return math.sqrt(math.sqrt(ignored))
