"""A file of any supported kind as a stream of Batches."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from streamdet.config.input import InputConfig
from streamdet.errors import InputError
from streamdet.records import values
from streamdet.records.batch import NO_TIME, Batch, Layout
from streamdet.records.columns import Builder
from streamdet.records.decoded import KEPT_REJECTS, Counts, Decoded, FailureWatch, Reject
from streamdet.records.decoder import Decoder, sample_fields
from streamdet.records.limits import MAX_RECORD_BYTES
from streamdet.records.names import match
from streamdet.records.register import Register
from streamdet.records.spans import Spans
from streamdet.records.streams import Stream, blaming, display_name, open_stream
from streamdet.records.survey import SAMPLE_ROWS, find_time, survey
from streamdet.records.tables import Table, open_table
from streamdet.records.times import TimeParser, find_parser

_CHUNK_BYTES = 16 << 20
_CLOCK = r"^\s*\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([AaPp][Mm])?\s*$"

_Lines = tuple[list[int], list[bytes]]  # numbers from 1, and contents


@contextmanager
def open_file(
    source: Path | str, settings: InputConfig, layout: Layout | None = None
) -> Iterator["FileReader"]:
    """`-` is standard input. With a model, pass its layout."""
    with ExitStack() as stack:
        register = Register.of(settings)
        with blaming(display_name(source)):
            reader = FileReader(open_stream(source, stack), settings, layout, register, stack)
        yield reader


class FileReader:
    """Iterate once. Offsets count rows from 0, and a rejected row leaves a gap."""

    def __init__(
        self,
        stream: Stream,
        settings: InputConfig,
        layout: Layout | None,
        register: Register | None,
        stack: ExitStack,
    ) -> None:
        self.name = stream.name
        self.rows = 0
        self.counts = Counts()
        self.rejects: list[Reject] = []  # the first few
        self.fraction: float | None = None  # read so far; None for a pipe
        self._settings = settings
        self._register = register
        self._decoded: Iterator[Decoded]
        if stream.kind == "jsonl":
            chunks = _line_chunks(stream.data)
            first = next(chunks, ([], []))
            if first[1] and first[1][0].strip() in (b"[", b"{"):
                raise InputError("this is one JSON document; save it with one record on each line")
            self._look(sample_fields(settings, first[1], time.sleep), layout)
            self._decoded = self._from_lines(stream, chain([first], chunks))
        else:
            table = open_table(stream, settings, stack)
            self._settings = settings.model_copy(update={"decimal": table.decimal})
            self._renames = _renames(table.sample.columns, settings, layout)
            self._split_time = _split_time(table.sample.rename(self._renames), settings)
            self._look(self._columns(table.sample), layout)
            self._decoded = self._from_table(table)

    @property
    def layout(self) -> Layout:
        return self.survey.layout

    def __iter__(self) -> Iterator[Batch]:
        with blaming(self.name):
            watch = FailureWatch()
            for decoded in self._decoded:
                # Once most of a file has been read, a bad stretch is no reason to give it up.
                self.counts += decoded.counts
                self.rejects += decoded.rejects[: KEPT_REJECTS - len(self.rejects)]
                if self.counts.rejected * 2 > self.counts.records:
                    watch.add(decoded)
                    watch.finish()
                batch = decoded.batch
                if not self._settings.time:
                    batch = replace(batch, time=batch.offset * 10**9)
                if len(batch):
                    yield batch

    def _look(self, sample: Mapping[str, pl.Series], layout: Layout | None) -> None:
        """Settle the time column, its format and the layout."""
        settings = self._settings
        if not settings.time:
            taken = (*layout.channels, *layout.static) if layout else settings.channels or ()
            found = find_time(sample, {settings.key, *taken, *settings.static, *settings.ignore})
            if layout and layout.timed and not found:
                raise InputError("the model was trained with event times: set input.time")
            settings = self._settings = settings.model_copy(update={"time": found})
        defaults = "none, so the file is one series", None
        self.survey = survey(sample, settings, self._register, layout, defaults)
        self._times: TimeParser | None = None
        if settings.time:
            self._times = find_parser(
                sample[settings.time], settings.time_format, settings.timezone
            )
            times = self._times(sample[settings.time])
            steps = np.diff(times[times != NO_TIME])
            if (steps < 0).sum() > max(9 * (steps > 0).sum(), 2) and self.layout.channels:
                raise InputError("the newest rows come first: sort the file by time, oldest first")

    def _columns(self, frame: pl.DataFrame) -> dict[str, pl.Series]:
        columns = frame.rename(self._renames).to_dict()
        if self._split_time:
            parts = [values.text(columns.pop(part)).str.strip_chars() for part in self._split_time]
            columns[self._settings.time or self._split_time[0]] = parts[0] + " " + parts[1]
        return columns

    def _from_table(self, table: Table) -> Iterator[Decoded]:
        builder = Builder(self._settings, self.layout, self._register, self._times)
        for chunk in table.chunks:
            count = len(chunk.frame)
            offsets = np.arange(self.rows, self.rows + count)
            absent = dict.fromkeys(builder.fields, pl.Series(np.full(count, np.nan)))
            batch, faults, masked = builder.build(
                absent | self._columns(chunk.frame),
                ([""], np.zeros(count, np.int32)),
                offsets,
                offsets,
            )
            faults |= chunk.faults
            rejects = [Reject(chunk.lines[r], self.rows + r, faults[r]) for r in sorted(faults)]
            if faults:
                kept = np.delete(np.arange(count), list(faults))
                batch, masked = batch[kept], masked[kept]
            self.rows, self.fraction = self.rows + count, chunk.fraction
            yield Decoded(batch, rejects, Counts(count, len(rejects), 0, int(masked.sum())))

    def _from_lines(self, stream: Stream, chunks: Iterator[_Lines]) -> Iterator[Decoded]:
        decoder = Decoder(self._settings, self.layout, times=self._times)
        for numbers, lines in chunks:
            places, no_keys = np.arange(len(lines)), Spans.of([None] * len(lines))
            decoded = decoder.decode_columns(no_keys, Spans.of(lines), places, places)
            # Each reading is a row, and so is each rejected line.
            line = decoded.batch.offset
            failed = np.array([reject.position for reject in decoded.rejects], np.int64)
            offsets = self.rows + np.arange(len(line)) + np.searchsorted(failed, line)
            gaps = self.rows + np.arange(len(failed)) + np.searchsorted(line, failed)
            rejects = [
                Reject(numbers[reject.position], gap, reject.reason)
                for reject, gap in zip(decoded.rejects, gaps.tolist(), strict=True)
            ]
            self.rows, self.fraction = self.rows + len(line) + len(failed), stream.fraction
            yield Decoded(replace(decoded.batch, offset=offsets), rejects, decoded.counts)


def _line_chunks(data: IO[bytes]) -> Iterator[_Lines]:
    """Lines that are not blank. One that is too long is cut, just past the limit."""
    number = 0
    while True:
        numbers: list[int] = []
        lines: list[bytes] = []
        size = 0
        while size < _CHUNK_BYTES and len(lines) < SAMPLE_ROWS:
            if not (line := data.readline(MAX_RECORD_BYTES + 1)):
                break
            rest = line
            while len(rest) > MAX_RECORD_BYTES and not rest.endswith(b"\n"):
                rest = data.readline(MAX_RECORD_BYTES + 1)
            number += 1
            if not line.isspace():
                numbers.append(number)
                lines.append(line)
                size += len(line)
        if not lines:
            return
        yield numbers, lines


def _renames(columns: list[str], settings: InputConfig, layout: Layout | None) -> dict[str, str]:
    """Columns take the spelling of the model or the config."""
    names = [settings.key, settings.time, settings.metric, settings.metric and settings.value_field]
    names += [*layout.channels, *layout.static] if layout else []
    names += [*(settings.channels or ()), *settings.static]
    names += [settings.condition.field] if settings.condition else []
    renames: dict[str, str] = {}
    for name in names:
        if name and (column := match(name, columns)):
            renames.setdefault(column, name)
    return renames


def _split_time(sample: pl.DataFrame, settings: InputConfig) -> tuple[str, str] | None:
    """The columns of the date and of the time of day, where a file has them apart."""
    head = {c.name: values.text(c.head(100)) for c in sample if not c.dtype.is_numeric()}
    clock = next((n for n, c in head.items() if c.str.contains(_CLOCK).sum() * 2 > len(c)), None)
    dates = {name: cells for name, cells in head.items() if not cells.str.contains(":").any()}
    date = clock and find_time(dates, {settings.key})
    return (date, clock) if date and clock and settings.time in (None, date, clock) else None
