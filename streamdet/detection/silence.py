"""Keys that have stopped reporting.

Silence is measured in the listening time that Ticks bring, never in event time: a backlog or an
outage then counts for nothing, and a sensor's wrong clock does not matter.
"""

import math
from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from streamdet.config.base import nanoseconds
from streamdet.config.detection import AlertsConfig
from streamdet.detection import rhythm
from streamdet.detection.alerts import Alert, Crowd, Status, time_of
from streamdet.detection.controls import Evict, Tick
from streamdet.detection.incidents import Incidents
from streamdet.detection.keytable import KeyTable
from streamdet.detection.order import Ordered
from streamdet.detection.state import Doubles, Slots
from streamdet.detection.verdicts import Fate

MANY, SEVERAL = 10, 3  # a crowd is many keys, or several that are most of the table
TOGETHER = 300e9  # ns for which a silent key counts towards a crowd, beyond twice its limit
NAMED = 20  # keys that a crowd's alert lists
TICKS = 10  # within the shortest limit

# A key's row of `silence`.
SPOKE = 0  # 1 if a record has come since the last Tick
QUIET = 1  # ns of listening since the Tick after its last record
MISSING = 2  # 1 while its own alert, or its crowd's, stands for it
CROWD = 3  # the number of the last crowd that it was in, or 0


