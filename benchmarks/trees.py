"""The peer: river's HalfSpaceTrees on one labelled file."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from river import anomaly, preprocessing

from benchmarks.cache import cached
from benchmarks.corpora import Series

QUIET_ROWS = 32  # rows under its threshold before HalfSpaceTrees may alert again


def half_space_trees(series: Series, seed: int, cache: Path | None) -> NDArray[np.float32]:
    """[rows] scores of river's documented pipeline. It goes on learning, except on a table."""
    path = cached(cache, series, f"half-space trees {seed}", ".npy")
    if path and path.exists():
        return np.load(path)
    scaler = preprocessing.MinMaxScaler()
    trees = anomaly.HalfSpaceTrees(window_size=min(250, series.training_rows), seed=seed)
    scores = np.full(len(series.labels), np.nan, np.float32)
    for row, values in enumerate(series.readings):
        reading = dict(enumerate(values.tolist()))
        learning = row < series.training_rows or not series.static
        if learning:
            scaler.learn_one(reading)
        scaled = scaler.transform_one(reading)
        if row >= series.training_rows:
            scores[row] = trees.score_one(scaled)
        if learning:
            trees.learn_one(scaled)
    if path:
        np.save(path, scores)
    return scores


def first_hits(hits: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Alerts from the rows over a threshold: a burst of them raises one."""
    rows, first = np.flatnonzero(hits), np.zeros_like(hits)
    first[rows[np.diff(rows, prepend=-np.inf) > QUIET_ROWS]] = True
    return first
