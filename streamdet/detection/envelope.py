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
T_WEIGHT, T_FLOOR = 20, 40
TUNE = np.zeros(80)
# peak young wander grow fade habit slow wander-bias const usual
TUNE[:10] = 0.8, 1.0, 4.0, 1.0, 4000, 1.3, 16, 2, 0, 2
TUNE[10:15] = 0.5, 128, 0, 1500, 32
TUNE[T_WEIGHT:T_WEIGHT + g.COUNT] = [x.weight for x in g.SIGNALS]
TUNE[T_FLOOR:T_FLOOR + g.COUNT] = [x.floor for x in g.SIGNALS]


@loop
def ratios(envelope: Floats, values: Floats, out: Floats) -> None:
    """Signed, and weighted by head; 0 for a signal that is NaN or has no range yet."""
    centre, up, down = envelope[s.CENTRE], envelope[s.GAIN_UP], envelope[s.GAIN_DOWN]
    for i in range(len(values)):
        distance, rise, fall = values[i] - centre[i], up[i], down[i]
        ratio = distance * (rise if distance > 0 else fall)
        out[i] = np.float32(0) if math.isnan(ratio) else ratio


@loop
def note(envelope: Floats, values: Floats) -> None:
    """Add a reading's signals to the pending block."""
    top, bottom = envelope[s.BLOCK_TOP], envelope[s.BLOCK_BOTTOM]
    total, count = envelope[s.BLOCK_SUM], envelope[s.BLOCK_COUNT]
    for i in range(len(values)):  # three loops, so that each is vectorised; NaN fails every test
        top[i] = values[i] if values[i] > top[i] or count[i] == 0 else top[i]
    for i in range(len(values)):
        bottom[i] = values[i] if values[i] < bottom[i] or count[i] == 0 else bottom[i]
    for i in range(len(values)):
        known = values[i] == values[i]
        total[i] += values[i] if known else np.float32(0)
        count[i] += np.float32(known)


@loop
def discard(envelope: Floats) -> None:
    for i in range(envelope.shape[1]):
        envelope[s.BLOCK_COUNT, i] = envelope[s.BLOCK_SUM, i] = 0


@loop
def commit(envelope: Floats, baseline: Floats, free: bool, fade: float, day: float, tune: Doubles) -> None:
    """Take a normal block into the range. `fade` and `day` are numbers of blocks.

    Unless `free`, a slow signal's range grows no faster than the key ages: a ramp would drag it.
    """
    columns = baseline.shape[1]
    for signal in range(g.COUNT):
        lasts = max(fade, 14 * day) if signal >= g.OFF_DAY else fade
        for c in range(columns):
            e = envelope[:, signal * columns + c]
            if e[s.BLOCK_COUNT] == 0:
                continue
            e[s.BLOCKS] += 1
            blocks = e[s.BLOCKS]
            mean = 0.0 if g.KINDS[signal] == g.LOSS else e[s.BLOCK_SUM] / e[s.BLOCK_COUNT]
            if blocks == 1:
                e[s.CENTRE] = e[s.TOP] = e[s.BOTTOM] = mean
            centre = e[s.CENTRE] + (mean - e[s.CENTRE]) / min(blocks, tune[13])
            up, down = max(e[s.TOP] - centre, 0), max(centre - e[s.BOTTOM], 0)
            block_up, block_down = e[s.BLOCK_TOP] - centre, centre - e[s.BLOCK_BOTTOM]
            if not free and g.MEMORIES[signal] >= tune[6]:
                growth = tune[3] / min(blocks, lasts) + 1 / lasts
                floor = _floor(baseline, signal, c, tune)
                block_up = min(block_up, up + growth * (up + floor))
                block_down = min(block_down, down + growth * (down + floor))
            e[s.CENTRE] = centre
            e[s.TOP] = centre + max(up * (1 - 1 / lasts), block_up)
            e[s.BOTTOM] = centre - max(down * (1 - 1 / lasts), block_down)
            e[s.USUAL] += (max(block_up, block_down, 0) - e[s.USUAL]) / min(blocks, lasts)
    discard(envelope)


