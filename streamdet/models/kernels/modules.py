# mypy: allow-untyped-calls
"""An executor on the torch modules, for any shape on any device."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamdet.models import networks
from streamdet.models.executor import Estimate, Floats, Network
from streamdet.models.kernels.passes import scoring_masks

_TILE_VALUES = {"cpu": 2**19, "cuda": 2**24}  # activations of one layer in one tile
_TILE_ROWS = {"cpu": 64, "cuda": 1024}


def build_module(network: Network) -> networks.Module:
    """The torch module with this network's weights."""
    weights = network.weights
    module: networks.Module
    with torch.device("meta"):  # no random weights: they would disturb a seeded training
        if network.kind == "dense":
            widths = [mask.shape[1] for mask in network.masks]
            module = networks.DenseAutoencoder([*widths, widths[0]])
        else:
            channels, hidden = weights["output.weight"].shape
            window = network.masks[0].shape[1]
            if network.kind == "forecaster":
                module = networks.Forecaster(channels, hidden)
            elif network.kind == "aligned":
                module = networks.Aligned(channels, hidden, window)
            else:
                module = networks.EncoderDecoder(channels, hidden, window, network.backwards)
    module.load_state_dict({name: torch.tensor(w) for name, w in weights.items()}, assign=True)
    return module.requires_grad_(False).eval()


class ModuleExecutor:
    """Runs rows in padded tiles of one size, so that torch always picks the same kernels.

    The arithmetic is float64, which no process-wide TF32 switch can round down.
    """

    def __init__(self, network: Network, bayesian: bool, device: str) -> None:
        self._device = torch.device(device)
        self._module = build_module(network).to(self._device, torch.float64)
        self._passes = len(network.masks[0])
        self._bayesian = bayesian
        masks = scoring_masks(network, bayesian)
        self._masks = [self._upload(mask) for mask in masks]

        steps = masks[0].shape[1] if masks[0].ndim == 3 else 1
        values = len(masks[0]) * steps * max(mask.shape[-1] for mask in masks)
        fitting = max(1, _TILE_VALUES[self._device.type] // values)
        self._tile = min(_TILE_ROWS[self._device.type], 1 << fitting.bit_length() - 1)

    def estimate(self, x: Floats) -> Estimate:
        masks = [mask.repeat_interleave(self._tile, 0) for mask in self._masks]

        def run(tile: Tensor) -> Tensor:
            y = self._module(torch.cat([tile] * len(self._masks[0])), masks)
            return self._summarise(y.reshape(-1, self._tile, tile[0].numel()))

        return _estimate(self._tiled(run, self._upload(x)), x) if len(x) else _nothing(x)

    def forecast(self, x: Floats, slots: NDArray[np.int32], state: Floats) -> Estimate:
        if not len(x):
            return _nothing(x)
        module = self._module
        assert isinstance(module, networks.Forecaster)
        channels, hidden = x.shape[1], state.shape[2]

        def advance(tile: Tensor) -> Tensor:
            reading, h, c = tile.split([channels, hidden, hidden], 1)
            after = module.encoder(reading[:, None], (h[None].contiguous(), c[None].contiguous()))
            return torch.cat(after[1], 2)[0].float().double()  # as it is stored between calls

        def read_out(tile: Tensor) -> Tensor:
            reading, h = tile.split([channels, hidden], 1)
            return self._summarise(module.read_out(reading, h, self._masks[0][:, None]))

        used, keys = np.unique(slots, return_inverse=True)
        order, sizes = _rounds(keys)
        readings, states = self._upload(x), self._upload(state[used]).flatten(1)
        outputs = readings.new_empty(len(x), hidden)
        for rows, held in (
            torch.tensor(np.stack([order, keys[order]])).to(self._device).split(sizes, 1)
        ):
            after = self._tiled(advance, torch.cat([readings[rows], states[held]], 1))
            states[held], outputs[rows] = after, after[:, :hidden]
        estimate = _estimate(self._tiled(read_out, torch.cat([readings, outputs], 1)), x)
        state[used] = states.float().cpu().numpy().reshape(-1, 2, hidden)
        return estimate

    def _upload(self, values: Floats) -> Tensor:
        return torch.tensor(values, device=self._device).double()

    def _tiled(self, run: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        padded = torch.cat([rows, rows.new_zeros(-len(rows) % self._tile, *rows.shape[1:])])
        return torch.cat([run(tile) for tile in padded.split(self._tile)])[: len(rows)]

    def _summarise(self, y: Tensor) -> Tensor:
        """[passes, rows, outputs] to [rows, outputs + 1]: expected values, then the variance."""
        variance, mean = torch.var_mean(y[: self._passes], 0, correction=0)
        return torch.cat([mean if self._bayesian else y[-1], variance.mean(1, keepdim=True)], 1)


def _rounds(keys: NDArray[np.intp]) -> tuple[NDArray[np.intp], list[int]]:
    """The rows ordered as every key's first, then every key's second, and each round's size."""
    by_key = np.argsort(keys, kind="stable")
    turn = np.arange(len(keys)) - np.searchsorted(keys[by_key], keys[by_key])
    return by_key[np.argsort(turn, kind="stable")], np.bincount(turn).tolist()


def _estimate(summary: Tensor, x: Floats) -> Estimate:
    values = summary.float().cpu().numpy()
    return Estimate(values[:, :-1].copy().reshape(x.shape), values[:, -1].copy())


def _nothing(x: Floats) -> Estimate:
    return Estimate(np.empty_like(x), np.empty(0, np.float32))
