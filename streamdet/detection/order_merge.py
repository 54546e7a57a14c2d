"""Makes one reading of several rows: narrow records of one round, or all in one interval.

The last row stands for the reading, and the others are settled as merged.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.config.base import nanoseconds
from streamdet.config.input import InputConfig
from streamdet.detection.keytable import KeyTable
from streamdet.detection.order_rows import (
    OFFSET,
    READY,
    TIME,
    VALUES,
    WORD_CELLS,
    Packing,
    Rows,
    Settled,
    copy,
    settle,
)
from streamdet.detection.verdicts import Fate
from streamdet.jit import inlined, loop
from streamdet.records.batch import NO_TIME, Layout

ARRIVAL_JITTER = 50 * 10**6  # ns by which the arrival times of one round may always differ

_READY, _MERGED, _EMPTY = np.uint8(READY), np.uint8(Fate.MERGED), np.uint8(Fate.EMPTY)
_NO_LIMIT = int(np.iinfo(np.int64).max)


class _Rules(NamedTuple):
    interval: int  # ns; 0 assembles rounds instead
    least_span: int  # ns that a round may always last
    channels: int
    text: NDArray[np.int64]  # [values] the cell of a word's text; 0 for a number


class _State(NamedTuple):
    rows: Rows  # [keys, width] the reading so far
    counts: NDArray[np.int64]  # [keys, channels] values in it
    span: NDArray[np.int64]  # [keys] ns that it may last; -1 while none is open
    seen: NDArray[np.int64]  # [keys, channels] when each was last measured


class Merger:
    def __init__(
        self, table: KeyTable, settings: InputConfig, layout: Layout, packing: Packing
    ) -> None:
        channels = len(layout.channels)
        text = np.zeros(packing.text - VALUES, np.int64)
        for number, cell in enumerate(packing.worded):
            text[cell - VALUES] = packing.text + number * WORD_CELLS
        least_span = (0 if settings.time else ARRIVAL_JITTER) if layout.timed else _NO_LIMIT
        interval = nanoseconds(settings.resample) if settings.resample else 0
        self._rules = _Rules(interval, least_span, channels, text)
        self._table, self._width = table, packing.width
        table.add("order.rows", (packing.width,), np.int64)
        table.add("order.counts", (channels,), np.int64)
        table.add("order.span", (), np.int64, -1)
        table.add("order.seen", (channels,), np.int64, NO_TIME)

    def admit(self, arrivals: Settled, slots: NDArray[np.int32]) -> Settled:
        """`slots` goes by the arrivals' `source`. Those that have a Fate pass through."""
        out = Settled.room(2 * len(arrivals.rows), self._width)
        state = _State(*(self._table[f"order.{name}"] for name in _State._fields))
        values, sums = arrivals.rows.view(np.float64), state.rows.view(np.float64)
        count = _merge(arrivals, values, slots[arrivals.source], state, sums, self._rules, out)
        return out.take(slice(count))

    def flush(self, slots: NDArray[np.int32]) -> Settled:
        source = np.flatnonzero(self._table["order.span"][slots] >= 0)
        self._table["order.span"][slots] = -1
        return Settled.of(self._table["order.rows"][slots[source]])._replace(source=source)


@loop
def _merge(
    arrivals: Settled,
    values: NDArray[np.float64],  # arrivals.rows, as floats
    slots: NDArray[np.int32],
    state: _State,
    means: NDArray[np.float64],  # state.rows, as floats
    rules: _Rules,
    out: Settled,
) -> int:
    count: Any = np.int64(0)
    for at in range(len(slots)):
        row, source, slot = arrivals.rows[at], arrivals.source[at], slots[at]
        reading, counts = state.rows[slot], state.counts[slot]
        measured, again = -1, False
        for channel in range(rules.channels):
            if not np.isnan(values[at, VALUES + channel]):
                measured, again = channel, again or counts[channel] > 0
        if arrivals.fate[at] != READY or measured < 0:
            fate = _EMPTY if arrivals.fate[at] == READY else arrivals.fate[at]
            count = settle(row, source, fate, out, count)
            continue

        time = row[TIME] - row[TIME] % rules.interval if rules.interval else row[TIME]
        joins = 0 <= time - reading[TIME] <= state.span[slot] and (rules.interval > 0 or not again)
        if state.span[slot] >= 0:
            count = settle(reading, source, _MERGED if joins else _READY, out, count)
        if not joins:
            copy(row, reading)
            reading[TIME] = time
            state.span[slot] = _span(time, state.seen[slot, measured], rules)
            for channel in range(rules.channels):
                counts[channel] = 0
        reading[OFFSET] = row[OFFSET]
        _add(row, values[at], reading, means[slot], counts, rules)
        state.seen[slot, measured] = time

        complete = not rules.interval
        for channel in range(rules.channels):
            complete = complete and counts[channel] > 0
        if complete:
            count = settle(reading, source, _READY, out, count)
            state.span[slot] = -1
    return int(count)


@inlined
def _span(time: int, last: int, rules: _Rules) -> int:
    """A round ends just short of the period of the channel that opens it.

    So channels polled evenly through the period still meet, and a lost one does not pull the next
    round's into this.
    """
    if rules.interval:
        return 0
    if last == NO_TIME or last > time:
        return _NO_LIMIT
    return max(time - last - (time - last) // (2 * rules.channels), rules.least_span)


@inlined
def _add(
    row: Rows,
    values: NDArray[np.float64],
    reading: Rows,
    means: NDArray[np.float64],
    counts: NDArray[np.int64],
    rules: _Rules,
) -> None:
    """Numeric channels are averaged. For words and static fields, the last one stands."""
    for place in range(len(rules.text)):
        cell, text = VALUES + place, rules.text[place]
        if np.isnan(values[cell]):
            continue
        taken = 1
        if place < rules.channels:
            counts[place] += 1
            taken = 1 if text else counts[place]
        if taken == 1:
            means[cell] = values[cell]
        else:
            means[cell] += values[cell] / taken - means[cell] / taken
        for part in range(text, text + WORD_CELLS if text else 0):
            reading[part] = row[part]
