"""The range that each signal has had on a key's normal readings, and how far a reading is past it.

A signal's ratio is its distance from its centre over the range on that side, so 1 is the edge of
what the key has shown. Readings join the range a block at a time; an episode discards its block.
"""

import math

import numpy as np

from streamdet.detection import signals as g
from streamdet.detection import state as s
from streamdet.detection.state import Floats, State
from streamdet.jit import loop

BLOCK = 32  # readings
FADE = 20_000 / BLOCK  # blocks in which a range that is not renewed falls by a factor of e
CENTRE_MEMORY = 50_000 / BLOCK

# Once a key is grown, its slower means must not follow a ramp into a fault. Their ranges grow as
# age ** GROWTH at most, a step of LEEWAY aside, and their centres move at a share of the pace.
GROWTH, LEEWAY, RELUCTANCE = 0.4, 1.25, 0.3
GROWN = 1024 / BLOCK

INFANCY, INFANT_STEP = 8, 1.6  # for that many blocks, one widens a range that many times at most
HABIT = 1.15  # the most that one episode widens a range by
YOUNG_DOUBT, TRUSTING_DOUBT = 2.0, 0.3  # over the number of looks that a signal has had
FAULT_DISCOUNT = 0.2  # the power of its excess over twice the usual that a range gives up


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
def commit(state: State, slot: int, young: bool, trusting: bool, day: float) -> None:
    """Take a normal block into the ranges. `day` is in readings. A `trusting` key never forgets."""
    envelope, baseline = state.envelope[slot], state.baseline[slot]
    columns = baseline.shape[1]
    for signal in range(g.COUNT):
        lasts = max(FADE, 14 * day / BLOCK) if signal >= g.OFF_DAY else FADE
        keep = 1.0 if trusting else 1 - 1 / lasts
        for c in range(columns):
            e = envelope[:, signal * columns + c]
            if e[s.BLOCK_COUNT] == 0:
                continue
            e[s.BLOCKS] += 1
            blocks = e[s.BLOCKS]
            mean = 0.0 if g.KINDS[signal] == g.LOSS else e[s.BLOCK_SUM] / e[s.BLOCK_COUNT]
            if blocks == 1:
                e[s.CENTRE] = e[s.TOP] = e[s.BOTTOM] = mean
            move, most = (mean - e[s.CENTRE]) / min(blocks, CENTRE_MEMORY), math.inf
            if g.MEAN <= signal <= g.SLOW_MEAN:
                anchor = state.recent[slot, s.ANCHOR + signal - g.MEAN]
                widest = max(e[s.TOP] - e[s.CENTRE], e[s.CENTRE] - e[s.BOTTOM])
                if young or trusting or blocks < GROWN:
                    anchor[c] = widest
                else:
                    grown = min(anchor[c] * (1 + GROWTH / blocks), widest)
                    anchor[c] = max(grown, widest / LEEWAY)
                    most = LEEWAY * anchor[c] + _floor(baseline, signal, c) / blocks
                    move *= RELUCTANCE
                    e[s.TOP] += move
                    e[s.BOTTOM] += move
            if 1 < blocks <= INFANCY and not trusting and baseline[s.WANDER, c] > 0:
                # Little gates a new key's readings, so one wild block must not set a range.
                reach = max(e[s.TOP] - e[s.CENTRE], e[s.CENTRE] - e[s.BOTTOM])
                most = INFANT_STEP * (reach + _floor(baseline, signal, c))
            e[s.CENTRE] = centre = e[s.CENTRE] + move
            up, down = min(e[s.BLOCK_TOP] - centre, most), min(centre - e[s.BLOCK_BOTTOM], most)
            e[s.TOP] = centre + max((e[s.TOP] - centre) * keep, up, 0)
            e[s.BOTTOM] = centre - max((centre - e[s.BOTTOM]) * keep, down, 0)
            e[s.USUAL] += (max(up, down, 0) - e[s.USUAL]) / min(blocks, lasts)
    discard(envelope)


@loop
def habituate(state: State, slot: int, ratios: Floats, limit: float) -> None:
    """Widen the ranges of the signals that began an episode, by a bounded step.

    What keeps coming back is normal for the key, however rare. One episode changes little.
    """
    for signal in range(g.COUNT):
        for c, ratio in enumerate(ratios[signal]):
            if abs(ratio) > limit:
                e = state.envelope[slot, :, signal * ratios.shape[1] + c]
                edge = s.TOP if ratio > 0 else s.BOTTOM
                floor = math.copysign(_floor(state.baseline[slot], signal, c), ratio)
                growth = min((abs(ratio) / limit) ** 0.25, HABIT) - 1
                e[edge] += growth * (e[edge] - e[s.CENTRE] + floor)


@loop
def set_gains(state: State, slot: int, weights: Floats, trusting: bool) -> None:
    """Work out what turns each signal's distance into its ratio.

    Few looks at a signal have not shown its range, nor has a wandering or a constant channel, so
    these count for less. A range far beyond the usual block's may have come from a fault, and is
    drawn in. A `trusting` key takes its ranges as they are.
    """
    baseline = state.baseline[slot]
    columns = baseline.shape[1]
    for signal in range(g.COUNT):
        for c in range(columns):
            e, wander = state.envelope[slot, :, signal * columns + c], baseline[s.WANDER, c]
            looks = e[s.BLOCKS] / max(g.MEMORIES[signal] / BLOCK, 1)
            doubt = YOUNG_DOUBT / looks + g.WANDERING[signal] * wander + (wander == 0)
            gain = weights[signal] / (1 + (TRUSTING_DOUBT / looks if trusting else doubt))
            if state.counts[slot, s.TRIAL] and g.FROM_NETWORKS[signal]:
                gain = 0.0
            floor = _floor(baseline, signal, c)
            for edge, row, side in ((s.TOP, s.GAIN_UP, 1), (s.BOTTOM, s.GAIN_DOWN, -1)):
                widest, usual = abs(e[edge] - e[s.CENTRE]) + floor, 2 * (e[s.USUAL] + floor)
                if widest > usual and not trusting:
                    widest *= (usual / widest) ** FAULT_DISCOUNT
                e[row] = gain / widest if g.SIDES[signal] != -side else 0.0


@loop
def _floor(baseline: Floats, signal: int, c: int) -> float:
    """The smallest range that a signal is held against."""
    return float(g.FLOORS[signal] + g.NOISE_FLOORS[signal] * baseline[s.NOISE, c])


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
