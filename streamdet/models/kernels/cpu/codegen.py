# mypy: disable-error-code="import-untyped, no-untyped-call"
"""The CPU's vector unit, and the means to write LLVM instructions for it."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
_X86 = [  # feature, lanes, and the instruction that multiplies and adds pairs of int16
    ("+avx512bw", 16, "llvm.x86.avx512.pmaddw.d.512"),
    ("+avx2", 8, "llvm.x86.avx2.pmadd.wd"),
    ("+sse2", 4, "llvm.x86.sse2.pmadd.wd"),
]
LANES, _PAIRWISE = next((unit[1:] for unit in _X86 if unit[0] in _FEATURES), (4, None))
DEPTH = 2 if _PAIRWISE else 1  # int16 products that one lane adds up at once
ROWS = 2 if _PAIRWISE and LANES < 16 else 4  # four tiles this tall fill half of the registers

I16, I32, F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()
FLOATS, INTEGERS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)

primitive: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic(prefer_literal=True)


class TileType(types.Type):
    def __init__(self, rows: int, vector: ir.VectorType = FLOATS) -> None:
        self.rows, self.vector = rows, vector
        super().__init__(f"Tile({rows} x {vector})")


@register_model(TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: TileType) -> None:
        super().__init__(manager, tile, ir.ArrayType(tile.vector, tile.rows))


class Call:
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
        first = self.builder.insert_element(blank, value, I32(0))
        return self.builder.shuffle_vector(first, blank, INTEGERS(None))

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

    def spread(self, argument: int, row: int) -> ir.Value:
        """A step's `DEPTH` int16 in every lane."""
        value = self.load(argument, row, ir.IntType(16 * DEPTH))
        return self.builder.bitcast(self.splat(value), ir.VectorType(I16, LANES * DEPTH))

    def dot(self, sums: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
        """`sums`, plus each lane's `DEPTH` products of int16."""
        builder = self.builder
        if _PAIRWISE:
            return builder.add(sums, self.llvm(_PAIRWISE, INTEGERS, a, b))
        return builder.add(sums, builder.mul(builder.sext(a, INTEGERS), builder.sext(b, INTEGERS)))

    def llvm(self, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, name), values
        )

    def fma(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.llvm(f"llvm.fmuladd.v{LANES}f32", FLOATS, a, b, c)


def by_row(emit: Callable[[Call, int], ir.Value]) -> Callable[..., ir.Value]:
    """Code for a tile, from the code for one of its rows."""

    def generate(*arguments: Any) -> ir.Value:
        call = Call(*arguments)
        return cgutils.pack_array(call.builder, [emit(call, r) for r in range(call.result.rows)])

    return generate
