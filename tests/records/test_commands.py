"""`detect`, `train`, `replay` and `demo`, as a user runs them."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from benchmarks import forms, stream
from streamdet import backtest
from streamdet.cli import app
from streamdet.config import Config, load_config
from streamdet.detection.sample import Sample
from streamdet.detection.verdicts import Fate, Verdicts
from streamdet.errors import InputError
from streamdet.models.model import Model
from streamdet.records import Batch, open_file

CONFIGS = Path(__file__).parents[2] / "configs"
FLEET = "--config", CONFIGS / "fleet.yaml"
QUICK = "--set", "training.steps=40"


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result


def read(path, config):
    with open_file(path, config.input) as reader:
        return Batch.join(list(reader)), reader.layout


def test_detect_trains_itself_and_writes_a_score_for_each_row():
    healthy, faulty = (
        stream.readings(4, range(1400), 3),
        stream.readings(4, range(1400, 3000), 3, 800),
    )
    pl.concat([healthy, faulty]).write_csv("in.csv")
    result = run("detect", "in.csv", "--scores", "s.csv", "--alerts", "a.jsonl", *FLEET, *QUICK)
    scores = pl.read_csv("s.csv", schema_overrides={"score": pl.Float64, "threshold": pl.Float64})
    assert ",".join(scores.columns[:7]) == "row,key,time,score,threshold,anomalous,opened"
    assert scores["row"].to_list() == list(range(12_000))
    trained = scores["score"].null_count()
    assert scores["score"][trained:].null_count() == 0
    assert f"trained on the first {trained:,} rows" in result.stderr
    assert "channels: c0, c1, c2" in result.stderr
    alerts = map(json.loads, Path("a.jsonl").read_text().splitlines())
    opened = [(a["source"]["offset"], a["key"], a["time"]) for a in alerts if a["status"] == "open"]
    assert scores.filter(opened=1).select("row", "key", "time").rows() == opened
    assert len(opened) >= 8


def test_scores_stay_in_input_order_around_held_late_and_unreadable_rows(model):
    model.save(Path("model"))
    frame = stream.readings(2, range(300), 3).with_columns(pl.col("c0").cast(pl.String))
    frame[0, "sensor"] = "=HYPERLINK(1)"  # its only reading is held to the end
    frame[400, "ts"] = stream.EPOCH
    frame[500, "c0"] = frame[599, "c0"] = "broken"
    frame.write_csv("in.csv")
    settings = "--set", "model.path=model", "--set", "input.reorder=3"
    result = run("detect", "in.csv", "--scores", "-", *FLEET, *settings)
    scores = pl.read_csv(result.stdout.encode(), infer_schema_length=None)
    assert scores["fate"].gather([0, 400, 500, 598, 599]).to_list() == [
        *("warming_up", "late", "rejected", "judged", "rejected")
    ]
    assert scores["key"][0] == "'=HYPERLINK(1)"
    assert scores["key"][1:500].to_list() == frame["sensor"][1:500].to_list()
    assert (scores["score"].is_null() == (scores["fate"] != "judged")).all()
    assert "line 502: 'c0' is not a number: 'broken'" in result.stderr


@pytest.mark.parametrize(
    "arguments", [("detect", "--scores"), ("train", "--out"), ("replay", "--out")]
)
def test_no_command_writes_over_its_input(arguments):
    Path("in.csv").write_text("a\n1.5\n2\n")
    with pytest.raises(InputError, match="in use"):
        run(arguments[0], "in.csv", arguments[1], "./in.csv")
    assert Path("in.csv").read_text() == "a\n1.5\n2\n"


@pytest.mark.parametrize("rows", ["auto", 1234])
@pytest.mark.parametrize("seconds", [700, 4000])
def test_the_training_rows_do_not_depend_on_the_batches(seconds, rows, model, monkeypatch):
    samples: list[Sample] = []
    monkeypatch.setattr(backtest, "_train", lambda sample, *_: samples.append(sample) or model)
    config = Config.model_validate({"input": forms.NAMED, "training": {"rows": rows}})
    stream.readings(4, range(seconds), 3).write_csv("in.csv")
    whole, layout = read("in.csv", config)
    results = []
    for size in len(whole), 317:
        batches = (whole[at : at + size] for at in range(0, len(whole), size))
        results.append(Verdicts.join([*backtest.Backtest(config, layout).run(batches)]))
    np.testing.assert_equal(samples[0].batch.offset, samples[1].batch.offset)
    np.testing.assert_equal(results[0].score, results[1].score)
    assert samples[0].rows == rows or (rows == "auto" and samples[0].rows <= len(whole) // 2)
    assert np.argmax(results[0].fate == Fate.JUDGED) == samples[0].rows


def test_a_trained_model_finds_a_word_that_it_never_saw():
    words = ["alpha", "bravo", "charlie"] * 400
    pl.DataFrame({"word": words}).write_csv("normal.csv")
    pl.DataFrame({"word": [*words[:500], "zulu", *words[501:]]}).write_csv("odd.csv")
    assert Model.load(Path(run("train", "normal.csv", "--out", "m", *QUICK).stdout.split()[1]))
    alerts = run("detect", "odd.csv", "--alerts", "-", "--set", "model.path=m").stdout
    first = json.loads(alerts.splitlines()[0])
    assert (first["source"]["offset"], first["channels"][0]["observed"]) == (500, "zulu")


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.jsonl", "out.parquet"])
@pytest.mark.parametrize("form", ["CSV", "narrow CSV"])
def test_a_replayed_file_reads_back_the_same_without_its_labels(form, name):
    write, settings = forms.FILE_FORMS[form]
    frame = stream.readings(2, range(20), 2)
    Path("in.csv").write_bytes(write(frame.with_columns(label=1) if form == "CSV" else frame))
    options = [f"input.{name}={value}" for name, value in settings.items()]
    run("replay", "in.csv", "--out", name, *(f"--set={option}" for option in options))
    config = load_config(None, options)
    (before, _), (after, _) = read("in.csv", config), read(name, config)
    np.testing.assert_equal(vars(after), vars(before))
    with open_file(name, config.input) as reader:
        assert reader.survey.left_out == {}


def test_a_scenarios_truth_names_exactly_the_rows_that_break_the_pattern():
    run("replay", "set-c-abnormal", "--out", "odd.csv", "--truth", "truth.csv")
    run("replay", "set-c-clear", "--out", "clear.csv")
    config = load_config(CONFIGS / "nato.yaml")
    (odd, layout), (clear, _) = read("odd.csv", config), read("clear.csv", config)
    assert len(layout.channels) == 15
    wrong = set(np.flatnonzero((odd.readings != clear.readings).any(axis=1)))
    truth = pl.read_csv("truth.csv")
    assert len(truth) == 80
    for key, fault, first, last in truth.select("key", "fault", "first_row", "last_row").rows():
        rows = np.arange(first, last + 1, 20)
        assert first in wrong
        assert {odd.names[index] for index in odd.key[rows]} == {key}
        if fault in ("shuffle", "reverse"):  # the same letters in another order
            assert (odd.readings[rows].sum(axis=0) == clear.readings[rows].sum(axis=0)).all()
        wrong -= set(rows)
    assert not wrong


def test_the_demo_catches_every_fault_and_raises_no_false_alert():
    assert "injected 80, caught 80, missed 0, false 0" in run("demo").stdout
