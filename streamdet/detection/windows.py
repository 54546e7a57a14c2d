"""Readings to what the networks read: scaled values, windows and window statistics."""

import math
from typing import NamedTuple

import numpy as np

from streamdet.detection import state as s
from streamdet.detection.state import SPANS, Doubles, Floats, Integers, Slots, State
from streamdet.jit import loop

Z_LIMIT = 1000.0
NETWORK_LIMIT = 10.0  # the networks read z within this
STATISTICS_LIMIT = 6.0  # so that one wild reading does not linger in the slow statistics
FIRST_CHANGE = 6.0  # the z of a constant channel's first change, which gives it a scale
GAP = 5  # a step in time this many times the longest recent one breaks the sequence

# A row of statistics is [STATISTICS, columns]; each of the last four kinds has a row for each span.
NOW, MEAN, DEVIATION, HIGH, LOW = 0, 1, 4, 7, 10
STATISTICS = 13


class Observed(NamedTuple):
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
        for c in range(columns):
            z = _scaled(units, c, x[row, c])
            seen.z[row, c] = ring[age % length, c] = z
            seen.previous[row, 0, c] = recent[s.LAST, c]
            seen.previous[row, 1, c] = recent[s.BEFORE_LAST, c]
            seen.previous[row, 2, c] = recent[s.MEAN, c]
            if not math.isnan(z):
                recent[s.BEFORE_LAST, c], recent[s.LAST, c] = recent[s.LAST, c], z
            seen.held[row, c] = clip(recent[s.LAST, c], NETWORK_LIMIT)
            seen.statistics[row, NOW, c] = 0 if math.isnan(z) else seen.held[row, c]
        for span in range(len(SPANS)):
            _summarise(recent, span, age, seen.z[row], seen.statistics[row])
        counts[s.AGE] += 1
        counts[s.UNBROKEN] += 1
        seen.window_of[row] = -1
        if counts[s.AGE] % stride == 0 and counts[s.UNBROKEN] >= length:
            for t in range(length):
                for c in range(columns):
                    z = ring[(age + 1 + t) % length, c]
                    seen.windows[windows, t, c] = z if math.isnan(z) else clip(z, NETWORK_LIMIT)
            seen.window_of[row] = windows
            windows += 1
    return windows


@loop
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@loop
def _keep_time(counts: Integers, time: int) -> None:
    step, pace = time - counts[s.LAST_TIME], counts[s.PACE]
    counts[s.LAST_TIME] = time
    if counts[s.AGE] > 0:
        if step < 0 or 0 < pace < step // GAP:
            counts[s.UNBROKEN] = 0
            step = 2 * pace  # if such steps keep coming, they are the key's new rhythm
        counts[s.PACE] = max(step, pace - pace // 256)


@loop
def _scaled(units: Doubles, c: int, reading: float) -> float:
    """The subtraction is in float64, as a counter's level can be 1e9 times its changes."""
    if math.isnan(reading):
        return math.nan
    if math.isnan(units[s.LEVEL, c]):
        units[s.LEVEL, c], units[s.SCALE, c] = reading, 0.0
    deviation = reading - units[s.LEVEL, c]
    if units[s.SCALE, c] == 0:
        units[s.SCALE, c] = min(abs(deviation), 1e300) / FIRST_CHANGE
    return clip(deviation / units[s.SCALE, c], Z_LIMIT) if units[s.SCALE, c] > 0 else 0.0


@loop
def _summarise(recent: Floats, span: int, age: int, z: Floats, statistics: Floats) -> None:
    """Means fade over half a span. Extremes are those of this half span and the one before."""
    half = SPANS[span] // 2
    rate, limit = np.float32(1 / min(age + 1, half)), np.float32(STATISTICS_LIMIT)
    mean, deviation = recent[s.MEAN + span], recent[s.DEVIATION + span]
    high, earlier_high = recent[s.HIGH + span], recent[s.EARLIER_HIGH + span]
    low, earlier_low = recent[s.LOW + span], recent[s.EARLIER_LOW + span]
    turning = age % half == 0
    for c in range(len(z)):
        if not math.isnan(z[c]):
            value = min(max(z[c], -limit), limit)
            if turning:
                earlier_high[c], earlier_low[c], high[c], low[c] = high[c], low[c], value, value
            high[c], low[c] = max(high[c], value), min(low[c], value)
            mean[c] += rate * (value - mean[c])
            deviation[c] += rate * (abs(value - mean[c]) - deviation[c])
        statistics[MEAN + span, c] = mean[c]
        statistics[DEVIATION + span, c] = deviation[c]
        statistics[HIGH + span, c] = max(high[c], earlier_high[c])
        statistics[LOW + span, c] = min(low[c], earlier_low[c])
