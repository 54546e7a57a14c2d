"""One table of readings in every form that streamdet reads, for tests and for timing."""

import gzip
import io
import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import Any, NamedTuple

import fastavro
import polars as pl

from streamdet.records import Record

NAMED = {"key": "sensor", "time": "ts"}
SCHEMA_ID = 7


class Row(NamedTuple):
    sensor: str
    ts: int  # seconds
    values: dict[str, float]

    def flat(self, **changes: Any) -> dict[str, Any]:
        return {"sensor": self.sensor, "ts": self.ts, **self.values, **changes}

    def at(self, hours: float = 0) -> datetime:
        return datetime.fromtimestamp(self.ts, timezone(timedelta(hours=hours)) if hours else UTC)


class Form(NamedTuple):
    """`write` gives the values of the records for one row."""

    write: Callable[[Row], list[Any]]
    settings: dict[str, Any] = NAMED


def rows_of(frame: pl.DataFrame) -> list[Row]:
    return [Row(row.pop("sensor"), row.pop("ts"), row) for row in frame.iter_rows(named=True)]


def framed(body: bytes, schema_id: int = SCHEMA_ID) -> bytes:
    return b"\0" + schema_id.to_bytes(4) + body


def avro(record: Any, schema: Any, schema_id: int = SCHEMA_ID) -> bytes:
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, record)
    return framed(body.getvalue(), schema_id)


def avro_schema(channels: list[str]) -> dict[str, Any]:
    time = {"name": "ts", "type": {"type": "long", "logicalType": "timestamp-millis"}}
    readings = [{"name": name, "type": ["null", "double"], "default": None} for name in channels]
    fields = [{"name": "sensor", "type": "string"}, time, *readings]
    return {"type": "record", "name": "Reading", "fields": fields}


def _telegraf(row: Row) -> dict[str, Any]:
    tags = {"sensor": row.sensor, "rack": "4"}
    return {"fields": row.values, "name": "pump", "tags": tags, "timestamp": row.ts}


_TELEGRAF = {"key": "tags.sensor", "time": "timestamp", "value": "fields"}

RECORD_FORMS = {
    "flat JSON": Form(lambda row: [row.flat()]),
    "key and time from Kafka": Form(lambda row: [row.values], {}),
    "epoch ms": Form(lambda row: [row.flat(ts=row.ts * 10**3)]),
    "epoch us": Form(lambda row: [row.flat(ts=row.ts * 10**6)]),
    "epoch ns as text": Form(lambda row: [row.flat(ts=str(row.ts * 10**9))]),
    "ISO time with a zone": Form(lambda row: [row.flat(ts=row.at(5.5).isoformat())]),
    "ISO time with none": Form(lambda row: [row.flat(ts=f"{row.at():%Y-%m-%dT%H:%M:%S}")]),
    "numbers as text": Form(lambda row: [row.flat(**{n: str(v) for n, v in row.values.items()})]),
    "nested": Form(
        lambda row: [{"meta": {"id": row.sensor, "at": {"utc": row.ts}}, "data": row.values}],
        {"key": "meta.id", "time": "meta.at.utc", "value": "data"},
    ),
    "an array of channels": Form(
        lambda row: [{"sensor": row.sensor, "ts": row.ts, "v": [*row.values.values()]}]
    ),
    "a list of readings": Form(
        lambda row: [{"sensor": row.sensor, "samples": [{"ts": row.ts, **row.values}]}],
        NAMED | {"readings": "samples"},
    ),
    "narrow": Form(
        lambda row: [
            {"sensor": row.sensor, "ts": row.ts, "metric": name, "value": value}
            for name, value in row.values.items()
        ],
        NAMED | {"metric": "metric"},
    ),
    "Telegraf": Form(lambda row: [_telegraf(row)], _TELEGRAF),
    "Telegraf batch": Form(
        lambda row: [{"metrics": [_telegraf(row)]}], _TELEGRAF | {"readings": "metrics"}
    ),
    "Confluent JSON": Form(lambda row: [framed(json.dumps(row.flat()).encode())]),
    "with tombstones": Form(lambda row: [row.flat(), None] if row.ts % 10 == 0 else [row.flat()]),
    "every record twice": Form(lambda row: [row.flat(), row.flat()]),
}


def record_forms(channels: list[str], folder: Path) -> dict[str, Form]:
    """With Avro, whose schema is written into `folder`."""
    path = folder / "reading.avsc"
    path.write_text(json.dumps(avro_schema(channels)))
    schema = fastavro.parse_schema(avro_schema(channels))
    settings = NAMED | {"schemas": str(path)}
    return RECORD_FORMS | {
        "Avro": Form(lambda row: [avro(row.flat(ts=row.at()), schema)], settings)
    }


def records(form: Form, rows: list[Row]) -> list[Record]:
    made: list[Record] = []
    for row in rows:
        for value in form.write(row):
            if isinstance(value, dict):
                value = json.dumps(value, separators=(",", ":")).encode()
            made.append((row.sensor.encode(), value, row.ts * 1000, len(made)))
    return made


def _dated(frame: pl.DataFrame, pattern: str) -> pl.DataFrame:
    return frame.with_columns(ts=pl.from_epoch("ts").dt.to_string(pattern))


def _parquet(frame: pl.DataFrame) -> bytes:
    frame.with_columns(ts=pl.from_epoch("ts")).write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def _spreadsheet(frame: pl.DataFrame) -> bytes:
    frame = _dated(frame, "%d.%m.%Y %H:%M:%S").rename(lambda name: f" {name.upper()} ")
    body = frame.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
    blank = ";" * (frame.width - 1) + "\r\n"
    return f"Plant export{blank}{blank}{body}{blank}".encode("utf-8-sig")


def _narrow(frame: pl.DataFrame) -> bytes:
    tall = frame.with_row_index().unpivot(index=["index", "sensor", "ts"], variable_name="metric")
    return tall.sort("index", maintain_order=True).drop("index").write_csv().encode()


FILE_FORMS: dict[str, tuple[Callable[[pl.DataFrame], bytes], dict[str, Any]]] = {
    "CSV": (lambda frame: _dated(frame, "%F %T").write_csv().encode(), NAMED),
    "CSV, gzipped": (lambda frame: gzip.compress(frame.write_csv().encode(), 1), NAMED),
    "TSV, quoted": (lambda f: f.write_csv(separator="\t", quote_style="always").encode(), NAMED),
    "spreadsheet CSV": (_spreadsheet, NAMED),
    "narrow CSV": (_narrow, NAMED | {"metric": "metric"}),
    "JSON Lines": (lambda frame: frame.write_ndjson().encode(), NAMED),
    "JSON Lines, gzipped": (lambda frame: gzip.compress(frame.write_ndjson().encode(), 1), NAMED),
    "Parquet": (_parquet, NAMED),
    "Parquet, gzipped": (lambda frame: gzip.compress(_parquet(frame), 1), NAMED),
}
