"""The range that each signal has had on a key's normal readings, and how far a reading is past it.

A signal's ratio is its distance from its centre over the range on that side, so 1 is the edge of
what the key has shown. Readings join the range a block at a time; an episode discards its block.
"""

import math

from streamdet.detection import signals as g
from streamdet.detection import state as s
from streamdet.detection.state import Floats, State
from streamdet.jit import inlined, seldom
from streamdet.jit.lanes import Lane, Values, first, lanes, where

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

_COMMITTED = s.CENTRE, s.TOP, s.BOTTOM, s.USUAL, s.BLOCKS


@inlined
def ratios(envelope: Floats, values: Floats, out: Floats) -> None:
    """Signed, and weighted by head; 0 for a signal that is NaN or has no range yet."""
    for c in lanes(values.shape[1]):
        for signal in range(g.COUNT):
            distance = values[signal, c] - envelope[s.CENTRE, signal, c]
            up, down = envelope[s.GAIN_UP, signal, c], envelope[s.GAIN_DOWN, signal, c]
            ratio = distance * where(distance > 0, up, down)
            out[signal, c] = where(math.isnan(ratio), 0, ratio)


@inlined
def note(envelope: Floats, values: Floats) -> None:
    """Add a reading's signals to the pending block."""
    top, bottom = envelope[s.BLOCK_TOP], envelope[s.BLOCK_BOTTOM]
    total, count = envelope[s.BLOCK_SUM], envelope[s.BLOCK_COUNT]
    for c in lanes(values.shape[1]):
        for signal in range(g.COUNT):
            value, empty = values[signal, c], count[signal, c] == 0
            top[signal, c] = where(empty, value, max(top[signal, c], value))
            bottom[signal, c] = where(empty, value, min(bottom[signal, c], value))
            total[signal, c] += where(math.isnan(value), 0, value)
            count[signal, c] += where(math.isnan(value), 0, 1)


@seldom
def discard(envelope: Floats) -> None:
    for signal in range(g.COUNT):
        for c in lanes(envelope.shape[2]):
            envelope[s.BLOCK_COUNT, signal, c] = envelope[s.BLOCK_SUM, signal, c] = 0


@seldom
def commit(state: State, slot: int, young: bool, trusting: bool, day: float) -> None:
    """Take a normal block into the ranges. `day` is in readings. A `trusting` key never forgets."""
    e, baseline, recent = state.envelope[slot], state.baseline[slot], state.recent[slot]
    for signal in range(g.COUNT):
        lasts = max(FADE, 14 * day / BLOCK) if signal >= g.OFF_DAY else FADE
        keep = 1.0 if trusting else 1 - 1 / lasts
        for c in lanes(e.shape[2]):
            count, blocks = e[s.BLOCK_COUNT, signal, c], e[s.BLOCKS, signal, c] + 1
            mean = where(g.KINDS[signal] == g.LOSS, 0, e[s.BLOCK_SUM, signal, c] / count)
            centre = where(blocks == 1, mean, e[s.CENTRE, signal, c])
            top = where(blocks == 1, mean, e[s.TOP, signal, c])
            bottom = where(blocks == 1, mean, e[s.BOTTOM, signal, c])
            widest, floor = max(top - centre, centre - bottom), _floor(baseline, signal, c)
            move = (mean - centre) / min(blocks, CENTRE_MEMORY)

            # Little gates a new key's readings, so one wild block must not set a range.
            infant = (blocks > 1) & (blocks <= INFANCY) & (baseline[s.WANDER, c] > 0)
            most = where(infant & (not trusting), INFANT_STEP * (widest + floor), math.inf)
            if g.MEAN <= signal <= g.SLOW_MEAN:
                row, grown = (
                    s.ANCHOR + signal - g.MEAN,
                    (blocks >= GROWN) & (not (young or trusting)),
                )
                earned = max(min(recent[row, c] * (1 + GROWTH / blocks), widest), widest / LEEWAY)
                recent[row, c] = where(count > 0, where(grown, earned, widest), recent[row, c])
                most = where(grown, LEEWAY * earned + floor / blocks, most)
                move *= where(grown, RELUCTANCE, 1)
                top, bottom = top + where(grown, move, 0), bottom + where(grown, move, 0)

            centre += move
            up = max(min(e[s.BLOCK_TOP, signal, c] - centre, most), 0)
            down = max(min(centre - e[s.BLOCK_BOTTOM, signal, c], most), 0)
            top = centre + max((top - centre) * keep, up)
            bottom = centre - max((centre - bottom) * keep, down)
            usual = e[s.USUAL, signal, c]
            usual += (max(up, down) - usual) / min(blocks, lasts)
            for index, values in enumerate((centre, top, bottom, usual, blocks)):
                row = _COMMITTED[index]
                e[row, signal, c] = where(count > 0, values, e[row, signal, c])
    discard(e)


