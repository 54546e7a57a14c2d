"""The forecaster: runs of readings from different keys step together."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.jit import loop
from streamdet.models.executor import Floats, Network
from streamdet.models.kernels.cpu.codegen import LANES
from streamdet.models.kernels.cpu.lstm import (
    ONE,
    Cells,
    Lstm,
    activate,
    blank_cells,
    pack_lstm,
    recur,
)
from streamdet.models.kernels.cpu.matrices import TALL, affine, blank, linear, padded
from streamdet.models.kernels.cpu.simd import copy_row, fma, load, store, total, zeros
from streamdet.models.kernels.passes import closed_form


class Weights(NamedTuple):
    encoder: Lstm
    output: Floats  # [hidden + 1, channels]
    spread: Floats  # [hidden + 1, rank] the squares of its outputs add up to the variance
    carry: Floats  # [1, channels]


class Scratch(NamedTuple):
    cells: Cells
    readings: Floats  # [TALL, channels]
    outputs: Floats  # [TALL, channels]
    spreads: Floats  # [TALL, rank]


def pack(network: Network, bayesian: bool) -> Weights:
    weights = network.weights
    output, spread = closed_form(network, bayesian)
    return Weights(
        pack_lstm(weights, "encoder"),
        linear(output, weights["output.bias"]),
        linear(spread),
        padded(weights["carry"][None]),
    )


def scratch(net: Weights) -> Scratch:
    channels, rank = net.output.shape[1], net.spread.shape[1]
    cells = blank_cells(net.encoder, TALL)
    return Scratch(cells, blank(TALL, channels), blank(TALL, channels), blank(TALL, rank))


@loop
def _distinct(slots: NDArray[np.int32], start: int) -> int:
    """How many rows from `start`, up to TALL, belong to different keys."""
    most = min(TALL, len(slots) - start)
    for count in range(1, most):
        for earlier in range(count):
            if slots[start + earlier] == slots[start + count]:
                return count
    return most


@loop
def run(
    net: Weights,
    work: Scratch,
    x: Floats,
    slots: NDArray[np.int32],
    state: Floats,
    expected: Floats,
    variance: Floats,
) -> None:
    """`x` and `expected` are [rows, channels]; `state` is [keys, 2 * hidden]."""
    cells, readings, outputs, spreads = work
    channels, hidden = x.shape[1], state.shape[1] // 2
    start = 0
    while start < len(x):
        count = _distinct(slots, start)
        for i in range(count):
            copy_row(readings, i, 0, x, start + i, 0, channels)
            copy_row(cells.h, i, 0, state, slots[start + i], 0, hidden)
            copy_row(cells.c, i, 0, state, slots[start + i], hidden, hidden)
        for j in range(0, cells.h.shape[1], LANES):
            store(cells.rounded, 0, j, load(cells.h, 0, j, TALL) * ONE)
        affine(readings, count, net.encoder.inward, cells.gates)
        recur(net.encoder, cells.gates, cells, count, False)
        activate(cells, count, False)
        affine(cells.h, count, net.output, outputs)
        affine(cells.h, count, net.spread, spreads)
        for j in range(0, outputs.shape[1], LANES):
            carried = load(readings, 0, j, TALL)
            store(outputs, 0, j, fma(carried, load(net.carry, 0, j, 1), load(outputs, 0, j, TALL)))
        for i in range(count):
            copy_row(state, slots[start + i], 0, cells.h, i, 0, hidden)
            copy_row(state, slots[start + i], hidden, cells.c, i, 0, hidden)
            copy_row(expected, start + i, 0, outputs, i, 0, channels)
            squares = zeros(spreads, 1)
            for j in range(0, spreads.shape[1], LANES):
                squares = fma(load(spreads, i, j, 1), load(spreads, i, j, 1), squares)
            variance[start + i] = total(squares)
        start += count
