import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from river import anomaly, compose, preprocessing

import streamdet
from tests.tools.plant import FAULTS, SETTINGS, plant

QUICK = {"training": {"steps": 40}}
LATER = plant().filter(pl.col("step") >= 600)


@pytest.fixture
def monitor(fitted, tmp_path):
    fitted.save(tmp_path / "monitor")
    return streamdet.load(tmp_path / "monitor")


def test_a_fitted_monitor_judges_every_later_row_and_finds_the_faults(fitted):
    result = fitted.score(LATER)
    assert result.scores["row"].to_list() == list(range(len(LATER)))
    assert result.scores["score"].null_count() == 0
    assert FAULTS.items() <= set(LATER.filter(result.scores["opened"])["sensor", "step"].rows())
    assert (result.expected["flow"] - LATER["flow"]).abs().median() < 0.5


def test_scoring_changes_nothing_and_a_saved_monitor_carries_on(fitted, monitor):
    first, loaded = fitted.score(LATER), monitor.score(LATER)
    assert_frame_equal(first.scores, fitted.score(LATER).scores, check_exact=True)
    assert_frame_equal(first.scores, loaded.scores, check_exact=True)
    assert first.alerts == loaded.alerts


def test_score_foretells_update_however_the_rows_are_cut(fitted, monitor):
    whole, alerts, scores = fitted.score(LATER), [], []
    for piece in LATER.iter_slices(403):
        foretold, result = monitor.score(piece), monitor.update(piece)
        assert_frame_equal(foretold.scores, result.scores, check_exact=True)
        assert foretold.alerts == result.alerts
        alerts += result.alerts
        scores += result.scores["score"].to_list()
    assert (alerts, scores) == (whole.alerts, whole.scores["score"].to_list())


def test_rows_held_for_reordering_come_back_with_earlier_numbers(fitted):
    held = streamdet.Monitor(fitted.model, {"input": {"key": "sensor", "reorder": 1}})
    assert held.update(LATER[:8]).scores["row"].to_list() == [0, 1, 2, 3]
    assert held.score(LATER[8:12]).scores["row"].to_list() == list(range(-4, 4))
    assert held.update(LATER[8:12]).scores["row"].to_list() == [-4, -3, -2, -1]


def test_pandas_gives_what_polars_gives(fitted):
    frame = pd.DataFrame(LATER.to_dict(as_series=False)).astype({"sensor": "category"})
    frame = frame.astype({"flow": "Float64"}).set_index("ts").tz_convert("Europe/Oslo")
    assert_frame_equal(fitted.score(frame).scores, fitted.score(LATER).scores, check_exact=True)


def test_detect_gives_the_alerts_of_the_command(opened, plant_file):
    settings = SETTINGS | {"input": {"key": "sensor", "ignore": ["fault"]}}
    alerts = streamdet.detect(pl.read_csv(plant_file), settings).alerts
    options = "--set=input={key: sensor, ignore: [fault]}", "--set=training.steps=40"
    published = [alert["id"] for alert in opened(plant_file, *options)]
    assert [alert.id for alert in alerts if alert.status == "open"] == published != []


def test_an_array_is_one_series():
    values = plant().filter(sensor="pump-1")["flow"].to_numpy()
    monitor = streamdet.fit(values[:600], QUICK)
    assert monitor.score(values[600:]).scores["opened"][FAULTS["pump-1"] - 600]
    assert monitor.score([]).scores.is_empty()
    with pytest.raises(streamdet.StreamdetError, match="reads 1 columns, and the array has 2"):
        monitor.score(np.ones((5, 2)))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (LATER.drop("flow"), "needs 'flow'"),
        (LATER.with_columns(flow=pl.lit("high")), "row 0: 'flow' is not a number"),
        (plant(600), "older than those seen"),
        ("readings.csv", "expected a data frame"),
        (np.ones((2, 2, 2)), "expected an array"),
    ],
)
def test_bad_data_is_named(fitted, data, cause):
    with pytest.raises(streamdet.StreamdetError, match=cause):
        fitted.score(data)


def test_a_bad_record_is_named(fitted):
    record = LATER.row(0, named=True)
    with pytest.raises(streamdet.StreamdetError, match="'flow' is not a number"):
        fitted.score_one(record | {"flow": [1, 2]})
    with pytest.raises(streamdet.StreamdetError, match="needs 'temp'"):
        fitted.score_one({name.upper(): value for name, value in record.items()})


def test_a_frame_with_its_newest_rows_first_is_refused():
    with pytest.raises(streamdet.StreamdetError, match="oldest first"):
        streamdet.detect(LATER.reverse(), SETTINGS)


def test_every_column_of_an_array_is_a_channel():
    ramp_and_flow = np.column_stack([np.arange(400), plant(100)["flow"]])
    assert streamdet.fit(ramp_and_flow, QUICK).model.layout.channels == ("0", "1")


def test_a_misspelt_setting_and_a_wrong_file_are_named(fitted, tmp_path):
    with pytest.raises(streamdet.StreamdetError, match="did you mean"):
        streamdet.fit(LATER, {"input": {"kye": "sensor"}})
    fitted.model.save(tmp_path / "model")
    with pytest.raises(streamdet.StreamdetError, match="streamdet monitor"):
        streamdet.load(tmp_path / "model")


def test_a_saved_monitor_holds_no_secret(fitted, tmp_path):
    config = {
        "kafka": {"client": {"ssl_password": "hunter2"}},
        "input": {"registry_auth": "a:hunter2"},
    }
    streamdet.Monitor(fitted.model, config).save(tmp_path / "monitor")
    assert b"hunter2" not in (tmp_path / "monitor").read_bytes()


def test_the_adapter_finds_a_fault_in_a_river_pipeline():
    detector = streamdet.RiverDetector(QUICK, train_after=600)
    model = compose.Select("temp", "flow") | preprocessing.StandardScaler() | detector
    twin, scores = model.clone(), []
    for record in plant(950).filter(sensor="pump-1").iter_rows(named=True):
        scores.append(model.score_one(record))
        model.learn_one(record)
        twin.learn_one(record)  # never scores
    assert set(scores[:600]) == {0}
    assert min(scores[600:]) > 0
    assert scores[FAULTS["pump-1"]] > 3 * max(scores[: FAULTS["pump-1"]])
    assert twin.score_one(record) == model.score_one(record)
    gate = anomaly.ThresholdFilter(detector, threshold=5)
    assert gate.classify(gate.score_one({"flow": -100.0}))


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text("utf-8")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert 500 in names["result"].scores.filter("opened")["row"]
