"""What is caught and what is left alone, under the default config."""

import numpy as np
import pytest

from tests.detection.streams import batch_of, fit, judge, steps_of, waves, white


def caught(verdicts, *spans):
    """Whether each (first, last) span has one alert, and there is no other."""
    opened = steps_of(verdicts)
    return len(opened) == len(spans) and all(
        first <= step <= last for step, (first, last) in zip(opened, spans, strict=True)
    )


def self_trained(x, rows, interval=1):
    return judge(fit(batch_of(x[:rows], interval)), batch_of(x, interval))


def test_units_do_not_matter():
    x = waves(4000)
    x[2500, 0, 1] += 3
    x[3200:3300, 0, 0] += 1.5
    plain, tiny, offset = (self_trained(y, 1500) for y in (x, x * 1e-6, x + 1e9))
    assert caught(plain, (2500, 2500), (3200, 3202))
    assert [alert.id for alert in tiny.alerts] == [alert.id for alert in plain.alerts]
    assert [alert.id for alert in offset.alerts] == [alert.id for alert in plain.alerts]


def test_a_constant_channel_gives_finite_scores_and_no_alerts():
    x = waves(5000)
    x[:, :, 1] = 0.1
    verdicts = self_trained(x, 1500)
    assert np.isfinite(verdicts.score[200:]).all()
    assert verdicts.alerts == []


def test_a_constant_channel_that_moves_alerts(wave_model):
    x = waves(3000)
    x[:, :, 1] = 5
    x[2000:2010, :, 1] = 5.001
    assert caught(judge(wave_model, batch_of(x)), (2000, 2000))


@pytest.mark.parametrize("make", [waves, white])
def test_a_lively_channel_that_sticks_alerts(make, wave_model, white_model):
    x = make(3000)
    x[2000:, 0, 2] = 20
    verdicts = judge(wave_model if make is waves else white_model, batch_of(x))
    assert caught(verdicts, (2000, 2060))
    assert verdicts.alerts[0].channels[0].name == "c2"


def test_a_second_spike_soon_after_the_first_is_caught(wave_model):
    x = waves(3000)
    x[[2000, 2120], 0, 0] += 4
    assert caught(judge(wave_model, batch_of(x)), (2000, 2000), (2120, 2120))


def test_a_huge_incident_does_not_hide_a_later_modest_one(wave_model):
    x = waves(4000)
    x[2000:2400, 0, 0] += 1e6 * np.random.default_rng(0).random(400)
    x[3200, 0, 0] += 1.5
    assert caught(judge(wave_model, batch_of(x)), (2000, 2000), (3200, 3200))


@pytest.mark.parametrize("shift", [2, 50])
def test_a_lasting_shift_alerts_once_and_is_accepted(white_model, shift):
    x = white(12_000)
    x[2000:, 0, 1] += shift
    x[11_000, 0, 1] += 12
    verdicts = judge(white_model, batch_of(x))
    assert [alert.status for alert in verdicts.alerts] == ["open", "accepted", "open", "resolved"]
    assert caught(verdicts, (2000, 2040), (11_000, 11_000))
    assert steps_of(verdicts, "accepted") == [steps_of(verdicts)[0] + 5000]


def test_a_shift_is_accepted_after_a_time_or_never(white_model):
    x = white(8000)
    x[1000:, 0, 1] += 30
    assert steps_of(judge(white_model, batch_of(x), "alerts.accept_after=10m"), "accepted") == [
        1600
    ]
    assert len(judge(white_model, batch_of(x), "alerts.accept_after=never").alerts) == 1


@pytest.mark.parametrize("steps", [2000, 30_000])
def test_a_slow_ramp_into_a_fault_alerts(white_model, steps):
    x = white(3000 + steps)
    x[3000:, 0, 0] += np.linspace(0, 8, steps)
    assert 3000 < steps_of(judge(white_model, batch_of(x)))[0] < 3000 + steps / 2


def test_faults_inside_the_training_rows_do_not_blind_the_model():
    x = waves(6000)
    for start in (600, 1500, 2700, 4000):
        x[start, 0, 0] += 5
    for start in (1000, 2400, 5000):
        x[start : start + 80, 0, 1] += 2
    assert [step for step in steps_of(self_trained(x, 3000)) if step >= 3000] == [4000, 5000]


def test_a_value_that_is_normal_for_one_key_alerts_on_another(white_model):
    x = white(2000, keys=2)
    x[:, 1] += 15
    x[1500, 0] = x[1500, 1]
    verdicts = judge(white_model, batch_of(x))
    assert (steps_of(verdicts, key="k0"), steps_of(verdicts, key="k1")) == ([1500], [])


