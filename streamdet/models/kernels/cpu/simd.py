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
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Tile = Any  # exists only inside compiled code

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
_X86 = [  # feature, lanes, and the instruction that multiplies and adds pairs of int16
    ("+avx512bw", 16, "llvm.x86.avx512.pmaddw.d.512"),
    ("+avx2", 8, "llvm.x86.avx2.pmadd.wd"),
    ("+sse2", 4, "llvm.x86.sse2.pmadd.wd"),
]
LANES, _PAIRWISE = next((unit[1:] for unit in _X86 if unit[0] in _FEATURES), (4, None))
DEPTH = 2 if _PAIRWISE else 1  # int16 products that one lane adds up at once
ROWS = 2 if _PAIRWISE and LANES < 16 else 4  # four tiles this tall fill half of the registers

_I16, _I32, _F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()
_FLOATS, _INTEGERS = ir.VectorType(_F32, LANES), ir.VectorType(_I32, LANES)
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's low bits


class TileType(types.Type):
    def __init__(self, rows: int, vector: ir.VectorType = _FLOATS) -> None:
        self.rows, self.vector = rows, vector
        super().__init__(f"Tile({rows} x {vector})")


@register_model(TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: TileType) -> None:
        super().__init__(manager, tile, ir.ArrayType(tile.vector, tile.rows))


class _Call:
    """One call of a primitive, while its instructions are being written."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.types, self.result = signature.args, signature.return_type

    def vector(self, argument: int, row: int) -> ir.Value:
        kind, value = self.types[argument], self.values[argument]
        if isinstance(kind, TileType):
            return self.builder.extract_value(value, row % kind.rows)
        return self.splat(self.context.cast(self.builder, value, kind, types.float32))

    def splat(self, value: ir.Value) -> ir.Value:
        blank = ir.VectorType(value.type, LANES)(ir.Undefined)
        first = self.builder.insert_element(blank, value, _I32(0))
        return self.builder.shuffle_vector(first, blank, _INTEGERS(None))

    def address(self, argument: int, row: int, pointee: ir.Type) -> ir.Value:
        """Of the element `row` rows below `array, i, j`, which start at this argument."""
        context, builder, kind = self.context, self.builder, self.types[argument]
        array = context.make_array(kind)(context, builder, self.values[argument])
        i, j = (
            context.cast(builder, self.values[n], self.types[n], types.intp)
            for n in (argument + 1, argument + 2)
        )
        offset = builder.mul(builder.add(i, i.type(row)), builder.extract_value(array.strides, 0))
        start = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
        element = builder.gep(builder.bitcast(start, array.data.type), [j])
        return builder.bitcast(element, pointee.as_pointer())

    def load(self, argument: int, row: int, pointee: ir.Type) -> ir.Value:
        return self.builder.load(self.address(argument, row, pointee), align=2)

    def llvm(self, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, name), values
        )

    def fma(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.llvm(f"llvm.fmuladd.v{LANES}f32", _FLOATS, a, b, c)


def _by_row(emit: Callable[[_Call, int], ir.Value]) -> Callable[..., ir.Value]:
    """Code for a tile, from the code for one of its rows."""

    def generate(*arguments: Any) -> ir.Value:
        call = _Call(*arguments)
        return cgutils.pack_array(call.builder, [emit(call, r) for r in range(call.result.rows)])

    return generate


def _tallest(*operands: Any) -> TileType | None:
    rows = [operand.rows for operand in operands if isinstance(operand, TileType)]
    return TileType(max(rows)) if rows else None


def _define_operator(function: Any, instruction: str) -> None:
    def emit(call: _Call, row: int) -> ir.Value:
        return getattr(call.builder, instruction)(call.vector(0, row), call.vector(1, row))

    type_callable(function)(lambda _: lambda a, b: _tallest(a, b))
    for other in (TileType, types.Float):
        lower_builtin(function, TileType, other)(_by_row(emit))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")

_primitive: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic(prefer_literal=True)


@_primitive
def zeros(_: Any, like: Any, rows: Any) -> Any:
    """An empty sum of the products of `like`'s elements: int32 for int16, else float32."""
    tile = TileType(rows.literal_value, _INTEGERS if like.dtype == types.int16 else _FLOATS)
    return tile(like, rows), _by_row(lambda call, row: tile.vector(None))


