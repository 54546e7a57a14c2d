"""The dense autoencoder, with records in the lanes of a vector and each pass as a list of products.

A pass's masks are folded into its weights, so what it drops costs nothing. The last layer is split
as W = Q R, with Q's columns orthonormal. Q changes no distance, so the passes' variance is taken
after the narrow, triangular R, and only their summary goes through the wide Q.
"""

from itertools import accumulate as running_sums
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.jit import inlined, loop
from streamdet.models.executor import Floats, Network
from streamdet.models.kernels.cpu.codegen import LANES, ROWS
from streamdet.models.kernels.cpu.matrices import blank, whole
from streamdet.models.kernels.cpu.simd import accumulate, at_least, load, store, zeros
from streamdet.models.kernels.passes import scoring_masks

RECORDS = 2 * LANES  # at once
UNITS = 2 * ROWS  # that one product gives: for all those records, half of the registers

# The scratch matrix has a row for each unit. It starts with UNITS rows of zeros, and these.
_ONE, _VARIANCE, _INPUTS = UNITS, UNITS + 1, UNITS + 2

# A product: the rows that it adds to and writes, its terms, and 1 if a ReLU follows.
_BASE, _TARGET, _START, _STOP, _RECTIFIED = range(5)


class Weights(NamedTuple):
    stages: NDArray[np.uint32]  # first products of: the shared layer, each pass run, Q, and no more
    products: NDArray[np.uint32]  # [products, the constants above]
    sources: NDArray[np.uint32]  # [terms] the row that each term multiplies
    weights: Floats  # [UNITS, terms]
    passes: int  # with dropout
    rank: int
    code: int  # the rows where R's output starts, and after it: the first pass's,
    origin: int
    sums: int  # the sums of the passes' distances from that,
    outputs: int  # and Q's output


class _Program:
    def __init__(self) -> None:
        self.products: list[tuple[int, ...]] = []
        self.sources: list[int] = []
        self.weights: list[NDArray[Any]] = []

    def add(
        self,
        weight: NDArray[Any],
        bias: NDArray[Any] | float,
        source: int,
        target: int,
        base: int | None = None,
        rectified: bool = False,
    ) -> None:
        """`target = base + weight @ source + bias`, leaving out the terms that are all zero."""
        matrix = np.column_stack([weight, np.broadcast_to(bias, len(weight))])
        matrix = np.pad(matrix, ((0, -len(matrix) % UNITS), (0, 0)))
        rows = np.append(source + np.arange(weight.shape[1]), _ONE)
        for unit in range(0, len(matrix), UNITS):
            used, start = matrix[unit : unit + UNITS].any(axis=0), len(self.sources)
            self.sources += rows[used].tolist()
            self.weights.append(matrix[unit : unit + UNITS, used])
            added = 0 if base is None else base + unit
            self.products.append((added, target + unit, start, len(self.sources), rectified))


def pack(network: Network, bayesian: bool) -> Weights:
    masks = scoring_masks(network, bayesian)
    (first, first_bias), *middle, (last, last_bias) = (
        (network.weights[f"layers.{depth}.weight"], network.weights[f"layers.{depth}.bias"])
        for depth in range(len(masks))
    )
    q, r = np.linalg.qr(last.astype(np.float64))
    widths = [len(last), len(first), *(mask.shape[1] for mask in masks[1:]), *[len(r)] * 2]
    starts = running_sums((whole(width, UNITS) for width in [*widths, len(r)]), initial=_INPUTS)
    _, shared, *hidden, code, origin, sums, outputs = starts

    program, usual = _Program(), masks[0].max()
    program.add(first * usual, first_bias, _INPUTS, shared)
    stages = [0, len(program.products)]
    for on_input, *on_hidden in zip(*masks, strict=True):
        program.add(first * (on_input - usual), 0.0, _INPUTS, hidden[0], shared, rectified=True)
        for depth, (weight, bias) in enumerate(middle):
            source, target = hidden[depth : depth + 2]
            program.add(weight * on_hidden[depth], bias, source, target, rectified=True)
        program.add(r * on_hidden[-1], 0.0, hidden[-1], code)
        stages.append(len(program.products))
    program.add(q, last_bias, code, outputs)
    stages.append(len(program.products))
    return Weights(
        np.array(stages, np.uint32),
        np.array(program.products, np.uint32),
        np.array(program.sources, np.uint32),
        np.ascontiguousarray(np.hstack(program.weights), np.float32),
        len(network.masks[0]),
        len(r),
        *(code, origin, sums, outputs),
    )


def scratch(net: Weights) -> Floats:
    units: Floats = blank(int(net.products[-1, _TARGET]) + UNITS, RECORDS)
    units[_ONE] = 1
    return units


@loop
def run(net: Weights, units: Floats, x: Floats, expected: Floats, variance: Floats) -> None:
    """`x` and `expected` are [rows, features]."""
    features, last = x.shape[1], len(net.stages) - 2
    for start in range(0, len(x), RECORDS):
        count = min(RECORDS, len(x) - start)
        for record in range(count):
            for feature, value in enumerate(x[start + record]):
                units[np.uint64(_INPUTS + feature), record] = value
        for stage in range(last + 1):
            _multiply(net, stage, units)
            if 1 <= stage <= net.passes:
                _tally(net, units, stage == 1)
            if stage == net.passes:  # a pass without dropout may follow, and replace the mean
                _summarise(net, units)
        for record in range(count):
            row, outputs = expected[start + record], units[net.outputs :, record]
            variance[start + record] = units[_VARIANCE, record] / features
            for feature in range(features):
                row[feature] = outputs[feature]


@inlined
def _multiply(net: Weights, stage: int, units: Floats) -> None:
    for product in net.products[net.stages[stage] : net.stages[stage + 1]]:
        left, right = (
            load(units, product[_BASE], 0, UNITS),
            load(units, product[_BASE], LANES, UNITS),
        )
        for term in range(product[_START], product[_STOP]):
            left = accumulate(left, net.weights, 0, term, units, net.sources[term], 0)
            right = accumulate(right, net.weights, 0, term, units, net.sources[term], LANES)
        floor = 0.0 if product[_RECTIFIED] else -np.inf
        store(units, product[_TARGET], 0, at_least(left, floor))
        store(units, product[_TARGET], LANES, at_least(right, floor))


@inlined
def _tally(net: Weights, units: Floats, first: bool) -> None:
    """Add a pass to the sums. Distances from the first pass are small, so little cancels later."""
    for j in range(0, RECORDS, LANES):
        squares = zeros(units, 1) if first else load(units, _VARIANCE, j, 1)
        for i in range(net.rank):
            code = load(units, net.code + i, j, 1)
            if first:
                store(units, net.origin + i, j, code)
                store(units, net.sums + i, j, zeros(units, 1))
            distance = code - load(units, net.origin + i, j, 1)
            store(units, net.sums + i, j, load(units, net.sums + i, j, 1) + distance)
            squares = distance * distance + squares
        store(units, _VARIANCE, j, squares)


@inlined
def _summarise(net: Weights, units: Floats) -> None:
    """The passes' mean replaces the last one's output, and their variance the sum of squares."""
    for j in range(0, RECORDS, LANES):
        variance = load(units, _VARIANCE, j, 1) / float(net.passes)
        for i in range(net.rank):
            mean = load(units, net.sums + i, j, 1) / float(net.passes)
            store(units, net.code + i, j, load(units, net.origin + i, j, 1) + mean)
            variance = variance - mean * mean
        store(units, _VARIANCE, j, at_least(variance, 0.0))
