"""Runs the compiled kernels: checks shapes, keeps scratch memory and shares out large calls."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.models import cores
from streamdet.models.executor import Estimate, Floats, Network
from streamdet.models.kernels.checks import check_rows, check_state, row_shape
from streamdet.models.kernels.cpu import dense, forecaster, window

_KERNELS = {"bottleneck": window, "aligned": window, "forecaster": forecaster, "dense": dense}
_HELPERS = ThreadPoolExecutor(max(1, cores.COUNT - 1), "streamdet-kernel")
_PART = 100_000_000  # multiplications that are worth waking another thread for


class CpuExecutor:
    def __init__(self, network: Network, bayesian: bool, threads: int | None = None) -> None:
        """By default, a large call is shared among as many threads as there are free cores."""
        self._kernel = _KERNELS[network.kind]
        self._weights = self._kernel.pack(network, bayesian)
        self._threads = threads
        self._local = threading.local()
        self._shape = row_shape(network)
        self._hidden = network.masks[-1].shape[1]
        steps = self._shape[0] if len(self._shape) == 2 else 1
        cost = len(network.masks[0]) * steps * sum(w.size for w in network.weights.values())
        self._least = -(-_PART // cost)  # rows of a part

    def estimate(self, x: Floats) -> Estimate:
        result = self._blank_result(x)
        parts = min(self._threads or cores.available(), len(x) // self._least)
        if parts < 2:
            self._estimate(x, *result)
            return result
        mine, *others = zip(*(np.array_split(array, parts) for array in (x, *result)), strict=True)
        offers = [(_HELPERS.submit(self._estimate, *part), part) for part in others]
        self._estimate(*mine)
        for offer, part in offers:
            if offer.cancel():  # the helpers are busy with other callers
                self._estimate(*part)
            else:
                offer.result()
        return result

    def forecast(self, x: Floats, slots: NDArray[np.int32], state: Floats) -> Estimate:
        result = self._blank_result(x)
        check_state(x, slots, state, self._hidden)
        flat = state.reshape(len(state), 2 * self._hidden)
        self._kernel.run(self._weights, self._scratch(), x, slots, flat, *result)
        return result

    def _estimate(self, x: Floats, expected: Floats, variance: Floats) -> None:
        flat = -1, self._shape[-1]
        work = self._scratch()
        self._kernel.run(self._weights, work, x.reshape(flat), expected.reshape(flat), variance)

    def _blank_result(self, x: Floats) -> Estimate:
        check_rows(x, self._shape)
        return Estimate(np.empty(x.shape, np.float32), np.empty(len(x), np.float32))

    def _scratch(self) -> Any:
        if not hasattr(self._local, "scratch"):
            self._local.scratch = self._kernel.scratch(self._weights)
        return self._local.scratch
