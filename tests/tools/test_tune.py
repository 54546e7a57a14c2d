import re
from datetime import timedelta
from types import SimpleNamespace

import polars as pl
import pytest

from streamdet.config.detection import ThresholdConfig
from streamdet.setup import sweep
from streamdet.setup.choice import choose
from streamdet.setup.truth import KNOWN, match_known
from tests.tools.plant import FAULTS, START, plant

SELF_TRAINING = "--set=input.key=sensor", "--set=training.steps=40"


def table(out):
    """The cells of each row, by its setting."""
    rows = (re.split(r"\s{2,}", line[2:]) for line in out.partition("\n\n")[0].splitlines()[1:])
    return {row[0].removesuffix(" (current)"): row[1:] for row in rows}


def rerun(out, opened, tmp_path, *arguments):
    """The alerts that `tune` predicted, and those that its YAML gives."""
    (tmp_path / "tuned.yaml").write_text(out.rpartition("\n\n")[2])
    predicted = int(re.search(r"it raises (\d+) alert", out)[1])
    return predicted, len(opened(*arguments, "--config", "tuned.yaml"))


def test_every_count_is_that_of_a_rerun(cli, opened, plant_file, with_model):
    rows = table(
        cli("tune", plant_file, *with_model, "--every=200", "--every=6h", "--value=0.9").out
    )
    for setting, (alerts, _) in rows.items():
        changed = f"--set=threshold.{setting.replace(': ', '=')}"
        assert int(alerts) == len(opened(plant_file, *with_model, changed))
    assert len(rows) == 4
    assert len({alerts for alerts, _ in rows.values()}) > 2


def test_labels_lead_away_from_a_noisy_threshold(cli, opened, plant_file, tmp_path):
    out = cli("tune", plant_file, *SELF_TRAINING, "--label=fault", "--set=threshold.value=0.9").out
    assert int(table(out)["value: 0.9"][4]) > 0
    marked = next(line for line in out.splitlines() if line.startswith(">"))
    assert re.split(r"\s{2,}", marked)[3:6] == ["4", "0 s", "0"]  # caught, delay, false
    assert rerun(out, opened, tmp_path, plant_file, *SELF_TRAINING) == (4, 4)


def test_a_sample_of_keys_shortlists_and_all_confirm(
    cli, opened, plant_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(sweep, "SWEPT_ROWS", 2000)
    options = plant_file, *SELF_TRAINING, "--set=input.ignore=[fault]"
    out = cli("tune", *options, "--alerts-a-day=1000", "--value=0.9", "--value=50000").out
    assert "estimate from 2 of 4 keys" in out
    assert table(out)["value: 50000.0"][0] == "~0"
    predicted, found = rerun(out, opened, tmp_path, *options)
    assert predicted == found == int(table(out)["value: 0.9"][0]) > 4


def test_a_truth_file_counts_caught_missed_and_false(cli, plant_file, with_model, tmp_path):
    def span(key, first, last):
        return key, START + timedelta(minutes=first), START + timedelta(minutes=last)

    spans = [span(key, FAULTS[key] - 3, FAULTS[key] + 9) for key in ("pump-1", "pump-2")]
    spans += [span("fan-1", 700, 710), span("fan-1", 0, 5), span("absent", 700, 710)]
    pl.DataFrame(spans, ["key", "start", "end"], orient="row").write_csv(tmp_path / "truth.csv")
    ran = cli("tune", plant_file, *with_model, "--truth=truth.csv", "--value=6")
    assert "2 of 5 known incidents are left out" in ran.err
    assert "caught of 3" in ran.out
    alerts, a_day, caught, delay, false, _ = table(ran.out)["value: 6.0"]
    assert (alerts, a_day, caught, delay, false) == ("4", "4.1", "2", "3 min", "2")


def test_the_truth_that_replay_writes_is_understood(cli, tmp_path):
    (tmp_path / "small.yaml").write_text(
        "pattern: ABC\nkeys: 2\nphases: [{subset: clear, steps: 900}, "
        "{subset: abnormal, steps: 20, fault: foreign}, {subset: clear, steps: 100}]"
    )
    cli("replay", "small.yaml", "--out=nato.csv", "--truth=truth.csv")
    out = cli("tune", "nato.csv", *SELF_TRAINING, "--truth=truth.csv", "--value=1e9").out
    assert [row[2] for row in table(out).values()] == ["2", "0"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--label=flow"], "cannot be the label"),
        (["--label=falt"], "Did you mean 'fault'"),
        (["--every=soon"], "--every"),
        (["--value=0"], "--value"),
        (["--since=7d"], "not of a file"),
        (["--truth=backwards.csv"], "incident 1 needs"),
        (["--truth=elsewhere.csv"], "none of the 1 known"),
        (["--truth=short.csv"], "needs 'start'"),
    ],
)
def test_bad_arguments_are_named(cli, plant_file, with_model, tmp_path, arguments, cause):
    (tmp_path / "backwards.csv").write_text("key,start,end\nfan-1,2026-03-02,2026-03-01\n")
    (tmp_path / "elsewhere.csv").write_text("key,start,end\nfan-1,2020-03-01,2020-03-02\n")
    plant(5).write_csv(tmp_path / "short.csv")
    assert cause in cli("tune", plant_file, *with_model, *arguments, status=2).err


def test_an_alert_within_a_long_incident_is_not_false_because_a_short_one_ended():
    second = 10**9
    known = pl.DataFrame([("a", 0, 50 * second), ("a", second, 2 * second)], KNOWN, orient="row")
    times = ("a", 30), ("a", 52), ("a", 59), ("b", 30)
    alerts = [SimpleNamespace(key=key, time=f"1970-01-01T00:00:{s}.000Z") for key, s in times]
    caught, false = match_known(known, alerts, 5 * second)
    assert (caught.rows(), sorted(false)) == ([("a", 30 * second)], ["a", "b"])


def test_the_choice_keeps_to_the_limit_and_leaves_a_good_setting_alone():
    def trial(caught, false, **threshold):
        return sweep.Trial(ThresholdConfig(**threshold), True, caught + false, false, caught, None)

    current, same = trial(5, 0), trial(5, 0, false_alert_every=1000)
    keen, wild = trial(9, 3, value=2), trial(10, 90, value=1)
    assert choose(current, [same, keen, wild], 1, 10, None)[0] is keen
    assert choose(current, [same, keen, wild], 1, 10, 2)[0] is current
    assert choose(current, [same, keen, wild], 1, 10, 100)[0] is wild
    assert choose(wild, [keen], 1, 0, None)[0] is keen
    assert choose(keen, [current], 0.01, 0, None)[0] is keen  # too short to tell
    assert "none keeps within" in choose(wild, [keen], 1, 0, 1)[1]
