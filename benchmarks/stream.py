"""A simulated fleet as JSON records, and a way to put millions of them on a topic quickly."""

import struct
import time
import zlib
from collections.abc import Iterator

import numba
import numpy as np
import polars as pl
from crc32c import crc32c
from kafka import KafkaAdminClient, errors
from kafka.protocol.producer import ProduceRequest

from streamdet.kafka.topics import retried

EPOCH = 1_750_000_000  # seconds: the time of the first reading
SETTINGS = {"input.key": "sensor", "input.time": "ts"}
BATCH = 500  # records


def readings(
    keys: int | range,
    seconds: range,
    channels: int = 8,
    fault_every: int = 0,
    seed: int = 0,
    pace: int = 1,
) -> pl.DataFrame:
    """A reading a second for each key. With 8 channels a record has about 150 bytes.

    Each key has a fault of three readings every `fault_every` seconds, at its own phase.
    `pace` speeds up the waves, which makes a model stale.
    """
    numbers = np.array(range(keys) if isinstance(keys, int) else keys)
    key, second = np.tile(numbers, len(seconds)), np.repeat(np.array(seconds), len(numbers))
    noise = np.random.default_rng([seed, seconds.start]).normal(0, 0.2, (channels, len(key)))
    faulty = (second + key * 37) % fault_every < 3 if fault_every else False
    columns = {}
    for channel in range(channels):
        wave = 2 * np.sin(pace * second * 2 * np.pi / (20 + 5 * channel) + key)
        jump = 25 * (faulty & (key % channels == channel))
        columns[f"c{channel}"] = (
            120 + key % 7 + 10 * channel + wave + noise[channel] + jump
        ).round(3)
    frame = pl.DataFrame({"sensor": key, "ts": EPOCH + second, **columns})
    return frame.with_columns(sensor="sensor-" + pl.col("sensor").cast(pl.String).str.zfill(6))


def publish(admin: KafkaAdminClient, topic: str, partitions: int, frame: pl.DataFrame) -> None:
    """Keyed by sensor and stamped with the wall clock. A retry may repeat a batch.

    KafkaProducer takes some 45 µs a record, which would be most of any benchmark.
    """
    for batches in encode(frame, partitions):
        retried(lambda batches=batches: produce(admin, topic, batches, leaders(admin, topic)))


def encode(frame: pl.DataFrame, partitions: int) -> Iterator[dict[int, bytes]]:
    """Record batches by partition, for one request after another."""
    names = frame["sensor"].unique()
    homes = {name: zlib.crc32(name.encode()) % partitions for name in names}
    home = frame["sensor"].replace_strict(homes).to_numpy()
    order = np.argsort(home, kind="stable")
    frame, bounds = frame[order], np.searchsorted(home[order], np.arange(partitions + 1))
    keys, key_ends = _lines(frame.select("sensor").write_csv(include_header=False))
    values, value_ends = _lines(frame.write_ndjson())
    buffer = np.empty(BATCH * (int(np.diff(value_ends).max()) + 200), np.uint8)
    for skip in range(0, int(np.diff(bounds).max()), BATCH):
        batches = {}
        for partition in range(partitions):
            start = bounds[partition] + skip
            if (count := min(bounds[partition + 1] - start, BATCH)) > 0:
                size = _frame(buffer, keys, key_ends[start:], values, value_ends[start:], count)
                batches[partition] = record_batch(buffer[:size].tobytes(), count)
        yield batches


def record_batch(records: bytes, count: int, attributes: int = 0) -> bytes:
    now = int(time.time() * 1000)
    checked = struct.pack(">hiqqqhii", attributes, count - 1, now, now, -1, -1, -1, count) + records
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked


def leaders(admin: KafkaAdminClient, topic: str) -> dict[int, int]:
    partitions = admin.describe_topics([topic])[0]["partitions"]
    return {one["partition_index"]: one["leader_id"] for one in partitions}


def produce(
    admin: KafkaAdminClient, topic: str, batches: dict[int, bytes], leaders: dict[int, int]
) -> dict[int, int]:
    """Removes from `batches` those that arrive, and gives their first offsets."""
    manager, data, offsets = admin._manager, ProduceRequest.TopicProduceData, {}
    for leader in {leaders.get(partition, -1) for partition in batches} - {-1}:
        own = [
            data.PartitionProduceData(index=partition, records=records)
            for partition, records in batches.items()
            if leaders.get(partition) == leader
        ]
        topics = [data(name=topic, partition_data=own)]
        request = ProduceRequest(acks=-1, timeout_ms=10_000, topic_data=topics, max_version=9)
        for one in manager.run(manager.send, request, leader).responses[0].partition_responses:
            if one.error_code:
                raise errors.for_code(one.error_code)(topic)
            offsets[one.index] = one.base_offset
            del batches[one.index]
    if batches:
        raise errors.LeaderNotAvailableError(topic)
    return offsets


def _lines(text: str) -> tuple[np.ndarray, np.ndarray]:
    """The bytes, and the position of the newline before each line and after the last."""
    data = np.frombuffer(text.encode(), np.uint8)
    return data, np.append(-1, np.flatnonzero(data == ord("\n")))


@numba.njit(cache=True)
def _put(out, at, number):
    number *= 2
    while number >= 0x80:
        out[at], at, number = number & 0x7F | 0x80, at + 1, number >> 7
    out[at] = number
    return at + 1


@numba.njit(cache=True)
def _frame(out, keys, key_ends, values, value_ends, count):
    at, record = 0, np.empty(len(out) // BATCH, np.uint8)
    for row in range(count):
        record[:2] = 0  # attributes, and time since the batch's
        size = _put(record, 2, row)
        for text, ends in (keys, key_ends), (values, value_ends):
            field = text[ends[row] + 1 : ends[row + 1]]
            size = _put(record, size, len(field))
            record[size : size + len(field)] = field
            size += len(field)
        size = _put(record, size, 0)  # headers
        at = _put(out, at, size)
        out[at : at + size] = record[:size]
        at += size
    return at
