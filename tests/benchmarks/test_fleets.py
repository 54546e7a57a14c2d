import numpy as np
import pytest

from benchmarks.budget import COHORT, cohorts
from benchmarks.fleets import KINDS, MEMORY, Fleet
from streamdet.records.batch import Batch


@pytest.mark.parametrize("kind", KINDS)
def test_a_fleet_gives_the_same_readings_however_it_is_read(kind):
    pieces = Fleet(kind, 3, [0])
    joined = Batch.join([pieces.read(7, 3), pieces.read(13, 3)])
    whole = Fleet(kind, 3, [0]).read(20, 3)
    for column in ("key", "time", "readings", "offset"):
        np.testing.assert_array_equal(getattr(joined, column), getattr(whole, column))


def test_an_autocorrelated_stream_has_its_stated_memory():
    x = Fleet("autocorrelated", 1, [0]).read(5000, 1).readings[:, 0]
    assert np.corrcoef(x[1:], x[:-1])[0, 1] == pytest.approx(MEMORY, abs=0.02)


def test_cohorts_give_every_age_its_readings_and_never_revive_a_key():
    plan = np.array(cohorts(1_000_000, [(0, 500), (500, 600), (600, 10_600)]))
    assert plan.sum(0).tolist() == [10_000, 10_000, 100]
    assert plan.max() <= COHORT
    assert (np.diff(plan) <= 0).all()
