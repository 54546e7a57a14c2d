"""What a core can do at best, and how long a network's arithmetic would take at that rate."""

import time
from collections.abc import Callable
from functools import cache, partial

import numba
import numpy as np

from streamdet.models.executor import Network
from streamdet.models.kernels.cpu import dense
from streamdet.models.kernels.cpu.codegen import DEPTH, LANES, ROWS
from streamdet.models.kernels.cpu.matrices import blank
from streamdet.models.kernels.cpu.simd import accumulate, fma, store, zeros
from streamdet.models.model import Model


def best_seconds(calls: dict[object, Callable], rounds: int = 5, patience: float = 0.03) -> dict:
    best = dict.fromkeys(calls, np.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            deadline = time.perf_counter() + patience
            while (start := time.perf_counter()) < deadline:
                call()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


@numba.njit
def _multiply(x, w, y, repeats):
    a = b = c = d = zeros(x, ROWS)
    for _ in range(repeats):
        for k in range(len(w)):
            a = accumulate(a, x, 0, k, w, k, 0)
            b = accumulate(b, x, 0, k, w, k, 32)
            c = accumulate(c, x, 0, k, w, k, 64)
            d = accumulate(d, x, 0, k, w, k, 96)
    store(y, 0, 0, fma(a, 1.0, fma(b, 1.0, fma(c, 1.0, fma(d, 1.0, 0.0)))))


@cache
def peak(dtype) -> float:
    """Multiply-adds a second of one core that does nothing else."""
    call = partial(_multiply, blank(8, 64, dtype), blank(32, 128, dtype), blank(8, 16), 1000)
    count = 1000 * 32 * 4 * ROWS * LANES * (DEPTH if dtype == np.int16 else 1)
    return count / best_seconds({0: call})[0]


def window_limit(network: Network, bayesian: bool) -> float:
    """Seconds for one window's matrix products alone at peak rates, as if the gates were free."""
    passes, steps, channels = network.masks[0].shape
    runs, hidden = passes + (not bayesian), network.masks[-1].shape[1]
    decoders = network.kind == "bottleneck"
    recurrent = (1 + decoders) * runs * (steps - 1) * 4 * hidden**2
    inward = (steps * channels + np.count_nonzero(network.masks[0] == 0)) * 4 * hidden
    outward = runs * (decoders * 4 * hidden**2 + steps * hidden * channels)
    return recurrent / peak(np.int16) + (inward + outward) / peak(np.float32)


def record_limit(model: Model) -> float:
    """Seconds for the matrix products of all three networks, for each record."""
    forecaster = model.networks["forecaster"].weights
    channels, hidden = forecaster["output.weight"].shape
    products = np.count_nonzero(dense.pack(model.networks["dense"], True).weights)
    products += (5 * channels + hidden) * hidden
    each_record = products / peak(np.float32) + 4 * hidden**2 / peak(np.int16)
    return each_record + window_limit(model.networks["window"], True) / model.facts.stride
