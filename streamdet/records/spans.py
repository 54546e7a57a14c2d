"""Many byte strings in one buffer, so that a record needs no Python object of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamdet.jit import inlined, loop

Bytes = NDArray[np.uint8]
Bounds = NDArray[np.int64]  # [spans, 2] start and stop; a stop before its start stands for None


@dataclass(frozen=True)
class Spans:
    data: bytes
    bounds: Bounds

    @classmethod
    def of(cls, items: Sequence[bytes | None]) -> Self:
        sizes = np.array([-1 if item is None else len(item) for item in items], np.int64)
        starts = np.cumsum(sizes.clip(0)) - sizes.clip(0)
        return cls(b"".join(filter(None, items)), np.column_stack([starts, starts + sizes]))

    def __len__(self) -> int:
        return len(self.bounds)

    def __getitem__(self, rows: slice | list[int] | NDArray[Any]) -> Self:
        return type(self)(self.data, np.ascontiguousarray(self.bounds[rows]))

    def __iter__(self) -> Iterator[bytes | None]:
        data = self.data
        return (data[start:stop] if start <= stop else None for start, stop in self.bounds.tolist())

    @property
    def array(self) -> Bytes:
        return np.frombuffer(self.data, np.uint8)

    @property
    def size(self) -> int:
        """Bytes in all the spans."""
        return _size(self.bounds)

    def condensed(self) -> tuple[Self, NDArray[np.int32]]:
        """The spans less nearly all repeats, and the index of each span's equal among those."""
        kept, index = np.empty_like(self.bounds), np.empty(len(self), np.int32)
        latest = np.full(4 << len(self).bit_length(), -1, np.int32)
        count = _condense(self.array, self.bounds, latest, kept, index)
        return type(self)(self.data, kept[:count]), index

    def joined(self, separator: bytes) -> bytes:
        """With one byte between each two."""
        out = np.empty(self.size + len(self), np.uint8)
        _join(self.array, self.bounds, separator[0], out)
        return out[:-1].tobytes()

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Copies only the stretch of each buffer that is in use."""
        pieces, bounds, size = [], [], 0
        for part in filter(len, parts):
            start, stop = max(int(part.bounds.min()), 0), int(part.bounds.max())
            pieces.append(memoryview(part.data)[start:stop])
            bounds.append(part.bounds + (size - start))
            size += stop - start
        return cls(b"".join(pieces), np.concatenate(bounds)) if bounds else cls.of([])


@inlined
def equal(a: Bytes, i: int, b: Bytes, j: int, size: int) -> bool:
    """Whether `a[i : i + size] == b[j : j + size]`."""
    differing = np.uint8(0)
    while size > 0 and not differing:
        differing = a[np.uint64(i)] ^ b[np.uint64(j)]  # unsigned, so never counted from the end
        i, j, size = i + 1, j + 1, size - 1
    return not differing


@loop
def _size(bounds: Bounds) -> int:
    size = 0
    for row in range(len(bounds)):
        size += max(bounds[row, 1] - bounds[row, 0], 0)
    return size


@loop
def _condense(
    data: Bytes, bounds: Bounds, latest: NDArray[np.int32], kept: Bounds, index: NDArray[np.int32]
) -> int:
    """`latest` holds one kept span for each hash, so colliding input costs no extra time."""
    count = 0
    for row in range(len(bounds)):
        start, stop = bounds[row, 0], bounds[row, 1]
        mixed = 0
        for byte in data[start : max(start, stop)]:
            mixed = (mixed + int(np.int64(byte))) * 0x2545F4914F6CDD1D
        bucket = (mixed >> 32) & (len(latest) - 1)
        known = latest[bucket]
        alike = known >= 0 and kept[known, 1] - kept[known, 0] == stop - start
        if not (alike and equal(data, start, data, kept[known, 0], stop - start)):
            kept[count, 0], kept[count, 1], latest[bucket] = start, stop, count
            count += 1
        index[row] = latest[bucket]
    return count


@loop
def _join(data: Bytes, bounds: Bounds, separator: int, out: Bytes) -> None:
    at = 0
    for row in range(len(bounds)):
        for byte in data[bounds[row, 0] : max(bounds[row, 0], bounds[row, 1])]:
            out[at] = byte
            at += 1
        out[at] = separator
        at += 1