def test_keys_with_different_periods_and_shapes_share_a_topic():
    t = np.arange(5000)
    shapes = [
        np.sin(t / 3),
        50 * np.sin(t / 17),
        t % 40 / 400,
        3.0 * (t % 24 < 12),
        np.sin(t / 9) ** 3,
    ]
    x = np.stack(shapes, axis=1)[:, :, None]
    size = x.std(axis=0)
    x = x + 0.05 * size * np.random.default_rng(0).normal(size=x.shape)
    x[4000:4030] = x[4000:4030].mean(axis=0) + 2 * size * np.sin(t[:30, None, None] * 2)
    verdicts = self_trained(x, 2000)
    for key in verdicts.rows.names:
        assert [4000 <= step < 4030 for step in steps_of(verdicts, key=key)] == [True]


def test_keys_that_join_late_warm_up_quickly_and_without_false_alerts(wave_model):
    x = waves(600, keys=40) * np.logspace(-2, 2, 40)[:, None]
    x[200, 20, 0] *= 1.25
    verdicts = judge(wave_model, batch_of(x, start=10_000, prefix="new"))
    assert np.isfinite(verdicts.score[100 * 40 :]).all()
    assert caught(verdicts, (200, 200))


def test_channels_in_range_that_break_their_relation_alert():
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 1, 1)) + 0.05 * random.normal(size=(4000, 1, 3))
    x[3000:3100, 0, 2] = random.normal(size=100).clip(-2, 2)
    verdicts = self_trained(x, 2000)
    assert caught(verdicts, (3000, 3010))
    assert verdicts.alerts[0].channels[0].name == "c2"


def test_a_counter_is_quiet_until_it_jumps():
    x = waves(12_000)
    x[:, 0, 0] = 4e12 + np.random.default_rng(0).poisson(100, 12_000).cumsum()
    x[10_000:, 0, 0] += 300
    assert caught(self_trained(x, 2000), (10_000, 10_000))


def office(days, per_hour, keys=2):
    """Machines that run from 6:30 to 22:00 on weekdays, in a hall that warms by day."""
    hours = np.arange(days * 24 * per_hour) / per_hour
    running = (hours % 24 >= 6.5) & (hours % 24 < 22) & (hours // 24 % 7 < 5)
    x = np.stack([50.0 * running, 20 - 5 * np.cos(hours * np.pi / 12)], axis=1)[:, None]
    return x + np.random.default_rng(0).normal(size=(len(x), keys, 2)) * [1, 0.2]


def test_daily_and_weekly_cycles_are_quiet_but_a_value_at_the_wrong_hour_alerts():
    x, day = office(42, per_hour=12), 288
    night, saturday = 30 * day + 24, 40 * day + 78
    x[night : night + 24, 0, 0] += 50
    x[saturday : saturday + 186, 1, 0] += 50
    verdicts = self_trained(x, 21 * day, interval=300)
    assert caught(verdicts, (night, night + 6), (saturday, saturday + 12))


def test_a_nightly_stop_that_training_never_saw_alerts_on_the_first_day_only():
    x, day = office(5, per_hour=360, keys=1)[2700:, :, :1], 8640
    opened = steps_of(self_trained(x, 2000, interval=10))
    assert opened
    assert max(opened) < 1.2 * day


def test_missing_values_neither_alert_nor_lower_the_threshold(wave_model):
    x = waves(12_000)
    holed = x.copy()
    holed[2000:4000][np.random.default_rng(0).random((2000, 1, 3)) < 0.2] = np.nan
    holed[5000:8000, :, 0] = holed[9000:9500] = np.nan
    whole, masked = judge(wave_model, batch_of(x)), judge(wave_model, batch_of(holed))
    assert masked.alerts == []
    assert masked.threshold[-1] > 0.95 * whole.threshold[-1]


def test_a_long_gap_does_not_alert(wave_model):
    batch = batch_of(waves(6000))
    assert judge(wave_model, batch[np.r_[:2000, 3011:4000, 4530:6000]]).alerts == []


def test_the_faulty_channel_is_blamed_first(wave_model):
    keys, random = 120, np.random.default_rng(1)
    x, channel = waves(1300, keys), random.integers(3, size=keys)
    for key in range(keys):
        part = x[1100:1200, key, channel[key]]
        faults = [3 * (np.arange(100) == 0), 1.0, random.normal(size=100), part[0] - part]
        part += faults[key % 4]
    opened = [alert for alert in judge(wave_model, batch_of(x)).alerts if alert.status == "open"]
    right = [alert.channels[0].name == f"c{channel[int(alert.key[1:])]}" for alert in opened]
    assert len({alert.key for alert in opened}) == keys
    assert np.mean(right) >= 0.95


def test_a_machine_that_runs_through_the_week_and_stops_at_weekends_is_quiet():
    days = np.arange(56 * 288) / 288
    x = white(len(days), keys=3) + 40.0 * (days % 7 < 5)[:, None, None]
    assert steps_of(self_trained(x, 15 * 288, interval=300)) == []


def test_a_fault_that_keeps_coming_back_keeps_alerting(wave_model):
    x, spikes = waves(6000), range(1000, 6000, 500)
    x[spikes, 0, 0] += 3
    assert steps_of(judge(wave_model, batch_of(x))) == list(spikes)
