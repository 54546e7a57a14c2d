"""The window networks: all passes of one window go through every step together, in cache."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.jit import inlined, loop
from streamdet.models.executor import Floats, Network
from streamdet.models.kernels.cpu.codegen import DEPTH, LANES
from streamdet.models.kernels.cpu.lstm import (
    ONE,
    Cells,
    Lstm,
    activate,
    blank_cells,
    pack_lstm,
    quantise,
    recur,
)
from streamdet.models.kernels.cpu.matrices import (
    TALL,
    Drops,
    affine,
    apply_masks,
    blank,
    drop_inputs,
    padded,
    sparse,
    summarise,
    whole,
)
from streamdet.models.kernels.cpu.simd import accumulate, copy_row, fma, load, store, zeros
from streamdet.models.kernels.passes import scoring_masks


class Output(NamedTuple):
    """The output layer, in int16 like the recurrent product."""

    masks: Floats  # [passes run, hidden] scaled so that the largest is ONE
    weights: NDArray[np.int16]  # [hidden / DEPTH, channel and DEPTH]
    scales: Floats  # [1, channels]
    bias: Floats  # [1, channels]


class Weights(NamedTuple):
    encoder: Lstm
    decoder: Lstm  # an aligned network has none, and never reads this
    output: Output
    on_input: Drops
    on_code: Floats  # [passes run, hidden]
    passes: int  # with dropout
    bayesian: bool
    aligned: bool
    backwards: bool


class Scratch(NamedTuple):
    cells: Cells
    window: Floats  # [window, channels]
    shared: Floats  # [window, 4 * hidden] the encoder's drive if nothing were dropped
    repeated: Floats  # [window, passes run, 4 * hidden] a view of the same
    code: Floats  # [passes run, hidden]
    drive: Floats  # [passes run, 4 * hidden] the decoder's, which is the same at every step
    masked: NDArray[np.int16]  # [passes run, hidden]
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
        _pack_output(weights, masks[-1]),
        drops,
        padded(masks[1]),
        len(network.masks[0]),
        bayesian,
        aligned,
        network.backwards and not aligned,
    )


def _pack_output(weights: dict[str, Floats], masks: Floats) -> Output:
    largest = masks.max(initial=1)
    weight = weights["output.weight"] * largest
    integers, scales = quantise(np.pad(weight, [(0, whole(n) - n) for n in weight.shape]))
    paired = integers.reshape(len(integers), -1, DEPTH).swapaxes(0, 1)
    return Output(
        padded(masks / largest * ONE),
        padded(paired.reshape(len(paired), -1), np.int16),
        padded(scales[None]),
        padded(weights["output.bias"][None]),
    )


def scratch(net: Weights) -> Scratch:
    (rows, hidden), steps = net.on_code.shape, len(net.on_input.starts) - 1
    channels, shared = net.output.bias.shape[1], blank(steps, 4 * hidden)
    return Scratch(
        blank_cells(net.encoder, rows),
        blank(steps, channels),
        shared,
        np.broadcast_to(shared[:, None], (len(shared), whole(rows, TALL), 4 * hidden)),
        blank(rows, hidden),
        blank(rows, 4 * hidden),
        blank(rows, hidden, np.int16),
        blank(rows, channels),
        blank(1, channels),
    )


@loop
def run(net: Weights, work: Scratch, x: Floats, expected: Floats, variance: Floats) -> None:
    """`x` and `expected` are [windows * steps, channels]."""
    encoder, cells, rows = net.encoder, work.cells, len(net.on_code)
    steps, channels = len(net.on_input.starts) - 1, x.shape[1]
    lag = 0 if net.aligned else steps  # from reading a step to writing one
    for window in range(len(variance)):
        first = window * steps
        for t in range(steps):
            copy_row(work.window, t, 0, x, first + t, 0, channels)
        affine(work.window, steps, encoder.inward, work.shared)
        variances = 0.0
        for t in range(lag + steps):
            fresh = t % steps == 0
            if t < steps:
                recur(encoder, work.repeated[t], cells, rows, fresh)
                drop_inputs(work.window, t, encoder.inward, net.on_input, t, cells.gates)
            else:
                if fresh:
                    apply_masks(cells.h, -np.inf, net.on_code, work.code)
                    affine(work.code, rows, net.decoder.inward, work.drive)
                recur(net.decoder, work.drive, cells, rows, fresh)
            activate(cells, rows, fresh)
            if t >= lag:
                _read_out(net.output, cells.h, work.masked, work.outputs)
                variances += summarise(work.outputs, net.passes, net.bayesian, work.summary, 0)
                place = lag + steps - 1 - t if net.backwards else t - lag
                copy_row(expected, first + place, 0, work.summary, 0, 0, channels)
        variance[window] = variances / (steps * channels)


@inlined
def _read_out(layer: Output, h: Floats, masked: NDArray[np.int16], y: Floats) -> None:
    for j in range(0, h.shape[1], LANES):
        for i in range(0, len(h), TALL):
            store(masked, i, j, load(h, i, j, TALL) * load(layer.masks, i, j, TALL))
    for j in range(0, y.shape[1], LANES):
        for i in range(0, len(y), TALL):
            sums = zeros(masked, TALL)
            for k in range(len(layer.weights)):
                sums = accumulate(sums, masked, i, k * DEPTH, layer.weights, k, j * DEPTH)
            store(y, i, j, fma(sums, load(layer.scales, 0, j, 1), load(layer.bias, 0, j, 1)))
