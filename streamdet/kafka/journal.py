"""The state topic: what the next owner of a partition must know. It changes in transactions only.

    input      ──────┬───────────┬─────────┬──────────────┬────────▶ offsets
                 snapshot     control   snapshot       position
    journal    entry entry entry entry entry │ BASE entry entry

An entry moves the position, and adds controls and alerts. Each new snapshot brings an entry with a
base, which restates everything, so that all before it can be deleted.
"""

from collections.abc import Iterable, Sequence

import msgspec

from streamdet.detection.alerts import Alert
from streamdet.detection.controls import Control
from streamdet.errors import InputError

VERSION = 1
SNAPSHOTS_KEPT = 2
_ALERTS_IN_ENTRY = 500


class Stored(msgspec.Struct, frozen=True):
    """Where a snapshot's chunks lie in the snapshot topic."""

    attempt: str  # their key: a stalled worker's chunks may lie between them
    first: int
    last: int
    size: int  # bytes before compression
    checksum: int  # CRC-32C, after compression


class Snapshot(msgspec.Struct, frozen=True):
    """A point from which a Detector can be replayed."""

    offset: int  # it has seen the input before this
    controls: int  # and this many controls
    model: str  # its model's id
    settings: str  # as in a Reload
    stored: Stored | None = None  # None: a new Detector


class Base(msgspec.Struct, frozen=True):
    snapshots: list[Snapshot]  # oldest first
    arm: int  # the offset from which alerts are raised
    partitions: int  # of the input topic
    decoding: str  # a hash of the settings that turn records into readings


class Entry(msgspec.Struct, frozen=True):
    version: int
    position: int
    controls: Sequence[Control] = ()
    alerts: Sequence[Alert] = ()
    base: Base | None = None


class _Versioned(msgspec.Struct):
    version: int


class Ledger:
    """The sum of a partition's entries."""

    def __init__(self, position: int, base: Base) -> None:
        self.position = position
        self.base = base
        self.controls: list[Control] = []  # since the oldest snapshot
        self.incidents: dict[str, Alert] = {}  # the `open` alert of each that has not ended

    @classmethod
    def read(cls, values: Iterable[bytes | None]) -> "Ledger | None":
        ledger = None
        for entry in map(_decode, values):
            if entry.base:
                ledger = cls(entry.position, entry.base)
            if ledger:
                ledger.record(entry.position, entry.controls, entry.alerts)
        return ledger

    @property
    def control_count(self) -> int:
        return self.base.snapshots[0].controls + len(self.controls)

    def controls_after(self, snapshot: Snapshot) -> list[Control]:
        return self.controls[snapshot.controls - self.base.snapshots[0].controls :]

    def record(self, position: int, controls: Sequence[Control], alerts: Sequence[Alert]) -> None:
        self.position = position
        self.controls += controls
        for alert in alerts:
            if alert.status == "open":
                self.incidents[alert.incident] = alert
            else:
                self.incidents.pop(alert.incident, None)

    def keep(self, snapshots: list[Snapshot]) -> None:
        """Replace the snapshots, and forget the controls that none of them needs."""
        kept = snapshots[-SNAPSHOTS_KEPT:]
        self.controls = self.controls_after(kept[0])
        self.base = msgspec.structs.replace(self.base, snapshots=kept)

    def restated(self) -> list[bytes]:
        return entries(self.position, self.controls, [*self.incidents.values()], self.base)


def entries(
    position: int, controls: Sequence[Control], alerts: Sequence[Alert], base: Base | None = None
) -> list[bytes]:
    """Values for the state topic, none of them too large for a record."""
    parts = [Entry(VERSION, position, controls, alerts[:_ALERTS_IN_ENTRY], base)]
    for start in range(_ALERTS_IN_ENTRY, len(alerts), _ALERTS_IN_ENTRY):
        parts.append(Entry(VERSION, position, alerts=alerts[start : start + _ALERTS_IN_ENTRY]))
    return [msgspec.json.encode(part) for part in parts]


def _decode(value: bytes | None) -> Entry:
    try:
        version = msgspec.json.decode(value or b"", type=_Versioned).version
        if version == VERSION:
            return msgspec.json.decode(value or b"", type=Entry)
        fault = f"is of version {version}, and this release reads version {VERSION}"
    except msgspec.DecodeError as error:
        fault = f"cannot be read ({error})"
    raise InputError(f"a record of the group's state topic {fault}; `streamdet reset` starts anew")
