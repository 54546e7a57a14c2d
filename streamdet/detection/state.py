"""The per-key state of detection: columns of the key table, as the compiled loops see them.

Readings are held as z = (reading - level) / scale, with the key's own level and scale. Those change
only between epochs of a key, and all state in z units is converted when they do.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.detection.keytable import KeyTable

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]
Slots = NDArray[np.int32]

# Rows of `counts`.
AGE = 0  # readings since the key began, or began anew
UNBROKEN = 1  # readings since the last gap
LAST_TIME = 2  # ns
PACE = 3  # the longest recent step in time, ns
RENEW = 4  # 1 when the key is to begin anew at the end of its epoch
EPISODE = 5  # readings since the key turned abnormal; 0 while it is normal
EPISODE_TIME = 6  # ns
CALM = 7  # normal readings in a row within the episode
RAISED = 8  # 1 while the episode has an open alert
BLOCK = 9  # readings in the envelope's pending block
DOUBTFUL = 10  # readings that were neither learnt nor alerted on, since the last block
BORN = 11  # ns of the first reading that the calendar saw
QUARTER = 12  # the quarter of an hour that the calendar has looked up
PHASE = 13  # shifts the readings at which the window model runs
TRIAL = 14  # blocks for which a new model's signals only learn their range
COUNTS = 15

# Rows of `units`, in sensor units.
LEVEL, SCALE, CALENDAR_ORIGIN, CALENDAR_UNIT = range(4)

# Rows of `recent`, in z units. Those before DEVIATION are levels, and the rest are differences.
SPANS = (8, 32, 128)  # readings that the window statistics cover
LAST, BEFORE_LAST, FORECAST = range(3)
MEAN = 3  # this and the next four have one row for each span
HIGH, EARLIER_HIGH, LOW, EARLIER_LOW = 6, 9, 12, 15
DEVIATION = 18  # one row for each span
OFF_DAY, OFF_WEEK = 21, 22
ANCHOR = 23  # and the next: the ranges of the two slower means, as far as they have been earned
PRESENT = 25  # readings in a row that were there, or if negative missing; no unit from here on
SIDE = 26  # the sign with which the current excursion began
RECENT = 27

# Rows of `baseline`: what the key's normal readings have shown.
WEIGHT, SUM, SQUARES, STEPS, ERRORS, FAST_MOTION, SLOW_MOTION = range(7)
NOISE, ROUGHNESS, WANDER = range(7, 10)
TERMS = 4  # of the linear correction to the forecast
COEFFICIENT = 10  # one row for each term
MOMENT = COEFFICIENT + TERMS  # one row for each term
GRAM = MOMENT + TERMS  # one row for each pair of terms
BASELINE = GRAM + TERMS * TERMS
MAX_RELATED = 64  # with more columns than this, their covariance is not kept

# Rows of `envelope`, in each signal's unit. Those before USUAL are positions, the rest sizes.
CENTRE, TOP, BOTTOM, BLOCK_TOP, BLOCK_BOTTOM, BLOCK_SUM, USUAL, BLOCK_COUNT, BLOCKS = range(9)
GAIN_UP, GAIN_DOWN = 9, 10
ENVELOPE = 11

# Rows of `tail`.
THRESHOLD, READINGS, SEEN, HIGHEST, LOWEST, PEAK, EPISODE_PEAK, STALENESS = range(8)
VARIANCE, FORECAST_WEIGHT = 8, 9  # of the forecast for the next reading
ODDNESS = 10  # the ratio of the static fields when they were last accepted
LEARNT = 11  # readings in the sums of `baseline`
TAIL = 12
BINS = 64

HOURS = 168
NEVER_SEEN = -128


class State(NamedTuple):
    policy: NDArray[np.int32]  # [keys] index into the policies
    counts: Integers  # [keys, COUNTS]
    units: Doubles  # [keys, 4, columns]
    recent: Floats  # [keys, RECENT, columns]
    means: Floats  # [keys, averaged signals, columns]
    ring: Floats  # [keys, readings in a window and its target, columns] z; NaN where missing
    lstm: Floats  # [keys, 2, hidden] the forecaster's h and c
    baseline: Floats  # [keys, BASELINE, columns]
    covariance: Floats  # [keys, 2, related, related] sums of products; regression on the others
    envelope: Floats  # [keys, ENVELOPE, signals, columns]
    tail: Doubles  # [keys, TAIL]
    peaks: Floats  # [keys, BINS] histogram of the peaks of normal scores
    week: NDArray[np.int8]  # [keys, HOURS or 0, 2, columns] lowest and highest, in calendar units
    hour: Floats  # [keys, 6, columns] lowest and highest: by day, by week, and so far this hour

    @classmethod
    def of(cls, table: KeyTable) -> "State":
        state = cls._make(table[name] for name in cls._fields)
        *leading, size = state.envelope.shape  # stored with its last two axes as one
        columns = state.units.shape[2]
        envelope = state.envelope.reshape(*leading, size // max(columns, 1), columns)
        return state._replace(envelope=envelope)


class Shape(NamedTuple):
    columns: int
    signals: int
    means: int
    ring: int
    hidden: int
    timed: bool


def add_state(table: KeyTable, shape: Shape) -> None:
    """Give every key the state of a new one."""
    columns, signals, means, ring, hidden, timed = shape
    related = columns if 1 < columns <= MAX_RELATED else 0
    table.add("policy", (), np.int32)
    table.add("counts", (COUNTS,), np.int64)
    table.add("units", (4, columns), np.float64, np.nan)
    table.add("recent", (RECENT, columns), np.float32)
    table.add("means", (means, columns), np.float32)
    table.add("ring", (ring, columns), np.float32)
    table.add("lstm", (2, hidden), np.float32)
    table.add("baseline", (BASELINE, columns), np.float32)
    table.add("covariance", (2, related, related), np.float32)
    table.add("envelope", (ENVELOPE, signals * columns), np.float32)
    table.add("tail", (TAIL,), np.float64)
    table.add("peaks", (BINS,), np.float32)
    table.add("week", (HOURS if timed and columns else 0, 2, columns), np.int8, NEVER_SEEN)
    table.add("hour", (6, columns), np.float32, np.nan)


def renew(table: KeyTable, slots: list[int]) -> None:
    """Let keys learn what is normal afresh. They keep their calendar and their threshold."""
    for column in ("recent", "means", "lstm", "baseline", "covariance", "envelope"):
        table[column][slots] = 0
    table["tail"][slots, LEARNT] = 0
    table["units"][slots, :CALENDAR_ORIGIN] = np.nan
    table["counts"][slots, :BORN] = 0
