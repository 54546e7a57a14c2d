"""One reading's ratios to its score, and to what each column was expected to be."""

import math

import numpy as np

from streamdet.detection import policy as p
from streamdet.detection import signals as g
from streamdet.detection import state as s
from streamdet.detection.signals import Signals
from streamdet.detection.state import Doubles, Floats
from streamdet.jit import inlined, seldom
from streamdet.jit.lanes import lanes, largest, where

STALE, STALE_AFTER = 0.5, 128  # how far, and over how many readings, a lasting excess sinks


@inlined
def pool(ratios: Floats, peak: Floats) -> None:
    """Each column's largest ratio."""
    # A fault in one column spills into the others in the signals that read them all.
    for signal in range(g.RELATION, g.DENSE + 1):
        most = strongest(ratios[signal])
        for c in lanes(len(peak)):
            ratios[signal, c] = where(abs(ratios[signal, c]) == most, ratios[signal, c], 0)
    for c in lanes(len(peak)):
        highest = abs(ratios[0, c])
        for signal in range(1, g.COUNT):
            highest = max(highest, abs(ratios[signal, c]))
        peak[c] = highest


@inlined
def strongest(ratios: Floats) -> float:
    """The size of the strangest column's."""
    most = np.float32(0)
    for c in lanes(len(ratios)):
        most = max(most, largest(abs(ratios[c])))
    return float(most)


@seldom
def blame(ratios: Floats, peak: Floats, c: int) -> float:
    """A column's part in a score. Agreement between its signals adds to it."""
    total = 0.0
    for signal in range(g.COUNT):
        total += min(abs(ratios[signal, c]), peak[c]) ** 4
    return total


@inlined
def aged(tail: Doubles, score: float, limit: float) -> float:
    """The score as reported: it sinks towards the threshold as an excess lasts, but never to it.

    So the start of a fault outranks its aftermath, and the thousandth reading of an old one.
    """
    excess = math.log(score / limit) if score > limit else 0.0
    reported = limit * math.exp(excess / (1 + STALE * tail[s.STALENESS])) if excess else score
    tail[s.STALENESS] += (excess - tail[s.STALENESS]) / STALE_AFTER
    return reported


@seldom
def _telling(ratios: Floats, c: int) -> int:
    """A column's strongest signal among those that imply a value."""
    best = g.FORECAST
    for signal in range(g.COUNT):
        implies = g.KINDS[signal] == g.POSITION or g.KINDS[signal] == g.DISTANCE
        if implies and abs(ratios[signal, c]) > abs(ratios[best, c]):
            best = signal
    return best


@seldom
def expected(level: float, scale: float, signals: Signals, ratios: Floats, c: int) -> float:
    """What a column should have read, in sensor units."""
    signal, z = _telling(ratios, c), signals.expected[c]
    if g.KINDS[signal] == g.POSITION:
        z = 0.0
    elif g.KINDS[signal] == g.DISTANCE:
        z = signals.values[g.FAST_MEAN, c] - signals.values[signal, c]
    return float(level + z * scale)


@seldom
def apply_rules(
    rules: Doubles, side: Floats, scales: Doubles, signals: Signals, ratios: Floats, peak: Floats
) -> float:
    """Silence the columns whose deviation is not worth an alert, and return their score.

    An excursion keeps the sign that it began with, or the way back from a dip would be a rise.
    """
    ignored = 0.0
    for c in range(len(peak)):
        signal = _telling(ratios, c)
        z = signals.residual[c] if signal == g.FORECAST else signals.values[signal, c]
        off = z * scales[c]
        if peak[c] <= 1:
            side[c] = 0
        elif abs(ratios[g.LEVEL, c]) > 1:
            side[c] = np.sign(ratios[g.LEVEL, c])
        elif side[c] == 0 and not math.isnan(off):
            side[c] = np.sign(off)
        if rules[p.DIRECTION, c] * side[c] < 0 or abs(off) < rules[p.MIN_DEVIATION, c]:
            ignored, peak[c] = max(ignored, peak[c]), min(peak[c], 0.5)
    return ignored
