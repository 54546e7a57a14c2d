# mypy: disable-error-code="import-untyped, no-untyped-call"
"""Loops over a key's columns that take several at once, inside compiled code.

    for c in lanes(len(z)):
        mean[c] = where(math.isnan(z[c]), mean[c], mean[c] + rate * (z[c] - mean[c]))

LLVM vectorises a loop only if it is long, and a sensor has few channels. Here `c` is several
columns, and must be an array's last index. Arithmetic, comparisons, `&`, `|`, `~`, `abs`, `min`,
`max` and some of `math` work on each column apart. A plain number takes the type of the vector
beside it. Lanes past the last column read as 0, and are never written.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

from streamdet.jit.vectors import I32, I64, WIDTH, Emitter, Lanes, Vector

# These exist only inside compiled code.
Lane = Any  # what `lanes` yields
Values = Any  # one for each of its columns

_CACHE_LINE = 64  # bytes
_FLAGS, _FLOATS, _DOUBLES = map(Vector, (types.boolean, types.float32, types.float64))
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


def _widest(*kinds: Any) -> Vector | None:
    return next((kind for kind in (_DOUBLES, _FLOATS, _FLAGS) if kind in kinds), None)


def _define(function: Any, count: int, write: Callable[..., Any], result: Any = None) -> None:
    """Extend a function of one or two numbers to vectors."""

    def lower(*arguments: Any) -> Any:
        emit = Emitter(*arguments)
        kind = _widest(*emit.types)
        return write(emit, *(emit.vector(place, kind) for place in range(count) if kind))

    def one(a: Any) -> Any:
        return _widest(a) and (result or a)

    def two(a: Any, b: Any) -> Any:
        return _widest(a, b) and (result or _widest(a, b))

    type_callable(function)(lambda _: one if count == 1 else two)
    lower_builtin(function, *[Vector] * count)(lower)
    for scalar in (types.Number, types.Boolean) if count == 2 else ():
        lower_builtin(function, Vector, scalar)(lower)
        lower_builtin(function, scalar, Vector)(lower)


def _instruction(name: str, *leading: str) -> Callable[..., Any]:
    return lambda emit, *vectors: getattr(emit.builder, name)(*leading, *vectors)


def _library(name: str) -> Callable[..., Any]:
    def write(emit: Emitter, *vectors: Any) -> Any:
        kind = vectors[0].type
        return emit.llvm(f"{name}.v{WIDTH}{kind.element.intrinsic_name}", kind, *vectors)

    return write


def _extreme(comparison: str) -> Callable[..., Any]:
    """As in Python, the first operand wins if either is NaN."""
    return lambda emit, a, b: emit.builder.select(emit.builder.fcmp_ordered(comparison, b, a), b, a)


def _log(emit: Emitter, x: Any) -> Any:
    """Of positive float32s, or NaN. LLVM's own would call the C library for each lane.

    With x = m * 2**e and m near 1, log x = e log 2 + 2 atanh((m - 1) / (m + 1)).
    """
    b, floats, integers = emit.builder, _FLOATS.ir, ir.VectorType(I32, WIDTH)
    bits = b.bitcast(x, integers)
    e = b.ashr(b.sub(bits, integers(0x3F3504F3)), integers(23))  # those are the bits of √½
    m = b.bitcast(b.sub(bits, b.shl(e, integers(23))), floats)
    t = b.fdiv(b.fsub(m, floats(1.0)), b.fadd(m, floats(1.0)))
    series = floats(2 / 9)
    for power in 7, 5, 3, 1:
        series = b.fadd(b.fmul(series, b.fmul(t, t)), floats(2 / power))
    whole = b.fmul(b.sitofp(e, floats), floats(math.log(2)))
    return b.fadd(b.fadd(whole, b.fmul(series, t)), b.fsub(x, x))


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), 2, _instruction(_code))
    _define(getattr(operator, f"i{_name}"), 2, _instruction(_code))
for _name, _code in {"lt": "<", "le": "<=", "eq": "==", "ge": ">=", "gt": ">"}.items():
    _define(getattr(operator, _name), 2, _instruction("fcmp_ordered", _code), _FLAGS)
_define(operator.and_, 2, _instruction("and_"))
_define(operator.or_, 2, _instruction("or_"))
_define(operator.invert, 1, _instruction("not_"))
_define(operator.neg, 1, _instruction("fneg"))
_define(operator.pow, 2, _library("pow"))
_define(abs, 1, _library("fabs"))
_define(min, 2, _extreme("<"))
_define(max, 2, _extreme(">"))
_define(math.sqrt, 1, _library("sqrt"))
_define(math.log, 1, _log)
_define(math.isnan, 1, lambda emit, x: emit.builder.fcmp_unordered("!=", x, x), _FLAGS)


@_intrinsic
def lanes(_: Any, count: Any) -> Any:
    """`range(count)`, several columns at a time."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        columns = cgutils.make_anonymous_struct(builder, [I64(0), values[0]])
        return cgutils.alloca_once_value(builder, columns)

    return Lanes()(types.intp), write


