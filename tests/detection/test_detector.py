"""What holds for any stream: causality, independence, and state that can be put away."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from streamdet.config import load_config
from streamdet.detection.controls import Arm, Evict, Reload, Tick
from streamdet.detection.detector import Detector
from streamdet.detection.verdicts import Fate, Verdicts
from streamdet.errors import ConfigError, InputError
from streamdet.models.kernels.cpu.executor import CpuExecutor
from tests.detection.streams import MONDAY, SECOND, batch_of, fit, judge, steps_of, waves, white

SHORT, QUICK = "alerts.accept_after=300", "training.steps=30"


@pytest.fixture(scope="module")
def eventful():
    """Five keys over six days, with spikes, a lasting shift and missing values."""
    x = waves(1700, keys=5)
    x[[700, 1300], 0, 0] += 5
    x[600:, 1, 1] += 4
    x[900:960, 2] *= 1.1
    x[1000:1100, 3, 2] = np.nan
    return batch_of(x, interval=300)


def in_pieces(detector, batch, sizes):
    parts, start = [], 0
    while start < len(batch):
        size = sizes()
        parts.append(detector.step(batch[start : start + size]))
        start += size
    return Verdicts.join(parts)


def assert_same(a, b):
    for column in ("score", "threshold", "anomalous", "opened", "expected"):
        np.testing.assert_array_equal(getattr(a, column), getattr(b, column))
    assert a.alerts == b.alerts


@pytest.mark.parametrize("most", [1, 7, 3000])
def test_results_do_not_depend_on_batch_size(wave_model, eventful, most):
    whole, random = judge(wave_model, eventful, SHORT), np.random.default_rng(most)
    detector = Detector(wave_model, load_config(None, [SHORT]))
    assert {alert.status for alert in whole.alerts} == {"open", "resolved", "accepted"}
    assert_same(whole, in_pieces(detector, eventful, lambda: random.integers(1, most + 1)))


def test_channels_that_wake_up_or_keep_a_schedule_give_the_same_row_by_row():
    x = waves(1500, keys=4)
    x[:700, 0, 0] = 20
    x[:700, 1, 0] = np.nan
    hour = np.arange(1500) // 12 % 24
    x[600:, 2:, 0] += 6 * ((hour >= 8) & (hour < 11))[600:, None] * [1, -1]
    batch, model = batch_of(x, interval=300), fit(batch_of(waves(400, keys=4), interval=300), QUICK)
    row_by_row = in_pieces(Detector(model, load_config()), batch, lambda: 4)
    assert_same(judge(model, batch), row_by_row)


@pytest.fixture
def network_calls(monkeypatch):
    """The shape of each input to the window and dense networks."""
    shapes, estimate = [], CpuExecutor.estimate
    monkeypatch.setattr(
        CpuExecutor, "estimate", lambda self, x: shapes.append(x.shape) or estimate(self, x)
    )
    return shapes


def test_keys_that_began_together_take_turns_at_the_window_model(wave_model, network_calls):
    keys, stride = 400, wave_model.facts.stride
    batch = batch_of(waves(100, keys))
    in_pieces(Detector(wave_model, load_config()), batch, lambda: keys)
    windows = [shape[0] for shape in network_calls if len(shape) == 3][-stride:]
    assert sum(windows) == keys
    assert max(windows) < 3 * keys / stride


def test_a_head_that_is_turned_off_costs_nothing(wave_model, eventful, network_calls):
    assert judge(wave_model, eventful, "model.heads=[forecast, level]").alerts
    assert network_calls == []


def test_a_large_fleet_survives_growth_and_a_snapshot(wave_model):
    batch = batch_of(waves(110, keys=600))
    batch = batch[np.argsort(batch.key // 200, kind="stable")]
    whole, first = judge(wave_model, batch), Detector(wave_model, load_config())
    before = in_pieces(first, batch[:-500], lambda: 9000)
    second = Detector(wave_model, load_config())
    second.restore(first.snapshot())
    assert_same(whole, Verdicts.join([before, second.step(batch[-500:])]))


def test_results_do_not_depend_on_other_keys(wave_model, eventful):
    whole, own = judge(wave_model, eventful, SHORT), eventful.key == 1
    alone = judge(wave_model, eventful[own], SHORT)
    np.testing.assert_array_equal(alone.score, whole.score[own])
    assert alone.alerts == [alert for alert in whole.alerts if alert.key == "k1"] != []


@pytest.mark.parametrize("row", [501, 2560, 6999])
def test_no_score_depends_on_a_later_row(wave_model, eventful, row):
    changed = eventful.readings.copy()
    changed[row:] = changed[row:][::-1] * 3
    before = judge(wave_model, eventful).score
    after = judge(wave_model, replace(eventful, readings=changed)).score
    np.testing.assert_array_equal(before[:row], after[:row])
    assert before[row] != after[row]


@pytest.mark.parametrize("row", [33, 3502, 4600])
def test_a_restored_snapshot_carries_on_exactly(wave_model, eventful, row):
    config = load_config(None, [SHORT])
    first, second = Detector(wave_model, config), Detector(wave_model, config)
    first.step(eventful[:row])
    second.restore(first.snapshot())
    assert_same(first.step(eventful[row:]), second.step(eventful[row:]))


def test_a_snapshot_of_another_model_is_refused(wave_model, white_model):
    with pytest.raises(InputError, match=wave_model.id):
        Detector(white_model, load_config()).restore(Detector(wave_model, load_config()).snapshot())


def test_an_alert_says_what_was_observed_and_expected(wave_model):
    x = waves(1000) * 100
    normal = x[800, 0, 1]
    x[800, 0, 1] -= 500
    opened, resolved = map(msgspec.to_builtins, judge(wave_model, batch_of(x)).alerts)
    assert list(opened) == [
        *("schema", "id", "incident", "status", "kind", "key", "time", "score", "threshold"),
        *("uncertainty", "channels", "model", "source"),
    ]
    assert (opened["time"], opened["key"]) == ("2027-01-04T00:13:20.000Z", "k0")
    assert opened["score"] > opened["threshold"] > 1
    blamed = opened["channels"][0]
    assert (blamed["name"], blamed["observed"]) == ("c1", x[800, 0, 1])
    assert blamed["expected"] == pytest.approx(normal, abs=40)
    assert (resolved["status"], resolved["incident"]) == ("resolved", opened["id"])


def test_alerts_at_one_instant_have_distinct_ids(wave_model):
    x = waves(1500)
    x[[700, 1000, 1300], 0, 0] += 9
    alerts = judge(wave_model, batch_of(x, interval=0)).alerts
    assert len({alert.id for alert in alerts}) == len(alerts) == 6


def test_a_fault_under_way_when_alerting_starts_is_raised_then(white_model):
    x = white(1500)
    x[500, 0, 0] += 30
    x[900:1100, 0, 0] += 30
    verdicts = Detector(white_model, load_config(), armed=False).step(batch_of(x), [Arm(1000)])
    assert steps_of(verdicts) == [1000]
    assert (verdicts.fate[:1000] == Fate.WARMING_UP).all()


def test_a_fixed_threshold_is_used_as_it_is_and_can_be_reloaded(white_model):
    x = white(2000)
    x[[800, 1600], 0, 0] += 20
    detector = Detector(white_model, load_config(None, ["threshold.value=50"]))
    change = Reload.of(1000, load_config(None, ["threshold.value=3"]))
    verdicts = detector.step(batch_of(x), [change])
    assert verdicts.threshold[[999, 1000]].tolist() == [50, 3]
    assert steps_of(verdicts) == [1600]


def test_a_smaller_budget_gives_about_that_many_false_alerts(white_model):
    verdicts = judge(white_model, batch_of(white(6000, 10)), "threshold.false_alert_every=1000")
    assert 20 <= sum(step >= 2000 for step in steps_of(verdicts)) <= 80  # 40 are allowed


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("{}", [800, 1200, 1600]),
        ("{direction: up}", [800, 1600]),
        ("{direction: down}", [1200]),
        ("{min_deviation: 25}", [1200, 1600]),
    ],
)
def test_a_channel_alerts_only_in_its_direction_and_past_its_deviation(white_model, rule, expected):
    x = white(2000)
    x[[800, 1200, 1600], 0, 0] += 15, -40, 40
    assert steps_of(judge(white_model, batch_of(x), f"threshold.channels.c0={rule}")) == expected


def test_a_rule_for_an_unknown_channel_is_an_error(white_model):
    with pytest.raises(ConfigError, match="`tmp` is not a channel; they are: c0, c1, c2"):
        Detector(white_model, load_config(None, ["threshold.channels.tmp={direction: up}"]))


def test_with_learn_from_incidents_only_what_is_new_alerts(white_model):
    x = white(2500)
    x[[800, 1200, 1600, 2000], 0, 0] += 30, 25, 30, 90
    verdicts = judge(white_model, batch_of(x), "threshold.learn_from_incidents=true")
    assert steps_of(verdicts) == [800, 2000]


@pytest.mark.parametrize("control", [Evict, Tick])
def test_a_dropped_key_ends_its_incident_as_expired(white_model, control):
    x = white(600)
    x[500:] += 30
    detector = Detector(white_model, load_config(None, ["alerts.silence_after=never"]))
    alerts = detector.step(batch_of(x), [control(600, MONDAY + 31 * 86400 * SECOND)]).alerts
    assert [alert.status for alert in alerts] == ["open", "expired"]
    assert len(detector.table) == 0


def test_keys_past_the_limit_are_counted(white_model):
    verdicts = judge(white_model, batch_of(white(10, keys=5)), "keys.limit=3")
    refused = verdicts.rows[verdicts.fate == Fate.OVERFLOW]
    assert sorted(refused.names[key] for key in refused.key) == ["k3"] * 10 + ["k4"] * 10


@pytest.mark.parametrize("step", [0, 5, 50, 1000])
def test_an_absurd_reading_breaks_nothing(white_model, step):
    x = white(9000)
    x[[step, step + 1], 0, 0] = 1.7e308, -1.7e308
    x[8500, 0, 1] += 20
    verdicts = judge(white_model, batch_of(x))
    assert np.isfinite(verdicts.score[verdicts.fate == Fate.JUDGED]).all()
    assert steps_of(verdicts)[-1] == 8500
