"""Records as columns: what every reader produces and the Detector consumes."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

NO_TIME = int(np.iinfo(np.int64).min)


def word_code(word: str) -> float:
    """The number that stands for a category. It is the same everywhere, so it needs no state."""
    digest = hashlib.blake2b(word.encode(errors="replace"), digest_size=6).digest()
    return float(int.from_bytes(digest))


@dataclass(frozen=True)
class Layout:
    """What the columns of a Batch are. A model file holds the layout that it was trained on."""

    channels: tuple[str, ...]
    static: tuple[str, ...] = ()
    categorical: frozenset[str] = frozenset()  # the channels and static fields that hold words
    timed: bool = True  # False: there is no event time, and `Batch.time` counts a second a row


@dataclass(frozen=True)
class Batch:
    """Rows in the order in which they arrived. Missing values are NaN; none is infinite."""

    names: Sequence[str]  # distinct keys, in any order; not all need have a row
    key: NDArray[np.int32]  # [rows] index into names
    time: NDArray[np.int64]  # [rows] event time, ns since the epoch
    readings: NDArray[np.float64]  # [rows, channels] sensor units, or a word's code
    static: NDArray[np.float64]  # [rows, static fields]
    offset: NDArray[np.int64]  # [rows] Kafka offset or row of the file; never decreasing
    words: Mapping[float, str] = field(default_factory=dict)  # the word behind each code

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return type(self)(
            self.names,
            self.key[rows],
            self.time[rows],
            self.readings[rows],
            self.static[rows],
            self.offset[rows],
            self.words,
        )

    @property
    def blank(self) -> NDArray[np.bool_]:
        """[rows] whether every value is missing."""
        return np.asarray(np.isnan(self.readings).all(axis=1) & np.isnan(self.static).all(axis=1))

    @classmethod
    def empty(cls, layout: Layout) -> Self:
        widths = len(layout.channels), len(layout.static)
        readings, static = (np.empty((0, width)) for width in widths)
        none = np.empty(0, np.int64)
        return cls([], np.empty(0, np.int32), none, readings, static, none)

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """One or more batches, end to end."""
        if len(batches) == 1:
            return batches[0]
        index: dict[str, int] = {}
        keys = []
        for batch in batches:
            used, key = np.unique(batch.key, return_inverse=True)
            joined = [index.setdefault(batch.names[i], len(index)) for i in used.tolist()]
            keys.append(np.array(joined, np.int32)[key])
        return cls(
            list(index),
            np.concatenate(keys),
            np.concatenate([batch.time for batch in batches]),
            np.concatenate([batch.readings for batch in batches]),
            np.concatenate([batch.static for batch in batches]),
            np.concatenate([batch.offset for batch in batches]),
            {code: word for batch in batches for code, word in batch.words.items()},
        )
