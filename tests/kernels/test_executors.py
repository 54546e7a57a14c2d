"""What every executor promises, checked against the torch modules in float64."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

from streamdet.models.executors import make_executor
from streamdet.models.kernels.modules import ModuleExecutor
from tests.kernels.oracle import (
    HALF_PRECISION,
    assert_close,
    assert_same,
    fresh_state,
    random_network,
    random_rows,
    true_estimate,
    true_forecast,
)

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

NETWORKS = {
    "reference": random_network("bottleneck", 8, 32, 32, backwards=True),
    "ragged": random_network("bottleneck", 19, 21, 5, passes=7),
    "smallest": random_network("bottleneck", 1, 2, 2, passes=2),
    "wide": random_network("bottleneck", 3, 130, 3, passes=3),
    "aligned": random_network("aligned", 3, 33, 9, passes=18),
    "dense": random_network("dense", 100, 32, 16, 32, 100),
    "dense-wider-than-its-input": random_network("dense", 3, 40, 2, 17, 3, passes=5),
    "dense-shallow": random_network("dense", 33, 5, 33, passes=9),
}
FORECASTERS = {
    "reference": random_network("forecaster", 8, 32),
    "ragged": random_network("forecaster", 19, 21, passes=5),
    "smallest": random_network("forecaster", 1, 2, passes=2),
}
each_network = pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
each_forecaster = pytest.mark.parametrize("network", FORECASTERS.values(), ids=FORECASTERS)
either_score = pytest.mark.parametrize("bayesian", [True, False], ids=["bayesian", "standard"])
CUTS = [0, 1, 3, 10, 29]  # into batches of 0, 1, 2, 7, 19 and the rest


@pytest.fixture(
    params=[
        pytest.param(partial(make_executor, device="cpu"), id="cpu"),
        pytest.param(partial(ModuleExecutor, device="cpu"), id="modules"),
        pytest.param(partial(make_executor, device="cuda"), id="cuda", marks=needs_gpu),
        pytest.param(partial(ModuleExecutor, device="cuda"), id="modules-cuda", marks=needs_gpu),
    ]
)
def make(request):
    return request.param


@pytest.fixture
def tolerance(make):
    return HALF_PRECISION if make.keywords["device"] == "cuda" else 1e-3


def mixed_slots(rows):
    """Runs of one key, and runs of different keys."""
    slots = np.random.default_rng(0).integers(0, 12, rows, np.int32)
    slots[5:20] = 3
    return slots


@each_network
@either_score
def test_estimates_match_float64(make, tolerance, network, bayesian):
    x = random_rows(network, 11)
    assert_close(
        make(network, bayesian).estimate(x), true_estimate(network, x, bayesian), tolerance
    )


@each_network
def test_a_spike_at_the_clipping_limit_is_estimated_as_well(make, tolerance, network):
    x = random_rows(network, 4)
    x[0, ..., 0], x[1, -1], x[2] = 1000, -1000, 0
    assert_close(make(network, True).estimate(x), true_estimate(network, x), tolerance)


@each_network
def test_an_estimate_does_not_depend_on_its_batch(make, network):
    executor, x = make(network, True), random_rows(network, 70)
    assert_same([executor.estimate(part) for part in np.split(x, CUTS)], executor.estimate(x))


@each_forecaster
@either_score
def test_forecasts_match_float64(make, network, bayesian):
    x, slots = random_rows(network, 90), mixed_slots(90)
    x[40] = 1000
    got = make(network, bayesian).forecast(x, slots, fresh_state(network, 12))
    true = true_forecast(network, x, slots, bayesian)
    for rows in (slice(40), slice(40, 41), slice(41, None)):  # so the spike widens no other's bound
        assert_close(got._make(a[rows] for a in got), true._make(a[rows] for a in true))


@each_forecaster
def test_a_forecast_and_its_state_do_not_depend_on_the_batch(make, network):
    executor, x, slots = make(network, True), random_rows(network, 90), mixed_slots(90)
    at_once, in_parts = fresh_state(network, 13), fresh_state(network, 13)
    whole = executor.forecast(x, slots, at_once)
    batches = zip(np.split(x, CUTS), np.split(slots, CUTS), strict=True)
    assert_same([executor.forecast(*batch, in_parts) for batch in batches], whole)
    np.testing.assert_array_equal(in_parts, at_once)
    assert at_once[:12].any(axis=(1, 2)).all()
    assert not at_once[12].any()


def test_threads_that_share_an_executor_get_their_own_results(make):
    network = NETWORKS["reference"]
    executor = make(network, True)
    batches = [random_rows(network, 50, seed) for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(executor.estimate, batches))
    assert_same(results, executor.estimate(np.concatenate(batches)))
