"""Loops over several columns at once give what numpy gives, and touch no other memory."""

import math

import numba
import numpy as np
import pytest

from streamdet.jit.lanes import first, lanes, largest, total, where


@numba.njit(_nrt=False)
def exercise(x, doubles, small, out):
    most, added, flagged = 0.0, 0.0, -1
    for c in lanes(len(x)):
        known = where(math.isnan(x[c]), 1, x[c])
        out[0, c] = math.log(x[c])
        out[1, c] = min(max(x[c], 0.5), 2) / math.sqrt(known) - abs(-known) ** 0.2
        out[2, c] = where((small[c] < 0) & ~(x[c] >= 1) | (small[c] == 3), small[c], 0)
        doubles[c] += 1e-9 * x[c]
        most, added = max(most, largest(known)), added + total(known)
        flagged = flagged if flagged >= 0 else first(small[c] >= 0, c)
    return most, added, flagged


def check_against_numpy(columns):
    random = np.random.default_rng(columns)
    x = np.exp(random.normal(0, 3, columns)).astype(np.float32)
    x[1::3] = np.nan
    small, memory = np.arange(columns, dtype=np.int8) - 10, np.full(3 * columns + 8, 7, np.float32)
    doubles, out = np.ones(columns + 8), memory[: 3 * columns].reshape(3, columns)
    most, added, flagged = exercise(x, doubles[:columns], small, out)

    known = np.nan_to_num(x, nan=1)
    np.testing.assert_allclose(out[0], np.log(x), atol=1e-6)
    np.testing.assert_allclose(out[1], x.clip(0.5, 2) / np.sqrt(known) - known**0.2, atol=1e-5)
    np.testing.assert_equal(out[2], np.where((small < 0) & ~(x >= 1) | (small == 3), small, 0))
    np.testing.assert_allclose(doubles[:columns] - 1, 1e-9 * x, rtol=1e-3)
    assert (most, added) == (known.max(initial=0), pytest.approx(known.sum()))
    assert flagged == (10 if columns > 10 else -1)
    assert (memory[-8:] == 7).all()
    assert (doubles[-8:] == 1).all()


@pytest.mark.parametrize("columns", [0, 1, 7, 8, 9, 64])
def test_any_number_of_columns_gives_what_numpy_gives(columns):
    check_against_numpy(columns)
