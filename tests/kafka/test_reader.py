"""The whole-batch reader gives what kafka-python's own `poll` gives."""

import random
import struct

import pytest
from kafka import TopicPartition, errors

from benchmarks import stream
from benchmarks.rig import wait_for
from streamdet.kafka import clients, wire
from streamdet.kafka.reader import Reader


def read(rig, start=0):
    end = rig.input.ends([0])[0]
    parts = list(rig.input.read(0, start, end))
    assert parts[-1].end == end
    return [
        record
        for part in parts
        for record in zip(
            part.offsets.tolist(), part.timestamps.tolist(), part.keys, part.values, strict=True
        )
    ]


def oracle(rig):
    return [(r.offset, r.timestamp, r.key, r.value) for r in rig.records(rig.kafka.input_topic)]


def send_random(producer, topic, rng, count):
    def some_bytes():
        return rng.choice([None, b"", rng.randbytes(rng.choice([1, 63, 64, 200, 9000]))])

    sends = []
    for _ in range(count):
        key, value = some_bytes(), some_bytes()
        headers = rng.choice([[], [("trace", rng.randbytes(20))]])
        moment = rng.choice([0, 1_700_000_000_000 + rng.randrange(-(10**10), 10**10)])
        key = b"k" if key is None and value is None else key
        sends.append(producer.send(topic, value, key, headers, timestamp_ms=moment))
    producer.deliver(sends)


@pytest.mark.parametrize("timestamps", ["CreateTime", "LogAppendTime"])
def test_every_codec_and_odd_record_reads_as_with_stock_poll(rig, timestamps):
    rig.create_input(1, message_timestamp_type=timestamps, retention_ms="-1")
    rng = random.Random(1)
    for codec in None, "gzip", "snappy", "lz4", "zstd":
        with clients.producer(rig.kafka, compression_type=codec, linger_ms=50) as producer:
            send_random(producer, rig.kafka.input_topic, rng, 200)
    expected = oracle(rig)
    assert len(expected) == 1000
    assert read(rig) == expected
    assert read(rig, start=333) == expected[333:]


def test_aborted_transactions_are_skipped_from_any_starting_offset(rig):
    rig.create_input(1, retention_ms="-1")
    rng, topic = random.Random(2), rig.kafka.input_topic
    with (
        clients.producer(rig.kafka, transactional_id=f"{rig.name}.a") as one,
        clients.producer(rig.kafka, transactional_id=f"{rig.name}.b") as other,
    ):
        for producer in one, other:
            producer.init_transactions()
            producer.begin_transaction()
        for _ in range(24):
            producer = rng.choice([one, other])
            send_random(producer, topic, rng, 4)
            if rng.random() < 0.6:
                rng.choice([producer.commit_transaction, producer.abort_transaction])()
                producer.begin_transaction()
        for producer in one, other:
            send_random(producer, topic, rng, 1)
            producer.abort_transaction()
    expected = oracle(rig)
    assert 0 < len(expected) < 96
    for start in range(0, 90, 7):
        assert read(rig, start) == [record for record in expected if record[0] >= start]


def test_a_fetch_that_is_cut_for_its_size_loses_nothing(rig, monkeypatch):
    monkeypatch.setattr(wire, "MAX_RECORDS", 700)
    rig.create_input(1)
    rig.publish(stream.readings(10, range(300)))
    assert max(map(len, rig.input.read(0, 0, 3000))) == 1000
    assert read(rig) == oracle(rig)


def test_what_was_fetched_ahead_comes_next_unless_its_partition_was_moved_or_dropped(rig):
    rig.create_input(3)
    rig.publish(stream.readings(30, range(10)))
    with Reader(rig.kafka, rig.kafka.input_topic) as reader:
        for partition in range(3):
            reader.follow(partition, 0)
        wait_for(lambda: reader.look_ahead(1), "a fetch")
        reader.drop(1)
        reader.follow(2, 5)
        firsts = {}
        while len(firsts) < 2:
            firsts = {number: one.offsets[0] for number, one in reader.poll(1).items()} | firsts
    assert firsts == {0: 0, 2: 5}


def test_reading_deleted_records_raises_and_never_skips_silently(rig):
    rig.create_input(1)
    rig.publish(stream.readings(1, range(10)))
    rig.admin.delete_records({TopicPartition(rig.kafka.input_topic, 0): 5})
    with Reader(rig.kafka, rig.kafka.input_topic) as reader:
        reader.follow(0, 2)
        with pytest.raises(errors.OffsetOutOfRangeError):
            reader.poll(30)


def test_damaged_batches_are_refused():
    record = bytes([14, 0, 0, 0, 1, 2]) + b"x\0"
    good = stream.record_batch(record, 1)
    assert [*wire.unpack(good + good[:-1], 0, []).values] == [b"x"]
    with pytest.raises(errors.CorruptRecordError, match="checksum"):
        wire.unpack(good[:-2] + b"y\0", 0, [])
    for body, count in (record, 2), (b"\xff" * 12, 1), (struct.pack("6B", 14, 0, 0, 0, 1, 120), 1):
        with pytest.raises(errors.CorruptRecordError, match="malformed"):
            wire.unpack(stream.record_batch(body, count), 0, [])
