"""Reload, silence, retraining and the status port, in a running daemon."""

import json
import signal
import threading
import time
from contextlib import contextmanager
from urllib.error import URLError
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import eventful, faults, stream
from benchmarks.rig import Rig, wait_for
from docker.broker import free_ports
from streamdet.errors import ConfigError
from streamdet.kafka import listening, watch
from streamdet.kafka.background import in_background


def fleet(seconds, keys=8, **options):
    return stream.readings(keys, seconds, channels=3, **options)


def opened(rig, kind="anomaly"):
    return [one for one in rig.alerts() if (one["kind"], one["status"]) == (kind, "open")]


def silences(rig):
    return [(one["key"], one["status"]) for one in rig.alerts() if one["kind"] == "silence"]


def metrics(port):
    with urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
        families = text_string_to_metric_families(answer.read().decode())
    return {(s.name, *s.labels.values()): s.value for one in families for s in one.samples}


def ready(port):
    try:
        return urlopen(f"http://127.0.0.1:{port}/readyz").close() is None
    except URLError:
        return False


def models_of(*workers):
    partitions = [one for worker in workers for one in [*worker.daemon.worker.partitions.values()]]
    return [partition.detector.model.id for partition in partitions]


@pytest.fixture(scope="module")
def cluster(own_cluster):
    return own_cluster(settings=faults.BROKER)


@contextmanager
def feeding(rig, keys, second):
    """Sends the keys in `keys[0]`, which the caller may change."""
    done = threading.Event()

    def feed():
        for now in range(second, 10**6):
            if done.wait(0.2):
                return
            rig.publish(fleet(range(now, now + 1), keys[0]))

    feeder = in_background(feed)
    try:
        yield
    finally:
        done.set()
        feeder.result()


def test_edits_apply_to_a_running_daemon_without_loss_of_state(rig, fleet_model):
    def await_log(text, times=1):
        wait_for(lambda: rig.log.read_text().count(text) >= times, text)

    def keys_alerting_in(seconds):
        before = len(opened(rig))
        rig.publish(fleet(seconds, fault_every=100))
        rig.catch_up()
        return {alert["key"][-1] for alert in opened(rig)[before:]}

    (port,) = free_ports(1)
    rig.settings |= {"model.path": fleet_model, "http.port": port, "log.format": "json"}
    rig.settings |= {"alerts.silence_after": "never"}
    rig.create_input(2)
    rig.configure("threshold: {value: 1e9}")
    process = rig.spawn()
    wait_for(lambda: ready(port), "/readyz")
    rig.publish(fleet(range(500)))
    rig.catch_up()

    rig.configure("overrides: [{keys: '*[0-3]', alerts: {mute: true}}]\nmodel: {device: cpu}")
    await_log("takes the changed settings", 2)
    await_log("a restart is needed for model.device")
    assert keys_alerting_in(range(500, 600)) == {*"4567"}  # too few readings to warm up again

    rig.configure("threshold: {channels: {c9: {direction: up}}}")
    await_log("`c9` is not a channel")
    process.send_signal(signal.SIGHUP)
    await_log("`c9` is not a channel", 2)
    rig.publish(fleet(range(600, 1000)))
    assert keys_alerting_in(range(1000, 1100)) == {*"4567"}

    wait_for(lambda: metrics(port)["streamdet_records_total",] == 8 * 1100, "the counts")
    seen = metrics(port)
    assert seen["streamdet_alerts_total", "anomaly", "open"] == len(opened(rig))
    assert (seen["streamdet_config_refused",], seen["streamdet_keys",]) == (1, 8)
    process.terminate()
    assert process.wait(60) == 0
    lines = [json.loads(line) for line in rig.log.read_text().splitlines()]
    assert next(line["alert"] for line in lines if "alert" in line) == rig.alerts()[0]