@loop
def habituate(envelope: Floats, baseline: Floats, ratios: Floats, limit: float, tune: Doubles) -> None:
    """Widen the range of the signals that began an episode, by a bounded step.

    What keeps coming back is normal for the key, however rare. One episode changes little.
    """
    columns = baseline.shape[1]
    for i in range(len(ratios)):
        growth = min((abs(ratios[i]) / limit) ** 0.25, tune[5]) - 1
        if growth > 0:
            edge = s.TOP if ratios[i] > 0 else s.BOTTOM
            floor = math.copysign(_floor(baseline, i // columns, i % columns, tune), ratios[i])
            envelope[edge, i] += growth * (envelope[edge, i] - envelope[s.CENTRE, i] + floor)


@loop
def set_gains(envelope: Floats, baseline: Floats, weights: Floats, trusted: bool, tune: Doubles) -> None:
    """Work out what turns each signal's distance into its ratio.

    Unless it is `trusted`, a range that stands far beyond the usual block's is drawn in, since it
    may have come from a fault.
    """
    columns = baseline.shape[1]
    for signal in range(g.COUNT):
        for c in range(columns):
            e = envelope[:, signal * columns + c]
            # Few looks at a signal have not shown its range, and a wandering level has none.
            doubt = tune[1] * max(g.MEMORIES[signal] / tune[14], 1) / e[s.BLOCKS]
            if g.KINDS[signal] == g.POSITION or g.RELATION <= signal <= g.SLOW_DENSE:
                doubt += tune[2] * baseline[s.WANDER, c]
            if signal <= g.SLOW_BIAS:
                doubt += tune[7] * baseline[s.WANDER, c]
            if baseline[s.WANDER, c] == 0:
                doubt += tune[8]
            gain = weights[signal] * tune[T_WEIGHT + signal] / (1 + doubt) if e[s.BLOCKS] else 0.0
            floor = _floor(baseline, signal, c, tune)
            for edge, row in ((s.TOP, s.GAIN_UP), (s.BOTTOM, s.GAIN_DOWN)):
                widest, usual = abs(e[edge] - e[s.CENTRE]) + floor, tune[9] * (e[s.USUAL] + floor)
                if widest > usual and not trusted:
                    widest *= (usual / widest) ** (1 - tune[0])
                e[row] = gain / widest
            if signal == g.STEP:  # `noise` sees a rise
                e[s.GAIN_UP] = 0


@loop
def _floor(baseline: Floats, signal: int, c: int, tune: Doubles) -> float:
    unit = baseline[s.NOISE, c] if g.KINDS[signal] == g.RESIDUAL else 1.0
    return tune[T_FLOOR + signal] * unit


@loop
def rescale(envelope: Floats, means: Floats, c: int, shift: float, factor: float) -> None:
    """Convert a column's signals to new units, in which z becomes (z - shift) * factor."""
    for signal in range(g.COUNT):
        e, kind = envelope[:, signal * means.shape[1] + c], g.KINDS[signal]
        times, plus = factor, -shift * factor if kind == g.POSITION else 0.0
        if signal < g.MEANS:
            means[signal, c] = means[signal, c] * times + plus
        if kind == g.LOGARITHM:
            still, centre = g.STILL[signal - g.STEP], e[s.CENTRE]
            for row in range(s.BLOCK_SUM):
                e[row] = math.log(max(math.exp(e[row]) - still, 0) * factor + still)
            times, plus = 1.0, e[s.CENTRE] - centre
        else:
            for row in range(s.BLOCK_SUM):
                e[row] = e[row] * times + plus
        e[s.BLOCK_SUM] = e[s.BLOCK_SUM] * times + plus * e[s.BLOCK_COUNT]
        e[s.USUAL] *= times
