"""The alert, as it is published."""

import hashlib
from typing import Literal

import msgspec
import numpy as np

Status = Literal["open", "resolved", "accepted", "expired"]
Kind = Literal["anomaly", "silence"]


class Blame(msgspec.Struct, frozen=True):
    """A channel or static field behind an alert, in the sensor's own units."""

    name: str
    observed: float | str | None
    expected: float | str | None
    share: float


class Source(msgspec.Struct, frozen=True):
    """The record at which an alert was raised. In a file, `offset` is the row."""

    topic: str | None = None
    partition: int | None = None
    offset: int | None = None


class Crowd(msgspec.Struct, frozen=True):
    """The keys that one `silence` alert stands for."""

    count: int
    keys: list[str]  # the first few, by name


class Alert(msgspec.Struct, frozen=True, kw_only=True):
    """`msgspec.json.encode` gives its published form."""

    schema: int = 1
    id: str
    incident: str  # the id of the alert that opened the incident
    status: Status
    kind: Kind
    key: str
    time: str
    score: float | None
    threshold: float | None
    uncertainty: float | None
    channels: list[Blame]
    model: str
    source: Source
    crowd: Crowd | msgspec.UnsetType = msgspec.UNSET  # published only where it is set


def alert_id(key: str, kind: Kind, status: Status, time: int, ordinal: int) -> str:
    """`ordinal` tells apart a key's alerts of one kind and status at one event time."""
    identity = msgspec.json.encode([key, kind, status, time, ordinal])
    return hashlib.blake2b(identity, digest_size=12).hexdigest()


def iso_time(time: int) -> str:
    """Nanoseconds since the epoch as ISO 8601 in UTC, to the millisecond."""
    return f"{np.datetime64(time // 1_000_000, 'ms')}Z"


def time_of(alert: Alert) -> int:
    """In ns since the epoch."""
    return int(np.datetime64(alert.time.removesuffix("Z"), "ns").astype(np.int64))
