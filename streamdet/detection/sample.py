"""The rows that a model is trained on: a bounded sample of keys, with each key's rows in order."""

import zlib
from collections.abc import Collection, Iterable, Iterator
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from streamdet.config import Config
from streamdet.detection.order import Sorter
from streamdet.records.batch import Batch, Layout

MAX_KEYS = 256
MAX_VALUES = 4_000_000  # rows times columns
MIN_KEYS = 8  # to stay under MAX_VALUES, drop keys down to this many, then the oldest rows

# What `training.rows: auto` asks of the typical sampled row's key, and of the sample as a whole.
ENOUGH_PER_KEY, ENOUGH = 200, 400
FULL_PER_KEY, FULL = 300, 5_000
MINUTE = 60 * 10**9
CYCLES = 15 * 24 * 60 * MINUTE  # slow sensors are worth waiting for until two weeks have shown


class Sample:
    """Keeps the keys whose hashes are lowest, so the choice does not depend on arrival order."""

    def __init__(self, config: Config, layout: Layout) -> None:
        self.layout = layout
        self.rows = 0
        self._wanted = None if config.training.rows == "auto" else config.training.rows
        self._window = config.model.window if layout.channels else 0
        self._max_rows = MAX_VALUES // max(len(layout.channels) + len(layout.static), 4)
        self._sort = Sorter(config.input, layout, config.keys.limit)  # as the Detector will
        self._parts: list[Batch] = []
        self._counts: dict[str, int] = {}
        self._spans: dict[str, tuple[int, int]] = {}
        self._hash_limit = 1 << 32
        self._truncated = False

    def add(self, batch: Batch) -> None:
        if self._wanted is not None:
            batch = batch[: self._wanted - self.rows]
        self.rows += len(batch)
        self._keep(self._sort(batch))
        while len(self._counts) > MAX_KEYS or (self._excess > 0 and len(self._counts) > MIN_KEYS):
            hashes = sorted(key_hashes(self._counts).tolist())
            self._hash_limit = hashes[min(len(hashes) * 3 // 4, MAX_KEYS)]
            self._rebuild(slice(None))
        if self._excess > 0:
            self._truncated = True
            self._rebuild(slice(-self._max_rows * 3 // 4, None))

    @property
    def batch(self) -> Batch:
        return Batch.join(self._parts or [Batch.empty(self.layout)])

    @property
    def kept(self) -> int:
        return sum(self._counts.values())

    @property
    def keys(self) -> int:
        """An estimate of how many keys were offered."""
        return round(len(self._counts) * (1 << 32) / self._hash_limit)

    @property
    def progress(self) -> float:
        if self._wanted is not None:
            return self.rows / self._wanted
        return min(self._share(ENOUGH_PER_KEY, ENOUGH), 1.0)

    @property
    def enough(self) -> bool:
        """A model can be trained."""
        return self.progress >= 1

    @property
    def full(self) -> bool:
        """More rows would not help."""
        if self._wanted is not None or not self.enough:
            return self.enough
        busiest = max(self._counts, key=self._counts.__getitem__)
        first, last = self._spans[busiest]
        slow = self._window and last - first >= 0.9 * MINUTE * self._counts[busiest]
        waiting = slow and last - first < CYCLES
        return self._truncated or (self._share(FULL_PER_KEY, FULL) >= 1 and not waiting)

    @property
    def _excess(self) -> int:
        return self.kept - self._max_rows

    def _share(self, per_key: int, total: int) -> float:
        if not self._window or not self._counts:
            return self.kept / total
        counts = np.fromiter(self._counts.values(), np.float64)
        typical = float(counts @ counts / counts.sum())
        return min(typical / max(per_key, 5 * self._window), self.kept / total)

    def _keep(self, batch: Batch) -> None:
        chosen = key_hashes(batch.names) < self._hash_limit
        batch = batch[chosen[batch.key]]
        if not len(batch):
            return
        self._parts.append(batch)
        keys, firsts, counts = np.unique(batch.key, return_index=True, return_counts=True)
        lasts = len(batch) - 1 - np.unique(batch.key[::-1], return_index=True)[1]
        columns = keys, counts, batch.time[firsts], batch.time[lasts]
        for key, count, first, last in zip(*(column.tolist() for column in columns), strict=True):
            name = batch.names[key]
            self._counts[name] = self._counts.get(name, 0) + count
            self._spans[name] = self._spans.get(name, (first,))[0], last

    def _rebuild(self, rows: slice) -> None:
        batch = self.batch[rows]
        self._parts, self._counts, self._spans = [], {}, {}
        self._keep(batch)


def key_hashes(names: Collection[str]) -> NDArray[np.uint32]:
    checksums = map(zlib.crc32, map(str.encode, names, repeat("utf-8"), repeat("replace")))
    # A CRC alone keeps the pattern of numbered names; the multiplication spreads it.
    return np.fromiter(checksums, np.uint32, len(names)) * np.uint32(2654435761)


def leading_rows(config: Config, layout: Layout, batches: Iterable[Batch]) -> int:
    """How many leading rows should train, when these are all the rows there are.

    A third, or up to a half where a third is not enough; the rest is left to be judged.
    """
    whole = Batch.join([*batches] or [Batch.empty(layout)])
    if config.training.rows != "auto":
        return min(config.training.rows, len(whole))
    sample = Sample(config, layout)
    for piece in _pieces(whole[: len(whole) // 2]):
        sample.add(piece)
        if sample.enough and sample.rows >= len(whole) // 3:
            break
    return sample.rows


def _pieces(batch: Batch) -> Iterator[Batch]:
    size = len(batch) // 60 + 1
    return (batch[start : start + size] for start in range(0, len(batch), size))
