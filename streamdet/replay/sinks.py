"""Where a replay goes: the input topic, or a file. Each returns the number of records."""

import gzip
import io
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import IO

import polars as pl

from streamdet.config import Config
from streamdet.config.input import InputConfig
from streamdet.detection.alerts import iso_time
from streamdet.errors import InputError
from streamdet.kafka import clients, topics
from streamdet.kafka.failures import explained
from streamdet.records.batch import Batch, Layout
from streamdet.replay.encoding import to_frame, to_json
from streamdet.replay.scenario import Injection

_TICKS = 50  # sends a second, when paced
_IN_FLIGHT = 20_000
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_LINES = (".jsonl", ".ndjson", ".json")


def paced(batches: Iterable[Batch], rate: float) -> Iterator[Batch]:
    """Rows at `rate` a second; 0 is as fast as they are taken."""
    start, sent = None, 0
    for batch in batches:
        size = max(int(rate / _TICKS), 1) if rate else len(batch)
        for first in range(0, len(batch), size):
            start = start or time.monotonic()
            if rate:
                time.sleep(max(start + sent / rate - time.monotonic(), 0))
            piece = batch[first : first + size]
            sent += len(piece)
            yield piece


def to_topic(batches: Iterable[Batch], layout: Layout, config: Config, partitions: int) -> int:
    """Publish JSON, keyed by sensor. With no `input.time`, event time is the record's timestamp."""
    kafka, count, sends = config.kafka, 0, []
    stamped = layout.timed and not config.input.time
    with explained(kafka):
        with clients.admin(kafka) as admin:
            # The broker would soon delete records whose timestamps are old.
            keep = {"retention.ms": "-1"} if stamped else {}
            topics.ensure_topic(admin, kafka.input_topic, partitions, keep)
        with clients.producer(kafka, linger_ms=5) as producer:
            for batch in batches:
                frame, batch = to_frame(batch, layout, config.input)
                if stamped and (batch.time < 0).any():
                    raise InputError("a Kafka timestamp cannot be before 1970: set input.time")
                keys = [name.encode() for name in batch.names]
                stamps = (batch.time // 10**6).tolist() if stamped else [None] * len(batch)
                sends += [
                    producer.send(kafka.input_topic, value, keys[key], timestamp_ms=stamp)
                    for value, key, stamp in zip(to_json(frame), batch.key, stamps, strict=True)
                ]
                count += len(batch)
                if len(sends) >= _IN_FLIGHT or (sends[:1] and sends[0].failed()):
                    producer.deliver(sends)
                    sends = []
            producer.deliver(sends)
    return count


def file_format(path: Path) -> str:
    """The suffix that decides it. Standard output takes JSON Lines."""
    suffix = ".jsonl" if str(path) == "-" else Path(path.name.removesuffix(".gz")).suffix.lower()
    if suffix not in (*_SEPARATORS, *_LINES, ".parquet"):
        raise InputError(f"{path}: end the name in .csv, .tsv, .jsonl or .parquet (.gz may follow)")
    return suffix


def to_file(
    batches: Iterable[Batch], layout: Layout, settings: InputConfig, path: Path, file: IO[bytes]
) -> int:
    suffix, count = file_format(path), 0
    frames = (to_frame(batch, layout, settings)[0] for batch in batches)
    with (
        gzip.GzipFile(fileobj=file, mode="wb") if path.suffix == ".gz" else nullcontext(file) as out
    ):
        if suffix == ".parquet":
            whole = pl.concat(frames, how="vertical_relaxed")
            whole.write_parquet(buffer := io.BytesIO())
            out.write(buffer.getbuffer())
            return len(whole)
        for number, frame in enumerate(frames):
            if suffix in _LINES:
                text = frame.write_ndjson()
            else:
                text = frame.write_csv(
                    include_header=not number,
                    separator=_SEPARATORS[suffix],
                    decimal_comma=settings.decimal == "comma",
                )
            out.write(text.encode())
            out.flush()
            count += len(frame)
    return count


def write_truth(injections: Iterable[Injection], file: IO[bytes]) -> None:
    rows = [(*fault[:-2], iso_time(fault.start), iso_time(fault.end)) for fault in injections]
    file.write(pl.DataFrame(rows, Injection._fields, orient="row").write_csv().encode())
