"""Kafka records, or the lines of a JSON Lines file, to a Batch."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from streamdet.config.input import InputConfig
from streamdet.errors import InputError
from streamdet.records import values
from streamdet.records.batch import NO_TIME, Batch, Layout
from streamdet.records.columns import Builder
from streamdet.records.decoded import Counts, Decoded, Malformed, Record, Reject, commonest
from streamdet.records.flatten import BARE, readings_of
from streamdet.records.limits import MAX_FIELDS
from streamdet.records.names import listing
from streamdet.records.parser import Parser
from streamdet.records.register import Register
from streamdet.records.schemas import Wait
from streamdet.records.spans import Spans
from streamdet.records.survey import TOPIC_DEFAULTS, Survey, survey
from streamdet.records.times import TimeParser
from streamdet.records.wire import Wire

_SAMPLE_READINGS = 20_000
_KAFKA_TIME = TimeParser("ms", "UTC")


class Decoder:
    """A record's result depends on that record alone."""

    def __init__(
        self,
        settings: InputConfig,
        layout: Layout,
        wait: Wait = time.sleep,
        times: TimeParser | None = None,
    ) -> None:
        """`wait` is called with a pause in seconds while the schema registry is down."""
        self._settings = settings
        self._layout = layout
        self._wire = Wire(settings, wait, bare_text=BARE in layout.channels)
        self._builder = Builder(settings, layout, Register.of(settings), times)
        self._measured = [settings.value_field] if settings.metric else list(layout.channels)
        self._measured = self._measured or list(layout.static)
        self._parser = Parser(self._builder.fields, self._wire, settings)

    def decode(self, records: Sequence[Record]) -> Decoded:
        keys, payloads, timestamps, offsets = zip(*records, strict=True) if records else [()] * 4
        return self.decode_columns(Spans.of(keys), Spans.of(payloads), timestamps, offsets)

    def decode_columns(
        self, keys: Spans, payloads: Spans, timestamps: ArrayLike, offsets: ArrayLike
    ) -> Decoded:
        """`decode`, for a caller that has the records' parts apart."""
        if not len(payloads):
            return Decoded(Batch.empty(self._layout), [], Counts())
        columns, present, sizes, reasons = self._parser.parse(payloads)
        source = np.repeat(np.arange(len(payloads)), sizes)  # [rows] the record of each
        offsets = np.asarray(offsets, np.int64)
        names, key = (
            ([""], np.zeros(len(keys), np.int32)) if self._settings.key else self._keys(keys)
        )
        times = np.asarray(timestamps, np.int64)
        if not self._settings.time:
            times = np.where(times < 0, NO_TIME, _KAFKA_TIME.epochs(times))
        batch, faults, masked = self._builder.build(
            columns, (names, key[source]), times[source], offsets[source]
        )
        if masked.any():
            blank = np.isnan(batch.readings if self._layout.channels else batch.static).all(axis=1)
            measured = np.any([present[name] for name in self._measured], axis=0)
            for row in np.flatnonzero(blank & (masked > 0) & ~measured).tolist():
                faults.setdefault(
                    row, f"the record has none of the fields {listing(self._measured)}"
                )
        tombstones = len(sizes) - np.count_nonzero(sizes) - len(reasons)
        for row in sorted(faults):
            reasons.setdefault(int(source[row]), faults[row])
        if faults:
            kept = ~np.isin(source, list(reasons))
            batch, masked = batch[kept], masked[kept]
        rejects = [Reject(at, int(offsets[at]), reasons[at]) for at in sorted(reasons)]
        return Decoded(
            batch, rejects, Counts(len(payloads), len(rejects), int(tombstones), int(masked.sum()))
        )

    def _keys(self, keys: Spans) -> tuple[list[str], NDArray[np.int32]]:
        raw, index = keys.condensed()
        names, merged = values.distinct(list(map(self._wire.key, raw)))
        return names, merged[index]


def infer_layout(
    settings: InputConfig, records: Sequence[Record], wait: Wait = time.sleep
) -> Survey:
    """Which fields of a topic's records are what. Raises InputError if none can be used."""
    sample = sample_fields(settings, [record[1] for record in records], wait)
    return survey(sample, settings, Register.of(settings), None, TOPIC_DEFAULTS)


def sample_fields(
    settings: InputConfig, payloads: Sequence[bytes | None], wait: Wait
) -> dict[str, pl.Series]:
    """Every field of the records that can be parsed, as text, in order of appearance."""
    wire = Wire(settings, wait, bare_text=True)
    records, reasons = [], []
    for payload in payloads:
        try:
            if payload is not None:
                record = wire.value(payload)
                records.append((type(record) is str, readings_of(record, settings)))
        except Malformed as error:
            reasons.append(str(error))
    if not records:
        cause = commonest(reasons) if reasons else "there are only tombstones, or none at all"
        raise InputError(f"no record could be read: {cause}")
    mostly_text = sum(bare for bare, _ in records) * 2 > len(records)
    readings = [r for bare, found in records if mostly_text or not bare for r in found]
    cells: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, reading in enumerate(readings[:_SAMPLE_READINGS]):
        for name, value in reading.items():
            if name in cells or len(cells) < MAX_FIELDS:
                comma = settings.decimal == "comma" and type(value) is float
                cells[name][row] = repr(value).replace(".", ",") if comma else value
    blank = pl.Series(dtype=pl.String).extend_constant(None, min(len(readings), _SAMPLE_READINGS))
    return {
        name: blank.clone().scatter(list(column), values.text(list(column.values())))
        for name, column in cells.items()
    }
