"""Columns of raw values to numbers and words.

A value reads the same whatever stands beside it: the quick ways here are shortcuts for columns
whose text would give the same result.
"""

import array
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, Literal, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.errors import InputError
from streamdet.records.batch import word_code
from streamdet.records.decoded import quote
from streamdet.records.limits import WORD_BYTES


class Repeated(Sequence[Any]):
    """A column in which few values come again and again, so that each need be read only once."""

    def __init__(self, values: list[Any], index: NDArray[Any]) -> None:
        self.values, self.index_of = values, index

    def __len__(self) -> int:
        return len(self.index_of)

    def __getitem__(self, row: Any) -> Any:
        return self.values[self.index_of[row]]

    def __iter__(self) -> Iterator[Any]:
        return map(self.values.__getitem__, self.index_of.tolist())


Column = Sequence[Any] | pl.Series | NDArray[np.float64]
Decimal = Literal["auto", "point", "comma"]

# How spreadsheets, historians and home automation write that there is no reading.
MISSING = frozenset(
    {"", "-", "--", "\u2013", "\u2014", "?", ".", "na", "n/a", "n.a.", "nan", "nat", "<na>", "\\n"}
    | {"null", "none", "nil", "missing", "unknown", "unavailable"}
    | {"#n/a", "#value!", "#div/0!", "#num!", "#ref!", "#null!"}
    | {"bad", "bad input", "no data", "i/o timeout", "comm fail"}
)
TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0", "on": "1", "off": "0"}

_GROUPED = r"^[+-]?[1-9]\d{{0,2}}(?:[{0} '\u2019\u00a0\u202f]\d{{3}})+(?:[{1}]\d*)?$"
_GROUPED_BY = {"point": _GROUPED.format(",", "."), "comma": _GROUPED.format(".", ",")}
_EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"

_T = TypeVar("_T")


def spell(value: Any) -> str | None:
    """One value as text. 7 and 7.0 are the same key or word."""
    if value is None or type(value) is str:
        return value
    if isinstance(value, float):
        if value != value:
            return None
        return str(int(value)) if value.is_integer() and abs(value) < 2**53 else str(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def text(column: Column) -> pl.Series:
    if isinstance(column, pl.Series):
        if column.dtype.is_float() or column.dtype in (pl.Binary, pl.Duration, pl.Object):
            return text(column.to_list())
        return column.cast(pl.String)
    if isinstance(column, np.ndarray):
        return text(column.tolist())
    if not set(map(type, column)) <= {str}:
        column = list(map(spell, column))
    return pl.Series(list(column), dtype=pl.String)


def is_missing(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars().str.to_lowercase().is_in(list(MISSING)).fill_null(True)


def numbers(column: Column, decimal: Decimal) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The values, NaN where missing, and the rows that hold something other than a number."""
    nowhere = np.empty(0, np.intp)
    if isinstance(column, np.ndarray):
        return column, nowhere
    if isinstance(column, Repeated):
        each, unread = numbers(column.values, decimal)
        return each[column.index_of], np.flatnonzero(np.isin(column.index_of, unread))
    if isinstance(column, pl.Series):
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            return column.cast(pl.Float64).to_numpy(), nowhere
    else:
        with suppress(TypeError, OverflowError):
            return np.frombuffer(array.array("d", column)), nowhere
        if str not in set(map(type, column)):
            with suppress(TypeError, OverflowError):
                return np.array(column, np.float64), nowhere
        if decimal == "comma":  # only text has a decimal comma
            column = [repr(v).replace(".", ",") if type(v) is float else v for v in column]
    cells = text(column)
    values = _plain(cells, decimal)
    if values.null_count() == cells.null_count():
        return values.to_numpy(), nowhere
    rows = (values.is_null() & cells.is_not_null()).arg_true()
    odd = cells.gather(rows).str.strip_chars().str.to_lowercase().str.replace("\u2212", "-")
    if decimal != "auto":
        digits = odd.str.replace_all(r"[^\d+\-.]" if decimal == "point" else r"[^\d+\-,]", "")
        odd = digits.zip_with(odd.str.contains(_GROUPED_BY[decimal]), odd)
    second = _plain(odd.replace(TRUTH), decimal)
    wrong = rows.filter(second.is_null() & ~is_missing(odd))
    return values.scatter(rows, second).to_numpy(), wrong.to_numpy().astype(np.intp)


def _plain(cells: pl.Series, decimal: Decimal) -> pl.Series:
    if decimal == "comma":
        cells = cells.str.replace_many([",", "."], [".", "_"])
    return cells.cast(pl.Float64, strict=False)


def find_decimal(columns: Sequence[pl.Series], separator: str) -> Decimal:
    """The mark that a file's numbers show. `auto` if they show none."""
    if not columns:
        return "auto"
    cells = pl.concat(columns).str.strip_chars()
    unsure = cells.str.contains(_EITHER_MARK)
    sure = cells.filter(~unsure)
    point, comma = (
        int(sure.str.contains(rf"^[+-]?\d*[{mark}]\d+(?:[eE][+-]?\d+)?$").sum())
        + int((sure.str.contains(_GROUPED_BY[name]) & sure.str.contains("[.,]")).sum())
        for name, mark in (("point", "."), ("comma", ","))
    )
    if point != comma:
        return "point" if point > comma else "comma"
    for cell in cells.filter(unsure):
        if "," in cell or separator == ";":
            raise InputError(
                f"{quote(cell)} may have a decimal mark or a thousands mark: "
                "set input.decimal to point or comma"
            )
    return "auto"


def distinct(values: Sequence[_T]) -> tuple[list[_T], NDArray[np.int32]]:
    """The distinct values, and the index of each value among them."""
    unique = dict.fromkeys(values)
    if len(unique) == len(values):
        return list(unique), np.arange(len(values), dtype=np.int32)
    index = dict(zip(unique, count()))
    return list(index), np.fromiter(map(index.__getitem__, values), np.int32, len(values))


def labels(column: Column) -> tuple[list[str], NDArray[np.int32]]:
    """Distinct texts without outer spaces, "" where missing, and each row's index among them."""
    if isinstance(column, np.ndarray):
        unique, among = np.unique(column, return_inverse=True)
        column = Repeated(unique.tolist(), among)
    if isinstance(column, Repeated):
        names, index = labels(column.values)
        return names, index.take(column.index_of)
    texts: Sequence[Any] = text(column).to_list() if isinstance(column, pl.Series) else column
    if not set(map(type, texts)) <= {str}:
        texts = [spell(value) or "" for value in texts]
    return distinct([*map(str.strip, texts)])


def codes(column: Column, words: dict[float, str]) -> NDArray[np.float64]:
    """Each word's code, NaN where there is none. The words are added to `words`."""
    names, index = labels(column)
    found = np.full(len(names), np.nan)
    for place, name in enumerate(names):
        if name:
            word = re.sub(r"^(-?\d+)\.0$", r"\1", name)
            found[place] = code = word_code(word)
            words[code] = word.encode()[:WORD_BYTES].decode(errors="ignore").rstrip("\0")
    return found[index]
