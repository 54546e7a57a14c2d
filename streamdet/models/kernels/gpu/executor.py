"""Packs a network for the Triton kernels, and launches them."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamdet.models.executor import Estimate, Floats, Network
from streamdet.models.kernels.checks import check_rows, check_state, row_shape
from streamdet.models.kernels.gpu.forecaster import forecast_keys
from streamdet.models.kernels.gpu.window import estimate_windows
from streamdet.models.kernels.passes import closed_form, scoring_masks

_ROWS = 64  # of a window program: Hopper's matrix instruction is this tall
_KEYS = 16  # of a forecaster program: the shortest matrix instruction
_WIDEST = 96  # padded units plus channels whose weights fit every GPU's shared memory
_HALVES = np.array([0.5, 0.5, 1, 0.5])[:, None, None]  # gates i, f, g, o


def covers(network: Network) -> bool:
    if network.kind == "dense":
        return False
    if sum(map(_padded_size, network.weights["output.weight"].shape)) > _WIDEST:
        return False
    return network.kind == "forecaster" or len(network.masks[0]) < _ROWS


class TritonExecutor:
    """On the device `cpu`, it needs Triton's interpreter."""

    def __init__(self, network: Network, bayesian: bool, device: str = "cuda") -> None:
        self._device, self._weights, self._shape = device, network.weights, row_shape(network)
        channels, self._hidden = network.weights["output.weight"].shape
        self._columns, self._units = _padded_size(channels), _padded_size(self._hidden)
        pack = self._pack_forecaster if network.kind == "forecaster" else self._pack_window
        self.arguments = pack(network, bayesian) | {
            "bias": self._upload(network.weights["output.bias"], self._columns),
            "CHANNELS": channels,
            "COLUMNS": self._columns,
            "UNITS": self._units,
        }

    def estimate(self, x: Floats) -> Estimate:
        check_rows(x, self._shape)
        return Estimate(*map(_download, self.launch(torch.tensor(x, device=self._device))))

    def launch(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`estimate`, on the device and without waiting."""
        expected, variance = torch.empty_like(x), x.new_empty(len(x))
        programs = -(-len(x) // self.arguments["WINDOWS"])
        estimate_windows[(programs,)](x, expected, variance, len(x), **self.arguments)
        return expected, variance

    def forecast(self, x: Floats, slots: NDArray[np.int32], state: Floats) -> Estimate:
        check_rows(x, self._shape)
        check_state(x, slots, state, self._hidden)
        order = np.argsort(slots, kind="stable")
        used, firsts = np.unique(slots[order], return_index=True)
        readings, held, starts = (
            torch.from_numpy(values).to(self._device)
            for values in (x[order], state[used], np.append(firsts, len(x)))
        )
        expected, variance = torch.empty_like(readings), readings.new_empty(len(x))
        forecast_keys[(-(-len(used) // _KEYS),)](
            readings, expected, variance, held, starts, len(used), **self.arguments
        )
        result = Estimate(np.empty_like(x), np.empty(len(x), np.float32))
        result.expected[order], result.variance[order], state[used] = map(
            _download, (expected, variance, held)
        )
        return result

    def _pack_window(self, network: Network, bayesian: bool) -> dict[str, Any]:
        masks, columns, units = scoring_masks(network, bayesian), self._columns, self._units
        runs, steps, aligned = _padded_size(len(masks[0])), self._shape[0], len(masks) == 2
        return {
            "encoder": self._pack_lstm("encoder", columns, torch.float16),
            "decoder": None if aligned else self._pack_lstm("decoder", units, torch.float16),
            "output": self._upload(self._weights["output.weight"].T, units, columns).half(),
            "on_input": self._upload(masks[0].swapaxes(0, 1), steps, runs, columns),
            "on_code": None if aligned else self._upload(masks[1], runs, units),
            "on_output": self._upload(masks[-1], runs, units),
            "WINDOWS": _ROWS // runs,
            "RUNS": runs,
            "PASSES": len(network.masks[0]),
            "STEPS": steps,
            "BAYESIAN": bayesian,
            "BACKWARDS": network.backwards and not aligned,
            "FAST": self._device != "cpu",
            "enable_fp_fusion": True,
        }

    def _pack_forecaster(self, network: Network, bayesian: bool) -> dict[str, Any]:
        output, spread = closed_form(network, bayesian)
        return {
            "encoder": self._pack_lstm("encoder", self._columns, torch.float32),
            "output": self._upload(output.T, self._units, self._columns),
            "carry": self._upload(self._weights["carry"], self._columns),
            "spread": self._upload(spread.T, self._units, self._units),
            "KEYS": _KEYS,
            "HIDDEN": self._hidden,
            "enable_fp_fusion": False,  # a key's first step in a batch must round as any other does
        }

    def _pack_lstm(self, name: str, inputs: int, precision: torch.dtype) -> tuple[Tensor, ...]:
        def by_gate(part: str, rows: int) -> Tensor:
            values = self._weights[f"{name}.{part}_l0"].reshape(4, self._hidden, -1) * _HALVES
            return self._upload(values.swapaxes(1, 2), 4, rows, self._units)

        return (
            by_gate("weight_ih", inputs).to(precision),
            by_gate("weight_hh", self._units).to(precision),
            by_gate("bias_ih", 1) + by_gate("bias_hh", 1),
        )

    def _upload(self, values: NDArray[Any], *shape: int) -> Tensor:
        padded = np.zeros(shape, np.float32)
        padded[tuple(map(slice, values.shape))] = values
        return torch.from_numpy(padded).to(self._device)


def _padded_size(count: int) -> int:
    return max(16, 1 << (count - 1).bit_length())


def _download(values: Tensor) -> Floats:
    host = torch.empty(values.shape, dtype=values.dtype, pin_memory=values.is_cuda)
    return host.copy_(values).numpy()
