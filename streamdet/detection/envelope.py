"""The range that each signal has had on a key's normal readings, and how far a reading is past it.

A signal's ratio is its distance from its centre over the range on that side, so 1 is the edge of
what the key has shown. Readings join the range a block at a time; an episode discards its block.
"""

import math

import numpy as np

from streamdet.detection import signals as g
from streamdet.detection import state as s
from streamdet.detection.state import Doubles, Floats
from streamdet.jit import loop

BLOCK = 32  # readings
MEMORIES = tuple(signal.memory for signal in g.SIGNALS)
# tuning
T_PEAK, T_YOUNG, T_WANDER, T_GROW, T_FADE, T_HABIT, T_SLOW = range(7)
T_WEIGHT, T_FLOOR = 10, 40
TUNE = np.zeros(80)
TUNE[:7] = 0.8, 1.0, 2.0, 1.0, 4000, 1.1, 16
TUNE[T_WEIGHT : T_WEIGHT + g.COUNT] = [x.weight for x in g.SIGNALS]
TUNE[T_FLOOR : T_FLOOR + g.COUNT] = [x.floor for x in g.SIGNALS]


@loop
def ratios(envelope: Floats, values: Floats, out: Floats) -> None:
    """Signed, and weighted by head; 0 for a signal that is NaN or has no range yet."""
    centre, up, down = envelope[s.CENTRE], envelope[s.GAIN_UP], envelope[s.GAIN_DOWN]
    for i in range(len(values)):
        distance = values[i] - centre[i]
        ratio = distance * (up[i] if distance > 0 else down[i])
        out[i] = np.float32(0) if math.isnan(ratio) else ratio


@loop
def note(envelope: Floats, values: Floats) -> None:
    """Add a reading's signals to the pending block."""
    top, bottom = envelope[s.BLOCK_TOP], envelope[s.BLOCK_BOTTOM]
    total, count = envelope[s.BLOCK_SUM], envelope[s.BLOCK_COUNT]
    for i in range(len(values)):
        value = values[i]
        if not math.isnan(value):
            first = count[i] == 0
            top[i] = value if first else max(top[i], value)
            bottom[i] = value if first else min(bottom[i], value)
            total[i] = value if first else total[i] + value
            count[i] += 1


@loop
def discard(envelope: Floats) -> None:
    for i in range(envelope.shape[1]):
        envelope[s.BLOCK_COUNT, i] = 0


@loop
def commit(
    envelope: Floats,
    baseline: Floats,
    young: bool,
    fade: float,
    day: float,
    quick: bool,
    tune: Doubles,
) -> None:
    """Take a normal block into the range. `fade` and `day` are numbers of blocks."""
    columns = baseline.shape[1]
    for signal in range(g.COUNT):
        lasts = max(fade, 14 * day) if signal >= g.OFF_DAY else fade
        for i in range(signal * columns, (signal + 1) * columns):
            e = envelope[:, i]
            if e[s.BLOCK_COUNT] == 0:
                continue
            e[s.BLOCKS] += 1
            blocks = e[s.BLOCKS]
            mean = 0.0 if g.KINDS[signal] == g.LOSS else e[s.BLOCK_SUM] / e[s.BLOCK_COUNT]
            if blocks == 1:
                e[s.CENTRE] = e[s.TOP] = e[s.BOTTOM] = mean
            e[s.CENTRE] += (mean - e[s.CENTRE]) / min(blocks, 4 * lasts)
            centre = e[s.CENTRE]
            floor = _floor(baseline, signal, i - signal * columns, tune)
            up, down = max(e[s.TOP] - centre, 0), max(centre - e[s.BOTTOM], 0)
            block_up, block_down = e[s.BLOCK_TOP] - centre, centre - e[s.BLOCK_BOTTOM]
            if not (young or quick) and tune[T_SLOW] <= MEMORIES[signal]:
                # A slow signal's range grows no faster than the key ages, or a ramp would drag it.
                growth = tune[T_GROW] / min(blocks, lasts) + 1 / lasts
                block_up = min(block_up, up + growth * (up + floor))
                block_down = min(block_down, down + growth * (down + floor))
            e[s.TOP] = centre + max(up * (1 - 1 / lasts), block_up)
            e[s.BOTTOM] = centre - max(down * (1 - 1 / lasts), block_down)
            reach = max(block_up, block_down, 0)
            e[s.USUAL] += (reach - e[s.USUAL]) / min(blocks, lasts)
            e[s.BLOCK_COUNT] = 0


