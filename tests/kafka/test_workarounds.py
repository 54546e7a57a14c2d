"""Each fault of kafka-python, shown with the stock client, and then its remedy.

When one of the first kind fails after an upgrade, its workaround can go.
"""

import gc
import time
import weakref
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.producer.transaction_manager import TxnRequestHandler
from kafka.structs import ConsumerGroupMetadata, OffsetAndMetadata

from benchmarks import stream
from benchmarks.rig import Rig, wait_for
from streamdet.kafka import clients, topics, workarounds
from streamdet.kafka.background import in_background
from streamdet.kafka.membership import Membership


@pytest.fixture
def rig(rig):
    rig.create_input(2)
    return rig


@pytest.fixture
def stock(rig):
    """Makes stock clients, and ends them whatever state they are in."""

    def make(kind, rig=rig, **settings):
        client = kind(bootstrap_servers=rig.kafka.bootstrap_servers, **settings)
        stack.callback(client.close if kind is KafkaConsumer else client._sender.force_close)
        if kind is KafkaProducer:
            stack.callback(setattr, client, "_closed", True)
            client.init_transactions()
        return client

    with ExitStack() as stack:
        yield make


def ours(rig, suffix, **settings):
    producer = clients.producer(rig.kafka, transactional_id=rig.name + suffix, **settings)
    producer.init_transactions()
    return producer


def at(rig, partition, offset):
    return {TopicPartition(rig.kafka.input_topic, partition): OffsetAndMetadata(offset, "", -1)}


def test_a_commit_begun_in_an_outage_ends_after_it_and_none_hides_an_expired_batch(
    own_cluster, tmp_path, stock
):
    """Two faults, to share one restart."""
    cluster = own_cluster()
    with Rig(cluster.servers(), tmp_path) as rig:
        rig.create_input(4)
        topic, anyone = rig.kafka.input_topic, ConsumerGroupMetadata(rig.name)
        patient = {"transaction_timeout_ms": 300_000, "reconnect_backoff_max_ms": 200}
        hasty = patient | {"delivery_timeout_ms": 2500, "request_timeout_ms": 2000}
        producers = hanging, losing, waiting, refusing = (
            stock(KafkaProducer, rig, transactional_id="a", **patient),
            stock(KafkaProducer, rig, transactional_id="b", **hasty),
            ours(rig, "c", max_block_ms=150_000, **patient),
            ours(rig, "d", **hasty),
        )
        for partition, producer in enumerate(producers):
            producer.begin_transaction()
            producer.send(topic, b"first", partition=partition).get(60)

        cluster.nodes[0].kill()
        time.sleep(0.5)
        hung = in_background(hanging.commit_transaction)
        ended = in_background(lambda: waiting.commit([], {TopicPartition(topic, 0): 1}, anyone))
        expired = [
            losing.send(topic, b"lost", partition=1),
            refusing.send(topic, b"x", partition=3),
        ]
        wait_for(lambda: all(send.failed() for send in expired), "the batches to expire")
        cluster.nodes[0].start()
        cluster.nodes[0].wait_until_ready()

        ended.result(150)
        losing.commit_transaction()
        with pytest.raises(errors.KafkaTimeoutError, match="Expiring"):
            refusing.commit(expired[1:], {}, anyone)
        wait_for(lambda: rig.input.ends(range(4)) == {0: 0, 1: 2, 2: 2, 3: 0}, "the markers")
        assert not hung.done()
        waiting.abandon()
        refusing.abandon()


def test_stock_offsets_of_a_refused_commit_leak_into_the_next_but_not_to_a_new_producer(rig, stock):
    stranger, anyone = ConsumerGroupMetadata(rig.name, 7, "gone"), ConsumerGroupMetadata(rig.name)
    producer = stock(KafkaProducer, transactional_id=rig.name)

    def refused():
        producer.begin_transaction()
        with pytest.raises(errors.CommitFailedError):
            producer.send_offsets_to_transaction(at(rig, 0, 99), stranger)

    producer.begin_transaction()
    producer.send_offsets_to_transaction(at(rig, 1, 1), anyone)
    producer.commit_transaction()
    refused()
    successor = ours(rig, "")
    successor.begin_transaction()
    successor.commit([], {TopicPartition(rig.kafka.input_topic, 1): 2}, anyone)
    successor.abandon()
    wait_for(lambda: rig.committed() == {1: 2}, "the successor's offset alone")

    producer = stock(KafkaProducer, transactional_id=rig.name)
    refused()
    producer.abort_transaction()
    producer.begin_transaction()
    producer.send_offsets_to_transaction(at(rig, 1, 3), anyone)
    producer.commit_transaction()
    wait_for(lambda: rig.committed() == {0: 99, 1: 3}, "the leaked offset")


