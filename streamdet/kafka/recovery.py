"""Brings a partition's state from Kafka to its new owner."""

import hashlib
import logging
import time
from collections.abc import Sequence

from kafka import TopicPartition

from streamdet.detection.alerts import Alert, Source
from streamdet.detection.controls import Evict, Flush, Reload
from streamdet.detection.detector import Detector
from streamdet.errors import InputError
from streamdet.kafka import snapshots, topics, workarounds
from streamdet.kafka.group import Group
from streamdet.kafka.history import decode
from streamdet.kafka.journal import Base, Ledger, Snapshot
from streamdet.kafka.partition import Partition, settings_of
from streamdet.kafka.reader import Reader
from streamdet.kafka.transactions import abort_open_transactions
from streamdet.kafka.wire import Fetched
from streamdet.records import Batch, Decoder

GRACE = 1.0  # seconds that a former owner gets to finish its transaction

# A new Detector learns from this much of each key's history, within a budget.
WARM_TIME, WARM_READINGS = 28 * 86400 * 10**9, 2_000  # ns or readings, whichever is more
WARM_TOPIC, WARM_PARTITION = 2_000_000, 250_000  # records, whichever is more

# With other values of these `input` settings, the stored keys are not the same series.
_DECODING = {"key", "time", "time_format", "timezone", "readings", "metric", "value"}
_DECODING |= {"reorder", "reorder_limit", "resample"}

log = logging.getLogger(__name__)


def recover(group: Group, number: int) -> Partition:
    """A partition that is ready for the records from its `position`."""
    group.refresh()
    ledger = _read_ledger(group, number)
    with Reader(group.config.kafka, group.topic.name) as reader:
        return _Recovery(group, number, reader).run(ledger)


def _read_ledger(group: Group, number: int) -> Ledger | None:
    """Reads past every transaction that a former owner could still commit."""
    kafka = group.config.kafka
    with Reader(kafka, kafka.state_topic, isolation_level="read_uncommitted") as everything:
        end, deadline = everything.ends([number])[number], time.monotonic() + GRACE
    with Reader(kafka, kafka.state_topic) as committed:
        while committed.ends([number])[number] < end:
            if time.monotonic() > deadline:
                abort_open_transactions(kafka, group.admin, number, end)
                break
            time.sleep(0.02)
        journal = committed.read(number, committed.beginnings([number])[number], end)
        return Ledger.read(value for fetched in journal for value in fetched.values)


class _Recovery:
    def __init__(self, group: Group, number: int, reader: Reader) -> None:
        self._group, self._number, self._reader = group, number, reader
        self._config, self._model = group.config, group.model
        self._beginning = reader.beginnings([number])[number]
        self._end = reader.ends([number])[number]
        decoding = self._config.input.model_dump_json(include=_DECODING, exclude_defaults=True)
        self._decoding = hashlib.blake2b(decoding.encode(), digest_size=8).hexdigest()

    def run(self, ledger: Ledger | None) -> Partition:
        if not ledger:
            return self._first_owner()
        if ledger.position > self._end:
            raise InputError(
                f"partition {self._number} ends at offset {self._end}, but {ledger.position} was "
                "committed: the brokers have lost records. `streamdet reset` starts anew"
            )
        base, shelf = ledger.base, self._group.shelf
        layout = shelf.model(base.snapshots[-1].model).layout
        if (base.decoding, layout) != (self._decoding, self._model.layout):
            self._warn("its state is for other fields or input settings, so its incidents expire")
            return self._warm_up(ledger.position, base.arm, farewells=self._expire(ledger))
        while base.snapshots:
            try:
                return self._start(ledger, base.snapshots[-1], self._restore(base.snapshots[-1]))
            except InputError as error:
                if len(base.snapshots) == 1:
                    self._warn(f"its last snapshot is damaged ({error}); replaying recent history")
                    break
                self._warn(f"a snapshot is damaged ({error}); replaying from the one before")
                base.snapshots.pop()
        return self._warm_up(ledger.position, base.arm, inherited=[*ledger.incidents.values()])

    def _first_owner(self) -> Partition:
        """Offsets that the group has without any state are honoured."""
        group, name = self._group, self._config.kafka.group
        offsets = topics.retried(lambda: workarounds.group_offsets(group.admin, name))
        position = group.plan.start.get(self._number, 0)
        if committed := offsets.get(TopicPartition(group.topic.name, self._number)):
            self._warn(f"the group has offset {committed} but no state; resuming there")
            position = committed
        return self._warm_up(min(position, self._end), group.alerts_from(self._number))

    def _warm_up(
        self,
        position: int,
        arm: int,
        inherited: Sequence[Alert] = (),
        farewells: Sequence[Alert] = (),
    ) -> Partition:
        """A new Detector that learns from the history before `position`."""
        start = min(position, max(self._beginning, position - self._warm_records(position)))
        origin = Snapshot(start, 0, self._model.id, settings_of(self._config))
        base = Base([origin], arm, self._group.topic.partitions, self._decoding)
        ledger = Ledger(position, base)
        # Under new settings, readings that were judged already could be held and judged again.
        ledger.record(position, [Flush(position)] if farewells else [], inherited)
        return self._start(ledger, origin, self._restore(origin), farewells)

    def _warm_records(self, position: int) -> int:
        recent = self._reader.read(self._number, max(self._beginning, position - 5000), position)
        decoder = Decoder(self._config.input, self._model.layout, self._group.wait)
        keys = {name for fetched in recent for name in decode(decoder, fetched).batch.names}
        readings = max(WARM_TIME // max(self._model.interval, 1), WARM_READINGS)
        budget = max(WARM_TOPIC // self._group.topic.partitions, WARM_PARTITION)
        return min(max(len(keys), 1) * readings, budget)

    def _restore(self, snapshot: Snapshot) -> Detector:
        """Under the model and settings of that time: the journal holds every change since."""
        kafka = self._config.kafka
        detector = Detector(
            self._group.shelf.model(snapshot.model),
            Reload(0, snapshot.settings).over(self._config),
            Source(kafka.input_topic, self._number),
            armed=False,
        )
        if snapshot.stored:
            with Reader(kafka, kafka.snapshot_topic, max_partition_fetch_bytes=8 << 20) as reader:
                detector.restore(snapshots.download(reader, self._number, snapshot.stored))
        return detector

    def _expire(self, ledger: Ledger) -> list[Alert]:
        detector = self._restore(Snapshot(0, 0, self._model.id, settings_of(self._config)))
        detector.overlay(ledger.incidents.values())
        evict = Evict(ledger.position, time.time_ns())
        return detector.step(Batch.empty(self._model.layout), [evict]).alerts

    def _start(
        self,
        ledger: Ledger,
        origin: Snapshot,
        detector: Detector,
        farewells: Sequence[Alert] | None = None,
    ) -> Partition:
        partition = Partition(self._number, self._group, ledger, origin, detector)
        if farewells is not None:
            partition.begin_anew(farewells)
        start = max(origin.offset, self._beginning)
        if start > ledger.position > 0:
            self._warn(f"records {ledger.position} to {start - 1} were deleted unread")
        elif start > origin.offset and origin.stored:
            self._warn(f"records {origin.offset} to {start - 1} were deleted, so replay has a gap")
        partition.step(Fetched.nothing(start))
        return partition

    def _warn(self, what: str) -> None:
        log.warning("partition %d: %s", self._number, what)
