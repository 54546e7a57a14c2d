"""Reads chosen partitions of a topic from chosen offsets, with no group and no commits."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from kafka import TopicPartition, errors

from streamdet.config.kafka import KafkaConfig
from streamdet.kafka import clients, topics, workarounds
from streamdet.kafka.failures import needing
from streamdet.kafka.wire import Fetched

STALL = 45.0  # seconds without progress after which records that must be there are given up

Offsets = dict[int, int]  # by partition


class Reader:
    """For one thread at a time."""

    def __init__(self, kafka: KafkaConfig, topic: str, **settings: Any) -> None:
        self.topic = topic
        self._consumer = clients.consumer(kafka, group_instance_id=None, **settings)
        self._following: set[int] = set()
        self._ahead: dict[int, Fetched] = {}
        workarounds.fetch_whole(self._consumer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    def follow(self, partition: int, offset: int) -> None:
        self._following.add(partition)
        self._ahead.pop(partition, None)
        self._consumer.assign(self._places(self._following))
        self._consumer.seek(TopicPartition(self.topic, partition), offset)

    def drop(self, partition: int) -> None:
        self._following.discard(partition)
        self._ahead.pop(partition, None)
        self._consumer.assign(self._places(self._following))

    def poll(self, seconds: float) -> dict[int, Fetched]:
        """What has come for the followed partitions, waiting at most this long for any."""
        if self._ahead:
            ahead, self._ahead = self._ahead, {}
            return ahead
        if not self._following:
            time.sleep(seconds)
            return {}
        with needing("Read", self.topic):
            fetched = self._consumer.poll(seconds * 1000, max_records=len(self._following) + 1)
        return {place.partition: only for place, (only,) in fetched.items()}

    def look_ahead(self, seconds: float) -> bool:
        """Poll now, and keep what comes for the next `poll`. Returns whether anything has."""
        self._ahead = self.poll(seconds)
        return bool(self._ahead)

    def read(self, partition: int, start: int, stop: int) -> Iterator[Fetched]:
        """The records from one position up to another, waiting out open transactions.

        Several of these may be under way at once, if nothing is being followed.
        """
        while start < stop:
            deadline = time.monotonic() + STALL
            self.follow(partition, start)
            try:
                while (fetched := self.poll(0.5).get(partition)) is None:
                    if time.monotonic() > deadline:
                        message = f"{self.topic}, partition {partition}: nothing comes at {start}"
                        raise errors.KafkaTimeoutError(message)
            finally:
                self._following.discard(partition)
            start = fetched.end
            yield fetched.split(stop)[0]

    def beginnings(self, partitions: Iterable[int]) -> Offsets:
        return self._offsets(self._consumer.beginning_offsets, partitions)

    def ends(self, partitions: Iterable[int]) -> Offsets:
        """The positions before the first open transaction, or after the last record."""
        return self._offsets(self._consumer.end_offsets, partitions)

    def at_time(self, partitions: Iterable[int], milliseconds: int) -> Offsets:
        """The offsets of the first records at or after a time, or the ends."""
        ends = self.ends(partitions)
        wanted = dict.fromkeys(self._places(ends), max(milliseconds, 0))
        found = self._numbered(self._consumer.offsets_for_times(wanted))
        return {number: found[number].offset if found[number] else ends[number] for number in ends}

    def _offsets(self, ask: Callable[..., Any], partitions: Iterable[int]) -> Offsets:
        places = self._places(partitions)
        return self._numbered(topics.retried(lambda: workarounds.list_offsets(ask, places)))

    def _places(self, partitions: Iterable[int]) -> list[TopicPartition]:
        return [TopicPartition(self.topic, partition) for partition in partitions]

    @staticmethod
    def _numbered(by_place: Mapping[TopicPartition, Any]) -> dict[int, Any]:
        return {place.partition: value for place, value in by_place.items()}
