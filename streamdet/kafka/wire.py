"""Kafka's record batches (format 2) to columns, with no object for each record."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from crc32c import crc32c
from kafka import codec, errors
from numpy.typing import NDArray

from streamdet.errors import InputError
from streamdet.jit import loop
from streamdet.records import Spans

# A fetch that decompresses to more than this is cut at a batch, and the rest is fetched again.
MAX_RECORDS, MAX_BYTES = 32_768, 16 << 20

_HEADER = struct.Struct(">qiibIhiqqqhii")
_LENGTH_ENDS, _CHECKED_FROM = 12, 21  # byte positions in a batch
_CODEC, _LOG_APPEND_TIME, _TRANSACTIONAL, _CONTROL = 7, 8, 16, 32  # bits of its attributes
_DECOMPRESS = {
    1: codec.gzip_decode,
    2: codec.snappy_decode,
    3: codec.lz4_decode,
    4: codec.zstd_decode,
}


@dataclass(frozen=True)
class Fetched:
    """The committed records of one partition, up to a position."""

    offsets: NDArray[np.int64]  # [records]
    timestamps: NDArray[np.int64]  # [records] ms since the epoch
    keys: Spans
    values: Spans
    end: int  # the position after these, which transaction markers can put past the last record
    leader_epoch: int = -1

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: slice) -> Self:
        return replace(
            self,
            offsets=self.offsets[rows],
            timestamps=self.timestamps[rows],
            keys=self.keys[rows],
            values=self.values[rows],
        )

    def split(self, offset: int) -> tuple[Self, Self]:
        """What lies before an offset, and the rest."""
        cut = int(np.searchsorted(self.offsets, offset))
        return replace(self[:cut], end=min(offset, self.end)), self[cut:]

    @classmethod
    def nothing(cls, end: int) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), Spans.of([]), Spans.of([]), end)


def unpack(data: bytes, start: int, aborted: Sequence[tuple[int, int]]) -> Fetched:
    """Read a fetch from offset `start`. `aborted` is its transactions' (first offset, producer)."""
    view, upcoming = memoryview(data), sorted(aborted, reverse=True)
    aborting: set[int] = set()
    bodies: list[bytes | memoryview] = []
    batches: list[tuple[int, int, int, int]] = []  # records, base offset, base time, time's weight
    at = records = size = 0
    end, last_epoch = start, -1
    while at + _HEADER.size <= len(view) and records < MAX_RECORDS and size < MAX_BYTES:
        base, length, epoch, magic, crc, bits, span, first_time, last_time, producer, *_, count = (
            _HEADER.unpack_from(view, at)
        )
        batch = view[at : at + _LENGTH_ENDS + length]
        if len(batch) < _LENGTH_ENDS + length:
            break
        if magic != 2:
            raise InputError(f"offset {base} is in a record format from before Kafka 0.11")
        if crc32c(batch[_CHECKED_FROM:]) != crc:
            raise errors.CorruptRecordError(f"the batch at offset {base} fails its checksum")
        at, end, last_epoch = at + len(batch), base + span + 1, epoch
        while upcoming and upcoming[-1][0] < end:
            aborting.add(upcoming.pop()[1])
        if bits & _CONTROL:
            aborting.discard(producer)
        elif count and not (bits & _TRANSACTIONAL and producer in aborting):
            body = batch[_HEADER.size :]
            bodies.append(_DECOMPRESS[bits & _CODEC](bytes(body)) if bits & _CODEC else body)
            appended = bits & _LOG_APPEND_TIME
            batches.append((count, base, last_time if appended else first_time, not appended))
            records, size = records + count, size + len(bodies[-1])
    payload = b"".join(bodies)
    index = np.empty((6, records), np.int64)
    if not _index(np.frombuffer(payload, np.uint8), np.array(batches, int).reshape(-1, 4), index):
        raise errors.CorruptRecordError(f"a record before offset {end} is malformed")
    index = index[:, np.searchsorted(index[0], start) :]
    keys, values = (Spans(payload, index[at : at + 2].T.copy()) for at in (2, 4))
    return Fetched(index[0], index[1], keys, values, end, last_epoch)


@loop
def _varint(payload: NDArray[np.uint8], at: int) -> tuple[int, int]:
    """A zigzag number and the position after it, which is past the end if it is cut short."""
    bits = shift = 0
    while 0 <= at < len(payload) and shift < 64:
        byte = int(np.int64(payload[at]))
        bits |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            return (bits >> 1 & 0x7FFFFFFFFFFFFFFF) ^ -(bits & 1), at
    return 0, len(payload) + 1


@loop
def _index(
    payload: NDArray[np.uint8],  # the records of all batches, end to end
    batches: NDArray[np.int64],  # [batches, 4]
    index: NDArray[np.int64],  # [6, records] offset, time, and the bounds of key and value
) -> bool:
    at = row = 0
    for batch in range(len(batches)):
        for _ in range(batches[batch, 0]):
            length, at = _varint(payload, at)
            following = at + length
            later, at = _varint(payload, at + 1)
            further, at = _varint(payload, at)
            index[0, row] = batches[batch, 1] + further
            index[1, row] = batches[batch, 2] + later * batches[batch, 3]
            for field in (2, 4):
                size, at = _varint(payload, at)  # -1 for null
                index[field, row], index[field + 1, row] = at, at + size
                at += max(size, 0)
            if not at <= following <= len(payload):
                return False
            at, row = following, row + 1
    return True
