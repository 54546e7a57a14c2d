"""Looks topics up, creates them and trims them."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeVar

from kafka import KafkaAdminClient, TopicPartition, errors

from streamdet.config.kafka import KafkaConfig
from streamdet.errors import InputError
from streamdet.kafka.clients import MAX_MESSAGE
from streamdet.kafka.failures import needing

PATIENCE = 20.0  # seconds

# streamdet trims its own topics. Small segments let the broker free the disk soon after.
_KEPT = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_TRIMMED = {**_KEPT, "segment.bytes": str(32 << 20), "max.message.bytes": str(MAX_MESSAGE)}

_T = TypeVar("_T")


class Topic(NamedTuple):
    name: str
    id: str  # a topic that is deleted and created again gets another
    partitions: int


def retried(request: Callable[[], _T]) -> _T:
    """For requests that give up at the first broker that is down, or leader that is unknown."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return request()
        except (errors.RetriableError, errors.UnknownBrokerIdError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def find_topic(admin: KafkaAdminClient, name: str) -> Topic | None:
    (found,) = retried(lambda: admin.describe_topics([name]))
    error = errors.for_code(found["error_code"])
    if error is errors.UnknownTopicOrPartitionError:
        return None
    if error is not errors.NoError:
        with needing("Describe", name):
            raise error(name)
    return Topic(name, str(found["topic_id"]), len(found["partitions"]))


def input_topic(admin: KafkaAdminClient, kafka: KafkaConfig) -> Topic:
    topic = find_topic(admin, kafka.input_topic)
    if not topic:
        raise InputError(f"there is no topic `{kafka.input_topic}`; check kafka.input_topic")
    return topic


def ensure_topic(
    admin: KafkaAdminClient, name: str, partitions: int, settings: Mapping[str, str] = {}
) -> Topic:
    """Create a topic unless it exists, with the broker's default replication."""
    if topic := find_topic(admin, name):
        return topic
    with needing("Create", name), suppress(errors.TopicAlreadyExistsError):
        wanted = {name: {"num_partitions": partitions, "configs": dict(settings)}}
        retried(lambda: admin.create_topics(wanted))
    return _await_partitions(admin, name, 1)


def ensure_own_topics(admin: KafkaAdminClient, kafka: KafkaConfig, partitions: int) -> None:
    """Create the daemon's topics. Those of state get a partition for each one of the input."""
    ensure_topic(admin, kafka.alert_topic, 1)
    ensure_topic(admin, kafka.dead_letters, 1, {"max.message.bytes": str(MAX_MESSAGE)})
    ensure_topic(admin, kafka.model_topic, 1, _KEPT)
    for name in kafka.state_topic, kafka.snapshot_topic:
        if ensure_topic(admin, name, partitions, _TRIMMED).partitions < partitions:
            with needing("Alter", name), suppress(errors.InvalidPartitionsError):  # another did it
                admin.create_partitions({name: partitions})
            _await_partitions(admin, name, partitions)


def _await_partitions(admin: KafkaAdminClient, name: str, count: int) -> Topic:
    def look() -> Topic:
        topic = find_topic(admin, name)
        if not topic or topic.partitions < count:
            raise errors.UnknownTopicOrPartitionError(name)
        return topic

    return retried(look)


def trim(admin: KafkaAdminClient, topic: str, partition: int, offset: int) -> None:
    """Delete the records before an offset."""
    with needing("Delete", topic):
        admin.delete_records({TopicPartition(topic, partition): offset}, timeout_ms=1000)
