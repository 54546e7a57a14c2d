"""All that a daemon does beside judging: reloads, silence, retraining, and saying how it is."""

import importlib
import time
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Self

from streamdet.config import Config
from streamdet.detection import state as s
from streamdet.detection.alerts import Alert
from streamdet.detection.columns import Columns
from streamdet.detection.judge import WARM_UP
from streamdet.detection.policy import Rulebook
from streamdet.detection.verdicts import Verdicts
from streamdet.kafka.group import Group
from streamdet.kafka.listening import Listening
from streamdet.kafka.partition import Partition
from streamdet.kafka.reloading import Reloader
from streamdet.kafka.retraining import Retrainer
from streamdet.kafka.watch import Watch
from streamdet.reporting.logs import AlertLog
from streamdet.reporting.server import Server
from streamdet.reporting.status import Board, PartitionStatus


class Operations:
    """Outlives each connection to Kafka."""

    def __init__(self, config: Config, reloader: Reloader, totals: Counter[str]) -> None:
        self.config = config  # as last reloaded
        self.board = Board(config.kafka.group, config.kafka.input_topic, totals)
        self._reloader = reloader
        self._listening = Listening()
        self._retrainer = Retrainer()
        self._alert_log = AlertLog()
        self._server = Server(config.http, self.board)
        if config.retraining.enabled and not config.model.path:
            importlib.import_module("river.drift")  # under load, it would stall scoring for seconds

    def __enter__(self) -> Self:
        self._server.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._retrainer.close()
        self._server.close()
        self._alert_log.write([], time.monotonic() + AlertLog.PERIOD)

    def observe(self, verdicts: Verdicts, live: bool) -> None:
        """From any thread."""
        if self.config.http.port:
            self.board.recent.add(verdicts)
        if live:
            self._retrainer.add(verdicts)

    def published(self, alerts: Iterable[Alert]) -> None:
        """After each commit."""
        alerts = list(alerts)
        self.board.alerts.update((alert.kind, alert.status) for alert in alerts)
        self._alert_log.write(alerts, time.monotonic())

    def tend(
        self, group: Group, partitions: Collection[Partition], loading: int, watch: Watch
    ) -> None:
        """On the worker's thread, twice a second. `loading` partitions are still to come."""
        self.config = group.config = self._reloader.poll(self.config, lambda c: _check(c, group))
        self._listening.tend(partitions, watch, time.time_ns())
        self._retrainer.tend(group)
        self._alert_log.write([], time.monotonic())

        board, monitor = self.board, self._retrainer.monitor
        board.layout, board.model = group.model.layout, group.model.id
        board.models = [generation.model for generation in group.shelf.generations]
        board.retraining, board.retrainings = self._retrainer.state, self._retrainer.outcomes
        board.drift = monitor.drift.ratio if monitor else None
        board.config_problem = self._reloader.problem
        board.needing_restart = self._reloader.needing_restart
        live = sum(partition.live for partition in partitions)
        board.enter("running" if live == len(partitions) + loading else "recovering")
        board.progress = live / max(len(partitions) + loading, 1)
        board.partitions = [_describe(partition, watch) for partition in partitions]


def _check(config: Config, group: Group) -> None:
    facts = group.model_under(config).facts
    Rulebook(config, group.model, Columns(facts.channels, facts.vocabulary))


def _describe(partition: Partition, watch: Watch) -> PartitionStatus:
    detector = partition.detector
    table, ages = detector.table, detector.table["counts"][:, s.AGE]
    warm = int((ages >= WARM_UP).sum()) if detector.model.layout.channels else len(table)
    return PartitionStatus(
        partition.number,
        watch.lag(partition),
        len(table),
        warm * detector.armed,
        table.slots,
        partition.ledger.incidents,
    )