@_intrinsic
def prefetch(_: Any, array: Any) -> Any:
    """Start bringing a contiguous array into the cache."""

    def write(*arguments: Any) -> None:
        emit = Emitter(*arguments)
        b, view = emit.builder, emit.context.make_array(array)(*arguments[:2], emit.values[0])
        start, size = b.bitcast(view.data, cgutils.voidptr_t), b.mul(view.nitems, view.itemsize)
        with cgutils.for_range_slice(b, I64(0), size, I64(_CACHE_LINE)) as (offset, _):
            emit.llvm("prefetch.p0", ir.VoidType(), b.gep(start, [offset]), I32(0), I32(2), I32(1))

    return types.void(array), write


@_intrinsic
def zeros(_: Any) -> Any:
    return _FLOATS(), lambda *_: _FLOATS.ir(None)


@_intrinsic
def where(_: Any, flags: Any, chosen: Any, otherwise: Any) -> Any:
    def write(*arguments: Any) -> Any:
        emit = Emitter(*arguments)
        choices = emit.vector(1, emit.result), emit.vector(2, emit.result)
        return emit.builder.select(emit.vector(0, _FLAGS), *choices)

    return (_widest(chosen, otherwise) or _FLOATS)(flags, chosen, otherwise), write


@_intrinsic
def first(_: Any, flags: Any, columns: Any) -> Any:
    """The first of these columns that is flagged, or -1."""

    def write(*arguments: Any) -> Any:
        emit = Emitter(*arguments)
        b, (flags, columns) = emit.builder, emit.values
        bits = b.zext(b.bitcast(b.and_(flags, emit.present(columns)), ir.IntType(WIDTH)), I64)
        column = b.add(b.extract_value(columns, 0), b.cttz(bits, cgutils.false_bit))
        return b.select(cgutils.is_null(b, bits), I64(-1), column)

    return types.intp(flags, columns), write


@_intrinsic
def total(_: Any, values: Any) -> Any:
    def write(*arguments: Any) -> Any:
        emit, single = Emitter(*arguments), ir.FloatType()
        added = emit.llvm(f"vector.reduce.fadd.v{WIDTH}f32", single, single(-0.0), *emit.values)
        added.fastmath.add("reassoc")
        return added

    return types.float32(_FLOATS), write


@_intrinsic
def largest(_: Any, values: Any) -> Any:
    """The largest of float32s that are neither negative nor NaN, and so sort as their bits do."""

    def write(*arguments: Any) -> Any:
        emit = Emitter(*arguments)
        bits = emit.builder.bitcast(emit.values[0], ir.VectorType(I32, WIDTH))
        most = emit.llvm(f"vector.reduce.smax.v{WIDTH}i32", I32, bits)
        return emit.builder.bitcast(most, ir.FloatType())

    return types.float32(_FLOATS), write
