"""Training, the model file, and the models that are not the default."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from streamdet.backtest import Backtest
from streamdet.config import load_config
from streamdet.detection.sample import MAX_KEYS, Sample
from streamdet.errors import ConfigError, InputError
from streamdet.models.model import Model
from streamdet.records.batch import Layout, word_code
from tests.detection.streams import batch_of, fit, judge, layout_of, steps_of, waves


def test_a_saved_model_scores_exactly_as_before(wave_model, tmp_path):
    wave_model.save(tmp_path / "m.safetensors")
    loaded, batch = Model.load(tmp_path / "m.safetensors"), batch_of(waves(400))
    assert loaded.id == wave_model.id
    np.testing.assert_array_equal(judge(loaded, batch).score, judge(wave_model, batch).score)


def test_a_damaged_foreign_or_newer_model_file_is_refused_with_the_cause(wave_model):
    data = wave_model.to_bytes()
    flipped = bytearray(data)
    flipped[len(data) // 2] ^= 1
    for bad, cause in [
        (data[:-9], "damaged"),
        (bytes(flipped), "checksum"),
        (safetensors.numpy.save({"w": np.ones(3)}), "not a streamdet model"),
        (data.replace(b'"version":1', b'"version":7'), "version 7"),
    ]:
        with pytest.raises(InputError, match=cause):
            Model.from_bytes(bad)


def test_a_setting_that_contradicts_the_model_file_is_an_error(wave_model, tmp_path):
    wave_model.save(path := tmp_path / "m.safetensors")
    assert Model.pinned(load_config(None, [f"model.path={path}", "model.window=32"]).model)
    with pytest.raises(ConfigError, match=r"model\.mode is forecast, but .* trained with restore"):
        Model.pinned(load_config(None, [f"model.path={path}", "model.mode=forecast"]).model)


def test_the_seed_decides_the_model():
    batch = batch_of(waves(400))
    ids = [fit(batch, "training.steps=5", f"training.seed={seed}").id for seed in (0, 0, 1)]
    assert ids[0] == ids[1] != ids[2]


def test_too_few_rows_is_an_error_that_says_how_many():
    with pytest.raises(InputError, match="some key needs more than 44"):
        fit(batch_of(waves(30, keys=5)))


@pytest.mark.parametrize(
    ("mode", "architecture"),
    [
        ("restore", "bottleneck"),
        ("forecast", "bottleneck"),
        ("shifted", "bottleneck"),
        ("shifted", "aligned"),
    ],
)
def test_the_window_model_alone_catches_valid_letters_in_the_wrong_order(mode, architecture):
    set_c = ["ABCDEFGHIJK".index(letter) for letter in "ABCADEAFGAHIAJK"]
    x = np.eye(11)[set_c][(np.arange(2000)[:, None] + 4 * np.arange(4)) % 15]
    x[1500:1515] = x[1500:1515][::-1]
    settings = f"model.mode={mode}", f"model.architecture={architecture}", "model.heads=[window]"
    verdicts = judge(fit(batch_of(x[:1000]), *settings), batch_of(x), *settings)
    assert sorted(alert.key for alert in verdicts.alerts if alert.status == "open") == [
        *("k0", "k1", "k2", "k3")
    ]
    assert all(1500 <= step < 1550 for step in steps_of(verdicts))


def assets(count):
    """Records with no sequence: a pump's flow follows its rating, and its site its size."""
    random = np.random.default_rng(count)
    rating = random.uniform(10, 100, count)
    site = np.where(rating > 50, word_code("quay"), word_code("yard"))
    static = np.stack([rating, 3 * rating + random.normal(0, 3, count), site], axis=1)
    words = {word_code(word): word for word in ("quay", "yard", "moon")}
    return replace(batch_of(np.empty((count, 1, 0))), static=static, words=words)


def test_the_dense_autoencoder_alone_judges_records_that_form_no_sequence():
    layout = Layout((), ("rating", "flow", "site"), frozenset({"site"}), timed=False)
    model, batch = fit(assets(3000), layout=layout), assets(1000)
    batch.static[0] = 95, 40, word_code("quay")
    batch.static[500, 2] = word_code("moon")
    verdicts = judge(model, batch)
    assert steps_of(verdicts) == [0, 500]
    blamed = verdicts.alerts[2].channels[0]
    assert (blamed.name, blamed.observed) == ("site", "moon")
    assert blamed.expected in ("quay", "yard")


def test_a_static_field_that_changes_alerts_beside_the_channels():
    batch, fleet = batch_of(waves(900, keys=30)), assets(30)
    batch = replace(batch, static=np.tile(fleet.static, (900, 1)), words=fleet.words)
    layout = Layout(("c0", "c1", "c2"), ("rating", "flow", "site"), frozenset({"site"}))
    model = fit(batch[: 500 * 30], "training.steps=100", layout=layout)
    batch.static[700 * 30 + 4 :: 30, 1] = 2000
    [alert] = judge(model, batch).alerts
    assert (alert.key, alert.channels[0].name, alert.channels[0].observed) == ("k4", "flow", 2000)


def test_the_sample_of_a_large_fleet_is_bounded_and_knows_the_fleets_size():
    batch = batch_of(waves(20, keys=5000))
    sample = Sample(load_config(), layout_of(batch))
    sample.add(batch)
    assert sample.kept <= MAX_KEYS * 20
    assert 4000 < sample.keys < 6000


def caught_when_left_to_itself(x, interval, faults):
    """The (key, step) of each alert of a backtest with no settings, once `faults` are put in."""
    for key, step in faults:
        x[step : step + 12, key, 0] += 4
    batch = batch_of(x, interval)
    pieces = (batch[start : start + 50_000] for start in range(0, len(batch), 50_000))
    steps = Backtest(load_config(), layout_of(batch)).run(pieces)
    alerts = [alert for verdicts in steps for alert in verdicts.alerts if alert.status == "open"]
    return {(int(alert.key[1:]), alert.source.offset // x.shape[1]) for alert in alerts}


def test_five_thousand_new_sensors_at_one_reading_a_second_train_themselves():
    faults = {(key, 500 + key % 150) for key in range(7, 5000, 100)}
    found = caught_when_left_to_itself(waves(700, keys=5000, channels=2), 1, faults)
    assert faults <= found
    assert len(found - faults) <= 2


def test_thirty_sensors_at_five_minutes_with_a_year_of_history_train_themselves():
    steps, random = 365 * 288, np.random.default_rng(0)
    day = np.arange(steps)[:, None, None] / 288 + random.random((30, 2))
    x = 50 + 2 * np.sin(2 * np.pi * day) + 0.2 * random.normal(size=(steps, 30, 2))
    faults = {(key, 20_000 + 2800 * key) for key in range(30)}
    found = caught_when_left_to_itself(x, 300, faults)
    assert faults <= found
    assert len(found - faults) <= 3 * 30 * steps / 100_000
