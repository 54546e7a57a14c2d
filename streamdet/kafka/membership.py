"""This worker's place in the consumer group. Its consumer never fetches: a Reader does."""

import time
from collections.abc import Callable
from typing import NamedTuple, Self

from kafka import errors
from kafka.structs import ConsumerGroupMetadata

from streamdet.config.kafka import KafkaConfig
from streamdet.kafka import clients, workarounds


class Assignment(NamedTuple):
    partitions: set[int]
    expelled: bool  # others may have owned any partition since the last assignment


class Membership:
    """Heartbeats go on in the background. The assignment changes only inside `rebalance`."""

    def __init__(self, kafka: KafkaConfig) -> None:
        assignor = workarounds.Assignor(lambda: self._consumer.group_metadata().member_id)
        self._consumer = clients.consumer(
            kafka, group_id=kafka.group, partition_assignment_strategy=[assignor]
        )
        self._consumer.subscribe([kafka.input_topic])
        self.member: ConsumerGroupMetadata = None  # fences the commits made under an assignment

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close(timeout_ms=2000)

    @property
    def rebalancing(self) -> bool:
        return workarounds.must_join(self._consumer)

    def rebalance(self, check: Callable[[], None]) -> Assignment:
        """A partition that this takes away has no owner until this member rebalances again."""
        # The broker itself waits no longer than the poll interval for the other members.
        deadline = time.monotonic() + self._consumer.config["max_poll_interval_ms"] / 1000 + 15

        def check_time() -> None:
            check()
            if time.monotonic() > deadline:
                raise errors.KafkaTimeoutError("the group's coordinator does not answer")

        before, self.member = self.member, workarounds.join(self._consumer, check_time)
        expelled = before is not None and before.member_id != self.member.member_id
        return Assignment({place.partition for place in self._consumer.assignment()}, expelled)
