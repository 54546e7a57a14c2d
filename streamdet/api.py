"""The detector for data frames and arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamdet.backtest import Backtest, train_on
from streamdet.config import Config, load_config
from streamdet.config.loading import validate
from streamdet.detection.alerts import Alert
from streamdet.detection.controls import Arm, Flush
from streamdet.detection.detector import Detector
from streamdet.detection.verdicts import FATE_NAMES, Fate, Verdicts
from streamdet.errors import InputError
from streamdet.frames import Data, FrameReader, as_frame, from_records
from streamdet.models.model import Model
from streamdet.records import Batch, Layout
from streamdet.storage import Format

Settings = Config | Mapping[str, Any] | str | PathLike[str] | None
"""A Config, a mapping shaped like the YAML, or the path of a YAML file."""

_FATES = pl.Series(FATE_NAMES)


class _Header(msgspec.Struct):
    settings: str  # JSON: a Config, without what belongs to a machine or is secret
    rows: int


_FORMAT = Format("streamdet monitor", 1, _Header)
_UNSAVED: Any = {"kafka": True, "model": {"path", "device"}, "input": {"registry_auth"}}


@dataclass(frozen=True)
class Result:
    """Both frames have a row for each row that was settled, in the order given."""

    scores: pl.DataFrame  # row, key, time, score, threshold, anomalous, opened, fate
    expected: pl.DataFrame  # a column for each numeric channel, in the sensor's units
    alerts: list[Alert]


class Monitor:
    """A model, and what each key has shown so far. For one thread at a time."""

    def __init__(self, model: Model, config: Settings = None) -> None:
        """One that has seen no rows, so each key begins by warming up."""
        self.model, self.config = model, _as_config(config)
        self._detector = Detector(model, self.config)
        self._spare = Detector(model, self.config)
        self._columns = list(self._spare.table.export()[1])
        self._reader: FrameReader | None = None
        self._rows = 0

    def score(self, data: Data) -> Result:
        """Judge rows that follow those seen so far, and then forget them."""
        verdicts = self._preview(self._read(data))
        if np.sum(verdicts.fate == Fate.LATE) > max(len(verdicts.fate) / 2, 1):
            raise InputError(
                "most of these rows are older than those seen already. To judge data that a model "
                "learns from, use streamdet.detect"
            )
        return _result(verdicts, self.model.layout, self._rows)

    def update(self, data: Data) -> Result:
        """Judge rows that follow those seen so far, and learn from them, as the daemon does."""
        first = self._rows
        return _result(self._advance(self._read(data)), self.model.layout, first)

    def score_one(self, record: Mapping[str, Any]) -> float:
        """`score` for one record: its score, or NaN if it is not judged."""
        verdicts = self._preview([self._read_one(record)])
        return float(verdicts.score[verdicts.rows.offset == self._rows][0])

    def update_one(self, record: Mapping[str, Any]) -> list[Alert]:
        """`update` for one record: the alerts that it raises."""
        return self._advance([self._read_one(record)]).alerts

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model, the settings and all state to one file, for `load`."""
        settings = self.config.model_dump_json(exclude=_UNSAVED, exclude_unset=True)
        parts = {"model": self.model.to_bytes(), "state": self._detector.snapshot()}
        arrays = {name: np.frombuffer(data, np.uint8) for name, data in parts.items()}
        partial = Path(path).with_name(f".{Path(path).name}.partial")
        partial.write_bytes(_FORMAT.pack(_Header(settings, self._rows), arrays))
        partial.replace(path)

    def _read(self, data: Data) -> list[Batch]:
        frame = as_frame(data, self.model.layout)
        if frame.is_empty():
            return []
        self._reader = self._reader or FrameReader(frame, self.config.input, self.model.layout)
        return list(self._reader.batches(frame, self._rows))

    def _read_one(self, record: Mapping[str, Any]) -> Batch:
        if not self._reader:
            self._reader = FrameReader(from_records([record]), self.config.input, self.model.layout)
        return self._reader.record(record, self._rows)

    def _advance(self, batches: Sequence[Batch]) -> Verdicts:
        self._rows += sum(map(len, batches))
        steps = map(self._detector.step, batches or [Batch.empty(self.model.layout)])
        return Verdicts.join(list(steps))

    def _preview(self, batches: Sequence[Batch]) -> Verdicts:
        """Run on a copy of just the keys concerned, so the cost is not that of the whole fleet."""
        table, spare = self._detector.table, self._spare
        names = dict.fromkeys(name for batch in batches for name in batch.names)
        known = [name for name in names if name in table.slots]
        slots = np.array([table.slots[name] for name in known], np.intp)
        spare.table.drop(spare.table.live().tolist())
        spare.table.limit = table.limit - len(table) + len(known)
        spare.table.load(known, {column: table[column][slots] for column in self._columns})
        spare.overlay(alert for alert in self._detector.open_alerts() if alert.key in names)
        parts = [spare.step(batch) for batch in batches]
        end = self._rows + sum(map(len, batches))
        if not parts or sum(np.sum(p.rows.offset >= self._rows) for p in parts) < end - self._rows:
            parts.append(spare.step(Batch.empty(self.model.layout), [Flush(end)]))
        return Verdicts.join(parts)


