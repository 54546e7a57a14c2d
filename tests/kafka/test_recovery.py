"""What a new owner of a partition does with the state that it finds."""

import logging
import subprocess
import time

import msgspec
import pytest
from kafka import TopicPartition

from benchmarks import stream
from benchmarks.rig import command, compare, wait_for
from streamdet.detection.detector import Detector
from streamdet.errors import InputError
from streamdet.kafka import clients, journal, saving, snapshots, topics
from streamdet.kafka.shelf import Generation, Shelf
from streamdet.kafka.worker import Worker
from streamdet.models.model import Model

CUT = 302  # seconds: sensor 0 is inside a fault


def fleet(start, stop, keys=8):
    return stream.readings(keys, range(start, stop), channels=3, fault_every=150)


@pytest.fixture
def rig(rig, fleet_model, caplog):
    caplog.set_level(logging.INFO, "streamdet")
    rig.settings |= {"model.path": fleet_model, "alerts.silence_after": "never"}
    rig.create_input(1)
    return rig


@pytest.fixture
def run(rig, monkeypatch):
    """Runs a worker over more seconds of the stream. After a crash there is no new snapshot."""

    def run(start, stop, changes=None, crash=False):
        rig.publish(fleet(start, stop))
        worker = rig.start(changes)
        rig.catch_up()
        with monkeypatch.context() as patch:
            if crash:
                patch.setattr(Worker, "_hand_over", lambda *_: None)
            worker.stop()

    return run


@pytest.fixture(scope="module")
def other_model(fleet_model, tmp_path_factory):
    """The same weights under another id."""
    model, path = Model.load(fleet_model), tmp_path_factory.mktemp("other") / "other.safetensors"
    facts = msgspec.structs.replace(model.facts, false_alert_every=model.false_alert_every + 1)
    Model(facts, model.networks, model.tables).save(path)
    return path


def ledger(rig):
    return journal.Ledger.read(record.value for record in rig.records(rig.kafka.state_topic))


def delete_before(rig, topic, offset):
    rig.admin.delete_records({TopicPartition(topic, 0): offset})


def is_exact(rig):
    return compare(rig.alerts(), rig.detect()).exact


def is_consistent(alerts):
    return compare(alerts, alerts).exact


def test_a_clean_stop_resumes_exactly_even_when_the_input_is_gone(rig, run):
    run(0, CUT)
    delete_before(rig, rig.kafka.input_topic, CUT * 8)
    run(CUT, 600)
    expected = rig.detect(fleet(0, CUT).vstack(fleet(CUT, 600)))
    assert compare(rig.alerts(), expected).exact


def test_crashes_and_expired_offsets_resume_exactly_by_replay(rig, run):
    run(0, 200, crash=True)
    run(200, CUT)
    run(CUT, 452, crash=True)
    assert rig.admin.delete_groups([rig.name]) == {rig.name: "OK"}
    run(452, 600)
    assert is_exact(rig)


@pytest.mark.parametrize("damaged", [1, 2])
def test_damaged_snapshots_are_reported_and_replay_takes_their_place(
    rig, run, monkeypatch, caplog, damaged
):
    def flip_a_bit(data):
        return [data[:99] + bytes([data[99] ^ 1]) + data[100:]]

    for start, stop in (0, 200), (200, CUT):
        with monkeypatch.context() as patch:
            if start or damaged == 2:
                patch.setattr(snapshots, "chunks", flip_a_bit)
            run(start, stop)
    run(CUT, 600)
    assert caplog.text.count("it fails its checksum") == damaged
    assert is_exact(rig)


def test_old_snapshots_and_journal_entries_are_deleted(rig, monkeypatch):
    monkeypatch.setattr(saving, "REPLAY", 1)
    monkeypatch.setattr(saving, "BYTES_A_RECORD", 10**9)
    monkeypatch.setattr(snapshots, "CHUNK", 5000)
    worker = rig.start()
    for start in range(0, 300, 60):
        rig.publish(fleet(start, start + 60))
        rig.catch_up()
    worker.stop()
    kept = [snapshot.stored for snapshot in ledger(rig).base.snapshots]
    chunks = list(rig.records(rig.kafka.snapshot_topic))
    assert chunks[0].offset == kept[0].first > 0
    assert {chunk.key.decode() for chunk in chunks} == {stored.attempt for stored in kept}
    assert len(chunks) > len(kept) == 2
    assert len(list(rig.records(rig.kafka.state_topic))) == 1


def test_a_gap_left_by_retention_is_reported_and_open_incidents_still_end(rig, run, caplog):
    run(0, 200)
    run(200, CUT, crash=True)
    (incident,) = [a for a in ledger(rig).incidents.values() if a.key == "sensor-000000"]
    delete_before(rig, rig.kafka.input_topic, CUT * 8)
    run(CUT, 600)
    assert "records 1600 to 2415 were deleted, so replay has a gap" in caplog.text
    assert is_consistent(rig.alerts())
    assert incident.incident not in ledger(rig).incidents

    rig.publish(fleet(600, 610))
    delete_before(rig, rig.kafka.input_topic, 610 * 8)
    run(610, 620)
    assert "records 4800 to 4879 were deleted unread" in caplog.text


def test_changes_made_while_down_apply_from_the_committed_position(rig, run, other_model):
    run(0, CUT, crash=True)
    before = rig.alerts()
    changes = {"model.path": other_model, "overrides": [{"keys": "*1", "alerts": {"mute": True}}]}
    run(CUT, 500, changes, crash=True)
    switch, reload = [c for c in ledger(rig).controls if type(c).__name__ != "Tick"]
    assert switch.offset == reload.offset == CUT * 8
    run(500, 800, changes)
    after = rig.alerts()[len(before) :]
    assert {alert["model"] for alert in after} == {Model.load(other_model).id}
    opened = {alert["key"] for alert in after if alert["status"] == "open"}
    assert opened
    assert "sensor-000001" in {alert["key"] for alert in before} - opened
    assert is_consistent(before + after)


