"""`streamdet run`: a worker, started afresh from Kafka after every failure."""

import logging
import threading
import time
from contextlib import ExitStack, suppress

from kafka import errors

from streamdet.config import Config
from streamdet.errors import StreamdetError
from streamdet.kafka import checks, clients, learning
from streamdet.kafka.failures import PERMANENT, Stopped, Unreachable, explain, explained
from streamdet.kafka.group import Group
from streamdet.kafka.operations import Operations
from streamdet.kafka.reloading import Reloader
from streamdet.kafka.report import Report
from streamdet.kafka.transactions import transactional_id
from streamdet.kafka.worker import Worker
from streamdet.models.model import Model

SETTLED = 600.0  # seconds: a worker that lasted this long had recovered, even if it was idle
LONGEST_PAUSE = 5.0  # seconds between attempts

log = logging.getLogger(__name__)


class Daemon:
    """Nothing in memory survives an error, so there is one way to recover: the way it starts."""

    def __init__(
        self, config: Config, stop: threading.Event, reloader: Reloader | None = None
    ) -> None:
        self.stop = stop  # set it to make `run` hand over and return
        self.report = Report()
        self.operations = Operations(config, reloader or Reloader(), self.report.totals)
        self.worker: Worker | None = None
        self._pinned = Model.pinned(config.model)
        self._writer = transactional_id(config.kafka)
        self._connected = False

    @property
    def config(self) -> Config:
        return self.operations.config

    def run(self) -> None:
        kafka, failing_since = self.config.kafka, None
        with self.operations, explained(kafka), suppress(Stopped):
            while not self.stop.is_set():
                began, self.worker = time.monotonic(), None
                try:
                    self._work()
                except (errors.KafkaError, Unreachable) as error:
                    self.operations.board.enter("connecting")
                    if isinstance(error, PERMANENT) or not self._connected:
                        raise
                    now, cause = time.monotonic(), explain(kafka, error)
                    if failing_since is None or self._committed() or now - began > SETTLED:
                        failing_since = now
                    if now - failing_since >= kafka.give_up_after.total_seconds():
                        raise StreamdetError(f"kafka.give_up_after has passed: {cause}") from None
                    log.warning("%s. Work resumes from the last commit", cause)
                    self.stop.wait(min((now - failing_since) / 4 + 0.1, LONGEST_PAUSE))
        log.info("stopped")

    def _committed(self) -> bool:
        return self.worker is not None and self.worker.committer.count > 0

    def _work(self) -> None:
        with ExitStack() as resources:
            admin = resources.enter_context(clients.admin(self.config.kafka))
            self._connected = True
            group = resources.enter_context(Group(self.config, admin, self._pinned, self.stop))
            learning.ensure_model(group, self.operations.board)
            self.operations.board.enter("joining")
            with group.history() as history:
                checks.check_newest(history, group.model.layout)
            log.info("reading `%s` with model %s", group.topic.name, group.model.id)
            self.worker = Worker(group, self._writer, self.report, self.operations, resources)
            self.worker.run()
