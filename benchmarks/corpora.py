"""Public labelled corpora, read from a data folder and split as their protocols say."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.records.batch import Batch, Layout

SECOND = 10**9


@dataclass(frozen=True, eq=False)
class Series:
    """One labelled file. Its first `training_rows` rows train, and the rest are judged."""

    name: str
    channels: tuple[str, ...]
    time: NDArray[np.int64] | None  # [rows] ns since the epoch
    readings: NDArray[np.float64]  # [rows, channels]
    labels: NDArray[np.bool_]  # [rows]
    training_rows: int
    windows: tuple[tuple[int, int], ...] = ()  # NAB: the first and last row of each window
    vus_window: int = 0  # TSB-AD: the widest margin around a fault, in rows
    static: bool = False  # UCI: the rows are unordered, and the columns are static features

    @property
    def layout(self) -> Layout:
        names = ((), self.channels) if self.static else (self.channels, ())
        return Layout(*names, timed=self.time is not None)

    @property
    def batch(self) -> Batch:
        """The whole file as one key, without its labels."""
        row = np.arange(len(self.readings))
        time = row * SECOND if self.time is None else self.time
        none = np.empty((len(row), 0))
        readings, static = (none, self.readings) if self.static else (self.readings, none)
        return Batch([""], np.zeros(len(row), np.int32), time, readings, static, row)


class Table(NamedTuple):
    """How Legrand et al. made an anomaly task from a UCI table."""

    anomalies: tuple[str, ...]  # classes
    training_rows: int
    percents: tuple[float, float, float]  # of anomalies among the training rows


TABLES = {
    "lrs": Table(("4", "8"), 360, (2.2, 5.4, 10)),
    "isolet": Table(("23", "26"), 7000, (1.2, 3.5, 6.8)),
    "satimage": Table(("2",), 4000, (2.9, 5.7, 10.8)),
    "ionosphere": Table(("b",), 200, (4.6, 10.6, 18.8)),
    "wdbc": Table(("M",), 320, (5.2, 9.7, 15)),
    "letter": Table(("M", "W"), 10_000, (1.9, 3.3, 6.3)),
    "musk": Table(("musk",), 1100, (7.2, 10.1, 16.3)),
}


def nab(data: Path) -> Iterator[Series]:
    spans = json.loads((data / "nab/labels/combined_windows.json").read_text())
    for name, limits in spans.items():
        frame = pl.read_csv(data / "nab/data" / name, schema_overrides={"value": pl.Float64})
        time = _nanoseconds(frame["timestamp"])
        labels = np.zeros(len(frame), np.bool_)
        windows = []
        for start, end in np.array(limits, "datetime64[ns]").astype(np.int64):
            inside = np.flatnonzero((start <= time) & (time <= end))
            labels[inside] = True
            windows.append((int(inside[0]), int(inside[-1])))
        training_rows = min(len(frame) * 15 // 100, 750)
        readings = _matrix(frame.select("value"))
        yield Series(name, ("value",), time, readings, labels, training_rows, tuple(windows))


def skab(data: Path) -> Iterator[Series]:
    """The labelled runs: the one without faults has no labels, and the protocol leaves it out."""
    for path in sorted((data / "skab/data").glob("*/*.csv")):
        frame = pl.read_csv(path, separator=";", infer_schema_length=None)
        if "anomaly" in frame.columns:
            sensors = frame.drop("datetime", "anomaly", "changepoint")
            name, time = f"{path.parent.name}/{path.name}", _nanoseconds(frame["datetime"])
            labels = frame["anomaly"].to_numpy() > 0
            yield Series(name, tuple(sensors.columns), time, _matrix(sensors), labels, 400)


def tsb_ad(data: Path) -> Iterator[Series]:
    return _indexed(data / "tsb-ad")


def wells(data: Path) -> Iterator[Series]:
    return _indexed(data / "wells")


def uci(data: Path, seed: int = 0, tables: tuple[str, ...] = tuple(TABLES)) -> Iterator[Series]:
    """Each table at each contamination, named as `wdbc/5.2`. `seed` draws the rows."""
    for name in tables:
        table = TABLES[name]
        frame = pl.read_parquet(data / f"uci/{name}.parquet")
        labels = frame["class"].is_in(table.anomalies).to_numpy()
        features = frame.drop("class")
        columns, values = tuple(features.columns), _matrix(features)
        for percent in table.percents:
            rows = contaminate(labels, table.training_rows, percent, np.random.default_rng(seed))
            split = values[rows], labels[rows], table.training_rows
            yield Series(f"{name}/{percent}", columns, None, *split, static=True)


def contaminate(
    labels: NDArray[np.bool_], training_rows: int, percent: float, random: np.random.Generator
) -> NDArray[np.int64]:
    """Training rows with `percent` anomalies, then as many test rows of each class as remain."""
    odd, normal = (random.permutation(np.flatnonzero(kind)) for kind in (labels, ~labels))
    dirty = round(training_rows * percent / 100)
    clean = training_rows - dirty
    tested = min(len(odd) - dirty, len(normal) - clean)
    parts = [odd[:dirty], normal[:clean]], [odd[dirty:][:tested], normal[clean:][:tested]]
    return np.concatenate([random.permutation(np.concatenate(part)) for part in parts])


def _indexed(folder: Path) -> Iterator[Series]:
    for entry in pl.read_csv(folder / "index.csv").iter_rows(named=True):
        frame = pl.read_parquet(folder / entry["file"])
        sensors, labels = frame.drop("label"), frame["label"].to_numpy() > 0
        contents = tuple(sensors.columns), None, _matrix(sensors), labels, entry["train_rows"]
        yield Series(Path(entry["file"]).stem, *contents, vus_window=entry.get("vus_window", 0))


def _matrix(frame: pl.DataFrame) -> NDArray[np.float64]:
    return np.ascontiguousarray(frame.to_numpy(), np.float64)


def _nanoseconds(text: pl.Series) -> NDArray[np.int64]:
    return text.str.to_datetime().dt.epoch("ns").to_numpy(writable=True)
