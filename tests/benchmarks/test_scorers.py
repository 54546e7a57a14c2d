import math

import numpy as np
import pytest

from benchmarks.corpora import Series, contaminate
from benchmarks.scorers import auc, nab_points, nab_score, pointwise, vus_pr


def flags(*rows, length=200):
    return np.isin(np.arange(length), rows)


SERIES = Series(
    "made-up", ("x",), None, np.zeros((200, 1)), flags(*range(50, 61)), 20, windows=((50, 60),)
)


def test_nab_gives_silence_0_and_an_alert_on_a_windows_first_row_100():
    assert nab_score([SERIES], [flags()]) == 0
    assert nab_score([SERIES], [flags(50)]) == pytest.approx(100)


def test_nab_counts_only_the_first_alert_of_a_window_and_none_in_training():
    late = (2 / (1 + math.exp(-5 * 3 / 11)) - 1) / (2 / (1 + math.exp(-5)) - 1)
    assert nab_points(SERIES, flags(5, 58, 59, 60)) == pytest.approx(late)


@pytest.mark.parametrize(
    ("row", "cost"), [(30, 0.11), (62, 0.11 * (1 - 2 / (1 + math.e))), (150, 0.11)]
)
def test_nab_charges_less_for_a_false_alert_just_after_a_window(row, cost):
    assert nab_points(SERIES, flags(50, row)) == pytest.approx(1 - cost)


def test_pointwise_counts_are_summed_over_files_and_skip_training_rows():
    figures = pointwise([SERIES, SERIES], [flags(3, 50, 51, 100), flags(*range(50, 61))])
    assert figures == pytest.approx((2 * 13 / (2 * 13 + 1 + 9), 1 / (2 * 169)))


def test_auc_counts_a_tie_as_half_and_ranks_unjudged_rows_lowest():
    labels = np.array([False, False, True, True])
    assert auc(labels, np.array([np.nan, 2, 2, 3])) == 3.5 / 4
    assert auc(labels, np.array([1, 2, np.nan, 3])) == 2 / 4


def test_vus_pr_is_1_for_the_labels_and_their_share_for_a_constant():
    assert vus_pr(SERIES.labels, SERIES.labels.astype(float), 10) == pytest.approx(1)
    assert vus_pr(SERIES.labels, np.zeros(200), 0) == pytest.approx(11 / 200)


def test_vus_pr_agrees_with_tsb_ad_on_faults_that_touch_each_other_and_the_ends():
    labels = flags(0, 1, *range(50, 61), *range(66, 70), 140, 598, length=600)
    scores = np.round(np.sin(np.arange(600) * 0.7) + labels, 1)
    assert vus_pr(labels, scores, 15) == pytest.approx(0.32852484)  # from TSB-AD 1.5


def test_a_contaminated_split_shares_no_row_and_tests_both_classes_equally():
    labels = np.arange(300) < 40
    rows = contaminate(labels, 200, 5, np.random.default_rng(0))
    assert len(set(rows)) == len(rows) == 260
    assert (labels[rows[:200]].sum(), labels[rows[200:]].sum()) == (10, 30)
