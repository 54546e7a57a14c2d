"""A model's three networks on torch, as fast as we could make them, for the hand-batched script.

Masks are folded into the weights, and each network picks its fastest precision and chunk.
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch

from benchmarks.runtimes import torch_graph
from streamdet.models.executor import Network
from streamdet.models.kernels.modules import build_module

Run = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]  # to mean and variance


def _summary(y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Of [passes, rows, outputs], which is overwritten. torch.var_mean is far slower."""
    mean = y.mean(0)
    return mean.float(), y.sub_(mean).square_().mean(0).float().mean(1)


def dense_graph(network: Network, dtype: torch.dtype) -> Run:
    *hidden, (output, offset) = (
        (
            (layer.weight.T * torch.tensor(mask)[..., None]).to(dtype).contiguous(),
            layer.bias.to(dtype),
        )
        for layer, mask in zip(build_module(network).layers, network.masks, strict=True)
    )

    def run(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        h = x.to(dtype).expand(len(output), -1, -1)
        for weight, bias in hidden:
            h = torch.baddbmm(bias, h, weight).relu_()
        mean, variance = _summary(torch.bmm(h, output))
        return mean + offset, variance

    return run


def window_graph(network: Network, dtype: torch.dtype) -> Run:
    return torch_graph(network, True, dtype)


class Forecaster:
    def __init__(self, network: Network) -> None:
        self._module = module = build_module(network)
        lstm, self.hidden = module.encoder, module.encoder.hidden_size
        self._cell = lstm.weight_ih_l0, lstm.weight_hh_l0, lstm.bias_ih_l0, lstm.bias_hh_l0
        masks = torch.tensor(network.masks[0])[..., None]
        self._output = (module.output.weight.T * masks).permute(0, 2, 1).flatten(0, 1).contiguous()
        self._passes = len(masks)

    def advance(self, x: np.ndarray, h: np.ndarray, c: np.ndarray) -> None:
        """One reading of each key. `h` and `c` are updated in place."""
        state = torch.from_numpy(h), torch.from_numpy(c)
        h[:], c[:] = (y.numpy() for y in torch.lstm_cell(torch.from_numpy(x), state, *self._cell))

    def read_out(self, x: np.ndarray, h: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        y = (self._output @ torch.from_numpy(h).T).view(self._passes, -1, len(x))
        mean = y.mean(0)
        variance = y.sub_(mean).square_().mean((0, 1))
        mean = mean.T + self._module.output.bias + self._module.carry * torch.from_numpy(x)
        return mean.numpy(), variance.numpy()


def losses(run: Run, chunk: int, reg: float, x: np.ndarray) -> np.ndarray:
    """[rows] weighted Bayesian scores. The last chunk is padded: a new shape is slow on oneDNN."""
    scores = []
    for part in torch.from_numpy(x).split(chunk):
        if len(part) < chunk:
            part = torch.cat([part, part.new_zeros(chunk - len(part), *part.shape[1:])])
        mean, variance = run(part)
        scores.append((mean - part).square_().flatten(1).mean(1) * (1 + variance / reg))
    return torch.cat(scores).numpy()[: len(x)]


def fastest(graph: Callable, network: Network, reg: float, chunks: tuple[int, ...]) -> Callable:
    """`losses` of a dense or window network."""
    x = np.ones((2 * max(chunks), *network.masks[0].shape[1:]), np.float32)
    runs = [graph(network, dtype) for dtype in (torch.float32, torch.bfloat16)]

    def seconds(call: Callable) -> float:
        start = time.thread_time()
        call(x)
        return time.thread_time() - start

    calls = [partial(losses, run, chunk, reg) for run, chunk in product(runs, chunks)]
    return min(calls, key=lambda call: min(seconds(call) for _ in range(4)))