@_primitive
def load(_: Any, array: Any, i: Any, j: Any, rows: Any) -> Any:
    """`array[i : i + rows, j : j + LANES]`"""
    tile = TileType(rows.literal_value)
    return tile(array, i, j, rows), _by_row(lambda call, row: call.load(0, row, _FLOATS))


@_primitive
def store(_: Any, array: Any, i: Any, j: Any, tile: Any) -> Any:
    """Write a tile at `array[i, j]`, rounded if the array is int16."""

    def generate(*arguments: Any) -> None:
        call = _Call(*arguments)
        for row in range(tile.rows):
            value = call.vector(3, row)
            if array.dtype == types.int16:
                value = call.builder.fadd(value, _FLOATS([_ROUNDER] * LANES))
                value = call.builder.bitcast(value, _INTEGERS)
                value = call.builder.trunc(value, ir.VectorType(_I16, LANES))
            call.builder.store(value, call.address(0, row, value.type), align=2)

    return types.void(array, i, j, tile), generate


@_primitive
def accumulate(_: Any, tile: Any, x: Any, i: Any, k: Any, w: Any, m: Any, j: Any) -> Any:
    """One step of a matrix product: `tile + x[i : i + rows, k, None] * w[m, j : j + LANES]`.

    On int16, it takes `DEPTH` columns of `x` and `DEPTH` neighbours of `w` for each lane.
    """

    def emit(call: _Call, row: int) -> ir.Value:
        builder, before = call.builder, call.vector(0, row)
        if x.dtype == types.float32:
            return call.fma(call.splat(call.load(1, row, _F32)), call.load(4, 0, _FLOATS), before)
        shorts = ir.VectorType(_I16, LANES * DEPTH)
        a = builder.bitcast(call.splat(call.load(1, row, ir.IntType(16 * DEPTH))), shorts)
        b = call.load(4, 0, shorts)
        if _PAIRWISE:
            return builder.add(before, call.llvm(_PAIRWISE, _INTEGERS, a, b))
        product = builder.mul(builder.sext(a, _INTEGERS), builder.sext(b, _INTEGERS))
        return builder.add(before, product)

    return tile(tile, x, i, k, w, m, j), _by_row(emit)


@_primitive
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` in float32, where `a` may be an int32 sum."""

    def emit(call: _Call, row: int) -> ir.Value:
        first = call.vector(0, row)
        if first.type == _INTEGERS:
            first = call.builder.sitofp(first, _FLOATS)
        return call.fma(first, call.vector(1, row), call.vector(2, row))

    return TileType(max(getattr(x, "rows", 1) for x in (a, b, c)))(a, b, c), _by_row(emit)


def _bound(comparison: str) -> Callable[..., Tile]:
    def emit(call: _Call, row: int) -> ir.Value:
        value, limit = call.vector(0, row), call.vector(1, row)
        within = call.builder.fcmp_ordered(comparison, value, limit)
        return call.builder.select(within, value, limit)

    return _primitive(lambda _, tile, limit: (tile(tile, limit), _by_row(emit)))


at_least, at_most = _bound(">"), _bound("<")


@_primitive
def total(_: Any, tile: Any) -> Any:
    """The sum of the lanes of a tile of one row, always in the same order."""

    def generate(*arguments: Any) -> ir.Value:
        call = _Call(*arguments)
        value = call.vector(0, 0)
        for bit in range(LANES.bit_length() - 1):
            partners = _INTEGERS([lane ^ 1 << bit for lane in range(LANES)])
            value = call.builder.fadd(value, call.builder.shuffle_vector(value, value, partners))
        return call.builder.extract_element(value, _I32(0))

    return types.float32(tile), generate


@_primitive
def copy_row(_: Any, target: Any, i: Any, j: Any, source: Any, m: Any, n: Any, count: Any) -> Any:
    """`target[i, j : j + count] = source[m, n : n + count]`, in float32."""

    def generate(*arguments: Any) -> None:
        call = _Call(*arguments)
        ends = call.address(0, 0, _F32), call.address(3, 0, _F32)
        cgutils.raw_memcpy(call.builder, *ends, call.values[6], 4)

    return types.void(target, i, j, source, m, n, types.intp), generate
