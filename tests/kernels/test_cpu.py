"""What is particular to the fused CPU kernels."""

import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from streamdet.models import cores
from streamdet.models.kernels.cpu.codegen import LANES
from streamdet.models.kernels.cpu.executor import CpuExecutor
from streamdet.models.kernels.modules import build_module
from tests.kernels.oracle import (
    assert_close,
    assert_same,
    fresh_state,
    random_network,
    random_rows,
    run_in_new_process,
    true_estimate,
    true_forecast,
)
from tests.kernels.test_lanes import check_against_numpy

FORECASTER = random_network("forecaster", 3, 32)


def test_a_call_shared_between_threads_gives_the_same_bits():
    network = random_network("bottleneck", 8, 32, 32)
    x = random_rows(network, 101)
    alone = CpuExecutor(network, True, threads=1).estimate(x)
    assert_same([CpuExecutor(network, True, threads=3).estimate(x)], alone)


def test_cores_that_other_threads_occupy_are_not_offered(monkeypatch):
    monkeypatch.setattr(cores, "COUNT", 4)
    with ThreadPoolExecutor(1) as other:
        with cores.occupied():
            assert (cores.available(), other.submit(cores.available).result()) == (4, 3)
        assert other.submit(cores.available).result() == 4


def test_rounding_errors_do_not_build_up_over_a_long_stream():
    x, slots = random_rows(FORECASTER, 5000), np.zeros(5000, np.int32)
    got = CpuExecutor(FORECASTER, True).forecast(x, slots, fresh_state(FORECASTER, 1))
    assert_close(got, true_forecast(FORECASTER, x, slots))


def test_a_trained_networks_error_is_far_inside_its_monte_carlo_noise():
    network = random_network("bottleneck", 8, 32, 32, backwards=True)
    phases = np.random.default_rng(0).uniform(0, 7, (32, 1, 1))
    x = np.sin(phases + np.arange(32)[:, None] / np.arange(2, 10)).astype(np.float32)
    module = build_module(network).requires_grad_().train()
    optimiser, target = torch.optim.Adam(module.parameters(), 0.02), torch.tensor(x)
    for _ in range(150):
        masks = [torch.dropout(torch.ones(32, *shape), 0.1, True) for shape in module.mask_shapes]
        optimiser.zero_grad()
        (module(target, masks) - target).square().mean().backward()
        optimiser.step()
    network.weights.update({name: w.numpy() for name, w in module.state_dict().items()})

    got, true = CpuExecutor(network, True).estimate(x), true_estimate(network, x)
    assert np.square(true.expected - x).mean() < 0.05
    assert_close(got, true, tolerance=3e-3)  # training makes a few outputs very sensitive
    noise = np.sqrt(true.variance.mean() / len(network.masks[0]))
    assert np.sqrt(np.square(got.expected - true.expected).mean()) < noise / 100


def test_a_saturated_forget_gate_never_makes_a_cell_grow():
    network = random_network("forecaster", 1, 16)
    for name in ("weight_hh", "weight_ih", "bias_hh", "bias_ih"):
        network.weights[f"encoder.{name}_l0"][:] = 0
    network.weights["encoder.bias_ih_l0"][16:32] = np.linspace(8, 40, 16)
    state = fresh_state(network, 1) + 1
    CpuExecutor(network, True).forecast(random_rows(network, 1000), np.zeros(1000, np.int32), state)
    assert np.all((state[0, 1] > 0.6) & (state[0, 1] < 1))


def test_the_largest_possible_integer_sum_does_not_overflow():
    network = random_network("forecaster", 1, 100)
    network.weights["encoder.weight_hh_l0"][:] = 3
    x, slots = random_rows(network, 20), np.zeros(20, np.int32)
    state = fresh_state(network, 1) + np.float32([[1], [50]])
    CpuExecutor(network, True).forecast(x, slots, state)
    np.testing.assert_allclose(state[0], [[1] * 100, [70] * 100], rtol=1e-3)


def test_state_may_be_a_field_of_a_larger_record():
    executor, x = CpuExecutor(FORECASTER, True), random_rows(FORECASTER, 20)
    slots, plain = np.arange(20, dtype=np.int32) % 4, fresh_state(FORECASTER, 4)
    records = np.zeros(4, [("count", np.int64), ("state", np.float32, (2, 32))])
    assert_same([executor.forecast(x, slots, records["state"])], executor.forecast(x, slots, plain))
    np.testing.assert_array_equal(records["state"], plain)
    assert not records["count"].any()


@pytest.mark.parametrize(
    ("channels", "slots", "hidden"),
    [(4, [0, 1], 32), (3, [0, 2], 32), (3, [-1, 0], 32), (3, [0], 32), (3, [0, 1], 16)],
)
def test_arguments_that_would_reach_outside_an_array_are_refused(channels, slots, hidden):
    x, state = np.zeros((2, channels), np.float32), np.zeros((2, 2, hidden), np.float32)
    with pytest.raises(ValueError, match="expected"):
        CpuExecutor(FORECASTER, True).forecast(x, np.int32(slots), state)


def check_every_kind(lanes):
    assert lanes == LANES
    for columns in 3, 8, 19:
        check_against_numpy(columns)
    for network in (
        random_network("bottleneck", 19, 21, 5, passes=7),
        random_network("dense", 33, 20, 5, 20, 33),
    ):
        x = random_rows(network, 11)
        assert_close(CpuExecutor(network, False).estimate(x), true_estimate(network, x, False))
    x, slots = random_rows(FORECASTER, 30), np.arange(30, dtype=np.int32) % 7
    got = CpuExecutor(FORECASTER, True).forecast(x, slots, fresh_state(FORECASTER, 7))
    assert_close(got, true_forecast(FORECASTER, x, slots))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="imitates other CPUs on x86")
@pytest.mark.parametrize(
    ("features", "lanes"), [("+sse2,+avx,+avx2,+fma", 8), ("", 4)], ids=["avx2", "as-on-arm"]
)
def test_narrower_vector_units_give_the_same_answers(features, lanes, tmp_path):
    cpu = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    run_in_new_process(check_every_kind, lanes, NUMBA_CACHE_DIR=str(tmp_path), **cpu)
