"""Silence in one Detector, with the Ticks that a listening worker would make."""

import msgspec
import numpy as np
import pytest

from streamdet.config import load_config
from streamdet.detection.alerts import Alert
from streamdet.detection.controls import Evict, Reload, Tick
from streamdet.detection.detector import Detector
from streamdet.records.batch import Batch
from tests.detection.streams import MONDAY, SECOND

HOUR, DAY = 3600, 86_400


class Plant:
    """Time is in seconds. It keeps the rows and controls, so that they can be replayed."""

    def __init__(self, model, keys, *settings):
        self.config = load_config(None, ["threshold.value=1e9", *settings])
        self.detector = Detector(model, self.config)
        self.names = [f"k{key}" for key in range(keys)]
        self.now = self.offset = 0
        self.batches, self.controls, self.alerts = [], [], []

    def send(self, keys, times=None, value=1.0):
        keys = np.array(keys, np.int32)
        times = np.broadcast_to(self.now if times is None else times, keys.shape)
        rows = np.arange(self.offset, self.offset + len(keys))
        readings = np.full((len(keys), 3), value)
        time = MONDAY + (times * SECOND).astype(np.int64)
        self.batches.append(Batch(self.names, keys, time, readings, readings[:, :0], rows))
        self.offset += len(keys)
        self.alerts += self.detector.step(self.batches[-1]).alerts

    def obey(self, control):
        self.controls.append(control)
        self.alerts += self.detector.step(Batch.empty(self.detector.model.layout), [control]).alerts

    def listen(self, seconds):
        self.now += seconds
        self.obey(Tick(self.offset, MONDAY + self.now * SECOND, seconds * SECOND))

    def run(self, seconds, keys, every=3, value=1.0):
        for _ in range(seconds // every):
            self.send(keys, value=value)
            self.listen(every)

    def news(self):
        alerts, self.alerts = self.alerts, []
        assert all(alert.kind == "silence" for alert in alerts)
        return [(alert.key, alert.status) for alert in alerts]


def test_a_sensor_that_stops_raises_one_alert_that_resolves_when_it_returns(model):
    plant = Plant(model, 5)
    plant.run(60, range(5))
    plant.run(30, range(4))
    assert plant.news() == []
    plant.run(600, range(4))
    (opening,) = plant.alerts
    assert plant.news() == [("k4", "open")]
    assert b"crowd" not in msgspec.json.encode(opening)
    plant.run(3, range(5))
    assert [(a.status, a.incident) for a in plant.alerts] == [("resolved", opening.id)]


def test_limits_follow_overrides_and_muted_keys_stay_quiet(model):
    overrides = [
        "{keys: k0, alerts: {silence_after: 10s}}",
        "{keys: k1, alerts: {mute: true}}",
        "{keys: k2, alerts: {silence_after: never}}",
    ]
    plant = Plant(model, 9, "alerts.silence_after=5m", f"overrides=[{', '.join(overrides)}]")
    plant.run(60, range(9))
    plant.run(290, range(4, 9))
    assert plant.news() == [("k0", "open")]
    plant.run(60, range(4, 9))
    assert plant.news() == [("k3", "open")]
    plant.obey(Reload.of(plant.offset, load_config(None, ["threshold.value=1e9"])))
    plant.run(3, range(4, 9))
    assert plant.news() == [("k1", "open"), ("k2", "open")]


def test_a_failed_gateway_is_one_incident_and_hides_no_other(model):
    plant, periods = Plant(model, 2000), 3 * np.random.default_rng(0).integers(1, 5, 2000)

    def run(seconds, first):
        for _ in range(seconds // 3):
            plant.send(first + np.flatnonzero(plant.now % periods[first:] == 0))
            plant.listen(3)

    run(120, 0)
    run(900, 1500)
    (crowd,) = plant.alerts
    assert (crowd.crowd.count > 300, len(crowd.crowd.keys)) == (True, 20)
    assert msgspec.json.decode(msgspec.json.encode(crowd), type=Alert) == crowd
    assert plant.news() == [(crowd.key, "open")]
    run(150, 1501)
    assert plant.news() == [("k1500", "open")]
    run(180, 1)
    assert sorted(plant.news()) == sorted(
        [(crowd.key, "resolved"), ("k1500", "resolved"), ("k0", "open")]
    )


def test_the_end_of_a_stream_is_one_incident_and_then_needs_no_ticks(model):
    plant = Plant(model, 6)
    plant.run(60, range(6))
    assert plant.detector.silence.patience() == 3 * SECOND
    plant.run(300, [])
    assert plant.news() == [("k0 and others", "open")]
    assert plant.detector.silence.patience() == np.inf
    plant.send([2])
    assert plant.detector.silence.patience() == 0
    plant.obey(Evict(plant.offset, MONDAY))
    assert plant.news() == [("k0 and others", "expired")]


def test_time_that_nobody_listened_to_is_not_silence(model):
    plant = Plant(model, 5)
    plant.run(60, range(5))
    plant.now += 5 * HOUR
    plant.run(9, [0])
    plant.run(60, range(5))
    assert plant.news() == []


def test_a_tick_for_expiry_does_not_turn_an_old_wait_into_a_new_silence(model):
    plant = Plant(model, 1)
    plant.run(60, [0])
    plant.run(60, [])
    plant.send([0])
    plant.obey(Tick(plant.offset, MONDAY))
    plant.obey(Tick(plant.offset, MONDAY, HOUR * SECOND))
    assert plant.alerts[0].time <= plant.alerts[1].time
    assert plant.news() == [("k0", "open"), ("k0", "resolved")]


def test_a_sensor_with_a_wrong_clock_is_not_silent(model):
    plant = Plant(model, 3)
    for _ in range(100):
        plant.send(range(3), plant.now + np.array([0, -DAY, DAY]))
        plant.listen(3)
    assert plant.news() == []


def test_irregular_senders_hardly_ever_alert(model):
    plant, random = Plant(model, 200), np.random.default_rng(1)
    for _ in range(1500):
        plant.send(np.flatnonzero(random.random(200) < 0.1))
        plant.listen(6)
    assert len(plant.news()) <= 6  # of 30,000 gaps


@pytest.mark.parametrize("uploads", [False, True], ids=["sleeps each night", "uploads twice a day"])
def test_a_pause_that_has_happened_twice_is_a_rhythm(model, uploads):
    plant, hours = Plant(model, 1), np.arange(0, 12 * HOUR, 600)
    for day in range(40):
        if uploads:
            plant.send(np.zeros(len(hours)), plant.now + hours)
        else:
            plant.run(12 * HOUR, [0], every=1800)
        plant.run(12 * HOUR, [], every=HOUR)
        assert day < 3 or plant.alerts == []
        plant.news()
    plant.run(2 * DAY, [], every=HOUR)
    assert plant.news() == [("k0", "open")]


def test_one_long_outage_does_not_blunt_the_next_alert(model):
    plant = Plant(model, 1)
    plant.run(60, [0])
    plant.run(DAY, [], every=HOUR)
    plant.run(60, [0])
    plant.run(45, [])
    assert [status for _, status in plant.news()] == ["open", "resolved", "open"]


def test_a_machine_that_is_off_may_be_silent_and_is_watched_closely_once_it_runs(model):
    plant = Plant(model, 1, "input.running=c0 > 0")
    for _ in range(4):
        plant.run(60, [0])
        plant.run(3, [0], value=0.0)
        plant.run(DAY, [], every=HOUR)
    plant.run(60, [0])
    assert plant.news() == []
    plant.run(45, [])
    assert plant.news() == [("k0", "open")]


def test_replay_from_a_snapshot_in_one_batch_gives_the_same_alerts(model):
    plant = Plant(model, 30)
    plant.run(60, range(30))
    plant.run(60, range(1, 30))
    plant.run(60, range(15, 30))
    snapshot, open_alerts = plant.detector.snapshot(), plant.detector.open_alerts()
    assert len(open_alerts) == 2
    plant.batches, plant.controls, plant.alerts = [], [], []
    plant.run(60, range(29))
    plant.run(60, [])
    restored = Detector(model, plant.config)
    restored.restore(snapshot)
    restored.overlay(open_alerts)
    rows = Batch.join(plant.batches)
    assert restored.step(rows, plant.controls).alerts == plant.alerts
    assert len(plant.alerts) == 4


def test_committed_silences_can_be_ended_by_a_detector_that_never_saw_them(model):
    plant = Plant(model, 30)
    plant.run(60, range(30))
    plant.run(60, range(1, 30))
    plant.run(60, [])
    heir = Plant(model, 30)
    heir.detector.overlay(plant.detector.open_alerts())
    heir.run(6, range(30))
    assert heir.news() == [("k0", "resolved"), ("k1 and others", "expired")]
