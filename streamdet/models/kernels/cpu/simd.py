# mypy: disable-error-code="import-untyped, no-untyped-call"
"""Tiles: a few rows of a matrix, one vector register for each, as values in numba code.

LLVM does not find register blocking by itself, so these primitives spell it out. A tile is `LANES`
columns wide. A tile of one row, or a number, broadcasts against a taller tile. Arrays have two
axes, the last one contiguous, and no index is checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from streamdet.models.kernels.cpu.codegen import (
    F32,
    FLOATS,
    I16,
    I32,
    INTEGERS,
    LANES,
    Call,
    TileType,
    by_row,
    primitive,
)

Tile = Any  # exists only inside compiled code

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's low bits


def _tallest(*operands: Any) -> TileType | None:
    tiles = [operand for operand in operands if isinstance(operand, TileType)]
    return max(tiles, key=lambda tile: tile.rows, default=None)


def _define_operator(function: Any, instruction: str) -> None:
    def emit(call: Call, row: int) -> ir.Value:
        return getattr(call.builder, instruction)(call.vector(0, row), call.vector(1, row))

    type_callable(function)(lambda _: lambda a, b: _tallest(a, b))
    for other in (TileType, types.Float):
        lower_builtin(function, TileType, other)(by_row(emit))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@primitive
def zeros(_: Any, like: Any, rows: Any) -> Any:
    """An empty sum of the products of `like`'s elements: int32 for int16, else float32."""
    tile = TileType(rows.literal_value, INTEGERS if like.dtype == types.int16 else FLOATS)
    return tile(like, rows), by_row(lambda call, row: tile.vector(None))


@primitive
def load(_: Any, array: Any, i: Any, j: Any, rows: Any) -> Any:
    """`array[i : i + rows, j : j + LANES]`"""
    tile = TileType(rows.literal_value)
    return tile(array, i, j, rows), by_row(lambda call, row: call.load(0, row, FLOATS))


@primitive
def store(_: Any, array: Any, i: Any, j: Any, tile: Any) -> Any:
    """Write a tile at `array[i, j]`, rounded if the array is int16."""

    def generate(*arguments: Any) -> None:
        call = Call(*arguments)
        for row in range(tile.rows):
            value = call.vector(3, row)
            if array.dtype == types.int16:
                value = call.builder.fadd(value, FLOATS([_ROUNDER] * LANES))
                value = call.builder.bitcast(value, INTEGERS)
                value = call.builder.trunc(value, ir.VectorType(I16, LANES))
            call.builder.store(value, call.address(0, row, value.type), align=2)

    return types.void(array, i, j, tile), generate


@primitive
def accumulate(_: Any, tile: Any, x: Any, i: Any, k: Any, w: Any, m: Any, j: Any) -> Any:
    """One step of a matrix product: `tile + x[i : i + rows, k, None] * w[m, j : j + LANES]`.

    On int16, it takes `DEPTH` columns of `x` and `DEPTH` neighbours of `w` for each lane.
    """

    def emit(call: Call, row: int) -> ir.Value:
        before = call.vector(0, row)
        if x.dtype == types.float32:
            return call.fma(call.splat(call.load(1, row, F32)), call.load(4, 0, FLOATS), before)
        spread = call.spread(1, row)
        return call.dot(before, spread, call.load(4, 0, spread.type))

    return tile(tile, x, i, k, w, m, j), by_row(emit)


@primitive
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` in float32, where `a` may be an int32 sum."""

    def emit(call: Call, row: int) -> ir.Value:
        first = call.vector(0, row)
        if first.type == INTEGERS:
            first = call.builder.sitofp(first, FLOATS)
        return call.fma(first, call.vector(1, row), call.vector(2, row))

    return TileType(max(getattr(x, "rows", 1) for x in (a, b, c)))(a, b, c), by_row(emit)


def _bound(comparison: str) -> Callable[..., Tile]:
    def emit(call: Call, row: int) -> ir.Value:
        value, limit = call.vector(0, row), call.vector(1, row)
        within = call.builder.fcmp_ordered(comparison, value, limit)
        return call.builder.select(within, value, limit)

    return primitive(lambda _, tile, limit: (tile(tile, limit), by_row(emit)))


at_least, at_most = _bound(">"), _bound("<")


@primitive
def total(_: Any, tile: Any) -> Any:
    """The sum of the lanes of a tile of one row, always in the same order."""

    def generate(*arguments: Any) -> ir.Value:
        call = Call(*arguments)
        value = call.vector(0, 0)
        for bit in range(LANES.bit_length() - 1):
            partners = INTEGERS([lane ^ 1 << bit for lane in range(LANES)])
            value = call.builder.fadd(value, call.builder.shuffle_vector(value, value, partners))
        return call.builder.extract_element(value, I32(0))

    return types.float32(tile), generate


@primitive
def copy_row(_: Any, target: Any, i: Any, j: Any, source: Any, m: Any, n: Any, count: Any) -> Any:
    """`target[i, j : j + count] = source[m, n : n + count]`, in float32."""

    def generate(*arguments: Any) -> None:
        call = Call(*arguments)
        ends = call.address(0, 0, F32), call.address(3, 0, F32)
        cgutils.raw_memcpy(call.builder, *ends, call.values[6], 4)

    return types.void(target, i, j, source, m, n, types.intp), generate
