"""One JSON value that is neither an object nor an array, read where it lies.

Only numbers are converted here, and only where the result is sure to be the nearest float64. Any
other value is just measured, and left to msgspec.
"""

import math

import numpy as np

from streamdet.jit import inlined
from streamdet.records.spans import Bytes, equal

# What was found. CONVERTED has its number, or NaN for null. A DOUBTFUL string may not be valid.
NOTHING, CONVERTED, MEASURED, DOUBTFUL = range(4)
Found = tuple[int, int, float]  # one of those, the position after it, and its number

_QUOTE, _BACKSLASH, _MINUS, _PLUS, _POINT, _ZERO, _E, _SPACE = b'"\\-+.0e '
_WORDS = np.frombuffer(b"null NaN  true false", np.uint8)
_WORD_SIZES = np.array([4, 3, 4, 5])
_MOST_DIGITS, _LONGEST_NUMBER = 18, 40
_EXACT = 2**53  # whole numbers below this are float64s
_TENS = np.array([float(10**power) for power in range(23)])  # and so are these
_FIVES = 5 ** np.arange(23)


@inlined
def scalar(data: Bytes, at: int, stop: int) -> Found:
    first = _byte(data, at, stop)
    if first == _MINUS or _is_digit(first):
        return _number(data, at, stop)
    if first == _QUOTE:
        return _string(data, at + 1, stop)
    for word, size in enumerate(_WORD_SIZES):
        if at + size <= stop and equal(data, at, _WORDS, 5 * word, size):
            return CONVERTED if word < 2 else MEASURED, at + size, math.nan
    return NOTHING, at, math.nan


@inlined
def _byte(data: Bytes, at: int, stop: int) -> int:
    return int(np.int64(data[np.uint64(at)])) if at < stop else 0


@inlined
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@inlined
def _string(data: Bytes, at: int, stop: int) -> Found:
    kind = MEASURED
    while at < stop:
        byte = _byte(data, at, stop)
        if byte == _QUOTE:
            return kind, at + 1, math.nan
        if byte == _BACKSLASH or not _SPACE <= byte < 0x80:
            kind = DOUBTFUL
            at += byte == _BACKSLASH
        at += 1
    return NOTHING, at, math.nan


@inlined
def _digits(data: Bytes, at: int, stop: int, number: int) -> tuple[int, int]:
    """The position after a run of digits, and `number` with them appended. It may overflow."""
    while _is_digit(_byte(data, at, stop)):
        at, number = at + 1, number * 10 + _byte(data, at, stop) - _ZERO
    return at, number


@inlined
def _number(data: Bytes, start: int, stop: int) -> Found:
    negative = _byte(data, start, stop) == _MINUS
    first = start + negative
    at, digits = _digits(data, first, stop, 0)
    point, count, power = at, at - first, 0
    valid = count == 1 or (count > 1 and _byte(data, first, stop) != _ZERO)
    if _byte(data, at, stop) == _POINT:
        at, digits = _digits(data, at + 1, stop, digits)
        power = point + 1 - at
        count, valid = count - power, valid and power < 0
        while count > _MOST_DIGITS and _byte(data, first, stop) in (_ZERO, _POINT):
            count, first = count - (_byte(data, first, stop) == _ZERO), first + 1
    if _byte(data, at, stop) | 0x20 == _E:
        sign = _byte(data, at + 1, stop)
        first = at + 1 + (sign in (_MINUS, _PLUS))
        at, exponent = _digits(data, first, stop, 0)
        power += -exponent if sign == _MINUS else exponent
        valid = valid and 0 < at - first <= 2  # with more, it may be infinite
    if not valid or at - start > _LONGEST_NUMBER:
        return NOTHING, at, math.nan
    if at == point:  # an integer has no negative zero, and a long one may be a time
        exact = count <= _MOST_DIGITS and digits < _EXACT
        return CONVERTED if exact else MEASURED, at, float(-digits if negative else digits)
    value = _nearest(digits, power) if count <= _MOST_DIGITS else math.nan
    return MEASURED if math.isnan(value) else CONVERTED, at, -value if negative else value


@inlined
def _nearest(digits: int, power: int) -> float:
    """The float64 nearest to `digits * 10**power`, or NaN if that takes more work."""
    if abs(power) >= len(_TENS):
        return math.nan
    rough = float(digits / _TENS[-power] if power < 0 else digits * _TENS[power])
    if digits < _EXACT:  # one operation on two exact numbers is rounded correctly
        return rough
    # `rough` is `whole * 2**shift`, and off by a unit or two. The remainder of the division says
    # by how many: it is small, so it is right although both of its terms overflow.
    fraction, exponent = math.frexp(rough)
    whole, shift = int(fraction * _EXACT), exponent - 53
    if power >= 0 or not 0 <= power - shift < 64:
        return math.nan
    divisor = _FIVES[-power]  # odd, so there are no ties
    remainder = (digits << power - shift) - whole * divisor
    whole += (2 * remainder + divisor) // (2 * divisor)
    return math.ldexp(float(whole), shift) if _EXACT // 2 < whole <= _EXACT else math.nan
