"""Counts the time in which a record would have been seen at once, and hands it on as Ticks."""

from collections.abc import Collection
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from streamdet.detection.controls import Tick
from streamdet.kafka.partition import Partition
from streamdet.kafka.watch import Watch

SECOND = 10**9
INTERRUPTION = 7 * SECOND  # between two answers of the brokers, which are asked every 3 s
LONGEST_GRACE = 60 * SECOND


@dataclass
class _Account:
    look: int  # the last one that the partition has caught up with
    listened: int = 0  # ns that no Tick has carried yet


class Listening:
    """Outlives each connection to Kafka. Times are ns of the wall clock."""

    def __init__(self) -> None:
        self._watch: Watch | None = None
        self._look = 0  # when the brokers were last asked, and answered
        self._worth = 0  # the time up to that look which counts
        self._deaf_until = 0
        self._accounts: WeakKeyDictionary[Partition, _Account] = WeakKeyDictionary()

    def tend(self, partitions: Collection[Partition], watch: Watch, now: int) -> None:
        if watch.asked not in (0, self._look):
            self._count(watch)
        for partition in partitions:
            if partition.live and watch is self._watch and not watch.lag(partition):
                account = self._accounts.setdefault(partition, _Account(self._look))
                if account.look != self._look:
                    account.look, account.listened = self._look, account.listened + self._worth
                    _tick_if_due(partition, account, now)

    def _count(self, watch: Watch) -> None:
        gap = watch.asked - self._look
        if self._watch and (watch is not self._watch or not 0 < gap < INTERRUPTION):
            # The producers were probably cut off too, and back off for about as long again.
            self._deaf_until = watch.asked + min(abs(gap), LONGEST_GRACE)
        self._worth = gap if self._watch and watch.asked > self._deaf_until else 0
        self._watch, self._look = watch, watch.asked


def _tick_if_due(partition: Partition, account: _Account, now: int) -> None:
    if account.listened >= partition.detector.silence.patience():
        partition.apply(
            Tick(partition.position, partition.clock.time(now) or now, account.listened)
        )
        account.listened = 0
