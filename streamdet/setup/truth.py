"""Known incidents, from a table of them or a column of labels, and which of them alerts caught."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from streamdet.config.input import InputConfig
from streamdet.detection.alerts import Alert
from streamdet.errors import InputError
from streamdet.records import Batch, Layout, values
from streamdet.records.batch import NO_TIME
from streamdet.records.names import match, not_found
from streamdet.records.streams import blaming, open_stream
from streamdet.records.tables import open_table
from streamdet.records.times import find_parser

KNOWN = pl.Schema({"key": pl.String, "start": pl.Int64, "end": pl.Int64})  # ns; both included
_NORMAL = {"0", "false", "no", "off", "normal", "ok", "good"} | values.MISSING


def read_truth(path: Path, settings: InputConfig) -> pl.DataFrame:
    """A table with `start`, `end` and, unless there is one series, `key`."""
    with ExitStack() as stack, blaming(str(path)):
        chunks = open_table(open_stream(path, stack), InputConfig(), stack).chunks
        frame = pl.concat(chunk.frame for chunk in chunks)
        key = match("key", frame.columns) or match(settings.key or "", frame.columns)
        keys = values.text(frame[key]).str.strip_chars().fill_null("") if key else [""] * len(frame)
        start, end = (_times(frame, name, settings.timezone) for name in ("start", "end"))
        for row in np.flatnonzero((start == NO_TIME) | (end < start)):
            raise InputError(f"incident {row + 1} needs a start, and an end that is not before it")
    return pl.DataFrame([pl.Series(keys), pl.Series(start), pl.Series(end)], KNOWN)


def _times(frame: pl.DataFrame, name: str, zone: str) -> np.typing.NDArray[np.int64]:
    if not (column := match(name, frame.columns)):
        raise not_found(name, "--truth", frame.columns)
    return find_parser(frame[column], "auto", zone)(frame[column])


class Labels:
    """Reads a label as one more static field, of words, and takes it off before the Detector."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._parts: list[pl.DataFrame] = []

    def settings(self, settings: InputConfig) -> InputConfig:
        self._refuse([settings.key, settings.time, *(settings.channels or ()), *settings.static])
        more = {role: [*getattr(settings, role), self._name] for role in ("static", "categorical")}
        return settings.model_copy(update=more)

    def added_to(self, layout: Layout) -> Layout:
        self._refuse(layout.channels + layout.static)
        static, categorical = (*layout.static, self._name), layout.categorical | {self._name}
        return replace(layout, static=static, categorical=categorical)

    def take(self, batches: Iterable[Batch], layout: Layout) -> tuple[list[Batch], Layout]:
        """The rows and their layout, without the label."""
        if self._name not in layout.static:
            raise not_found(self._name, "--label", layout.static)
        at, bare = layout.static.index(self._name), []
        for batch in batches:
            faults = [code for code, word in batch.words.items() if word.lower() not in _NORMAL]
            key = pl.Series(batch.names, dtype=pl.String).gather(batch.key)
            fault = np.isin(batch.static[:, at], faults)
            self._parts.append(pl.DataFrame({"key": key, "time": batch.time, "fault": fault}))
            bare.append(replace(batch, static=np.delete(batch.static, at, axis=1)))
        static = tuple(name for name in layout.static if name != self._name)
        if not static + layout.channels:
            raise InputError("no field but the label holds readings; name them in input.channels")
        return bare, replace(layout, static=static, categorical=layout.categorical - {self._name})

    def incidents(self) -> pl.DataFrame:
        """Each run of a key's labelled rows is one."""
        rows = pl.concat(self._parts).sort("key", "time")
        runs = rows.with_columns(run=pl.struct("key", "fault").rle_id()).filter("fault")
        spans = runs.group_by("run", "key").agg(start=pl.min("time"), end=pl.max("time"))
        return spans.select(*KNOWN)

    def _refuse(self, used: Sequence[str | None]) -> None:
        if match(self._name, list(filter(None, used))):
            raise InputError(f"the detector reads `{self._name}`, so it cannot be the label")


def match_known(
    known: pl.DataFrame, alerts: list[Alert], grace: int
) -> tuple[pl.DataFrame, pl.Series]:
    """The `key` and `delay` of each incident caught, and the key of each false alert.

    An alert belongs to an incident of its key if it opens during it or within `grace` ns after.
    """
    times = np.array([alert.time.removesuffix("Z") for alert in alerts], "M8[ns]").astype(np.int64)
    keys = pl.Series([alert.key for alert in alerts], dtype=pl.String)
    opened = pl.DataFrame({"key": keys, "time": times}).sort("time")
    # Alerts give their time to the millisecond.
    spans = known.with_columns(pl.col("start") // 10**6 * 10**6, pl.col("end") + grace).sort(
        "start"
    )
    first = spans.join_asof(
        opened,
        left_on="start",
        right_on="time",
        by="key",
        strategy="forward",
        check_sortedness=False,
    )
    caught = first.filter(pl.col("time") <= pl.col("end"))
    covered = spans.with_columns(pl.col("end").cum_max().over("key"))
    latest = opened.join_asof(
        covered, left_on="time", right_on="start", by="key", check_sortedness=False
    )
    false = latest.filter((pl.col("time") > pl.col("end")).fill_null(True))
    return caught.select("key", delay=pl.col("time") - pl.col("start")), false["key"]
