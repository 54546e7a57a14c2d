"""Readings to what the networks read: scaled values, windows and window statistics."""

import math
from typing import NamedTuple

import numpy as np

from streamdet.detection import state as s
from streamdet.detection.state import SPANS, Doubles, Floats, Integers, Slots, State
from streamdet.jit import inlined, loop
from streamdet.jit.lanes import Lane, Values, first, lanes, total, where

Z_LIMIT = 1000.0
NETWORK_LIMIT = 10.0  # the networks read z within this
STATISTICS_LIMIT = 6.0  # so that one wild reading does not linger in the slow statistics
FIRST_CHANGE = 6.0  # the z of a constant channel's first change, which gives it a scale
GAP = 5  # a step in time this many times the longest recent one breaks the sequence

# Keys that began together must not all run the window model on the same reading. So a key takes a
# phase from the ups and downs of this many first readings, which neither name nor units change.
PHASED = 8

# A row of statistics is [STATISTICS, columns]; each of the last four kinds has a row for each span.
NOW, MEAN, DEVIATION, HIGH, LOW = 0, 1, 4, 7, 10
STATISTICS = 13


class Observed(NamedTuple):
    """`observe` runs ahead of the judgement, which must read these and not the state they left."""

    scale: Doubles  # [rows, columns] 0 until a channel first changes; NaN until it is first there
    z: Floats  # [rows, columns] NaN where missing
    held: Floats  # [rows, columns] for the forecaster: the last value stands in for a missing one
    previous: Floats  # [rows, 3, columns] before this row: last value, the one before, fast mean
    statistics: Floats  # [rows, STATISTICS, columns]
    age: Integers  # [rows] readings of the key before this one
    unbroken: Integers  # [rows] readings before this one since a gap
    windows: Floats  # [windows, ring, columns] oldest first; NaN where missing
    window_of: Integers  # [rows] the window that ends here, or -1


def observe(state: State, slots: Slots, time: Integers, x: Doubles, stride: int) -> Observed:
    """Advance each row's key by its reading. `x` is [rows, columns] in sensor units."""
    rows, columns = x.shape
    most_windows = min(rows, rows // stride + len(state.counts))
    seen = Observed(
        np.empty((rows, columns)),
        np.empty((rows, columns), np.float32),
        np.empty((rows, columns), np.float32),
        np.empty((rows, 3, columns), np.float32),
        np.empty((rows, STATISTICS, columns), np.float32),
        np.empty(rows, np.int64),
        np.empty(rows, np.int64),
        np.empty((most_windows, *state.ring.shape[1:]), np.float32),
        np.empty(rows, np.int64),
    )
    windows = _observe(state, slots, time, x, stride, seen)
    return seen._replace(windows=seen.windows[:windows])


@loop
def _observe(
    state: State, slots: Slots, time: Integers, x: Doubles, stride: int, seen: Observed
) -> int:
    windows = 0
    length, columns = state.ring.shape[1:]
    for row, slot in enumerate(slots):
        counts, units, recent = state.counts[slot], state.units[slot], state.recent[slot]
        ring, age = state.ring[slot], counts[s.AGE]
        _keep_time(counts, time[row])
        seen.age[row], seen.unbroken[row] = age, counts[s.UNBROKEN]
        for c in lanes(columns):
            seen.z[row, c] = _scaled(units, c, x[row, c])
            seen.scale[row, c] = units[s.SCALE, c]
            z, last, before = seen.z[row, c], recent[s.LAST, c], recent[s.BEFORE_LAST, c]
            ring[age % length, c], missing = z, math.isnan(z)
            if age < PHASED:
                counts[s.PHASE] = (33 * counts[s.PHASE] + int(total(where(z > last, 1, 0)))) % 8191
            seen.previous[row, 0, c], seen.previous[row, 1, c] = last, before
            seen.previous[row, 2, c] = recent[s.MEAN, c]
            recent[s.BEFORE_LAST, c] = where(missing, before, last)
            recent[s.LAST, c] = last = where(missing, last, z)
            seen.held[row, c] = held = clip(last, NETWORK_LIMIT)
            seen.statistics[row, NOW, c] = where(missing, 0, held)
            for span in range(len(SPANS)):
                _summarise(recent, span, age, z, c, seen.statistics[row])
        counts[s.AGE] += 1
        counts[s.UNBROKEN] += 1
        seen.window_of[row] = -1
        due = age >= PHASED and (counts[s.AGE] + counts[s.PHASE]) % stride == 0
        if due and counts[s.UNBROKEN] >= length:
            for t in range(length):
                for c in lanes(columns):
                    z = ring[(age + 1 + t) % length, c]
                    seen.windows[windows, t, c] = clip(z, NETWORK_LIMIT)
            seen.window_of[row] = windows
            windows += 1
    return windows


@inlined
def clip(values: Values, limit: Values) -> Values:
    """NaN stays."""
    return min(max(values, -limit), limit)


@inlined
def _keep_time(counts: Integers, time: int) -> None:
    step, pace = time - counts[s.LAST_TIME], counts[s.PACE]
    counts[s.LAST_TIME] = time
    if counts[s.AGE] > 0:
        if step < 0 or 0 < pace < step // GAP:
            counts[s.UNBROKEN] = 0
            step = 2 * pace  # if such steps keep coming, they are the key's new rhythm
        counts[s.PACE] = max(step, pace - pace // 256)


@inlined
def _scaled(units: Doubles, c: Lane, reading: Values) -> Values:
    """The subtraction is in float64, as a counter's level can be 1e9 times its changes."""
    known = ~math.isnan(reading)
    new = known & math.isnan(units[s.LEVEL, c])
    units[s.LEVEL, c] = level = where(new, reading, units[s.LEVEL, c])
    deviation, scale = reading - level, units[s.SCALE, c]
    if first(new | (known & (scale == 0)), c) >= 0:
        guess = min(abs(deviation), 1e300) / FIRST_CHANGE
        units[s.SCALE, c] = scale = where(new | (known & (scale == 0)), guess, scale)
    return where(scale > 0, clip(deviation / scale, Z_LIMIT), reading - reading)


@inlined
def _summarise(recent: Floats, span: int, age: int, z: Values, c: Lane, statistics: Floats) -> None:
    """Means fade over half a span. Extremes are those of this half span and the one before."""
    half = SPANS[span] // 2
    rate, value, known = 1 / min(age + 1, half), clip(z, STATISTICS_LIMIT), ~math.isnan(z)
    high, earlier_high = recent[s.HIGH + span, c], recent[s.EARLIER_HIGH + span, c]
    low, earlier_low = recent[s.LOW + span, c], recent[s.EARLIER_LOW + span, c]
    if age % half == 0:
        recent[s.EARLIER_HIGH + span, c] = earlier_high = where(known, high, earlier_high)
        recent[s.EARLIER_LOW + span, c] = earlier_low = where(known, low, earlier_low)
        high, low = where(known, value, high), where(known, value, low)
    recent[s.HIGH + span, c] = high = max(high, value)
    recent[s.LOW + span, c] = low = min(low, value)
    mean, deviation = recent[s.MEAN + span, c], recent[s.DEVIATION + span, c]
    mean += where(known, rate * (value - mean), 0)
    deviation += where(known, rate * (abs(value - mean) - deviation), 0)
    recent[s.MEAN + span, c] = statistics[MEAN + span, c] = mean
    recent[s.DEVIATION + span, c] = statistics[DEVIATION + span, c] = deviation
    statistics[HIGH + span, c] = max(high, earlier_high)
    statistics[LOW + span, c] = min(low, earlier_low)