@seldom
def habituate(state: State, slot: int, ratios: Floats, limit: float) -> None:
    """Widen the ranges of the signals that began an episode, by a bounded step.

    What keeps coming back is normal for the key, however rare. One episode changes little.
    """
    for signal in range(g.COUNT):
        for c, ratio in enumerate(ratios[signal]):
            if abs(ratio) > limit:
                e = state.envelope[slot, :, signal, c]
                edge = s.TOP if ratio > 0 else s.BOTTOM
                floor = math.copysign(_floor(state.baseline[slot], signal, c), ratio)
                growth = min((abs(ratio) / limit) ** 0.25, HABIT) - 1
                e[edge] += growth * (e[edge] - e[s.CENTRE] + floor)


@seldom
def set_gains(state: State, slot: int, weights: Floats, trusting: bool) -> None:
    """Work out what turns each signal's distance into its ratio.

    Few looks at a signal have not shown its range, nor has a wandering or a constant channel, so
    these count for less. A range far beyond the usual block's may have come from a fault, and is
    drawn in. A `trusting` key takes its ranges as they are.
    """
    e, baseline = state.envelope[slot], state.baseline[slot]
    for signal in range(g.COUNT):
        on_trial = state.counts[slot, s.TRIAL] > 0 and g.FROM_NETWORKS[signal]
        for c in lanes(e.shape[2]):
            wander, floor = baseline[s.WANDER, c], _floor(baseline, signal, c)
            looks = e[s.BLOCKS, signal, c] / max(g.MEMORIES[signal] / BLOCK, 1)
            doubt = YOUNG_DOUBT / looks + g.WANDERING[signal] * wander + where(wander == 0, 1, 0)
            doubt = where(trusting, TRUSTING_DOUBT / looks, doubt)
            gain = where(on_trial, 0, weights[signal] / (1 + doubt))
            usual = 2 * (e[s.USUAL, signal, c] + floor)
            for edge, row, side in ((s.TOP, s.GAIN_UP, 1), (s.BOTTOM, s.GAIN_DOWN, -1)):
                widest = abs(e[edge, signal, c] - e[s.CENTRE, signal, c]) + floor
                if not trusting and first(widest > usual, c) >= 0:
                    widest *= where(widest > usual, usual / widest, 1) ** FAULT_DISCOUNT
                e[row, signal, c] = where(g.SIDES[signal] == -side, 0, gain / widest)


@inlined
def _floor(baseline: Floats, signal: int, c: Lane) -> Values:
    """The smallest range that a signal is held against."""
    return g.FLOORS[signal] + g.NOISE_FLOORS[signal] * baseline[s.NOISE, c]


@seldom
def rescale(envelope: Floats, means: Floats, c: int, shift: float, factor: float) -> None:
    """Convert a column's signals to new units, in which z becomes (z - shift) * factor."""
    for signal in range(g.COUNT):
        e, kind = envelope[:, signal, c], g.KINDS[signal]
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
