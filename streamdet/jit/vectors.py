# mypy: disable-error-code="import-untyped, no-untyped-call, untyped-decorator, misc, name-defined"
"""The numba types behind `lanes`, and how arrays are indexed by them."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typeconv.castgraph import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

WIDTH = 8  # columns at once

I32, I64 = ir.IntType(32), ir.IntType(64)
_ELEMENTS = {
    types.boolean: ir.IntType(1),
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
}
_COLUMNS = ir.LiteralStructType([I64, I64])  # the first, and how many there are from it on


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.ir = dtype, ir.VectorType(_ELEMENTS[dtype], WIDTH)
        super().__init__(f"Vector({dtype})")


class Columns(types.Type):
    """Up to WIDTH neighbouring columns."""

    ir = _COLUMNS

    def __init__(self) -> None:
        super().__init__("Columns")


class _Place(types.Type):
    """An index that ends in Columns. As a plain tuple, numba's own indexing would claim it."""

    def __init__(self, leading: int) -> None:
        self.ir = ir.LiteralStructType([*[I64] * leading, _COLUMNS])
        super().__init__(f"Place({leading})")

    def can_convert_from(self, context: Any, other: Any) -> Conversion | None:
        return Conversion.safe if isinstance(other, types.Tuple | Columns) else None


class Lanes(types.SimpleIteratorType):
    ir = _COLUMNS.as_pointer()  # those that come next

    def __init__(self) -> None:
        super().__init__("Lanes", Columns())


for _kind in Vector, Columns, _Place, Lanes:
    register_model(_kind)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.ir))


class Emitter:
    """Writes the instructions of one call."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.types, self.result = signature.args, signature.return_type

    def vector(self, argument: int, wanted: Vector) -> Any:
        """An argument as that kind of vector. A number goes into every lane."""
        kind, value = self.types[argument], self.values[argument]
        if not isinstance(kind, Vector):
            return self.splat(self.context.cast(self.builder, value, kind, wanted.dtype))
        if kind == wanted:
            return value
        widen = wanted.dtype == types.float64
        return (self.builder.fpext if widen else self.builder.fptrunc)(value, wanted.ir)

    def splat(self, value: Any) -> Any:
        blank = ir.VectorType(value.type, WIDTH)(ir.Undefined)
        first = self.builder.insert_element(blank, value, I32(0))
        return self.builder.shuffle_vector(first, blank, ir.VectorType(I32, WIDTH)(None))

    def llvm(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}"), values
        )

    def present(self, columns: Any) -> Any:
        """Which lanes hold a column."""
        count = self.builder.trunc(self.builder.extract_value(columns, 1), I32)
        lanes = ir.VectorType(I32, WIDTH)([*range(WIDTH)])
        return self.builder.icmp_signed("<", lanes, self.splat(count))

    def access(self) -> tuple[Any, Any, str]:
        """For `array[place]`: the address, the lanes that are there, and the type's LLVM name."""
        builder, kind, place = self.builder, self.types[0], self.values[1]
        array = self.context.make_array(kind)(self.context, builder, self.values[0])
        *leading, columns = (builder.extract_value(place, axis) for axis in range(kind.ndim))
        index = [*leading, builder.extract_value(columns, 0)]
        pointer = cgutils.get_item_pointer(self.context, builder, kind, array, index)
        vectors = ir.VectorType(self.context.get_value_type(kind.dtype), WIDTH).as_pointer()
        name = f"v{WIDTH}{kind.dtype.name[0]}{kind.dtype.bitwidth}.p0"
        return builder.bitcast(pointer, vectors), self.present(columns), name


@lower_builtin("iternext", Lanes)
@iternext_impl(RefType.UNTRACKED)
def _next_columns(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    columns = builder.load(values[0])
    first, count = cgutils.unpack_tuple(builder, columns, 2)
    result.set_valid(builder.icmp_signed(">", count, I64(0)))
    result.yield_(columns)
    following = builder.add(first, I64(WIDTH)), builder.sub(count, I64(WIDTH))
    builder.store(cgutils.make_anonymous_struct(builder, following), values[0])


def _place(array: Any, index: Any) -> _Place | None:
    if isinstance(index, _Place):
        return index
    *leading, last = index if isinstance(index, types.Tuple) else [index]
    if isinstance(array, types.Array) and isinstance(last, Columns):
        assert (array.layout, array.ndim) == ("C", len(leading) + 1), "lanes need whole rows"
        return _Place(len(leading))
    return None


@lower_cast(Columns, _Place)
def _alone(context: Any, builder: Any, kind: Any, wanted: Any, columns: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, [columns])


@lower_cast(types.Tuple, _Place)
def _with_leading(context: Any, builder: Any, kind: Any, wanted: Any, index: Any) -> Any:
    *leading, columns = cgutils.unpack_tuple(builder, index)
    leading = [context.cast(builder, i, kind[axis], types.intp) for axis, i in enumerate(leading)]
    return cgutils.make_anonymous_struct(builder, [*leading, columns])


def _loaded(array: Any) -> Vector:
    return Vector(types.float64 if array.dtype == types.float64 else types.float32)


@type_callable(operator.getitem)
def _type_load(_: Any) -> Any:
    return lambda array, index: (place := _place(array, index)) and _loaded(array)(array, place)


@type_callable(operator.setitem)
def _type_store(_: Any) -> Any:
    return lambda array, index, value: (at := _place(array, index)) and types.none(array, at, value)


@lower_builtin(operator.getitem, types.Array, _Place)
def _load(*arguments: Any) -> Any:
    emit = Emitter(*arguments)
    address, present, name = emit.access()
    kind = address.type.pointee
    value = emit.llvm(f"masked.load.{name}", kind, address, I32(1), present, kind(None))
    return value if kind == emit.result.ir else emit.builder.sitofp(value, emit.result.ir)


@lower_builtin(operator.setitem, types.Array, _Place, types.Any)
def _store(*arguments: Any) -> Any:
    emit = Emitter(*arguments)
    address, present, name = emit.access()
    value = emit.vector(2, Vector(emit.types[0].dtype))
    # AMD's CPUs before Zen 4 take some twenty times as long over a masked store.
    with emit.builder.if_else(emit.builder.extract_element(present, I32(WIDTH - 1))) as cases:
        with cases[0]:
            emit.builder.store(value, address, align=1)
        with cases[1]:
            emit.llvm(f"masked.store.{name}", ir.VoidType(), value, address, I32(1), present)
    return emit.context.get_dummy_value()
