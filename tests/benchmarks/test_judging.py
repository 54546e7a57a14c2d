import json

import numpy as np
import pytest

from benchmarks import corpora
from benchmarks.corpora import Series
from benchmarks.detection import CORPORA, F1, FALSE_ALARMS, at_best_threshold, variants
from benchmarks.judging import judge
from benchmarks.scorers import auc
from benchmarks.trees import first_hits, half_space_trees


@pytest.fixture
def table():
    labels = np.arange(300) >= 250
    readings = np.random.default_rng(0).normal(size=(300, 4)) + 6 * labels[:, None]
    return Series("table", tuple("abcd"), None, readings, labels, 200, static=True)


def test_one_cached_model_serves_every_variant_and_judges_no_training_row(table, tmp_path):
    configs = variants("uci", True, ["training.steps=40"], ablate=True)
    outcomes = judge(table, configs, tmp_path)
    assert len(list(tmp_path.iterdir())) == 1
    assert len({outcome.score.tobytes() for outcome in outcomes.values()}) == len(configs)
    for label, again in judge(table, configs, tmp_path).items():
        np.testing.assert_array_equal(again.score, outcomes[label].score)
        assert np.isnan(again.score[:200]).all()
        assert auc(table.labels[200:], again.score[200:]) > 0.95


def test_the_trees_score_a_table_shorter_than_their_usual_window(table):
    scores = half_space_trees(table, 0, None)
    assert np.isnan(scores[:200]).all()
    assert auc(table.labels[200:], scores[200:]) > 0.9


def test_a_burst_of_hits_is_one_alert():
    hits = np.isin(np.arange(200), [10, 11, 40, 100])
    assert np.flatnonzero(first_hits(hits)).tolist() == [10, 100]


def test_the_peers_threshold_keeps_to_the_false_alarm_limit(table):
    scores = np.repeat(np.float32([np.nan, 0, 1, 2]), [200, 40, 40, 20])
    figures = at_best_threshold(CORPORA["skab"], [table], [scores])
    assert figures == pytest.approx({F1: 40 / 70, FALSE_ALARMS: 0})


def test_nab_windows_become_rows(tmp_path):
    for folder in ("labels", "data"):
        (tmp_path / "nab" / folder).mkdir(parents=True)
    rows = "".join(f"2020-01-01 00:{minute:02}:00,{minute}\n" for minute in range(40))
    (tmp_path / "nab/data/a.csv").write_text("timestamp,value\n" + rows)
    windows = {"a.csv": [["2020-01-01 00:20:00.000000", "2020-01-01 00:25:00.000000"]]}
    (tmp_path / "nab/labels/combined_windows.json").write_text(json.dumps(windows))
    (series,) = corpora.nab(tmp_path)
    assert (series.windows, series.training_rows, series.labels.sum()) == (((20, 25),), 6, 6)