def test_running_workers_follow_a_new_generation_of_the_model(rig, fleet_model, other_model):
    first, second = Model.load(fleet_model), Model.load(other_model)
    topics.ensure_own_topics(rig.admin, rig.kafka, 1)
    with Shelf(rig.kafka) as shelf:
        shelf.propose_generation(Generation(0, first.id), first)
        rig.publish(fleet(0, CUT))
        worker = rig.start({"model.path": None})
        rig.catch_up()
        shelf.propose_generation(Generation(1, second.id), second)
        shelf.propose_generation(Generation(1, first.id), first)  # too late
    partition = worker.daemon.worker.partitions[0]
    wait_for(lambda: partition.detector.model.id == second.id, "the switch")
    rig.publish(fleet(CUT, 600))
    rig.catch_up()
    assert [*dict.fromkeys(alert["model"] for alert in rig.alerts())] == [first.id, second.id]


def test_state_that_no_longer_fits_expires_its_incidents_and_is_learnt_again(rig, run, caplog):
    run(0, CUT)
    incidents, before = set(ledger(rig).incidents), len(rig.alerts())
    run(CUT, 500, {"input.reorder": 2})
    assert "its state is for other fields or input settings" in caplog.text
    after = rig.alerts()[before:]
    assert (
        incidents == {alert["incident"] for alert in after if alert["status"] == "expired"} != set()
    )
    opened = [alert["source"]["offset"] for alert in after if alert["status"] == "open"]
    assert CUT * 8 <= min(opened) < (CUT + 60) * 8  # sooner than new keys could warm up
    assert is_consistent(rig.alerts())


def test_more_partitions_expire_incidents_and_all_keys_are_judged_again(rig, caplog):
    rig.publish(fleet(0, CUT))
    worker = rig.start({"kafka.client.metadata_max_age_ms": 500})
    rig.catch_up()
    incidents = set(ledger(rig).incidents)
    rig.admin.create_partitions({rig.kafka.input_topic: 2})
    rig.partitions = 2
    wait_for(lambda: worker.partitions == {0, 1} and "grew from 1 to 2" in caplog.text, "growth")
    rig.publish(fleet(CUT, 700))
    rig.catch_up()
    alerts = rig.alerts()
    assert incidents == {one["incident"] for one in alerts if one["status"] == "expired"} != set()
    assert {one["source"]["partition"] for one in alerts} == {0, 1}
    assert is_consistent(alerts)


def test_offsets_without_state_are_honoured(rig, run, caplog):
    run(0, 340)
    delete_before(rig, rig.kafka.state_topic, -1)
    before = len(rig.alerts())
    run(340, 500)
    assert "has offset 2720 but no state" in caplog.text
    assert min(alert["source"]["offset"] for alert in rig.alerts()[before:]) >= 2720


def test_a_journal_from_a_later_release_is_refused(rig, run):
    run(0, 10)
    with clients.producer(rig.kafka) as producer:
        producer.deliver([producer.send(rig.kafka.state_topic, b'{"version": 2}')])
    with pytest.raises(InputError, match="version 2, and this release reads version 1"):
        rig.start().fail()


def test_partitions_move_between_workers_with_their_state(rig):
    rig.admin.create_partitions({rig.kafka.input_topic: 3})
    rig.partitions = wait_for(
        lambda: topics.input_topic(rig.admin, rig.kafka).partitions == 3 and 3, "partitions"
    )
    first = rig.start()
    rig.publish(fleet(0, CUT, keys=20))
    rig.catch_up()
    kept = dict(first.daemon.worker.partitions)
    second = rig.start()
    rig.publish(fleet(CUT, 452, keys=20))
    wait_for(lambda: second.partitions, "a share for the second worker")
    assert first.daemon.worker.partitions.items() < kept.items()  # the rest was not disturbed
    first.stop()
    rig.publish(fleet(452, 600, keys=20))
    rig.catch_up()
    assert is_exact(rig)


def test_reset_asks_first_refuses_a_live_group_and_then_forgets_everything(rig, run):
    def reset(answer):
        done = subprocess.run(command("reset", rig.settings), input=answer, capture_output=True)
        return done.returncode, done.stderr.decode()

    rig.publish(fleet(0, CUT))
    worker = rig.start()
    rig.catch_up()
    status, message = reset(b"y\n")
    assert status == 1
    assert "has workers" in message
    worker.stop()
    assert reset(b"n\n")[0] == 1
    assert ledger(rig)

    rig.admin.delete_topics([rig.kafka.input_topic])
    wait_for(lambda: not topics.find_topic(rig.admin, rig.kafka.input_topic), "the deletion")
    rig.create_input(1)
    with pytest.raises(InputError, match="belongs to an earlier topic named"):
        rig.start().fail()

    first = rig.alerts()
    assert reset(b"y\n")[0] == 0
    assert rig.committed() == {}
    run(0, CUT)
    assert rig.alerts() == first + first != []


def test_a_recovery_that_outlasts_the_poll_interval_keeps_its_membership(rig, monkeypatch, caplog):
    restore, restored = Detector.restore, []

    def slowly(detector, data):
        restored.append(time.sleep(6))
        restore(detector, data)

    rig.publish(fleet(0, 200))
    first = rig.start()
    rig.catch_up()
    first.stop()
    monkeypatch.setattr(Detector, "restore", slowly)
    rig.start({"kafka.client.max_poll_interval_ms": 4000})
    rig.publish(fleet(200, 300))
    rig.catch_up()
    assert len(restored) == 1
    assert "expelled" not in caplog.text
