"""One partition of the input: its Detector, its ledger, and what it has yet to commit."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from streamdet.config import Config
from streamdet.detection.alerts import Alert
from streamdet.detection.controls import Arm, Control, Evict, Reload, SwitchModel, Tick
from streamdet.detection.detector import Detector
from streamdet.detection.verdicts import FATE_NAMES, Verdicts
from streamdet.kafka import journal
from streamdet.kafka.clock import EventClock
from streamdet.kafka.group import Group
from streamdet.kafka.history import decode
from streamdet.kafka.journal import Ledger, Snapshot
from streamdet.kafka.transactions import Checkpoint, DeadLetter
from streamdet.kafka.wire import Fetched
from streamdet.records import Batch, Counts, Decoded, Decoder

log = logging.getLogger(__name__)


def settings_of(config: Config) -> str:
    return Reload.of(0, config).settings


class Partition:
    """Starts from a snapshot, replays silently up to the ledger's position, and then is live.

    Its ledger runs ahead of Kafka by one transaction, so after a failed one it must be dropped.
    """

    def __init__(
        self, number: int, group: Group, ledger: Ledger, origin: Snapshot, detector: Detector
    ) -> None:
        self.number, self.ledger, self.detector = number, ledger, detector
        self.position = origin.offset  # the Detector has seen the input before this
        self.live = False
        self.tally: Counter[str] = Counter()  # of what happened while live; the worker empties it
        self.observe: Callable[[Verdicts, bool], None] = lambda verdicts, live: None
        self._group = group
        self._settings = origin.settings
        self._decoder = Decoder(group.config.input, detector.model.layout, group.wait)
        self._journalled = ledger.controls_after(origin)
        ticks = [control.time for control in ledger.controls if isinstance(control, Tick)]
        self.clock = EventClock(ticks[-1] if ticks else None, time.time_ns())
        # Not in the ledger yet:
        self._controls: list[Control] = []
        self._alerts: list[Alert] = []
        self._dead_letters: list[DeadLetter] = []
        self._restate = False

    def step(self, fetched: Fetched) -> Counts:
        """Take the records that follow `position`. Counts those that are not replayed."""
        if not self.live:
            known, fetched = fetched.split(self.ledger.position)
            self._replay(known)
            if not self.live:
                return Counts()
        decoded, verdicts = self._advance(fetched, [])
        self._alerts += verdicts.alerts
        for at, offset, reason in decoded.rejects:
            (key,), (value,) = fetched.keys[at : at + 1], fetched.values[at : at + 1]
            self._dead_letters.append(DeadLetter(offset, key, value, reason))
        fates = np.bincount(verdicts.fate, minlength=len(FATE_NAMES)).tolist()
        self.tally.update(dict(zip(FATE_NAMES, fates, strict=True)) | vars(decoded.counts))
        return decoded.counts

    def apply(self, control: Control) -> None:
        """Give the Detector a control, and journal it. Its offset must be `position`."""
        assert self.live, "a control must not come between those that are being replayed"
        assert control.offset == self.position
        self._alerts += self._detect(Batch.empty(self.detector.model.layout), [control]).alerts
        self._controls.append(control)

    def conform(self) -> None:
        """Follow the group to another model, other settings or more partitions."""
        group, base = self._group, self.ledger.base
        if group.model.id != self.detector.model.id:
            log.info("partition %d switches to model %s", self.number, group.model.id)
            self.apply(SwitchModel(self.position, group.model.id))
        if settings_of(group.config) != self._settings:
            log.info("partition %d takes the changed settings", self.number)
            self.apply(Reload.of(self.position, group.config))
        if group.topic.partitions > base.partitions:
            log.warning(
                "partition %d: the topic grew from %d to %d partitions, so keys have moved. Their "
                "incidents expire, and they warm up again",
                *(self.number, base.partitions, group.topic.partitions),
            )
            now = time.time_ns()
            self.apply(Evict(self.position, self.clock.time(now) or now))
            self.ledger.base = msgspec.structs.replace(base, partitions=group.topic.partitions)
            self._restate = True

    def begin_anew(self, farewells: Sequence[Alert]) -> None:
        """The ledger is new. `farewells` end the incidents that it did not take over."""
        self._alerts += farewells
        self._restate = True

    def mark(self) -> Snapshot:
        """Describes the Detector as it is now."""
        controls = self.ledger.control_count + len(self._controls)
        return Snapshot(self.position, controls, self.detector.model.id, self._settings)

    def adopt(self, snapshot: Snapshot) -> None:
        """Make a snapshot current with the next checkpoint. Its chunks must be stored."""
        self.ledger.base.snapshots.append(snapshot)
        self._restate = True

    @property
    def waiting(self) -> int:
        """How many messages should be committed without delay."""
        return len(self._alerts) + len(self._dead_letters) + self._restate if self.live else 0

    @property
    def changed(self) -> bool:
        return bool(self.waiting or self._controls or self.position > self.ledger.position)

    def checkpoint(self) -> Checkpoint:
        """Hand over all that is not committed."""
        ledger, keep_chunks_from = self.ledger, None
        ledger.record(self.position, self._controls, self._alerts)
        if self._restate:
            ledger.keep(ledger.base.snapshots)
            stored = [one.stored.first for one in ledger.base.snapshots if one.stored]
            entries, keep_chunks_from = ledger.restated(), min(stored, default=0)
        else:
            entries = journal.entries(self.position, self._controls, self._alerts)
        output = self._alerts, self._dead_letters
        self.tally["alerts"] += len(self._alerts)
        self._controls, self._alerts, self._dead_letters, self._restate = [], [], [], False
        return Checkpoint(self.number, self.position, *output, entries, keep_chunks_from)

    def _replay(self, fetched: Fetched) -> None:
        due = [control for control in self._journalled if control.offset <= fetched.end]
        del self._journalled[: len(due)]
        self._advance(fetched, due)
        if self.position == self.ledger.position:
            # On another device, or across a gap, replay can differ. What was committed is true.
            committed = self.ledger.incidents
            if {alert.incident for alert in self.detector.open_alerts()} != committed.keys():
                self.detector.overlay(committed.values())
            self.live = True
            keys = len(self.detector.table)
            log.info("partition %d is live at %d, with %d keys", self.number, self.position, keys)
            self.conform()

    def _advance(self, fetched: Fetched, controls: list[Control]) -> tuple[Decoded, Verdicts]:
        arm = self.ledger.base.arm
        if not self.detector.armed and arm <= fetched.end:
            controls = sorted([Arm(arm), *controls], key=lambda control: control.offset)
        decoded = decode(self._decoder, fetched)
        verdicts = self._detect(decoded.batch, controls)
        self.observe(verdicts, self.live)
        self.clock.hear(decoded.batch.time, time.time_ns())
        self.position = fetched.end
        return decoded, verdicts

    def _detect(self, batch: Batch, controls: Sequence[Control]) -> Verdicts:
        for control in controls:
            if isinstance(control, SwitchModel):
                self.detector.offer(self._group.shelf.model(control.model))
            elif isinstance(control, Reload):
                self._settings = control.settings
        return self.detector.step(batch, controls)
