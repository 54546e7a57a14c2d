"""One worker's loop, from joining the group until it leaves or anything fails."""

import logging
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from streamdet.config.base import nanoseconds
from streamdet.detection.controls import Tick
from streamdet.kafka import checks
from streamdet.kafka.background import in_background
from streamdet.kafka.committer import Committer
from streamdet.kafka.group import Group
from streamdet.kafka.membership import Membership
from streamdet.kafka.memory import Trimmer
from streamdet.kafka.operations import Operations
from streamdet.kafka.partition import Partition
from streamdet.kafka.reader import Reader
from streamdet.kafka.recovery import recover
from streamdet.kafka.report import Report
from streamdet.kafka.saving import Saver
from streamdet.kafka.transactions import Checkpoint, Transactions
from streamdet.kafka.watch import Watch
from streamdet.kafka.wire import Fetched
from streamdet.models import cores
from streamdet.records import Counts

IDLE_POLL, BUSY_POLL = 0.5, 0.005  # seconds; busy while something in the background is awaited
SHORTEST_ROUND = 0.015  # seconds: each step has a fixed cost, so let a few records gather
CROWDED = 1_000  # records in a round from which threads pay
THREADS = min(cores.COUNT, 8)
LAST_JOIN = 10.0  # seconds that a stopping worker gives a join, without which it cannot commit
CHORES_EVERY = 0.5  # seconds
LONGEST_TICK = 60 * 10**9  # ns of event time

log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self,
        group: Group,
        writer: str,
        report: Report,
        operations: Operations,
        resources: ExitStack,
    ) -> None:
        """Its clients are closed with `resources`."""
        kafka, keep = group.config.kafka, resources.enter_context
        self.group, self.report, self._operations = group, report, operations
        self.partitions: dict[int, Partition] = {}
        self._loading: dict[int, Future[Partition]] = {}
        self._loaders = threading.Semaphore(4)
        self._suspicion = checks.Suspicion()
        self._trimmer = Trimmer()
        self._chores_at = 0.0
        self._threads = keep(ThreadPoolExecutor(THREADS))
        self._transactions = keep(Transactions(kafka, writer))
        self._reader = keep(Reader(kafka, kafka.input_topic))
        self._saver = keep(Saver(kafka))
        self.watch = keep(Watch(group))
        self._membership = keep(Membership(kafka))
        self.committer = Committer(self._commit)

    def run(self) -> None:
        partitions = self.partitions.values()
        while not self.group.stop.is_set():
            if self._membership.rebalancing:
                self._rebalance()
            self._admit_recovered()

            fetched = self._poll()
            now = time.monotonic()
            self._step(fetched)
            if now - self._chores_at >= CHORES_EVERY:
                self._chores(now)
            self._saver.tend(partitions, now)
            self.committer.tend(partitions, now)
            self._trimmer.tend(sum(map(len, fetched.values())), time.monotonic())

            time.sleep(max(now + SHORTEST_ROUND - time.monotonic(), 0) if fetched else 0)
        self._hand_over({*self.partitions})
        self.report.log(time.monotonic(), "handed over")

    def _poll(self) -> dict[int, Fetched]:
        busy = self._loading or self._saver.busy
        busy = busy or any(partition.waiting for partition in self.partitions.values())
        return self._reader.poll(BUSY_POLL if busy else IDLE_POLL)

    def _step(self, fetched: dict[int, Fetched]) -> None:
        """Decode and detect. Raises before anything is committed if the input is unreadable."""
        partitions = [self.partitions[number] for number in fetched]
        if sum(map(len, fetched.values())) < CROWDED:
            counts = [*map(Partition.step, partitions, fetched.values())]
        else:
            step = cores.occupied()(Partition.step)
            steps = [self._threads.submit(step, one, fetched[one.number]) for one in partitions]
            # Fetch once a thread is free: records that came any sooner would only grow stale.
            self._threads.submit(lambda: None).result()
            while not (all(map(Future.done, steps)) or self._reader.look_ahead(BUSY_POLL)):
                pass
            counts = [*map(Future.result, steps)]
        if self._suspicion.raised_by(sum(counts, Counts())):
            with self.group.history() as history:
                checks.check_newest(history, self.group.model.layout)

    def _chores(self, now: float) -> None:
        """All that depends on a clock reaches the Detectors here, as journalled controls."""
        self._chores_at, partitions = now, self.partitions.values()
        self.watch.tend(partitions, now)
        self._operations.tend(self.group, partitions, len(self._loading), self.watch)
        expire_after = self.group.config.keys.expire_after
        for partition in [partition for partition in partitions if partition.live]:
            partition.conform()
            if not isinstance(expire_after, str):
                step = min(nanoseconds(expire_after) // 8, LONGEST_TICK)
                if (moment := partition.clock.tick(step, time.time_ns())) is not None:
                    partition.apply(Tick(partition.position, moment))
        self.report.tend(partitions, sum(map(self.watch.lag, partitions)), now)

    def _commit(self, checkpoints: list[Checkpoint]) -> None:
        self._transactions.commit(checkpoints, self._membership.member, self.group.admin)
        self._operations.published(alert for each in checkpoints for alert in each.alerts)

    def _rebalance(self) -> None:
        self.committer.finish()  # a join would make its generation stale
        patience = time.monotonic() + (LAST_JOIN if self.partitions else 0)
        assigned, expelled = self._membership.rebalance(
            lambda: self.group.wait() if time.monotonic() > patience else None
        )
        if expelled:
            log.warning("the group expelled this worker, which drops its state and recovers")
            self._release({*self.partitions, *self._loading})
        owned = {*self.partitions, *self._loading}
        self._hand_over(owned - assigned)
        for number in sorted(assigned - owned):
            self._loading[number] = in_background(partial(self._recover, number))
        if assigned != owned:
            log.info("partitions of this worker: %s", ", ".join(map(str, sorted(assigned))) or "-")

    def _recover(self, number: int) -> Partition:
        with self._loaders:
            log.debug("recovering partition %d", number)
            return recover(self.group, number)

    def _admit_recovered(self) -> None:
        for number in [number for number, future in self._loading.items() if future.done()]:
            partition = self.partitions[number] = self._loading.pop(number).result()
            partition.observe = self._operations.observe
            self._reader.follow(number, partition.position)

    def _hand_over(self, numbers: set[int]) -> None:
        leaving = [self.partitions[number] for number in numbers & self.partitions.keys()]
        if leaving:
            self.committer.commit_all(leaving)  # alerts first: they need not wait for snapshots
            self._saver.save(leaving)
            self.committer.commit_all(leaving)
            self.report.collect(leaving)
        self._release(numbers)

    def _release(self, numbers: set[int]) -> None:
        for number in numbers:
            self._loading.pop(number, None)
            if self.partitions.pop(number, None):
                self._reader.drop(number)
