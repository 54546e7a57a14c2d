"""Verdicts to blocks: unbroken runs of normal readings, of a bounded sample of keys."""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.detection.sample import key_hashes
from streamdet.detection.state import Doubles, Integers
from streamdet.detection.verdicts import Fate, Verdicts
from streamdet.records.batch import Batch

MOST_KEYS = 32
ABSENT = 1024  # a key loses its seat once it has missed about this many turns
HASHES = 1 << 32


class Block(NamedTuple):
    key: str
    time: Integers  # [length] ns
    readings: Doubles  # [length, channels]


class _Seat(NamedTuple):
    begun: Block  # not yet of full length
    heard: int  # at this row


class Blocks:
    """Follows the keys whose hashes are lowest, so that the sample stays the same over time."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._waiting: deque[tuple[Batch, NDArray[np.bool_], int]] = deque()
        self._seats: dict[str, _Seat] = {}
        self._highest_hash = HASHES  # that may get a seat
        self._rows = 0

    @property
    def keys(self) -> int:
        return len(self._seats)

    def add(self, verdicts: Verdicts) -> None:
        """Cheap, and safe in any thread."""
        rows, judged = verdicts.rows, verdicts.fate == Fate.JUDGED
        if count := int(np.count_nonzero(judged)):
            followed = key_hashes(rows.names) <= self._highest_hash
            kept = np.flatnonzero(judged & followed.take(rows.key))
            self._waiting.append((rows[kept], verdicts.anomalous[kept], count))

    def cut(self) -> list[Block]:
        """The blocks that the added rows complete, oldest first."""
        if not self._waiting:
            return []
        taken = [self._waiting.popleft() for _ in range(len(self._waiting))]
        batches, flags, counts = zip(*taken, strict=True)
        rows, anomalous = Batch.join(batches), np.concatenate(flags)
        self._rows += sum(counts)
        keys = {rows.names[key]: key for key in np.unique(rows.key).tolist()}
        names = [*{*self._seats, *keys}]
        ranked = sorted(zip(key_hashes(names).tolist(), names, strict=True))[:MOST_KEYS]
        seated = [name for _, name in ranked]
        blocks = []
        for name in filter(keys.__contains__, seated):
            own = np.flatnonzero(rows.key == keys[name])
            blocks += self._extend(Block(name, rows.time[own], rows.readings[own]), anomalous[own])
        self._reseat(seated, ranked[-1][0] if len(seated) == MOST_KEYS else HASHES)
        return sorted(blocks, key=lambda block: block.time[-1])

    def _extend(self, new: Block, anomalous: NDArray[np.bool_]) -> list[Block]:
        key, time, readings = new
        if key in self._seats:
            begun = self._seats[key].begun
            time, readings = np.append(begun.time, time), np.vstack([begun.readings, readings])
        breaks = (np.flatnonzero(anomalous) + len(time) - len(anomalous)).tolist()
        blocks, start = [], 0
        for stop in [*breaks, len(time)]:
            while (end := start + self._length) <= stop:
                blocks.append(Block(key, time[start:end].copy(), readings[start:end].copy()))
                start = end
            start = stop + 1 if stop < len(time) else start
        self._seats[key] = _Seat(Block(key, time[start:], readings[start:]), self._rows)
        return blocks

    def _reseat(self, seated: list[str], highest: int) -> None:
        absent = self._rows - ABSENT * MOST_KEYS * HASHES // (highest + 1)
        self._seats = {key: self._seats[key] for key in seated if self._seats[key].heard > absent}
        self._highest_hash = highest if len(self._seats) == MOST_KEYS else HASHES