class Silence:
    """Keeps all its state in the key table and the incidents."""

    def __init__(self, table: KeyTable, incidents: Incidents) -> None:
        self._table, self._incidents = table, incidents
        self._settings = np.empty(0)  # [policies] ns; NaN to follow the key's rhythm
        table.add("silence", (4,), np.int64)
        table.add("rhythm", (rhythm.RHYTHM,), np.float64)

    def configure(self, policies: Sequence[AlertsConfig], sequences: bool) -> None:
        """Records that form no `sequences` have no rhythm."""
        auto = math.nan if sequences else math.inf

        def limit(alerts: AlertsConfig) -> float:
            if alerts.mute or alerts.silence_after == "never":
                return math.inf
            after = alerts.silence_after
            return nanoseconds(after) if isinstance(after, timedelta) else auto

        self._settings = np.array([*map(limit, policies)], np.float64)

    def arrive(self, slots: Slots) -> None:
        """Any record is a sign of life, even a late or empty one."""
        self._table["silence"][slots, SPOKE] = 1

    def hear(self, ordered: Ordered) -> None:
        slots, time = ordered.slots, ordered.ready.time
        off, stopped = np.zeros(len(slots), np.bool_), ordered.fates == Fate.OFF
        if stopped.any():
            rows = ordered.aside[stopped]
            slots, time = np.append(slots, self._table.assign(rows)[0]), np.append(time, rows.time)
            order = np.argsort(time, kind="stable")
            slots, time, off = slots[order], time[order], order >= len(off)
        table = self._table
        rhythm.hear(table["rhythm"], table["heard"], slots, np.ascontiguousarray(time), off)

    def patience(self) -> float:
        """The listening time after which a Tick is worth its while, in ns."""
        live = self._table.live()
        state = self._table["silence"][live]
        if (state[:, MISSING] & state[:, SPOKE]).any():
            return 0
        return float(self._limits(live)[state[:, MISSING] == 0].min(initial=math.inf)) / TICKS

    def tick(self, tick: Tick, model: str, armed: bool) -> list[Alert]:
        if tick.listened is None:
            return []
        live, state = self._table.live(), self._table["silence"]
        spoke = state[live, SPOKE] == 1
        back, quiet = live[spoke], live[~spoke]
        paused = back[state[back, QUIET] > 0]
        rhythm.note_arrivals(self._table["rhythm"], paused, state[paused, QUIET] + tick.listened)
        state[quiet[self._table["rhythm"][quiet, rhythm.OFF] == 0], QUIET] += tick.listened
        returned = back[(state[back, MISSING] == 1) & (state[back, CROWD] == 0)]
        state[back, :CROWD] = 0
        alerts = [self._alert(key, "resolved", tick, model) for key in self._names(returned)]
        alerts += self.disperse(tick, model)
        return alerts + (self._open(quiet, tick, model) if armed else [])

    def disperse(self, control: Tick | Evict, model: str) -> list[Alert]:
        """End the crowds of which most keys are back. The rest get their time again."""
        alerts, state = [], self._table["silence"]
        for opening in self._crowds():
            members = np.flatnonzero(state[:, CROWD] == _number(opening))
            missing = members[state[members, MISSING] == 1]
            if 2 * len(missing) < max(len(members), 1):
                state[missing, MISSING] = state[missing, QUIET] = state[members, CROWD] = 0
                status: Status = "resolved" if len(members) else "expired"
                alerts.append(self._alert(opening.key, status, control, model))
        return alerts

    def conform(self) -> None:
        """Bring the keys into line with the open incidents."""
        state, slots = self._table["silence"], self._table.slots
        outside = ~np.isin(state[:, CROWD], [*map(_number, self._crowds())])
        state[outside, MISSING] = state[outside, CROWD] = 0
        for alert in self._incidents.open.values():
            if alert.kind == "silence" and not alert.crowd:
                state[slots[alert.key], [MISSING, CROWD]] = 1, 0

    def _open(self, slots: Slots, tick: Tick, model: str) -> list[Alert]:
        state, limits = self._table["silence"], self._limits(slots)
        quiet, missing = state[slots, QUIET], state[slots, MISSING] == 1
        overdue = slots[~missing & (quiet > limits)]
        if not len(overdue):
            return []
        # Keys that fail together fall overdue one by one, so count those on the way as well.
        fading = ~missing & (quiet > limits / 2)
        lately = missing & (quiet < 2 * limits + TOGETHER)
        together = int((fading | lately).sum())
        state[overdue, MISSING], state[overdue, CROWD] = 1, 0
        if together < min(MANY, max(SEVERAL, len(self._table) // 2 + 1)):
            return [self._alert(key, "open", tick, model) for key in self._names(overdue)]
        recent = state[slots[lately], CROWD]
        if recent.any():
            state[overdue, CROWD] = recent[recent > 0][0]
            return []
        return self._gather(overdue, sorted(self._names(slots[fading])), tick, model)

    def _gather(self, overdue: Slots, names: list[str], tick: Tick, model: str) -> list[Alert]:
        name = f"{names[0]} and others"
        while name in self._table.slots or (name, "silence") in self._incidents.open:
            name += "+"
        alert = self._alert(name, "open", tick, model, Crowd(len(names), names[:NAMED]))
        self._table["silence"][overdue, CROWD] = _number(alert)
        return [alert]

    def _limits(self, slots: Slots) -> Doubles:
        learnt, given = np.empty(len(slots)), self._settings[self._table["policy"][slots]]
        rhythm.find_limits(self._table["rhythm"], slots, learnt)
        limits = np.where(np.isnan(given), learnt, given)
        return np.where(self._table["rhythm"][slots, rhythm.OFF], np.inf, limits)

    def _names(self, slots: Slots) -> list[str]:
        return [*map(self._table.name, slots.tolist())]

    def _crowds(self) -> list[Alert]:
        return [alert for alert in self._incidents.open.values() if alert.crowd]

    def _alert(
        self, key: str, status: Status, at: Tick | Evict, model: str, crowd: Crowd | None = None
    ) -> Alert:
        """Its time is never before the key's last reading, nor before the incident's opening."""
        times = [at.time]
        if key in self._table.slots:
            times.append(int(self._table["heard"][self._table.slots[key]]))
        if opening := self._incidents.open.get((key, "silence")):
            times.append(time_of(opening))
        return self._incidents.raise_alert(
            key, "silence", status, time=max(times), offset=at.offset, model=model, crowd=crowd
        )


def _number(opening: Alert) -> int:
    return int(opening.id[:15], 16) + 1