def test_silence_comes_and_goes_and_a_backlog_has_none(rig, fleet_model, monkeypatch):
    monkeypatch.setattr(watch, "EVERY", 0.5)
    rig.settings |= {"model.path": fleet_model, "alerts.silence_after": "3s"}
    rig.create_input(1)
    rig.publish(fleet(range(200), 40))
    rig.publish(fleet(range(200, 2000), 2))  # the others pause for half an hour
    keys = [range(40)]
    with feeding(rig, keys, 2000):
        worker = rig.start()
        rig.catch_up()
        keys[0] = range(39)
        assert wait_for(lambda: silences(rig), "a silence") == [("sensor-000039", "open")]
        worker.stop()
        time.sleep(4)  # nobody listens, for longer than the limit
        rig.start()
        keys[0] = range(30, 39)
        wait_for(lambda: len(silences(rig)) > 1, "the gateway's silence")
        keys[0] = range(40)
        wait_for(lambda: len(silences(rig)) >= 4, "their return")
    crowd = "sensor-000000 and others"
    assert sorted(silences(rig)) == [
        (key, status) for key in (crowd, "sensor-000039") for status in ("open", "resolved")
    ]
    assert opened(rig, "silence")[1]["crowd"]["count"] == 30


def test_a_broker_outage_is_no_silence(cluster, tmp_path, fleet_model, monkeypatch):
    monkeypatch.setattr(watch, "EVERY", 0.5)
    monkeypatch.setattr(listening, "LONGEST_GRACE", 5 * listening.SECOND)
    settings = faults.SETTINGS | {"model.path": fleet_model, "alerts.silence_after": "4s"}
    with Rig(cluster.servers(), tmp_path, settings) as rig:
        rig.create_input(1)
        rig.start()
        with feeding(rig, [range(8)], 0):
            wait_for(lambda: sum(rig.committed().values()) > 100, "some commits")
        cluster.nodes[0].kill()
        time.sleep(6)
        cluster.nodes[0].start()
        cluster.nodes[0].wait_until_ready()
        keys = [range(8)]
        with feeding(rig, keys, 500):
            rig.catch_up()
            keys[0] = range(7)
            assert wait_for(lambda: silences(rig), "a silence") == [("sensor-000007", "open")]


def test_two_workers_switch_to_a_retrained_model_and_back_to_a_pinned_one(rig, fleet_model):
    rig.settings |= {"training.steps": 100, "alerts.accept_after": 100}
    rig.settings |= {"alerts.silence_after": "never"}
    rig.create_input(2)
    rig.configure("retraining: {enabled: true}")
    first = rig.shelve(fleet_model).id
    workers = rig.start(), rig.start()
    wait_for(lambda: all(worker.partitions for worker in workers), "a partition each")
    members = [worker.daemon.worker._membership.member for worker in workers]
    rig.publish(fleet(range(1500), 16))
    rig.publish(fleet(range(1500, 4500), 16, pace=4))
    wait_for(lambda: first not in models_of(*workers), "the switch")
    _, second = (model.id for model in rig.generations())
    assert models_of(*workers) == [second] * 2
    assert [worker.daemon.worker._membership.member for worker in workers] == members

    rig.catch_up()
    before = len(opened(rig))
    rig.publish(fleet(range(4500, 5500), 16, pace=4))
    rig.catch_up()
    assert len(opened(rig)) - before <= 1
    rig.publish(fleet(range(5500, 5600), 16, pace=4, fault_every=100))
    rig.catch_up()
    assert {(one["key"], one["model"]) for one in opened(rig)[before:]} == {
        (f"sensor-{key:06}", second) for key in range(16)
    }

    rig.configure(f"retraining: {{pin: '{first}'}}")
    wait_for(lambda: models_of(*workers) == [first] * 2, "the pinned model")
    with pytest.raises(ConfigError, match=f"they are: {first}, {second}"):
        rig.start({"retraining.pin": "unknown"}).fail()


def test_faults_amid_reloads_silence_and_retraining_lose_and_repeat_no_alert(
    cluster, tmp_path, fleet_model
):
    schedule = [
        eventful.RELOAD,
        "kill -9 in a commit, after the alerts",
        eventful.SILENCE,
        "kill -9 just after a commit",
        eventful.RETURN,
        eventful.DRIFT,
        eventful.SWITCH,
        eventful.RELOAD,
        "kill -9 in a snapshot",
        "SIGSTOP in a commit, after the offsets",
    ]
    with (
        Rig(cluster.servers(), tmp_path) as rig,
        eventful.EventfulTrial(cluster, rig, 0, fleet_model) as trial,
    ):
        result, alerts = trial.run(schedule), rig.alerts()
    assert result.exact, result
    assert min(trial.controls[kind] for kind in ("Reload", "Tick", "SwitchModel")) >= 6
    assert {alert["kind"] for alert in alerts} == {"anomaly", "silence"}
    assert len({alert["model"] for alert in alerts}) == 2
