"""What the input topic already holds, read with no group and no commits."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamdet.config import Config
from streamdet.errors import InputError
from streamdet.kafka import clients, topics
from streamdet.kafka.reader import Offsets, Reader
from streamdet.kafka.wire import Fetched
from streamdet.records import (
    SAMPLE_ROWS,
    Batch,
    Decoded,
    Decoder,
    Layout,
    Spans,
    Survey,
    infer_layout,
)
from streamdet.records.schemas import Wait

_FETCH = 512 << 10  # bytes: merging holds a fetch of every partition at once


class Merged(NamedTuple):
    """Records of several partitions by Kafka timestamp, each partition's in their own order."""

    records: Fetched  # with running numbers as offsets
    partition: NDArray[np.int64]  # [records]
    offset: NDArray[np.int64]  # [records] in that partition


def decode(decoder: Decoder, fetched: Fetched) -> Decoded:
    return decoder.decode_columns(fetched.keys, fetched.values, fetched.timestamps, fetched.offsets)


def milliseconds(moment: datetime) -> int:
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)


class History:
    """The topic as it was when this was opened."""

    def __init__(self, config: Config, wait: Wait = time.sleep) -> None:
        """`wait` is called between fetches with 0, and may raise to stop the reading."""
        self._config, self._wait = config, wait
        with clients.admin(config.kafka) as admin:
            self.topic = topics.input_topic(admin, config.kafka)
        with ExitStack() as stack:
            reader = Reader(config.kafka, self.topic.name, max_partition_fetch_bytes=_FETCH)
            self.reader = stack.enter_context(reader)
            self.beginnings = self.reader.beginnings(range(self.topic.partitions))
            self.ends = self.reader.ends(self.beginnings)
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def at(self, moment: datetime) -> Offsets:
        return self.reader.at_time(self.ends, milliseconds(moment))

    def decoder(self, layout: Layout) -> Decoder:
        return Decoder(self._config.input, layout, self._wait)

    def survey(self) -> Survey:
        """Which fields of the newest records are what."""
        newest = self.newest(SAMPLE_ROWS).records
        if not len(newest):
            raise InputError(f"topic `{self.topic.name}` holds no records")
        columns = newest.keys, newest.values, newest.timestamps.tolist(), newest.offsets.tolist()
        return infer_layout(self._config.input, [*zip(*columns, strict=True)], self._wait)

    def layout(self) -> Layout:
        return self.survey().layout

    def batches(
        self, layout: Layout, since: datetime | None = None, until: datetime | None = None
    ) -> Iterator[Batch]:
        """The readable rows between two Kafka timestamps. Offsets count the records from 0."""
        start = self.at(since) if since else self.beginnings
        decoder = self.decoder(layout)
        for merged in self.merged(start, self.at(until) if until else self.ends):
            yield decode(decoder, merged.records).batch

    def newest(self, count: int) -> Merged:
        """Up to this many of the last records. Each partition gives at most a few shares."""
        each = min(count, 4 * count // len(self.ends) + 1)
        parts = [
            (number, fetched, fetched.timestamps)
            for number, end in self.ends.items()
            for fetched in self.reader.read(number, max(self.beginnings[number], end - each), end)
        ]
        merged = _merge(parts or [(0, Fetched.nothing(0), np.empty(0, np.int64))], 0)
        return Merged(*(column[-count:] for column in merged))  # type: ignore[arg-type]

    def merged(self, start: Offsets, stop: Offsets) -> Iterator[Merged]:
        """A partition's clock never runs backwards here, which keeps its records in order."""
        sources = {n: filter(len, self.reader.read(n, start[n], stop[n])) for n in stop}
        held = {number: (Fetched.nothing(0), np.empty(0, np.int64)) for number in stop}
        count = 0
        while True:
            self._wait(0)
            for number in [number for number, (_, clock) in held.items() if not len(clock)]:
                if (fetched := next(sources[number], None)) is None:
                    del held[number]
                else:
                    held[number] = fetched, np.maximum.accumulate(fetched.timestamps)
            if not held:
                return
            horizon = min(clock[-1] for _, clock in held.values())
            parts = []
            for number, (fetched, clock) in held.items():
                cut = int(np.searchsorted(clock, horizon, "right"))
                parts.append((number, fetched[:cut], clock[:cut]))
                held[number] = fetched[cut:], clock[cut:]
            yield _merge(parts, count)
            count += sum(len(clock) for *_, clock in parts)


def _merge(parts: list[tuple[int, Fetched, NDArray[np.int64]]], first: int) -> Merged:
    numbers, pieces, clocks = zip(*parts, strict=True)
    order = np.argsort(np.concatenate(clocks), kind="stable")
    records = Fetched(
        first + np.arange(len(order)),
        np.concatenate([piece.timestamps for piece in pieces])[order],
        Spans.concatenate([piece.keys for piece in pieces])[order],
        Spans.concatenate([piece.values for piece in pieces])[order],
        first + len(order),
    )
    partition = np.repeat(numbers, [*map(len, pieces)])[order]
    return Merged(records, partition, np.concatenate([piece.offsets for piece in pieces])[order])
