"""What a step of the Detector returns."""

from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamdet.detection.alerts import Alert
from streamdet.records.batch import Batch


class Fate(IntEnum):
    """What became of a row."""

    JUDGED = 0
    WARMING_UP = 1  # its key is new, or the Detector is not armed yet
    LATE = 2  # older than its key's newest judged reading, a repeat, or far in the future
    MERGED = 3  # part of an assembled or resampled reading, which another row stands for
    OFF = 4  # the running condition did not hold
    OVERFLOW = 5  # its key is past `keys.limit`
    EMPTY = 6  # every value was missing


FATE_NAMES = [fate.name.lower() for fate in Fate]  # as users see them


@dataclass
class Verdicts:
    """The rows that a step settled, and the alerts that it raised.

    Each input row is settled once. A row held for reordering is settled in a later step, and rows
    that were not judged may come first: `rows.offset` says which row is which.
    """

    rows: Batch
    fate: NDArray[np.uint8]  # [rows] a Fate
    score: NDArray[np.float32]  # [rows] NaN unless judged
    threshold: NDArray[np.float32]  # [rows] NaN unless judged
    anomalous: NDArray[np.bool_]  # [rows]
    opened: NDArray[np.bool_]  # [rows] an anomaly alert was raised here
    expected: NDArray[np.float64]  # [rows, channels] sensor units, or a word's code; or NaN
    spread: NDArray[np.float32]  # [rows, channels] deviation of a normal reading from `expected`
    alerts: list[Alert] = field(default_factory=list)

    @classmethod
    def unjudged(cls, rows: Batch, fate: Fate | NDArray[np.uint8]) -> Self:
        count = len(rows)
        return cls(
            rows,
            np.full(count, fate, np.uint8),
            np.full(count, np.nan, np.float32),
            np.full(count, np.nan, np.float32),
            np.zeros(count, np.bool_),
            np.zeros(count, np.bool_),
            np.full(rows.readings.shape, np.nan),
            np.full(rows.readings.shape, np.nan, np.float32),
        )

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """One or more, end to end."""
        if len(parts) == 1:
            return parts[0]
        arrays = {
            column.name: np.concatenate([getattr(part, column.name) for part in parts])
            for column in fields(cls)[1:-1]
        }
        alerts = [alert for part in parts for alert in part.alerts]
        return cls(Batch.join([part.rows for part in parts]), **arrays, alerts=alerts)
