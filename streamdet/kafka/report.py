"""Counts what a daemon has done, and says so in the log now and then."""

import logging
from collections import Counter
from collections.abc import Collection

from streamdet.kafka import checks
from streamdet.kafka.partition import Partition

FIRST, EVERY = 10.0, 60.0  # seconds

log = logging.getLogger(__name__)


class Report:
    """Outlives each connection to Kafka. Records that a failure has read again count again."""

    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()  # by Fate, by field of Counts, and "alerts"
        self.spread = 0  # keys that are in several of this worker's partitions
        self._logged: Counter[str] = Counter()
        self._since = self._due = 0.0

    def collect(self, partitions: Collection[Partition]) -> None:
        for partition in partitions:
            self.totals.update(partition.tally)
            partition.tally.clear()

    def tend(self, partitions: Collection[Partition], lag: int, now: float) -> None:
        self.collect(partitions)
        if not self._due:
            self._since, self._due = now, now + FIRST
        if now >= self._due:
            keys = {one.number: one.detector.table.slots for one in partitions}
            self.log(
                now, f"{sum(map(len, keys.values()))} keys in {len(keys)} partitions, lag {lag}"
            )
            self.spread = checks.warn_if_spread(keys)

    def log(self, now: float, state: str) -> None:
        new = self.totals - self._logged
        log.info(
            "%d records in %d s, %d alerts, %d dead letters; %s",
            *(new["records"], now - (self._since or now), new["alerts"], new["rejected"], state),
        )
        if new["overflow"]:
            log.warning("%d readings were not judged: keys.limit is reached", new["overflow"])
        if new["masked"]:
            log.info("%d values were missing", new["masked"])
        if new["late"]:
            log.warning("%d readings were late, repeated or far in the future", new["late"])
        self._logged, self._since, self._due = self.totals.copy(), now, now + EVERY
