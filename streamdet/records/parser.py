"""Records to a column for each field: by stencil where one fits, and else one at a time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.config.input import InputConfig
from streamdet.records.decoded import Malformed
from streamdet.records.flatten import Reading, readings_of
from streamdet.records.spans import Spans
from streamdet.records.stencils import ABSENT, NUMBER, UNKNOWN, Cells, Stencils
from streamdet.records.values import Column, Repeated
from streamdet.records.wire import Wire

# Learning a stencil costs as much as parsing some twenty records. So that records of endless shapes
# are not slowed by it, a stencil is taken from one in this many, once there is no credit left.
LEARN_EVERY, CREDIT = 128, 8


class Parsed(NamedTuple):
    columns: dict[str, Column]
    present: dict[str, NDArray[np.bool_]]  # [rows] whether the field was there, if only as null
    sizes: NDArray[np.intp]  # [records] the rows that each gave
    reasons: dict[int, str]  # why records could not be parsed


class Parser:
    def __init__(self, fields: Sequence[str], wire: Wire, settings: InputConfig) -> None:
        self._fields, self._wire, self._settings = fields, wire, settings
        paths = filter(None, [*fields, settings.readings, settings.value])
        self._used = {
            start for path in paths for start in accumulate(path.split("."), "{}.{}".format)
        }
        self._stencils = Stencils(fields, self._read)
        self._credit = float(CREDIT)

    def parse(self, payloads: Spans) -> Parsed:
        cells = self._stencils.read(payloads)
        sizes, unknown = cells.sizes, cells.sizes == UNKNOWN
        columns = [*_columns(cells)]
        present, reasons = cells.token != ABSENT, dict[int, str]()
        if unknown.any():
            readings = self._parse_each(payloads, np.flatnonzero(unknown), sizes, reasons)
            if readings:
                columns, present = self._merge(columns, present, readings, unknown.repeat(sizes))
        self._credit = min(self._credit + len(payloads) / LEARN_EVERY, CREDIT)
        return Parsed(
            dict(zip(self._fields, columns, strict=True)),
            dict(zip(self._fields, present, strict=True)),
            sizes,
            reasons,
        )

    def _read(self, payload: bytes) -> list[Reading]:
        record = self._wire.value(payload)
        if type(record) is dict and not record.keys() <= self._used:  # a waveform, say
            record = {name: value for name, value in record.items() if name in self._used}
        return readings_of(record, self._settings)

    def _parse_each(
        self,
        payloads: Spans,
        places: NDArray[np.intp],
        sizes: NDArray[np.intp],
        reasons: dict[int, str],
    ) -> list[Reading]:
        readings: list[Reading] = []
        for place, payload in zip(places.tolist(), payloads[places], strict=True):
            try:
                found = [] if payload is None else self._read(payload)
            except Malformed as error:
                found, reasons[place] = [], str(error)
            readings += found
            sizes[place] = len(found)
            if self._credit >= 1 and found and payload:
                self._learn(payload)
        return readings

    def _learn(self, payload: bytes) -> None:
        self._credit -= 1
        if (header := self._wire.header(payload)) is not None:
            with suppress(Malformed):  # it was not quite JSON
                self._stencils.learn(payload, header)

    def _merge(
        self,
        columns: list[Column],
        present: NDArray[np.bool_],
        readings: list[Reading],
        rows: NDArray[np.bool_],
    ) -> tuple[list[Column], NDArray[np.bool_]]:
        """Put `readings` in `rows`, and the stencilled rows between them."""
        merged, there = [], np.empty((len(columns), len(rows)), np.bool_)
        there[:, ~rows] = present
        for field, name in enumerate(self._fields):
            column = [reading.get(name) for reading in readings]
            there[field, rows] = None not in column or [name in reading for reading in readings]
            if len(column) < len(rows):
                both = np.empty(len(rows), object)
                both[rows], both[~rows] = column, [*columns[field]]
                column = both.tolist()
            merged.append(column)
        return [*merged], there


def _columns(cells: Cells) -> Iterator[Column]:
    all_numbers = cells.token.max(axis=1, initial=NUMBER) < 0
    for numbers, token, plain in zip(cells.numbers, cells.token, all_numbers, strict=True):
        if plain:
            yield numbers
            continue
        others = token >= 0
        everywhere = others.all()
        index = cells.value_of.take(token if everywhere else token[others])
        used = np.bincount(index).astype(np.bool_)
        values, index = [*compress(cells.values, used.tolist())], (used.cumsum() - 1).take(index)
        if not everywhere:  # each number is a value of its own
            merged = len(values) - 1 + (~others).cumsum()
            merged[others] = index
            values, index = values + numbers[~others].tolist(), merged
        yield Repeated(values, index)
