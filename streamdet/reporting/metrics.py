"""A worker's Board as Prometheus metrics. No label names a key, so their number is fixed."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, get_args

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamdet.detection.alerts import Kind, Status
from streamdet.detection.verdicts import Fate
from streamdet.reporting.status import Board

OUTCOMES = "adopted", "rejected", "failed"


def registry(board: Board) -> CollectorRegistry:
    made = CollectorRegistry()
    made.register(_BoardCollector(board))
    ProcessCollector(namespace="streamdet", registry=made)
    return made


class _BoardCollector(Collector):
    def __init__(self, board: Board) -> None:
        self._board = board

    def collect(self) -> Iterator[Metric]:
        board = self._board
        totals, partitions = board.totals, board.partitions
        yield _metric("records_total", "Records read", totals["records"])
        yield _metric("dead_letters_total", "Records that were unreadable", totals["rejected"])
        yield _metric("missing_values_total", "Values that were masked", totals["masked"])
        fates = {(fate.name.lower(),): totals[fate.name.lower()] for fate in Fate}
        yield _metric("readings_total", "Readings, by what became of them", fates, "fate")
        alerts = {pair: board.alerts[pair] for pair in product(get_args(Kind), get_args(Status))}
        yield _metric("alerts_total", "Alerts committed", alerts, "kind", "status")
        kinds = Counter(alert.kind for alert in board.incidents())
        incidents = {(kind,): kinds[kind] for kind in get_args(Kind)}
        yield _metric("open_incidents", "Incidents that have not ended", incidents, "kind")

        yield _metric("ready", "1 while /readyz succeeds", board.ready)
        yield _metric("partitions", "Partitions that this worker has", len(partitions))
        lags = {(str(each.number),): each.lag for each in partitions}
        yield _metric("lag_records", "Records not read yet", lags, "partition")
        yield _metric("keys", "Keys held", sum(each.keys for each in partitions))
        warming = sum(each.keys - each.warm for each in partitions)
        yield _metric("keys_warming_up", "Keys that are not judged yet", warming)

        models = {(board.model,): 1} if board.model else {}
        yield _metric("model_info", "The model in use", models, "id")
        drift = {} if board.drift is None else {(): board.drift}
        yield _metric("model_loss_ratio", "The networks' recent loss over their first", drift)
        outcomes = {(outcome,): board.retrainings[outcome] for outcome in OUTCOMES}
        yield _metric("retrainings_total", "Attempts to retrain", outcomes, "outcome")
        refused = board.config_problem is not None
        yield _metric("config_refused", "1 while the config file cannot be applied", refused)
        restart = bool(board.needing_restart)
        yield _metric("config_needs_restart", "1 while an edit awaits a restart", restart)


def _metric(name: str, meaning: str, values: float | Mapping[Any, float], *labels: str) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"streamdet_{name}", meaning, labels=labels)
    for label_values, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        metric.add_metric(label_values, value)
    return metric
