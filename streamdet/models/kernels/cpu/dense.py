"""The dense autoencoder.

Its last layer is split as W = Q R, with Q's columns orthonormal. Q changes no distance, so the
passes' variance is taken after the narrow R, and only their summary goes through the wide Q.
"""

from typing import NamedTuple

import numpy as np

from streamdet.jit import loop
from streamdet.models.executor import Floats, Network
from streamdet.models.kernels.cpu.codegen import LANES
from streamdet.models.kernels.cpu.matrices import (
    TALL,
    Drops,
    affine,
    apply_masks,
    blank,
    drop_inputs,
    linear,
    padded,
    sparse,
    summarise,
)
from streamdet.models.kernels.cpu.simd import copy_row, load, store
from streamdet.models.kernels.passes import scoring_masks


class Weights(NamedTuple):
    first: Floats  # [features + 1, width]
    on_input: Drops
    layers: tuple[Floats, ...]  # [width + 1, next width] for each later layer, R last
    masks: tuple[Floats, ...]  # [passes run, width] before each of those
    last: Floats  # [rank + 1, features] Q and the bias
    passes: int  # with dropout
    bayesian: bool


class Scratch(NamedTuple):
    rows: Floats  # [TALL, features]
    shared: Floats  # [TALL, width] the first layer if nothing were dropped
    values: Floats  # [passes run, widest]
    masked: Floats  # [passes run, widest]
    summaries: Floats  # [TALL, rank]


def pack(network: Network, bayesian: bool) -> Weights:
    masks = scoring_masks(network, bayesian)
    first, *middle, last = (
        (network.weights[f"layers.{depth}.weight"], network.weights[f"layers.{depth}.bias"])
        for depth in range(len(masks))
    )
    usual, drops = sparse(masks[0][:, None])
    q, r = np.linalg.qr(last[0].astype(np.float64))
    return Weights(
        linear(first[0] * usual, first[1]),
        drops,
        (*(linear(*layer) for layer in middle), linear(r)),
        tuple(padded(mask) for mask in masks[1:]),
        linear(q, last[1]),
        len(network.masks[0]),
        bayesian,
    )


def scratch(net: Weights) -> Scratch:
    rows, widest = len(net.masks[0]), max(mask.shape[1] for mask in net.masks)
    return Scratch(
        blank(TALL, net.last.shape[1]),
        blank(TALL, net.first.shape[1]),
        blank(rows, widest)[:rows],
        blank(rows, widest),
        blank(TALL, len(net.last) - 1),
    )


@loop
def run(net: Weights, work: Scratch, x: Floats, expected: Floats, variance: Floats) -> None:
    """`x` and `expected` are [rows, features]."""
    features = x.shape[1]
    for start in range(0, len(x), TALL):
        count = min(TALL, len(x) - start)
        for i in range(count):
            copy_row(work.rows, i, 0, x, start + i, 0, features)
        affine(work.rows, count, net.first, work.shared)
        for i in range(count):
            for j in range(0, work.shared.shape[1], LANES):
                shared = load(work.shared, i, j, 1)
                for each in range(len(work.values)):
                    store(work.values, each, j, shared)
            drop_inputs(work.rows, i, net.first, net.on_input, 0, work.values)
            for depth in range(len(net.layers)):
                apply_masks(work.values, 0.0, net.masks[depth], work.masked)
                affine(work.masked, len(work.values), net.layers[depth], work.values)
            variances = summarise(work.values, net.passes, net.bayesian, work.summaries, i)
            variance[start + i] = variances / features
        affine(work.summaries, count, net.last, work.rows)
        for i in range(count):
            copy_row(expected, start + i, 0, work.rows, i, 0, features)
