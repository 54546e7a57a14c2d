"""The Triton kernels without a GPU. On a GPU, test_executors.py runs them too."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.kernels.oracle import (
    HALF_PRECISION,
    assert_close,
    fresh_state,
    joined,
    random_network,
    random_rows,
    run_in_new_process,
    true_estimate,
    true_forecast,
)

triton = pytest.importorskip("triton")
gpu = pytest.importorskip("streamdet.models.kernels.gpu.executor")


def interpret_window_networks():
    for network, bayesian in (
        (random_network("bottleneck", 8, 32, 32, backwards=True), True),
        (random_network("bottleneck", 19, 21, 5, passes=7), False),
        (random_network("bottleneck", 3, 40, 4, passes=33), True),
        (random_network("aligned", 3, 33, 4), False),
    ):
        executor, x = gpu.TritonExecutor(network, bayesian, "cpu"), random_rows(network, 5)
        got = joined(executor.estimate(part) for part in np.split(x, [0]))
        assert_close(got, true_estimate(network, x, bayesian), HALF_PRECISION)


def interpret_forecasters():
    for network, bayesian in (
        (random_network("forecaster", 8, 32), True),
        (random_network("forecaster", 19, 21, passes=5), False),
    ):
        executor, x = gpu.TritonExecutor(network, bayesian, "cpu"), random_rows(network, 70)
        slots = np.random.default_rng(0).integers(1, 30, 70, np.int32)
        state = fresh_state(network, 30)
        batches = zip(np.split(x, [0, 1, 30]), np.split(slots, [0, 1, 30]), strict=True)
        got = joined(executor.forecast(*batch, state) for batch in batches)
        assert_close(got, true_forecast(network, x, slots, bayesian), 1e-5)


@pytest.mark.parametrize("check", [interpret_window_networks, interpret_forecasters])
def test_the_interpreted_kernels_match_float64(check):
    run_in_new_process(check, TRITON_INTERPRET="1")


@pytest.fixture
def compile_for_hopper(monkeypatch, tmp_path):
    """Everything that a launch does before it touches the device."""
    driver = SimpleNamespace(
        get_current_device=lambda: "hopper",
        get_current_stream=lambda device: 0,
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", 90, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))

    def compile_kernel(network):
        packed, x = gpu.TritonExecutor(network, True, "cpu").arguments, torch.zeros(1)
        if network.kind == "forecaster":
            return gpu.forecast_keys.warmup(x, x, x, x, x.long(), 1, grid=(1,), **packed)
        return gpu.estimate_windows.warmup(x, x, x, 1, grid=(1,), **packed | {"FAST": True})

    return compile_kernel


@pytest.mark.parametrize(
    "network",
    [
        random_network("bottleneck", 8, 32, 32, backwards=True),
        random_network("bottleneck", 32, 64, 32, passes=40),
        random_network("aligned", 64, 32, 32),
        random_network("forecaster", 8, 32),
    ],
    ids=lambda network: network.kind,
)
def test_the_kernels_compile_for_hopper_and_use_its_tensor_cores(network, compile_for_hopper):
    assert gpu.covers(network)
    compiled = compile_for_hopper(network)
    assert compiled.asm["cubin"]
    assert "mma" in compiled.asm["ptx"]
    assert compiled.metadata.shared <= 99 * 1024  # the least that any supported GPU has


@pytest.mark.parametrize(
    "network",
    [
        random_network("dense", 4, 2, 4),
        random_network("bottleneck", 65, 8, 4),
        random_network("forecaster", 3, 65),
        random_network("aligned", 3, 8, 4, passes=64),
    ],
    ids=lambda network: network.kind,
)
def test_other_shapes_are_left_to_the_torch_modules(network):
    assert not gpu.covers(network)