def test_stock_poll_discards_a_join_that_ends_between_calls(rig, stock):
    consumer = stock(KafkaConsumer, group_id=rig.name + "-stock")
    consumer.subscribe([rig.kafka.input_topic])
    generations = set()
    while len(generations) < 3:
        consumer.poll(0)
        assert not consumer.assignment()
        time.sleep(0.2)
        generations.add(consumer.group_metadata().generation_id)

    with Membership(rig.kafka) as membership:
        wait_for(lambda: membership.rebalance(lambda: None).partitions == {0, 1}, "partitions")


def test_an_expelled_stock_consumer_is_not_fenced_and_still_claims_its_partitions(rig, stock):
    assignor = CooperativeStickyAssignor()
    consumer = stock(KafkaConsumer, group_id=rig.name, partition_assignment_strategy=[assignor])
    consumer.subscribe([rig.kafka.input_topic])
    wait_for(lambda: consumer.poll(200) or consumer.assignment(), "partitions")
    consumer._coordinator.maybe_leave_group()  # as after max_poll_interval_ms
    assert assignor.metadata([rig.kafka.input_topic]).owned_partitions

    with Membership(rig.kafka) as membership:
        wait_for(lambda: membership.rebalance(lambda: None).partitions, "partitions")
        zombie = stock(KafkaProducer, transactional_id=rig.name)
        zombie.begin_transaction()
        zombie.send_offsets_to_transaction(at(rig, 0, 5), consumer.group_metadata())
        zombie.commit_transaction()
        wait_for(lambda: rig.committed() == {0: 5}, "the zombie's offset")

        coordinator = membership._consumer._coordinator
        coordinator.maybe_leave_group()
        assert not coordinator.group_protocols()[0][1].owned_partitions
        producer = ours(rig, "")
        producer.begin_transaction()
        with pytest.raises(errors.CommitFailedError):
            producer.commit([], {TopicPartition(rig.kafka.input_topic, 0): 6}, membership.member)
        producer.abandon()
        assert membership.rebalance(lambda: None).expelled


def test_an_empty_control_batch_left_by_compaction_is_skipped(own_cluster, tmp_path, stock):
    cluster = own_cluster(settings={"log.cleaner.backoff.ms": 100})
    with Rig(cluster.servers(), tmp_path) as rig:
        eager = {"segment_ms": "1", "delete_retention_ms": "0", "min_cleanable_dirty_ratio": "0"}
        rig.create_input(1, cleanup_policy="compact", **eager)
        topic, place = rig.kafka.input_topic, TopicPartition(rig.kafka.input_topic, 0)
        producer = ours(rig, "")
        producer.begin_transaction()
        producer.deliver([producer.send(topic, b"old", b"sensor-000000")])
        ours(rig, "").abandon()  # aborts it with a marker, which stays as the writer's last word
        producer.abandon()
        consumer = stock(KafkaConsumer, rig, isolation_level="read_committed", fetch_max_wait_ms=50)
        consumer.assign([place])

        def stock_fails():
            rig.publish(stream.readings(1, range(1)))
            consumer.seek(place, 0)
            try:
                consumer.poll(200)
            except RuntimeError as error:
                return "StopIteration" in str(error)

        wait_for(stock_fails, "compaction to empty the marker", 40)
        end = rig.input.ends([0])[0]
        assert [*rig.input.read(0, 0, end)][-1].offsets[-1] == end - 1


def test_stock_end_offsets_fail_for_a_partition_that_is_newer_than_its_metadata(rig, stock):
    consumer, topic = stock(KafkaConsumer), rig.kafka.input_topic
    places = [TopicPartition(topic, number) for number in range(3)]
    assert [*consumer.end_offsets(places[:2]).values()] == [*rig.input.ends([0, 1]).values()]
    rig.admin.create_partitions({topic: 3})
    wait_for(lambda: topics.input_topic(rig.admin, rig.kafka).partitions == 3, "the partition")
    with pytest.raises(KeyError):
        consumer.end_offsets(places)
    assert rig.input.ends(range(3)) == {0: 0, 1: 0, 2: 0}


