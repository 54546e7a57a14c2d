"""Decides when partitions are snapshotted, and stores the snapshots in the background."""

import logging
import time
from collections.abc import Collection
from concurrent.futures import Future
from typing import Self
from weakref import WeakKeyDictionary

import msgspec

from streamdet.config.kafka import KafkaConfig
from streamdet.kafka import clients, snapshots
from streamdet.kafka.background import in_background
from streamdet.kafka.journal import Snapshot
from streamdet.kafka.partition import Partition

REPLAY = 1_200_000  # records that a worker's successor may have to replay: a few seconds' work
BYTES_A_RECORD = 200  # but large states wait longer, so that saving stays a small share of the work
CONTROLS = 2_000  # since a snapshot: the journal restates them in one record
REST = 2  # times what a snapshot took, so that the worker catches up before the next

log = logging.getLogger(__name__)


class Saver:
    """One snapshot at a time, which bounds the memory that copies take."""

    def __init__(self, kafka: KafkaConfig) -> None:
        self._kafka = kafka
        self._producer = clients.producer(kafka)
        self._saved_at: WeakKeyDictionary[Partition, float] = WeakKeyDictionary()
        self._upload: tuple[Partition, Future[Snapshot]] | None = None
        self._rest_until = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._producer.abandon()

    @property
    def busy(self) -> bool:
        return self._upload is not None

    def tend(self, partitions: Collection[Partition], now: float) -> None:
        if self._upload and self._upload[1].done():
            self._rest_until = now + REST * (now - self._saved_at[self._upload[0]])
            self.finish()
        if not self._upload and now >= self._rest_until:
            due = [one for one in partitions if self._due(one, len(partitions), now)]
            if due:
                self._begin(min(due, key=self._saved_at.__getitem__))

    def save(self, partitions: Collection[Partition]) -> None:
        """Bring these snapshots up to date, so that the next owner replays nothing."""
        self.finish()
        for partition in filter(_unsaved, partitions):
            self._begin(partition)
        self.finish()

    def finish(self) -> None:
        if self._upload:
            (partition, upload), self._upload = self._upload, None
            partition.adopt(upload.result())

    def _due(self, partition: Partition, sharing: int, now: float) -> bool:
        last = partition.ledger.base.snapshots[-1]
        records = max(REPLAY // sharing, last.stored.size // BYTES_A_RECORD if last.stored else 0)
        age = now - self._saved_at.setdefault(partition, now)
        old = age >= self._kafka.snapshot_every.total_seconds()
        old = old or partition.ledger.control_count - last.controls >= CONTROLS
        return (old or partition.position - last.offset >= records) and _unsaved(partition)

    def _begin(self, partition: Partition) -> None:
        mark, state = partition.mark(), partition.detector.snapshot_pieces()
        self._saved_at[partition] = time.monotonic()
        self.finish()
        log.debug("partition %d: saving at %d", partition.number, mark.offset)

        def upload() -> Snapshot:
            topic = self._kafka.snapshot_topic
            stored = snapshots.upload(self._producer, topic, partition.number, state)
            return msgspec.structs.replace(mark, stored=stored)

        self._upload = partition, in_background(upload)


def _unsaved(partition: Partition) -> bool:
    last, now = partition.ledger.base.snapshots[-1], partition.mark()
    return partition.live and (now.offset, now.controls) != (last.offset, last.controls)
