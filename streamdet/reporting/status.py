"""What a worker says about itself. The daemon writes it, and the HTTP server's threads read it."""

import heapq
import time
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from streamdet.detection.alerts import Alert
from streamdet.records.batch import Layout
from streamdet.reporting.recent import Recent

Phase = Literal["connecting", "sampling", "training", "joining", "recovering", "running"]

LISTED = 200  # keys or incidents in one answer
LATE, STUCK = 10.0, 600.0  # seconds since the worker's loop last came round


class PartitionStatus(NamedTuple):
    number: int
    lag: int
    keys: int
    warm: int  # keys that are being judged
    # The worker goes on changing these two, so copy them in one call before going through them.
    names: Collection[str]
    incidents: Mapping[str, Alert]


class Board:
    def __init__(self, group: str, topic: str, totals: Counter[str]) -> None:
        self.group, self.topic = group, topic
        self.totals = totals  # of records and readings, by what became of them
        self.alerts: Counter[tuple[str, str]] = Counter()  # published, by kind and status
        self.recent = Recent()
        self.layout: Layout | None = None
        self.model: str | None = None
        self.models: list[str] = []  # the group's, oldest first
        self.retraining = "off"
        self.retrainings: Counter[str] = Counter()  # by outcome
        self.drift: float | None = None
        self.config_problem: str | None = None
        self.needing_restart: list[str] = []
        self.partitions: list[PartitionStatus] = []
        self.enter("connecting")

    def enter(self, phase: Phase, progress: float = 0) -> None:
        """Also a sign of life, so call it again while the phase lasts."""
        self.phase, self.progress, self._alive_at = phase, progress, time.monotonic()
        if phase == "connecting":
            self.partitions = []

    @property
    def ready(self) -> bool:
        return self.phase == "running" and time.monotonic() - self._alive_at < LATE

    @property
    def healthy(self) -> bool:
        """Waiting for Kafka or for data is healthy: a restart would not help."""
        working = self.phase in ("recovering", "running")
        return not working or time.monotonic() - self._alive_at < STUCK

    def incidents(self) -> list[Alert]:
        return [alert for each in self.partitions for alert in list(each.incidents.values())]

    def summary(self, search: str) -> dict[str, Any]:
        """For the live page, with the keys and incidents whose names hold `search`."""
        partitions, incidents, wanted = self.partitions, self.incidents(), search.casefold()
        names = [name for each in partitions for name in list(each.names)]
        names = [name for name in names if wanted in name.casefold()] if wanted else names
        found = (alert for alert in incidents if wanted in alert.key.casefold())
        return {
            "clock": time.monotonic(),
            "group": self.group,
            "topic": self.topic,
            "phase": self.phase,
            "progress": self.progress,
            "records": self.totals["records"],
            "deadLetters": self.totals["rejected"],
            "partitions": len(partitions),
            "lag": sum(each.lag for each in partitions),
            "keyCount": sum(each.keys for each in partitions),
            "warm": sum(each.warm for each in partitions),
            "model": self.model,
            "models": self.models,
            "retraining": self.retraining,
            "configProblem": self.config_problem,
            "needingRestart": self.needing_restart,
            "matching": len(names),
            "keys": heapq.nsmallest(LISTED, names),
            "incidentCount": len(incidents),
            "incidents": heapq.nlargest(LISTED, found, key=lambda alert: alert.time),
        }
