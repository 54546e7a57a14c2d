"""Decides when to commit, and does so while the worker goes on with the next records."""

import logging
from collections.abc import Callable, Collection
from concurrent.futures import Future

from streamdet.kafka.background import in_background
from streamdet.kafka.partition import Partition
from streamdet.kafka.transactions import Checkpoint

QUIET_COMMIT = 1.0  # seconds between commits that only move positions
BACKLOG = 2_000  # messages; past this the worker stops reading until they are committed
TRANSACTION = 10_000  # messages; past this, further partitions wait for the next transaction

log = logging.getLogger(__name__)


class Committer:
    """One transaction at a time. Its failure is raised by the next call."""

    def __init__(self, commit: Callable[[list[Checkpoint]], None]) -> None:
        self.count = 0
        self._commit = commit
        self._running: Future[None] | None = None
        self._all_at = 0.0

    def tend(self, partitions: Collection[Partition], now: float) -> None:
        if self._running and not self._running.done() and _waiting(partitions) <= BACKLOG:
            return
        self.finish()
        if now - self._all_at >= QUIET_COMMIT:
            self._all_at = now
            self._begin([partition for partition in partitions if partition.changed])
        else:
            self._begin([partition for partition in partitions if partition.waiting])
        while _waiting(partitions) > BACKLOG:
            self.finish()
            self._begin([partition for partition in partitions if partition.waiting])

    def commit_all(self, partitions: Collection[Partition]) -> None:
        self.finish()
        while changed := [partition for partition in partitions if partition.changed]:
            self._begin(changed)
            self.finish()

    def finish(self) -> None:
        if self._running:
            self._running.result()
            self._running, self.count = None, self.count + 1

    def _begin(self, partitions: list[Partition]) -> None:
        checkpoints, messages = [], 0
        for partition in partitions:
            if messages < TRANSACTION:
                messages += partition.waiting
                checkpoints.append(partition.checkpoint())
        if checkpoints:
            log.debug("committing %d messages of %d partitions", messages, len(checkpoints))
            self._running = in_background(lambda: self._commit(checkpoints))


def _waiting(partitions: Collection[Partition]) -> int:
    return sum(partition.waiting for partition in partitions)
