"""Looks at the brokers every few seconds: a consumer alone cannot tell quiet from broken."""

import time
from collections.abc import Collection
from concurrent.futures import Future
from typing import Self

from kafka import errors

from streamdet.kafka.background import in_background
from streamdet.kafka.group import Group
from streamdet.kafka.partition import Partition
from streamdet.kafka.reader import STALL, Offsets, Reader

EVERY = 3.0  # seconds


class Watch:
    def __init__(self, group: Group) -> None:
        self.ends: Offsets = {}
        self.asked = 0  # when those were asked for, in ns since the epoch
        self._group = group
        self._reader = Reader(group.config.kafka, group.topic.name)
        self._looked = 0.0
        self._look: Future[tuple[int, Offsets]] | None = None
        self._stuck: dict[tuple[int, int], float] = {}  # since when, by partition and position

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.__exit__()

    def tend(self, partitions: Collection[Partition], now: float) -> None:
        """Raises if Kafka is away, or has records that do not arrive."""
        if self._look and self._look.done():
            (self.asked, self.ends), self._look = self._look.result(), None
            behind = [one for one in partitions if self.lag(one)]
            for partition in {*partitions} - {*behind}:
                partition.clock.quiet(self.asked)
            places = [(partition.number, partition.position) for partition in behind]
            self._stuck = {place: self._stuck.get(place, now) for place in places}
            if now - min(self._stuck.values(), default=now) > STALL:
                raise errors.KafkaTimeoutError("the topic has records that do not arrive")
        if not self._look and now - self._looked >= EVERY:
            self._looked, self._look = now, in_background(self._ask)

    def lag(self, partition: Partition) -> int:
        return max(self.ends.get(partition.number, 0) - partition.position, 0)

    def _ask(self) -> tuple[int, Offsets]:
        self._group.refresh()
        return time.time_ns(), self._reader.ends(range(self._group.topic.partitions))
