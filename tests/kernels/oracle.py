"""Random networks, and what the torch modules make of them in float64."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from streamdet.models import networks
from streamdet.models.executor import Estimate, Network
from streamdet.models.kernels.modules import build_module

HALF_PRECISION = 5e-3  # the tolerance of the GPU's window kernel


def random_network(kind, *sizes, passes=16, backwards=False, seed=0):
    """Twice torch's initial weights, which is about the size of trained ones."""
    torch.manual_seed(seed)
    module = {
        "bottleneck": lambda: networks.EncoderDecoder(*sizes, backwards),
        "aligned": lambda: networks.Aligned(*sizes),
        "forecaster": lambda: networks.Forecaster(*sizes),
        "dense": lambda: networks.DenseAutoencoder(sizes),
    }[kind]()
    for layer in module.modules():
        if isinstance(layer, torch.nn.LSTM):
            layer.reset_parameters()
    rng = np.random.default_rng(seed)
    weights = {name: 2 * w.numpy() for name, w in module.state_dict().items()}
    if kind == "forecaster":
        weights["carry"] = rng.random(sizes[0], np.float32)
    masks = [(rng.random((passes, *shape)) > 0.1) / 0.9 for shape in module.mask_shapes]
    return Network(kind, weights, tuple(mask.astype(np.float32) for mask in masks), backwards)


def random_rows(network, rows, seed=0):
    shape = network.masks[0].shape[1:]
    if network.kind == "forecaster":
        shape = network.weights["carry"].shape
    return np.random.default_rng(seed).standard_normal((rows, *shape), np.float32)


def fresh_state(network, keys):
    return np.zeros((keys, 2, network.masks[0].shape[1]), np.float32)


def _passes(network, x):
    """[passes + 1, *x.shape], the pass without dropout last."""
    module = build_module(network).double()
    masks = [torch.tensor(np.concatenate([m, np.ones_like(m[:1])])).double() for m in network.masks]
    x = torch.tensor(x).double()
    return np.stack([module(x, [m[None] for m in one]).numpy() for one in zip(*masks, strict=True)])


def _summary(y, bayesian):
    variance = y[:-1].var(0).reshape(y.shape[1], -1).mean(1)
    return Estimate(y[:-1].mean(0) if bayesian else y[-1], variance)


def true_estimate(network, x, bayesian=True):
    return _summary(_passes(network, x), bayesian)


def true_forecast(network, x, slots, bayesian=True):
    y = np.empty((len(network.masks[0]) + 1, *x.shape))
    for slot in np.unique(slots):
        y[:, slots == slot] = _passes(network, x[slots == slot][None])[:, 0]
    return _summary(y, bayesian)


def assert_close(got, true, tolerance=1e-3):
    """Expected values within `tolerance` of the outputs' size; variances within ten times that."""
    size = max(1.0, np.abs(true.expected).max())
    np.testing.assert_allclose(got.expected, true.expected, rtol=0, atol=tolerance * size)
    np.testing.assert_allclose(got.variance, true.variance, rtol=10 * tolerance, atol=1e-7)


def joined(parts):
    return Estimate(*map(np.concatenate, zip(*parts, strict=True)))


def assert_same(parts, whole):
    for got, array in zip(joined(parts), whole, strict=True):
        np.testing.assert_array_equal(got, array)


def run_in_new_process(check, *arguments, **environment):
    """For settings that a compiler reads once, on import."""
    script = f"import {check.__module__} as m; m.{check.__name__}(*{arguments!r})"
    root, environment = Path(__file__).parents[2], os.environ | environment
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=root, check=True)
