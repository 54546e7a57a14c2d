"""The window networks: all passes of one window go through every step together, in cache."""

from typing import NamedTuple

import numpy as np

from streamdet.jit import loop
from streamdet.models.executor import Floats, Network
from streamdet.models.kernels.cpu.lstm import Cells, Lstm, advance, blank_cells, pack_lstm
from streamdet.models.kernels.cpu.matrices import (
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
from streamdet.models.kernels.cpu.simd import copy_row
from streamdet.models.kernels.passes import scoring_masks


class Weights(NamedTuple):
    encoder: Lstm
    decoder: Lstm  # an aligned network has none, and repeats the encoder here
    output: Floats  # [hidden + 1, channels]
    on_input: Drops
    on_code: Floats  # [passes run, hidden]
    on_output: Floats  # [passes run, hidden]
    passes: int  # with dropout
    bayesian: bool
    aligned: bool
    backwards: bool


class Scratch(NamedTuple):
    cells: Cells
    window: Floats  # [window, channels]
    shared: Floats  # [window, 4 * hidden] the encoder's drive if nothing were dropped
    masked: Floats  # [passes run, hidden]
    outputs: Floats  # [passes run, channels]
    summary: Floats  # [1, channels]


def pack(network: Network, bayesian: bool) -> Weights:
    weights, masks = network.weights, scoring_masks(network, bayesian)
    aligned = network.kind == "aligned"
    usual, drops = sparse(masks[0])
    encoder = pack_lstm(weights, "encoder", usual)
    return Weights(
        encoder,
        encoder if aligned else pack_lstm(weights, "decoder"),
        linear(weights["output.weight"], weights["output.bias"]),
        drops,
        padded(masks[1]),
        padded(masks[-1]),
        len(network.masks[0]),
        bayesian,
        aligned,
        network.backwards,
    )


def scratch(net: Weights) -> Scratch:
    (rows, hidden), steps = net.on_output.shape, len(net.on_input.starts) - 1
    channels = net.output.shape[1]
    return Scratch(
        blank_cells(net.encoder, rows),
        blank(steps, channels),
        blank(steps, 4 * hidden),
        blank(rows, hidden),
        blank(rows, channels),
        blank(1, channels),
    )


@loop
def run(net: Weights, work: Scratch, x: Floats, expected: Floats, variance: Floats) -> None:
    """`x` and `expected` are [windows * steps, channels]."""
    encoder, cells, rows = net.encoder, work.cells, len(net.on_output)
    steps, channels = len(net.on_input.starts) - 1, x.shape[1]
    for window in range(len(variance)):
        first = window * steps
        for t in range(steps):
            copy_row(work.window, t, 0, x, first + t, 0, channels)
        affine(work.window, steps, encoder.inward, work.shared)
        if not net.aligned:
            for t in range(steps):
                drop_inputs(
                    work.window, work.shared, t, encoder.inward, net.on_input, t, cells.drive
                )
                advance(encoder, cells, rows, t == 0)
            apply_masks(cells.h, -np.inf, net.on_code, work.masked)
            affine(work.masked, rows, net.decoder.inward, cells.drive)  # the same for every step
        variances = 0.0
        for t in range(steps):
            if net.aligned:
                drop_inputs(
                    work.window, work.shared, t, encoder.inward, net.on_input, t, cells.drive
                )
            advance(net.decoder, cells, rows, t == 0)
            apply_masks(cells.h, -np.inf, net.on_output, work.masked)
            affine(work.masked, rows, net.output, work.outputs)
            variances += summarise(work.outputs, net.passes, net.bayesian, work.summary, 0)
            place = steps - 1 - t if net.backwards else t
            copy_row(expected, first + place, 0, work.summary, 0, 0, channels)
        variance[window] = variances / (steps * channels)
