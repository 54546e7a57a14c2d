"""`streamdet run`, from records to alerts."""

import logging
import signal
import time
from datetime import UTC, datetime

import polars as pl
import pytest

from benchmarks import stream
from benchmarks.rig import compare, wait_for
from streamdet.errors import InputError
from streamdet.kafka import clients, sampling
from streamdet.kafka.history import History
from streamdet.models.model import Model

QUICK = {"training.steps": 40}


def fleet(seconds, keys=8, fault_every=150):
    return stream.readings(keys, seconds, channels=3, fault_every=fault_every)


def send(rig, records, partition=0):
    with clients.producer(rig.kafka, linger_ms=20) as producer:
        topic = rig.kafka.input_topic
        producer.deliver([producer.send(topic, v, k, partition=partition) for k, v in records])


def seconds_of(alerts):
    return [datetime.fromisoformat(one["time"]).timestamp() - stream.EPOCH for one in alerts]


@pytest.fixture
def pinned(rig, fleet_model):
    rig.settings |= {"model.path": fleet_model, "alerts.silence_after": "never"}
    rig.create_input(2)
    return rig


def test_alerts_equal_those_of_detect_and_sigterm_stops_cleanly(pinned):
    rig = pinned
    rig.publish(fleet(range(400)))
    process = rig.spawn()
    rig.catch_up()
    rig.publish(fleet(range(400, 700)))
    rig.catch_up()
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0, rig.log.read_text()
    assert compare(rig.alerts(), rig.detect()).exact
    inputs = {(r.partition, r.offset): r.key for r in rig.records(rig.kafka.input_topic)}
    for record, alert in zip(rig.records(rig.kafka.alert_topic), rig.alerts(), strict=True):
        source = alert["source"]
        assert source["topic"] == rig.kafka.input_topic
        assert record.key == alert["key"].encode() == inputs[source["partition"], source["offset"]]


def test_unreadable_records_become_dead_letters_and_the_stream_goes_on(pinned):
    rig, bad = pinned, [(b"k", b"\xff\x00{"), (None, b""), (b"k", b'{"sensor": "a", "ts": "soon"}')]
    rig.publish(fleet(range(200)))
    first = rig.input.ends([0])[0]
    send(rig, [*bad, (b"tombstone", None)])
    rig.publish(fleet(range(200, 400)))
    rig.start()
    rig.catch_up()
    letters = list(rig.records(rig.kafka.dead_letters))
    assert [(letter.key, letter.value) for letter in letters] == bad
    for offset, letter in enumerate(letters, first):
        headers = dict(letter.headers)
        assert (headers["partition"], headers["offset"]) == (b"0", str(offset).encode())
        assert headers["reason"]
    assert max(seconds_of(rig.alerts())) > 300


def test_a_wrong_field_name_stops_the_daemon_before_it_commits(pinned):
    pinned.publish(fleet(range(100)))
    with pytest.raises(InputError, match=r"could not be read.*device"):
        pinned.start({"input.key": "device"}).fail()
    assert pinned.committed() == {}


def test_a_flood_of_garbage_stops_the_daemon_until_good_records_follow(pinned):
    rig = pinned
    rig.publish(fleet(range(100)))
    worker = rig.start()
    rig.catch_up()
    worker.stop()
    before = rig.committed()
    send(rig, [(b"k", b"<xml/>")] * 1200)
    with pytest.raises(InputError, match="could not be read"):
        rig.start().fail()
    assert rig.committed() == before

    rig.publish(fleet(range(100, 200)))
    worker = rig.start()
    rig.catch_up()
    assert sum(1 for _ in rig.records(rig.kafka.dead_letters)) == 1200
    send(rig, [(b"k", b"<xml/>")] * 3000)
    with pytest.raises(InputError, match="could not be read"):
        worker.fail()
    assert rig.lag() > 0


def test_workers_that_start_together_learn_one_model_from_history_and_alert_at_once(rig):
    rig.settings |= QUICK | {"kafka.start_from": "now"}
    rig.create_input(2)
    rig.publish(fleet(range(850), fault_every=0))
    workers = [rig.start({"training.seed": seed}) for seed in (1, 2)]
    wait_for(lambda: all(worker.partitions for worker in workers), "both workers")
    rig.publish(fleet(range(850, 1000)))
    rig.catch_up()
    alerts = rig.alerts()
    assert len({alert["model"] for alert in alerts}) == 1
    assert len({alert["source"]["partition"] for alert in alerts}) == 2
    opened = seconds_of([alert for alert in alerts if alert["status"] == "open"])
    assert 850 <= min(seconds_of(alerts)) <= min(opened) < 900  # no key had to warm up

    for worker in workers:
        worker.stop()
    rig.start({"training.seed": 3})
    rig.publish(fleet(range(1000, 1200)))
    rig.catch_up()
    assert {alert["model"] for alert in rig.alerts()[len(alerts) :]} == {alerts[0]["model"]}
    with pytest.raises(InputError, match=r"trained with model.window=\d+, not 7.*streamdet reset"):
        rig.start({"model.window": 7}).fail()


