"""One labelled file through the shipped Detector."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.cache import cached
from benchmarks.corpora import Series
from streamdet.backtest import train_on
from streamdet.config import Config
from streamdet.detection.controls import Arm, Flush
from streamdet.detection.detector import Detector
from streamdet.detection.verdicts import Verdicts
from streamdet.models.model import Model
from streamdet.records.batch import Batch

BATCH_ROWS = 8192


class Outcome(NamedTuple):
    """The columns of `--scores` that the corpora are judged on, for each row of a file."""

    score: NDArray[np.float32]  # NaN for a row that was not judged, as no training row is
    anomalous: NDArray[np.bool_]
    opened: NDArray[np.bool_]

    @classmethod
    def unjudged(cls, rows: int) -> "Outcome":
        return cls(np.full(rows, np.nan, np.float32), *np.zeros((2, rows), np.bool_))


def judge(series: Series, configs: Mapping[str, Config], cache: Path | None) -> dict[str, Outcome]:
    """Train once, with the first config, and run that model under each of them."""
    model = _model(series, _for_series(next(iter(configs.values())), series), cache)
    outcomes = {}
    for name, config in configs.items():
        outcome = outcomes[name] = Outcome.unjudged(len(series.labels))
        for verdicts in _steps(Detector(model, _for_series(config, series), armed=False), series):
            for column, values in outcome._asdict().items():
                values[verdicts.rows.offset] = getattr(verdicts, column)
    return outcomes


def _for_series(config: Config, series: Series) -> Config:
    training = config.training.model_copy(update={"rows": series.training_rows})
    return config.model_copy(update={"training": training})


def _model(series: Series, config: Config, cache: Path | None) -> Model:
    settings = config.model_dump_json(include={"model", "training"})
    path = cached(cache, series, settings, ".safetensors")
    if path and path.exists():
        return Model.load(path)
    model = train_on([series.batch], config, series.layout)
    if path:
        model.save(path)
    return model


def _steps(detector: Detector, series: Series) -> Iterator[Verdicts]:
    batch, first = series.batch, series.training_rows
    yield detector.step(batch[:first])
    for start in range(first, len(batch), BATCH_ROWS):
        controls = [Arm(first)] if start == first else []
        yield detector.step(batch[start : start + BATCH_ROWS], controls)
    yield detector.step(Batch.empty(series.layout), [Flush(len(batch))])