@loop
def habituate(
    envelope: Floats, baseline: Floats, values: Floats, limit: float, tune: Doubles
) -> None:
    """Widen the range of the signals that opened an episode, by `limit` times at most.

    What keeps coming back is normal for the key, however rare. One episode changes little.
    """
    columns = baseline.shape[1]
    for i in range(len(values)):
        centre, floor = envelope[s.CENTRE, i], _floor(baseline, i // columns, i % columns, tune)
        up, down = envelope[s.TOP, i] - centre, centre - envelope[s.BOTTOM, i]
        if values[i] > envelope[s.TOP, i]:
            envelope[s.TOP, i] = min(values[i], centre + (up + floor) * limit - floor)
        if values[i] < envelope[s.BOTTOM, i]:
            envelope[s.BOTTOM, i] = max(values[i], centre - (down + floor) * limit + floor)


@loop
def set_gains(envelope: Floats, baseline: Floats, weights: Floats, tune: Doubles) -> None:
    """Work out what turns each signal's distance into its ratio."""
    columns = baseline.shape[1]
    for signal in range(g.COUNT):
        for c in range(columns):
            e = envelope[:, signal * columns + c]
            gain = 0.0
            if e[s.BLOCKS] > 0:
                # Few looks at a signal have not shown its range.
                doubt = tune[T_YOUNG] * max(MEMORIES[signal] / BLOCK, 1) / e[s.BLOCKS]
                if g.KINDS[signal] == g.POSITION or g.RELATION <= signal <= g.DENSE:
                    doubt += tune[T_WANDER] * baseline[s.WANDER, c]
                gain = weights[signal] * tune[T_WEIGHT + signal] / (1 + doubt)
            floor, usual = _floor(baseline, signal, c, tune), e[s.USUAL]
            e[s.GAIN_UP] = gain / _range(e[s.TOP] - e[s.CENTRE] + floor, usual + floor, tune)
            e[s.GAIN_DOWN] = gain / _range(e[s.CENTRE] - e[s.BOTTOM] + floor, usual + floor, tune)


@loop
def _range(widest: float, usual: float, tune: Doubles) -> float:
    """Less than the widest, where that stands far out: it may have been a fault."""
    return widest * min(2 * usual / widest, 1.0) ** (1 - tune[T_PEAK])


@loop
def _floor(baseline: Floats, signal: int, c: int, tune: Doubles) -> float:
    unit = baseline[s.NOISE, c] if g.KINDS[signal] == g.RESIDUAL else 1.0
    return tune[T_FLOOR + signal] * unit


@loop
def rescale(envelope: Floats, c: int, columns: int, shift: float, factor: float) -> None:
    """Convert a column's ranges to new units, in which z becomes (z - shift) * factor."""
    for signal in range(g.COUNT):
        e, kind = envelope[:, signal * columns + c], g.KINDS[signal]
        times = 1.0 if kind == g.LOGARITHM else factor
        plus = math.log(factor) if kind == g.LOGARITHM else 0.0
        if kind == g.POSITION:
            plus = -shift * factor
        for row in range(s.BLOCK_SUM):
            e[row] = e[row] * times + plus
        e[s.BLOCK_SUM] = e[s.BLOCK_SUM] * times + plus * e[s.BLOCK_COUNT]
        e[s.USUAL] *= times
