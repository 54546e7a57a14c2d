"""Matrices padded and aligned for tiles, and the compiled loops that every network shares."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamdet.jit import inlined
from streamdet.models.executor import Floats
from streamdet.models.kernels.cpu.codegen import LANES
from streamdet.models.kernels.cpu.simd import (
    accumulate,
    at_least,
    fma,
    load,
    store,
    total,
    zeros,
)

TALL = 8  # rows of a product's tile: enough independent sums to hide a multiplication's latency
_CACHE_LINE = 64  # bytes


def whole(count: int, unit: int = LANES) -> int:
    return -(-count // unit) * unit


def blank(rows: int, columns: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeros in whole tiles, starting on a cache line."""
    rows, columns = whole(rows, TALL), whole(columns)
    size = rows * columns * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(rows, columns)


def padded(values: NDArray[Any], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """A matrix with its columns padded to whole tiles. The rows' padding lies past its end."""
    matrix = blank(len(values), values.shape[1], dtype)[: len(values)]
    matrix[:, : values.shape[1]] = values
    return matrix


def linear(weight: NDArray[Any], bias: NDArray[Any] | float = 0.0) -> Floats:
    """[inputs + 1, outputs] for `affine`, from torch's [outputs, inputs]: the bias comes last."""
    return padded(np.vstack([weight.T, np.broadcast_to(bias, len(weight))]))


class Drops(NamedTuple):
    """Input masks, as the few places where they differ from their usual value."""

    starts: NDArray[np.uint32]  # [steps + 1] where each step's entries start
    passes: NDArray[np.uint32]  # [entries]
    inputs: NDArray[np.uint32]  # [entries]
    changes: Floats  # [entries] the mask there, as a share of its usual value, less one


def sparse(masks: Floats) -> tuple[float, Drops]:
    """The usual value and the exceptions of [passes, steps, inputs] masks."""
    usual = max(float(masks.max()), 1.0)
    changes = masks.transpose(1, 2, 0) / np.float32(usual) - 1
    steps, inputs, passes = np.nonzero(changes)
    starts = np.searchsorted(steps, np.arange(masks.shape[1] + 1))
    entries = changes[steps, inputs, passes]
    index = np.uint32
    return usual, Drops(starts.astype(index), passes.astype(index), inputs.astype(index), entries)


@inlined
def affine(x: Floats, rows: int, layer: Floats, y: Floats) -> None:
    """`y = x @ weights + bias` on the leading rows."""
    inputs = len(layer) - 1
    for j in range(0, layer.shape[1], LANES):
        for i in range(0, rows, TALL):
            tile = zeros(x, TALL) + load(layer, inputs, j, 1)
            for k in range(inputs):
                tile = accumulate(tile, x, i, k, layer, k, j)
            store(y, i, j, tile)


@inlined
def drop_inputs(x: Floats, row: int, layer: Floats, drops: Drops, step: int, y: Floats) -> None:
    """Each pass's row of `y` holds `layer` on all of `x[row]`: take out what that pass drops."""
    width = layer.shape[1]
    for entry in range(drops.starts[step], drops.starts[step + 1]):
        i, k = drops.passes[entry], drops.inputs[entry]
        change = drops.changes[entry] * x[row, k]
        for j in range(0, width, LANES):
            store(y, i, j, fma(load(layer, k, j, 1), change, load(y, i, j, 1)))


@inlined
def apply_masks(x: Floats, floor: float, masks: Floats, y: Floats) -> None:
    """`y = maximum(x, floor) * masks`"""
    for j in range(0, masks.shape[1], LANES):
        for i in range(0, len(masks), TALL):
            store(y, i, j, at_least(load(x, i, j, TALL), floor) * load(masks, i, j, TALL))


@inlined
def summarise(y: Floats, passes: int, bayesian: bool, expected: Floats, row: int) -> float:
    """Write `expected[row]` from a row of `y` for each pass. Returns the sum of the variances."""
    share = 1 / passes
    squares = zeros(y, 1)
    for j in range(0, expected.shape[1], LANES):
        mean = zeros(y, 1)
        for i in range(passes):
            mean = mean + load(y, i, j, 1)
        mean = mean * share
        for i in range(passes):
            deviation = load(y, i, j, 1) - mean
            squares = fma(deviation, deviation, squares)
        store(expected, row, j, mean if bayesian else load(y, passes, j, 1))
    variances: float = total(squares) * share
    return variances
