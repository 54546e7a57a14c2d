"""All per-key state of one partition, as arrays indexed by slot."""

import mmap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamdet.records.batch import Batch

NO_SLOT = -1
_LARGE = 1 << 20  # bytes


class KeyTable:
    """Named columns with one row for each key. Each stage of the Detector adds its own.

    Growing replaces the arrays, so a stage fetches its columns after `assign`, in each step.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.slots: dict[str, int] = {}
        self.names: list[str | None] = []  # by slot; None where the slot is free
        self._free: list[int] = []
        self._live: NDArray[np.int32] | None = None
        self._capacity = 1
        self._columns: dict[str, NDArray[Any]] = {}
        self._blanks: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, column: str) -> NDArray[Any]:
        """[capacity, ...]; rows of free slots are blank, or zeros if never used."""
        return self._columns[column]

    def add(self, column: str, shape: tuple[int, ...], dtype: DTypeLike, blank: Any = 0) -> None:
        """Add or replace a column. `blank` is what a new key starts with."""
        self._columns[column] = np.full((self._capacity, *shape), blank, dtype)
        self._blanks[column] = blank

    @property
    def bytes_per_key(self) -> int:
        return sum(column[:1].nbytes for column in self._columns.values())

    def assign(self, batch: Batch) -> tuple[NDArray[np.int32], list[int]]:
        """Each row's slot (NO_SLOT past the limit), and the slots that are new."""
        known = map(self.slots.get, batch.names, repeat(NO_SLOT))
        by_name = np.fromiter(known, np.int32, len(batch.names))
        slots = by_name.take(batch.key)
        if slots.min(initial=0) != NO_SLOT:
            return slots, []
        unknown = batch.key[slots == NO_SLOT]
        # In order of arrival, so that the limit cuts at the same key whatever the batch size.
        keys, first = np.unique(unknown, return_index=True)
        admitted = keys[np.argsort(first)][: max(self.limit - len(self), 0)]
        new = self.insert(batch.names[key] for key in admitted.tolist())
        by_name[admitted] = new
        return by_name[batch.key], new

    def insert(self, names: Iterable[str]) -> list[int]:
        """Give blank rows to keys that have none."""
        slots, used, self._live = [], len(self.names), None
        for name in names:
            if not self._free:
                self._free.append(len(self.names))
                self.names.append(None)
            slot = self._free.pop()
            self.slots[name], self.names[slot] = slot, name
            slots.append(slot)
        if len(self.names) > self._capacity:
            self._capacity = max(len(self.names), self._capacity * 5 // 4)
            for column, old in self._columns.items():
                new = self._columns[column] = _rows_like(old, self._capacity)
                new[:used] = old[:used]
        if len(self.names) > used:
            for column, array in self._columns.items():
                array[used : len(self.names)] = self._blanks[column]
        return slots

    def name(self, slot: int) -> str:
        name = self.names[slot]
        assert name is not None, "a free slot has no key"
        return name

    def live(self) -> NDArray[np.int32]:
        """The slots in use, oldest key first: an order that a snapshot preserves."""
        if self._live is None:
            self._live = np.fromiter(self.slots.values(), np.int32, len(self))
        return self._live

    def drop(self, slots: list[int]) -> None:
        """Forget keys."""
        for column, array in self._columns.items():
            array[slots] = self._blanks[column]
        for slot in slots:
            del self.slots[self.name(slot)]
            self.names[slot] = self._live = None
        self._free += slots

    def export(self) -> tuple[list[str], dict[str, NDArray[Any]]]:
        """The keys, and a copy of their rows."""
        live = self.live()
        return list(self.slots), {
            column: array.take(live, 0, _rows_like(array, len(live)), "clip")  # "raise" would copy
            for column, array in self._columns.items()
        }

    def load(self, names: list[str], columns: Mapping[str, NDArray[Any]]) -> None:
        """Fill an empty table from `export`. Raises ValueError if the columns do not fit."""
        forms = [
            {column: (array.shape[1:], array.dtype) for column, array in arrays.items()}
            for arrays in (self._columns, columns)
        ]
        if forms[0] != forms[1]:
            differing = sorted({column for column, _ in forms[0].items() ^ forms[1].items()})
            raise ValueError(f"the stored state differs in {', '.join(differing)}")
        slots = self.insert(names)
        for column, array in columns.items():
            self._columns[column][slots] = array


def _rows_like(column: NDArray[Any], count: int) -> NDArray[Any]:
    """Zeros that take no memory until they are written, nor after they are dropped.

    malloc would keep what growth and snapshots free, which comes to a third of a large table.
    """
    shape, size = (count, *column.shape[1:]), count * column[:1].nbytes
    if size < _LARGE:
        return np.zeros(shape, column.dtype)
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # only Linux has huge pages, and not every kernel
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, column.dtype, memory)
