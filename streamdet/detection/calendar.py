"""Daily and weekly cycles: the lowest and highest normal reading in each hour of a key's week.

The table is in int8 to keep a key small. Its unit doubles when a reading does not fit.
"""

import math

from streamdet.detection import signals as g
from streamdet.detection import state as s
from streamdet.detection.state import HOURS, NEVER_SEEN, Doubles, Floats, State
from streamdet.detection.windows import STATISTICS_LIMIT, clip
from streamdet.jit import inlined, seldom
from streamdet.jit.lanes import first, lanes, where

QUARTER = 900 * 10**9
DAY = 96 * QUARTER
BY_DAY, BY_WEEK, SO_FAR = 0, 2, 4  # rows of `State.hour`: a lowest, then a highest
LARGEST = 127


@inlined
def consult(state: State, slot: int, time: int, x: Doubles, scales: Doubles, out: Floats) -> None:
    """Set the signals that say how far outside its hour's range each reading is."""
    counts, units, hour = state.counts[slot], state.units[slot], state.hour[slot]
    quarter, earlier = time // QUARTER, counts[s.QUARTER]
    if counts[s.BORN] == 0:
        counts[s.BORN] = time
    if quarter != earlier:
        if quarter // 4 != earlier // 4:
            _file(state, slot, earlier // 4 % HOURS)
        _look_up(state, slot, quarter)
        counts[s.QUARTER] = quarter
    for c in lanes(len(x)):
        unit, scale = units[s.CALENDAR_UNIT, c], scales[c]
        cells = (x[c] - units[s.CALENDAR_ORIGIN, c]) / unit
        for cycle in range(2):
            low, high = hour[2 * cycle, c], hour[2 * cycle + 1, c]
            known = ~math.isnan(cells + low) & (scale > 0)
            off = clip(
                (max(cells - high, 0) + min(cells - low, 0)) * unit / scale, STATISTICS_LIMIT
            )
            mean = state.recent[slot, s.OFF_DAY + cycle, c]
            state.recent[slot, s.OFF_DAY + cycle, c] = moved = (
                mean + where(known, off - mean, 0) / 4
            )
            out[g.OFF_DAY + cycle, c] = where(known, moved, math.nan)


@inlined
def withhold(state: State, slot: int, time: int, ratios: Floats) -> None:
    """A cycle is judged from its third turn: the first shows it, the second how much it varies."""
    known = time - state.counts[slot, s.BORN]
    for c in lanes(ratios.shape[1]):
        if known < 2 * DAY:
            ratios[g.OFF_DAY, c] = 0
        if known < 14 * DAY:
            ratios[g.OFF_WEEK, c] = 0


@inlined
def learn(state: State, slot: int, x: Doubles, normal: bool) -> None:
    """Take a reading into its hour. An hour that the key has never shown takes any reading."""
    units, hour = state.units[slot], state.hour[slot]
    for c in lanes(len(x)):
        taken, origin, unit = (
            ~math.isnan(x[c]),
            units[s.CALENDAR_ORIGIN, c],
            units[s.CALENDAR_UNIT, c],
        )
        if not normal:
            now = state.counts[slot, s.QUARTER] // 4 % HOURS
            taken = taken & (state.week[slot, now, 0, c] == NEVER_SEEN)
        units[s.CALENDAR_ORIGIN, c] = origin = where(taken & math.isnan(origin), x[c], origin)
        distance = clip(x[c] - origin, 1e300)
        if first(math.isnan(unit), c) >= 0:
            new = taken & math.isnan(unit) & (abs(distance) > 1e-300)
            units[s.CALENDAR_UNIT, c] = unit = where(new, abs(distance) / 100.5, unit)
        if not normal:  # a wild reading must not coarsen the table
            distance = clip(distance, 4 * LARGEST * unit)
        while first(taken & (abs(distance) > LARGEST * unit), c) >= 0:
            _coarsen(state, slot, first(taken & (abs(distance) > LARGEST * unit), c))
            unit = units[s.CALENDAR_UNIT, c]
        cells = where(math.isnan(unit), 0, distance / unit)
        hour[SO_FAR, c] = where(taken, min(cells, hour[SO_FAR, c]), hour[SO_FAR, c])
        hour[SO_FAR + 1, c] = where(taken, max(cells, hour[SO_FAR + 1, c]), hour[SO_FAR + 1, c])


@seldom
def discard(state: State, slot: int) -> None:
    """Forget what this hour has shown so far."""
    for c in range(state.hour.shape[2]):
        state.hour[slot, SO_FAR, c] = state.hour[slot, SO_FAR + 1, c] = math.nan


@seldom
def is_scheduled(state: State, slot: int, readings: Floats, scales: Doubles) -> bool:
    """Whether the key is leaving its level as it did at this hour on an earlier day, for hours."""
    units, week, now = state.units[slot], state.week[slot], state.counts[slot, s.QUARTER] // 4
    for c in range(week.shape[2] if len(week) else 0):
        unit = units[s.CALENDAR_UNIT, c] / scales[c]
        origin = (units[s.CALENDAR_ORIGIN, c] - units[s.LEVEL, c]) / scales[c]
        z = readings[c]
        side = 1 if z > 0 else 0
        for days in range(1, 8):
            before, after = week[(now - 24 * days - 1) % HOURS], week[(now - 24 * days + 1) % HOURS]
            if before[0, c] == NEVER_SEEN or after[0, c] == NEVER_SEEN:
                continue
            sign = 2 * side - 1
            left = sign * (origin + unit * before[1 - side, c])
            nearest = sign * (origin + unit * after[1 - side, c])
            farthest = sign * (origin + unit * after[side, c])
            if (
                abs(left) < 0.5 * nearest + 4
                and nearest > 2
                and left < 1 < abs(z) < 1.2 * farthest + 3
            ):
                return True
    return False


@seldom
def _file(state: State, slot: int, index: int) -> None:
    """End an hour. What earlier weeks showed beyond it is drawn in by a quarter."""
    cell, hour = state.week[slot, index], state.hour[slot]
    for c in range(cell.shape[1]):
        low, high = hour[SO_FAR, c], hour[SO_FAR + 1, c]
        if not math.isnan(low):
            if cell[0, c] != NEVER_SEEN:
                low, high = (
                    min(low, 0.25 * low + 0.75 * cell[0, c]),
                    max(high, 0.25 * high + 0.75 * cell[1, c]),
                )
            cell[0, c], cell[1, c] = round(low), round(high)
            hour[SO_FAR, c] = hour[SO_FAR + 1, c] = math.nan


@seldom
def _look_up(state: State, slot: int, quarter: int) -> None:
    """An hour's first and last quarters also get the next hour's range, as schedules slip."""
    week, hour = state.week[slot], state.hour[slot]
    for c in range(week.shape[2]):
        low, high = math.inf, -math.inf
        for days in range(7, 0, -1):
            known = week[(quarter // 4 - 24 * days) % HOURS, 0, c] != NEVER_SEEN
            for index in range((quarter - 1) // 4, (quarter + 1) // 4 + 1):
                cell = week[(index - 24 * days) % HOURS]
                if known and cell[0, c] != NEVER_SEEN:
                    low, high = min(low, cell[0, c] - 0.5), max(high, cell[1, c] + 0.5)
            row = BY_WEEK if days == 7 else BY_DAY
            hour[row, c] = low if low < high else math.nan
            hour[row + 1, c] = high


@seldom
def _coarsen(state: State, slot: int, c: int) -> None:
    state.units[slot, s.CALENDAR_UNIT, c] *= 2
    for row in range(state.hour.shape[1]):
        state.hour[slot, row, c] /= 2
    for cell in state.week[slot]:
        if cell[0, c] != NEVER_SEEN:
            cell[0, c], cell[1, c] = cell[0, c] // 2, (cell[1, c] + 1) // 2
