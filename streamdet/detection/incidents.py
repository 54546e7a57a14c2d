"""The open incidents of a key table, and the alerts that open and end them."""

import math
from typing import get_args

import numpy as np
from msgspec import UNSET

from streamdet.detection.alerts import Alert, Blame, Crowd, Kind, Source, Status, alert_id, iso_time
from streamdet.detection.keytable import KeyTable
from streamdet.records.batch import NO_TIME

_KINDS = get_args(Kind)


class Incidents:
    """A key has at most one open incident of each kind."""

    def __init__(self, table: KeyTable, source: Source) -> None:
        self.open: dict[tuple[str, Kind], Alert] = {}
        self._table, self._source = table, source
        # For each kind: the time of the key's last opening, and how many others had that time.
        table.add("opened", (len(_KINDS), 2), np.int64, NO_TIME)

    def raise_alert(
        self,
        key: str,
        kind: Kind,
        status: Status,
        *,
        time: int,
        offset: int,
        model: str,
        score: float = math.nan,
        threshold: float = math.nan,
        uncertainty: float = math.nan,
        channels: list[Blame] | None = None,
        crowd: Crowd | None = None,
    ) -> Alert:
        """Open an incident or end the open one, which lends its channels if none are given."""
        opening = None if status == "open" else self.open.pop((key, kind))
        crowd = (opening.crowd or None) if opening else crowd
        ordinal = offset if crowd else self._ordinal(key, kind, status, time)
        identity = alert_id(key, kind, status, time, ordinal)
        alert = Alert(
            id=identity,
            incident=opening.id if opening else identity,
            status=status,
            kind=kind,
            key=key,
            time=iso_time(time),
            score=_rounded(score),
            threshold=_rounded(threshold),
            uncertainty=_rounded(uncertainty),
            channels=channels or (opening.channels if opening else []),
            model=model,
            source=Source(self._source.topic, self._source.partition, offset),
            crowd=crowd or UNSET,
        )
        if not opening:
            self.open[key, kind] = alert
        return alert

    def expire(self, slots: list[int], *, time: int, offset: int, model: str) -> list[Alert]:
        """End the incidents of keys that are about to be dropped."""
        return [
            self.raise_alert(key, kind, "expired", time=time, offset=offset, model=model)
            for key in map(self._table.name, slots)
            for kind in _KINDS
            if (key, kind) in self.open
        ]

    def _ordinal(self, key: str, kind: Kind, status: Status, time: int) -> int:
        last = self._table["opened"][self._table.slots[key], _KINDS.index(kind)]
        if status == "open":
            last[:] = time, last[1] + 1 if last[0] == time else 0
        # An end is tied with an earlier one only if its incident opened at that time too.
        return int(last[1] + (status != "open")) if last[0] == time else 0


def _rounded(value: float) -> float | None:
    return float(f"{value:.5g}") if math.isfinite(value) else None
