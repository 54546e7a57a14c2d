"""The Detector: records in, verdicts and alerts out. It does no I/O and reads no clock."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import assert_never

import msgspec
import numpy as np

from streamdet.config import Config
from streamdet.config.base import nanoseconds
from streamdet.detection import episodes
from streamdet.detection import state as s
from streamdet.detection.alerts import Alert, Source, Status, time_of
from streamdet.detection.blame import blame
from streamdet.detection.controls import Arm, Control, Evict, Flush, Reload, SwitchModel, Tick
from streamdet.detection.incidents import Incidents
from streamdet.detection.keytable import NO_SLOT, KeyTable
from streamdet.detection.order import Order, Ordered
from streamdet.detection.pipeline import Outcome, Pipeline
from streamdet.detection.policy import Rulebook
from streamdet.detection.silence import Silence
from streamdet.detection.state import Slots
from streamdet.detection.verdicts import Fate, Verdicts
from streamdet.errors import InputError
from streamdet.models.model import Model
from streamdet.records.batch import NO_TIME, Batch
from streamdet.storage import Format, Pieces

_STATUS: dict[int, Status] = {
    episodes.OPEN: "open",
    episodes.RESOLVED: "resolved",
    episodes.ACCEPTED: "accepted",
}
_NO_SOURCE = Source()


class _Snapshot(msgspec.Struct):
    model: str
    armed: bool
    keys: list[str]
    incidents: list[Alert]


_SNAPSHOT = Format("streamdet snapshot", 1, _Snapshot)


class Detector:
    """Judges the keys of one partition or file.

    The same rows and controls give the same verdicts, however they are cut into batches. An
    unarmed Detector learns, but reports no scores and raises no alerts until it gets an `Arm`.
    """

    def __init__(
        self, model: Model, config: Config, source: Source = _NO_SOURCE, armed: bool = True
    ) -> None:
        self.model, self.config, self.armed = model, config, armed
        self.table = KeyTable(config.keys.limit)
        self.table.add("heard", (), np.int64, NO_TIME)  # the key's latest event time
        self._offered: dict[str, Model] = {}
        self._order = Order(self.table, config.input, model.layout)
        self._incidents = Incidents(self.table, source)
        self._pipeline = Pipeline(model, config.model, self.table)
        self._rulebook = Rulebook(config, model, self._pipeline.channels)
        s.add_state(self.table, self._pipeline.shape)
        self.silence = Silence(self.table, self._incidents)
        self.silence.configure(self._rulebook.alerts, bool(model.layout.channels))

    def step(self, batch: Batch, controls: Sequence[Control] = ()) -> Verdicts:
        """Take the next rows, and the controls that fall among or after them, in offset order."""
        parts, start = [], 0
        for control in controls:
            stop = max(int(np.searchsorted(batch.offset, control.offset)), start)
            parts += self._take(batch[start:stop])
            parts += self._obey(control)
            start = stop
        parts += self._take(batch[start:] if start else batch)
        return Verdicts.join(parts or [self._alerts_alone([])])

    def offer(self, model: Model) -> None:
        """Make a model available to `SwitchModel`."""
        self._offered[model.id] = model

    def open_alerts(self) -> list[Alert]:
        """The alerts that opened the incidents which have not ended."""
        return list(self._incidents.open.values())

    def snapshot(self) -> bytes:
        return b"".join(self.snapshot_pieces())

    def snapshot_pieces(self) -> Pieces:
        """A snapshot for the price of one copy of the state. Later steps do not change it."""
        keys, columns = self.table.export()
        return _SNAPSHOT.pieces(
            _Snapshot(self.model.id, self.armed, keys, self.open_alerts()), columns
        )

    def restore(self, data: bytes) -> None:
        """Give a new Detector the state in a snapshot."""
        header, columns = _SNAPSHOT.unpack(data)
        if header.model != self.model.id:
            raise InputError(f"the snapshot is of model {header.model}, not {self.model.id}")
        try:
            self.table.load(header.keys, columns)
        except ValueError as error:
            raise InputError(f"the snapshot does not fit the settings: {error}") from None
        self.armed = header.armed
        self._incidents.open = {(alert.key, alert.kind): alert for alert in header.incidents}
        self._find_policies(self.table.live().tolist())

    def overlay(self, open_alerts: Iterable[Alert]) -> None:
        """Make the open incidents exactly these, whatever a replay made of them."""
        self._incidents.open = {(alert.key, alert.kind): alert for alert in open_alerts}
        keys = dict.fromkeys(alert.key for alert in self.open_alerts() if not alert.crowd)
        self._find_policies(self.table.insert([k for k in keys if k not in self.table.slots]))
        self._mark_raised()
        self.silence.conform()

    def _take(self, batch: Batch) -> list[Verdicts]:
        if not len(batch):
            return []
        parts = []
        slots, new = self.table.assign(batch)
        self._find_policies(new)
        refused = slots == NO_SLOT
        if refused.any():
            parts.append(Verdicts.unjudged(batch[refused], Fate.OVERFLOW))
            batch, slots = batch[~refused], slots[~refused]
        self.silence.arrive(slots)
        return parts + self._settle(self._order.admit(batch, slots))

    def _settle(self, ordered: Ordered) -> list[Verdicts]:
        batch, slots = ordered.ready, ordered.slots
        parts = [Verdicts.unjudged(ordered.aside, ordered.fates)] if len(ordered.aside) else []
        self.silence.hear(ordered)
        if np.isnan(batch.readings).any() or not batch.readings.size:
            empty = batch.blank
            parts.append(Verdicts.unjudged(batch[empty], Fate.EMPTY))
            batch, slots = batch[~empty], slots[~empty]
        return [*parts, self._judge(batch, slots)]

    def _judge(self, batch: Batch, slots: Slots) -> Verdicts:
        outcome = self._pipeline.run(batch, slots, self._rulebook.policies, self.armed)
        judged, channels = outcome.judged, self._pipeline.channels
        events = np.flatnonzero(judged.event).tolist()
        alerts = [self._alert(outcome, row, batch, slots) for row in events]
        if not self.armed:
            return replace(Verdicts.unjudged(batch, Fate.WARMING_UP), alerts=alerts)
        return Verdicts(
            batch,
            np.where(np.isnan(judged.score), np.uint8(Fate.WARMING_UP), np.uint8(Fate.JUDGED)),
            judged.score,
            judged.threshold,
            judged.anomalous,
            judged.event == episodes.OPEN,
            channels.decode(judged.expected),
            channels.firsts(judged.spread),
            alerts,
        )

    def _alert(self, outcome: Outcome, row: int, batch: Batch, slots: Slots) -> Alert:
        key, judged = self.table.name(slots[row]), outcome.judged
        opening = self._incidents.open.get((key, "anomaly"))
        named = [channel.name for channel in opening.channels] if opening else []
        return self._incidents.raise_alert(
            key,
            "anomaly",
            _STATUS[judged.event[row]],
            time=int(batch.time[row]),
            offset=int(batch.offset[row]),
            model=self.model.id,
            score=judged.score[row],
            threshold=judged.threshold[row],
            uncertainty=np.sqrt(judged.variance[row]),
            channels=blame(self._pipeline, outcome, row, batch, named),
        )

    def _obey(self, control: Control) -> list[Verdicts]:
        match control:
            case Arm():
                self.armed = True
            case Reload():
                self._reconfigure(control.over(self.config))
            case SwitchModel():
                self._switch(self._offered.pop(control.model, self.model), control.model)
            case Flush():
                return self._settle(self._order.flush(self.table.live()))
            case Tick():
                alerts = self.silence.tick(control, self.model.id, self.armed)
                return [self._alerts_alone(alerts), *self._drop(self._idle(control.time), control)]
            case Evict():
                keys = self.table.slots if control.keys is None else control.keys
                known = [self.table.slots[key] for key in keys if key in self.table.slots]
                return self._drop(np.array(known, np.int32), control)
            case _:
                assert_never(control)
        return []

    def _reconfigure(self, config: Config) -> None:
        self._rulebook = Rulebook(config, self.model, self._pipeline.channels)
        self.silence.configure(self._rulebook.alerts, bool(self.model.layout.channels))
        self.config, self.table.limit = config, config.keys.limit
        self._find_policies(self.table.live().tolist())
        self.table["tail"][:, s.THRESHOLD] = 0

    def _switch(self, model: Model, wanted: str) -> None:
        if model.id != wanted or model.layout != self.model.layout:
            raise InputError(f"model {wanted} was not offered, or has other fields")
        earlier = self._pipeline
        self.model, self._pipeline = model, Pipeline(model, self.config.model, self.table)
        self._pipeline.take_over(earlier)
        self._mark_raised()
        self._reconfigure(self.config)

    def _idle(self, now: int) -> Slots:
        live, heard, after = self.table.live(), self.table["heard"], self.config.keys.expire_after
        heard[live[heard[live] == NO_TIME]] = now  # keys that have had no reading in order yet
        if not isinstance(after, timedelta):
            return live[:0]
        return live[heard[live] < now - nanoseconds(after)]

    def _drop(self, slots: Slots, control: Tick | Evict) -> list[Verdicts]:
        parts, gone = self._settle(self._order.flush(slots)) if len(slots) else [], slots.tolist()
        when = {"time": control.time, "offset": control.offset}
        alerts = self._incidents.expire(gone, **when, model=self.model.id)
        self.table.drop(gone)
        return [*parts, self._alerts_alone(alerts + self.silence.disperse(control, self.model.id))]

    def _alerts_alone(self, alerts: list[Alert]) -> Verdicts:
        verdicts = Verdicts.unjudged(Batch.empty(self.model.layout), Fate.JUDGED)
        verdicts.alerts = alerts
        return verdicts

    def _find_policies(self, slots: list[int]) -> None:
        if slots:
            self.table["policy"][slots] = [self._rulebook.find(self.table.name(k)) for k in slots]

    def _mark_raised(self) -> None:
        """Bring the keys' episodes into line with the open incidents."""
        counts = self.table["counts"]
        counts[:, s.RAISED] = 0
        for (key, kind), alert in self._incidents.open.items():
            if kind == "anomaly":
                row = counts[self.table.slots[key]]
                if not row[s.EPISODE]:
                    row[[s.EPISODE, s.EPISODE_TIME, s.CALM, s.RENEW]] = 2, time_of(alert), 0, 0
                row[s.RAISED] = 1
