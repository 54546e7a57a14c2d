"""Rows in the form in which the key table can hold them: one vector of int64 each."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamdet.jit import inlined
from streamdet.records.batch import Batch, Layout
from streamdet.records.limits import WORD_BYTES

TIME, OFFSET, VALUES = 0, 1, 2  # then the bits of each value, then the text of each word
WORD_CELLS = WORD_BYTES // 8
READY = 0  # in place of a Fate: still to be judged

Rows = NDArray[np.int64]


class Settled(NamedTuple):
    """Rows that a stage has let go, in that order."""

    rows: Rows  # [rows, width]
    source: NDArray[np.int64]  # [rows] the arrival that let it go, which has the same key
    fate: NDArray[np.uint8]  # [rows] READY or a Fate

    @classmethod
    def of(cls, rows: Rows) -> Self:
        return cls(rows, np.arange(len(rows)), np.zeros(len(rows), np.uint8))

    @classmethod
    def room(cls, count: int, width: int) -> Self:
        rows = np.empty((count, width), np.int64)
        return cls(rows, np.empty(count, np.int64), np.empty(count, np.uint8))

    def take(self, which: slice | NDArray[np.intp]) -> "Settled":
        return Settled(self.rows[which], self.source[which], self.fate[which])

    def then(self, later: "Settled") -> "Settled":
        return Settled._make(np.r_[a, b] for a, b in zip(self, later, strict=True))


@inlined
def copy(row: Rows, to: Rows) -> None:
    for cell in range(len(row)):
        to[cell] = row[cell]


@inlined
def settle(row: Rows, source: int, fate: np.uint8, out: Settled, count: int) -> int:
    """Append a row to `out`, which holds `count`. Returns the new count."""
    copy(row, out.rows[count])
    out.source[count], out.fate[count] = source, fate
    return count + 1


class Packing:
    """Words travel with their rows, so an alert names them however long the row was held."""

    def __init__(self, layout: Layout) -> None:
        names = layout.channels + layout.static
        self._static = VALUES + len(layout.channels)
        self.text = VALUES + len(names)  # where the values end
        self.worded = [VALUES + at for at, name in enumerate(names) if name in layout.categorical]
        self.width = self.text + WORD_CELLS * len(self.worded)

    def pack(self, batch: Batch) -> Rows:
        rows = np.empty((len(batch), self.width), np.int64)
        rows[:, TIME], rows[:, OFFSET] = batch.time, batch.offset
        values = rows.view(np.float64)
        values[:, VALUES : self._static] = batch.readings
        values[:, self._static : self.text] = batch.static
        if self.worded and len(batch):
            codes, index = np.unique(values[:, self.worded], return_inverse=True)
            words = [batch.words.get(code, "").encode() for code in codes.tolist()]
            texts = np.array(words, f"S{WORD_BYTES}")[index.ravel()]
            rows[:, self.text :] = texts.view(np.int64).reshape(len(batch), -1)
        return rows

    def unpack(self, rows: Rows, names: Sequence[str], key: NDArray[np.int32]) -> Batch:
        values = rows.view(np.float64)
        codes, first = np.unique(values[:, self.worded], return_index=True)
        texts = rows[:, self.text :].ravel().view(f"S{WORD_BYTES}")[first].tolist()
        return Batch(
            names,
            key,
            rows[:, TIME].copy(),
            values[:, VALUES : self._static].copy(),
            values[:, self._static : self.text].copy(),
            rows[:, OFFSET].copy(),
            {
                code: text.decode(errors="ignore")
                for code, text in zip(codes.tolist(), texts, strict=True)
                if text
            },
        )