def test_a_daemon_started_before_its_topic_trains_on_the_first_rows_and_drops_none(rig, caplog):
    caplog.set_level(logging.INFO, "streamdet")
    rig.settings |= QUICK | {"kafka.start_from": "now", "training.rows": 4000}
    rig.settings |= {"alerts.silence_after": "never"}
    rig.start()
    wait_for(lambda: "waiting for topic" in caplog.text, "the warning")
    rig.create_input(1)
    frame = pl.concat([fleet(range(500), fault_every=0), fleet(range(500, 900))])
    rig.publish(frame[:2000])
    wait_for(lambda: "50% of what is needed" in caplog.text, "progress")
    rig.publish(frame[2000:])
    rig.catch_up()
    published, expected = rig.alerts(), rig.detect(frame)
    assert expected
    assert [(a["id"], a["source"]["offset"]) for a in published] == [
        (a["id"], a["source"]["offset"]) for a in expected
    ]


def test_start_from_a_time_alerts_from_that_time_on(pinned):
    pinned.publish(fleet(range(300)))
    time.sleep(0.01)
    moment = datetime.now(UTC).replace(tzinfo=None)
    time.sleep(0.01)
    pinned.publish(fleet(range(300, 500)))
    pinned.start({"kafka.start_from": moment.isoformat()})
    pinned.catch_up()
    assert 300 <= min(seconds_of(pinned.alerts())) < 350


def test_idle_keys_expire_and_keys_past_the_limit_are_counted(pinned, caplog):
    rig = pinned
    rig.publish(fleet(range(152)))  # ends inside a fault of sensor 0
    worker = rig.start({"keys.expire_after": "5m", "keys.limit": 6})
    rig.catch_up()
    rig.publish(fleet(range(152, 600), keys=range(4, 24), fault_every=0))
    expired = wait_for(lambda: [a for a in rig.alerts() if a["status"] == "expired"], "expiry")
    assert "sensor-000000" in {alert["key"] for alert in expired}
    assert all(len(one.detector.table) <= 6 for one in worker.daemon.worker.partitions.values())
    worker.stop()
    assert worker.daemon.report.totals["overflow"] > 0
    assert "keys.limit is reached" in caplog.text


def test_sensors_spread_across_partitions_are_explained(pinned, caplog):
    lines = fleet(range(40)).write_ndjson().encode().splitlines()
    for partition in 0, 1:
        send(pinned, [(None, line) for line in lines[160 * partition :][:160]], partition)
    pinned.start()
    pinned.catch_up()
    assert "8 sensors are spread across partitions" in caplog.text


def test_history_is_sampled_from_its_beginning_to_its_end_within_a_bound(rig, monkeypatch):
    monkeypatch.setattr(sampling, "SHORTEST_STRETCH", 1000)
    rig.create_input(2)
    for start in range(0, 20_000, 1000):
        rig.publish(fleet(range(start, start + 1000), fault_every=0))
    sample = sampling.sample_history(rig.config())
    seconds = sample.batch.time // 10**9 - stream.EPOCH
    assert (seconds.min(), seconds.max()) == (0, 19_999)
    assert ((seconds > 8000) & (seconds < 14_000)).any()
    assert sample.rows < 80_000
    assert len(sample.batch.names) == 8


def test_history_gives_a_time_range_with_each_key_in_order(pinned, fleet_model):
    moments = []
    for start in 0, 100, 200:
        pinned.publish(fleet(range(start, start + 100)))
        time.sleep(0.01)
        moments.append(datetime.now(UTC))
        time.sleep(0.01)
    with History(pinned.config()) as history:
        assert history.layout() == Model.load(fleet_model).layout
        seen = {}
        for batch in history.batches(history.layout(), *moments[:2]):
            for key, moment in zip(batch.key, batch.time // 10**9 - stream.EPOCH, strict=True):
                seen.setdefault(batch.names[key], []).append(moment)
    assert list(seen.values()) == [list(range(100, 200))] * 8
    assert pinned.committed() == {}
