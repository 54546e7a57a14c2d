"""The snapshot topic: Detectors' state, compressed and cut into chunks.

Chunks are written outside transactions, so that alerts never wait for them. They mean nothing until
the journal points to them, and those of a failed attempt go with the next trimming.
"""

import uuid
from collections.abc import Iterator

import zstandard
from crc32c import crc32c

from streamdet.errors import InputError
from streamdet.kafka.failures import needing
from streamdet.kafka.journal import Stored
from streamdet.kafka.reader import Reader
from streamdet.kafka.workarounds import Producer
from streamdet.storage import Pieces

CHUNK = 900_000  # bytes: under a broker's default limit
AT_ONCE = 4 << 20  # bytes that are compressed and sent before the next, to bound memory


def chunks(data: bytes) -> list[bytes]:
    return [data[start : start + CHUNK] for start in range(0, len(data), CHUNK)]


def upload(producer: Producer, topic: str, partition: int, state: Pieces) -> Stored:
    attempt, size, checksum = uuid.uuid4().hex, sum(map(len, state)), 0
    offsets = []
    with needing("Write", topic):
        for packed in filter(None, _compressed(state, size)):
            checksum = crc32c(packed, checksum)
            for chunk in chunks(packed):
                sent = producer.send(topic, chunk, attempt.encode(), partition=partition)
                offsets += producer.deliver([sent])
    return Stored(attempt, offsets[0], offsets[-1], size, checksum)


def _compressed(state: Pieces, size: int) -> Iterator[bytes]:
    """One frame in parts, of which some are empty. The compressor releases the GIL."""
    compressor = zstandard.ZstdCompressor(level=-1).compressobj(size)
    for piece in state:
        for start in range(0, len(piece), AT_ONCE):
            yield compressor.compress(piece[start : start + AT_ONCE])
    yield compressor.flush()


def download(reader: Reader, partition: int, stored: Stored) -> bytes:
    """Raises InputError if the snapshot is damaged."""
    (beginning,), (end,) = (
        reader.beginnings([partition]).values(),
        reader.ends([partition]).values(),
    )
    if not beginning <= stored.first <= stored.last < end:
        raise InputError(f"its chunks are missing from {reader.topic}")
    packed = b"".join(
        value or b""
        for fetched in reader.read(partition, stored.first, stored.last + 1)
        for key, value in zip(fetched.keys, fetched.values, strict=True)
        if key == stored.attempt.encode()
    )
    if crc32c(packed) != stored.checksum:
        raise InputError("it fails its checksum")
    return zstandard.decompress(packed)