def test_back_to_back_commits_meet_a_concurrent_transactions_reply(rig, monkeypatch):
    """Each such reply costs one `retry_backoff_ms`, which is 100 in the stock client."""
    retries, reenqueue = [], TxnRequestHandler.reenqueue
    producer, anyone = ours(rig, ""), ConsumerGroupMetadata(rig.name)

    def commit_meets_one():
        producer.begin_transaction()
        sends = [producer.send(rig.kafka.input_topic, b"x", partition=0)]
        producer.commit(sends, {TopicPartition(rig.kafka.input_topic, 0): 1}, anyone)
        return "AddPartitionsToTxnHandler" in retries

    def note(handler):
        retries.append(type(handler).__name__)
        reenqueue(handler)

    monkeypatch.setattr(TxnRequestHandler, "reenqueue", note)
    assert any(commit_meets_one() for _ in range(500))
    assert producer.config["retry_backoff_ms"] < KafkaProducer.DEFAULT_CONFIG["retry_backoff_ms"]
    producer.abandon()


@pytest.fixture(params=["stock", "mended"])
def reading(request, rig, stock):
    """A consumer that has read all there is, and whether it has our remedies."""
    consumer, mended = stock(KafkaConsumer, fetch_max_wait_ms=5000), request.param == "mended"
    if mended:
        workarounds.fetch_whole(consumer)
    consumer.assign([place := TopicPartition(rig.kafka.input_topic, 0)])
    consumer.seek(place, 0)
    rig.partitions = 1
    rig.publish(stream.readings(1, range(1)))
    wait_for(lambda: consumer.poll(1000), "the first record")
    return consumer, mended


def test_a_reply_that_races_a_poll_is_not_slept_on(rig, reading, monkeypatch):
    (consumer, mended), naps = reading, []
    fetcher, send = consumer._fetcher, consumer._fetcher.send_fetches

    def send_late():
        fetcher.send_fetches = send
        rig.publish(stream.readings(1, range(1)))
        wait_for(lambda: fetcher._completed_fetches, "the reply")
        return send()

    assert not consumer.poll(0)
    fetcher.send_fetches = send_late
    monkeypatch.setattr("kafka.consumer.group.time", SimpleNamespace(sleep=naps.append))
    assert consumer.poll(30_000)
    assert naps[:1] == ([] if mended else [0.1])


def test_records_are_not_fetched_long_before_they_are_wanted(rig, reading):
    consumer, mended = reading
    assert not consumer.poll(0)
    rig.publish(stream.readings(1, range(1)))
    wait_for(lambda: consumer._fetcher._completed_fetches, "the reply")
    assert consumer.poll(0)
    assert consumer._fetcher.in_flight_fetches() != mended


def test_a_poll_that_runs_out_does_not_hold_its_callers_records(reading):
    consumer, mended = reading

    def poll_beside_records():
        records = stream.readings(1, range(1))
        assert not consumer.poll(20)
        return weakref.ref(records)

    gc.disable()
    try:
        assert (poll_beside_records()() is None) == mended
    finally:
        gc.enable()


@pytest.mark.parametrize("cut", [1, 3, 4, 5, 11, 1000])
def test_replies_are_whole_however_their_bytes_arrive(cut):
    parser, bodies = workarounds._Parser(), [b"first", b"", b"x" * 300, b"last"]
    parser._process_response = lambda reply: bytes(reply.read())
    data = b"".join(len(body).to_bytes(4) + body for body in bodies)
    pieces = (data[start : start + cut] for start in range(0, len(data), cut))
    assert [reply for piece in pieces for reply in parser.receive_bytes(piece)] == bodies
    with pytest.raises(errors.InvalidReceiveError):
        parser.receive_bytes(b"HTTP/1.1 400")


def test_a_partition_that_the_producer_does_not_know_is_a_kafka_error(rig):
    topic = rig.kafka.input_topic
    with (
        KafkaProducer(bootstrap_servers=rig.kafka.bootstrap_servers) as theirs,
        pytest.raises(ValueError, match="Unrecognized partition"),
    ):
        theirs.send(topic, b"", partition=2)
    with clients.producer(rig.kafka) as ours, pytest.raises(errors.UnknownTopicOrPartitionError):
        ours.send(topic, b"", partition=2)
