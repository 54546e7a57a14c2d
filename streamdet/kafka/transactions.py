"""Publishes alerts, dead letters, journal entries and offsets together, or not at all."""

import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import msgspec
from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.structs import ConsumerGroupMetadata

from streamdet.config.kafka import KafkaConfig
from streamdet.detection.alerts import Alert
from streamdet.kafka import clients, topics
from streamdet.kafka.failures import needing

MAX_DEAD_LETTER = clients.MAX_MESSAGE // 4  # bytes of a key or a value

log = logging.getLogger(__name__)


class DeadLetter(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None
    reason: str


class Checkpoint(NamedTuple):
    """What a partition has produced since its last one."""

    partition: int
    position: int
    alerts: Sequence[Alert]
    dead_letters: Sequence[DeadLetter]
    entries: Sequence[bytes]
    keep_chunks_from: int | None  # set when the entries restate the ledger


def transactional_id(kafka: KafkaConfig) -> str:
    return f"{kafka.group}.{uuid.uuid4().hex}"


def abort_open_transactions(
    kafka: KafkaConfig, admin: KafkaAdminClient, partition: int, before: int
) -> None:
    """Fence the former owners that block a journal, which spares waiting for their timeout."""
    with suppress(errors.KafkaError):  # the timeout still comes
        (journal,) = admin.describe_producers(
            [TopicPartition(kafka.state_topic, partition)]
        ).values()
        blocking = [
            one.producer_id
            for one in journal.active_producers
            if 0 <= one.current_transaction_start_offset < before
        ]
        for listed in admin.list_transactions(None, blocking).values() if blocking else ():
            for writer in listed:
                log.info("partition %d: aborting a former owner's transaction", partition)
                Transactions(kafka, writer.transactional_id).__exit__()


class Transactions:
    """Useless after any error: the next one with the same `writer` aborts what this left open."""

    def __init__(self, kafka: KafkaConfig, writer: str) -> None:
        self._kafka = kafka
        self._producer = clients.producer(kafka, transactional_id=writer, linger_ms=1000)
        try:
            self._producer.init_transactions()
        except BaseException:
            self._producer.abandon()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._producer.abandon()

    def commit(
        self,
        checkpoints: Sequence[Checkpoint],
        member: ConsumerGroupMetadata,
        admin: KafkaAdminClient,
    ) -> None:
        kafka, producer = self._kafka, self._producer
        producer.begin_transaction()
        with needing("Write"):
            # 1. The journal: from here on, a new owner waits for the outcome.
            journal = [self._journal(checkpoint) for checkpoint in checkpoints]
            # 2. What users read.
            output = [send for checkpoint in checkpoints for send in self._publish(checkpoint)]
            # 3. The offsets, which the broker refuses from a member that has lost its place.
            offsets = {
                TopicPartition(kafka.input_topic, checkpoint.partition): checkpoint.position
                for checkpoint in checkpoints
            }
            producer.commit([*output, *(send for own in journal for send in own)], offsets, member)
        # 4. What is now obsolete. Any later owner needs less still, so this needs no fencing.
        for checkpoint, sends in zip(checkpoints, journal, strict=True):
            if checkpoint.keep_chunks_from is not None:
                self._trim(admin, checkpoint, sends[0].value.offset)

    def _journal(self, checkpoint: Checkpoint) -> list[Any]:
        return [
            self._producer.send(self._kafka.state_topic, entry, partition=checkpoint.partition)
            for entry in checkpoint.entries
        ]

    def _publish(self, checkpoint: Checkpoint) -> Iterator[Any]:
        kafka, send = self._kafka, self._producer.send
        for alert in checkpoint.alerts:
            yield send(kafka.alert_topic, msgspec.json.encode(alert), alert.key.encode())
        for offset, key, value, reason in checkpoint.dead_letters:
            facts = {"reason": reason[:1000], "topic": kafka.input_topic}
            facts |= {"partition": str(checkpoint.partition), "offset": str(offset)}
            if max(len(key or b""), len(value or b"")) > MAX_DEAD_LETTER:
                facts["truncated"] = "true"
            headers = [(name, text.encode(errors="replace")) for name, text in facts.items()]
            key = key and key[:MAX_DEAD_LETTER]
            value = value[:MAX_DEAD_LETTER] if value else value if key is not None else b""
            yield send(kafka.dead_letters, value, key, headers)

    def _trim(self, admin: KafkaAdminClient, checkpoint: Checkpoint, base: int) -> None:
        try:
            topics.trim(admin, self._kafka.state_topic, checkpoint.partition, base)
            if chunk := checkpoint.keep_chunks_from:
                topics.trim(admin, self._kafka.snapshot_topic, checkpoint.partition, chunk)
        except errors.AuthorizationError:
            raise
        except errors.KafkaError as error:
            log.debug("old state stays until the next snapshot: %r", error)
