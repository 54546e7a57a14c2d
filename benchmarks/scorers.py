"""The figures of merit of the public corpora."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.corpora import Series

Flags = NDArray[np.bool_]
Scores = NDArray[np.floating[Any]]  # NaN, a row that was not judged, ranks lowest

FALSE_ALERT_COST = 0.11
VUS_THRESHOLDS = 250


def nab_score(corpus: Sequence[Series], opened: Iterable[Flags]) -> float:
    """NAB's standard score (Lavin and Ahmad): 0 for silence, 100 for perfection."""
    total = sum(nab_points(*pair) for pair in zip(corpus, opened, strict=True))
    windows = sum(len(series.windows) for series in corpus)
    return 100 * (total + windows) / (2 * windows)


def nab_points(series: Series, opened: Flags) -> float:
    """One file's points: up to 1 for each window, -1 for a missed one, less the false alerts."""
    alerts = np.flatnonzero(opened[series.training_rows :]) + series.training_rows
    cost = np.ones(len(alerts))
    points = 0.0
    for first, last in series.windows:
        width = last - first + 1
        inside, after = (first <= alerts) & (alerts <= last), alerts > last
        points += _fade((alerts[inside][0] - last - 1) / width) / _fade(-1) if inside.any() else -1
        widths_past = (alerts[after] - last) / (width - 1)
        cost[after] = np.where(widths_past > 3, 1, -_fade(widths_past))
        cost[inside] = 0
    return float(points - FALSE_ALERT_COST * cost.sum())


def _fade(position: Any) -> Any:
    """NAB's scaled sigmoid, 2 / (1 + exp(5 z)) - 1."""
    return -np.tanh(2.5 * position)


class Pointwise(NamedTuple):
    f1: float
    false_alarm_rate: float  # the share of normal rows that were flagged


def pointwise(corpus: Sequence[Series], anomalous: Iterable[Flags]) -> Pointwise:
    """SKAB's figures: counts summed over all rows after training, without point adjustment."""
    counts = np.zeros(4, np.int64)
    for series, flags in zip(corpus, anomalous, strict=True):
        counts += np.bincount((2 * series.labels + flags)[series.training_rows :], minlength=4)
    quiet, false, missed, caught = counts.tolist()
    return Pointwise(2 * caught / (2 * caught + false + missed), false / (false + quiet))


def auc(labels: Flags, scores: Scores) -> float:
    """The chance that an anomaly outscores a normal row, a tie counting half."""
    scores = _ranked(scores)
    normal, odd = np.sort(scores[~labels]), scores[labels]
    beaten = np.searchsorted(normal, odd, "left") + np.searchsorted(normal, odd, "right")
    return float(beaten.mean() / (2 * len(normal)))


def vus_pr(labels: Flags, scores: Scores, window: int) -> float:
    """Volume under the precision-recall surface (Paparrizos et al.), as TSB-AD computes it.

    It is average precision, averaged over margins of 0 to `window` rows around each fault. A
    flagged row in a margin earns partial credit, and recall is scaled by the share of faults hit.
    """
    scores = _ranked(scores)
    cuts = np.sort(scores)[::-1][np.linspace(0, len(scores) - 1, VUS_THRESHOLDS).astype(int)]
    level = np.searchsorted(-cuts, -scores)  # [rows] the first threshold that flags the row

    def reached(levels: NDArray[np.intp], weights: Scores | None = None) -> Any:
        return np.bincount(levels, weights, VUS_THRESHOLDS).cumsum()

    flagged, inside = reached(level), reached(level[labels])
    edges = np.flatnonzero(np.diff(labels, prepend=False, append=False))
    starts, stops = edges[::2], edges[1::2]
    areas = []
    for margin in range(window + 1):
        rows, credit = _margins(labels, starts, stops, margin)
        near = reached(level[rows], credit)
        apart = starts[1:] - stops[:-1] >= 2 * (margin // 2)  # else two faults count as one
        begins = np.maximum(starts[np.r_[True, apart]] - margin // 2, 0)
        ends = stops[np.r_[apart, True]] + margin // 2
        touched = reached(np.array([level[a:b].min() for a, b in zip(begins, ends, strict=True)]))
        recall = np.minimum((inside + near) / (inside[-1] + near / 2), 1) * touched / len(begins)
        areas.append(np.diff(recall, prepend=0) @ ((inside + near) / flagged))
    return float(np.mean(areas))


def _margins(
    labels: Flags, starts: NDArray[np.intp], stops: NDArray[np.intp], margin: int
) -> tuple[NDArray[np.intp], Scores]:
    """The normal rows within half a margin of a fault, and the credit for flagging each."""
    distance = np.arange(1, margin // 2 + 1)
    rows = np.concatenate([starts[:, None] - distance, stops[:, None] - 1 + distance])
    credit = np.broadcast_to(np.sqrt(1 - distance / max(margin, 1)), rows.shape)
    normal = (rows >= 0) & (rows < len(labels)) & ~labels.take(rows, mode="clip")
    distinct, which = np.unique(rows[normal], return_inverse=True)
    return distinct, np.minimum(np.bincount(which, credit[normal]), 1)


def _ranked(scores: Scores) -> Scores:
    return np.where(np.isnan(scores), -np.inf, scores)