def fit(data: Data, config: Settings = None) -> Monitor:
    """Train on mostly normal rows. The monitor has seen them, and is ready for those after."""
    reader, batches, settings = _open(data, config, None)
    monitor = Monitor(train_on(batches, settings, reader.layout), settings)
    monitor._reader, monitor._rows = reader, sum(map(len, batches))
    monitor._detector.armed = False
    for batch in batches:
        monitor._detector.step(batch)
    monitor._detector.step(Batch.empty(reader.layout), [Arm(monitor._rows)])
    return monitor


def detect(data: Data, config: Settings = None) -> Result:
    """As `streamdet detect`: with no `model.path`, the first rows train and are not judged."""
    config = _as_config(config)
    model = Model.pinned(config.model)
    reader, batches, settings = _open(data, config, model.layout if model else None)
    verdicts = Verdicts.join(list(Backtest(settings, reader.layout, model).run(batches)))
    return _result(verdicts, reader.layout, 0)


def load(path: str | PathLike[str]) -> Monitor:
    """The monitor that `Monitor.save` wrote."""
    header, arrays = _FORMAT.unpack(Path(path).read_bytes())
    model = Model.from_bytes(arrays["model"].tobytes())
    monitor = Monitor(model, Config.model_validate_json(header.settings))
    monitor._detector.restore(arrays["state"].tobytes())
    monitor._rows = header.rows
    return monitor


def _as_config(config: Settings) -> Config:
    if isinstance(config, Mapping):
        return validate(Config, dict(config), {})
    return config if isinstance(config, Config) else load_config(Path(config) if config else None)


def _open(
    data: Data, config: Settings, layout: Layout | None
) -> tuple[FrameReader, list[Batch], Config]:
    frame, settings = as_frame(data, layout), _as_config(config)
    reader = FrameReader(frame, settings.input, layout)
    return reader, list(reader.batches(frame, 0)), settings


def _result(verdicts: Verdicts, layout: Layout, first_row: int) -> Result:
    rows = verdicts.rows
    order = np.argsort(rows.offset, kind="stable")
    scores = {
        "row": rows.offset[order] - first_row,
        "key": pl.Series(rows.names, dtype=pl.String).gather(rows.key[order]),
        "time": pl.Series(rows.time[order]).cast(pl.Datetime("ns", "UTC")),
        "score": pl.Series(verdicts.score[order], nan_to_null=True),
        "threshold": pl.Series(verdicts.threshold[order], nan_to_null=True),
        "anomalous": verdicts.anomalous[order],
        "opened": verdicts.opened[order],
        "fate": _FATES.gather(verdicts.fate[order]),
    }
    expected = {
        name: pl.Series(verdicts.expected[order, at], nan_to_null=True)
        for at, name in enumerate(layout.channels)
        if name not in layout.categorical
    }
    return Result(pl.DataFrame(scores), pl.DataFrame(expected), verdicts.alerts)
