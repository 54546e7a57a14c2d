"""Data frames and arrays to Batches."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from streamdet.config.input import InputConfig
from streamdet.errors import InputError
from streamdet.records import SAMPLE_ROWS, Batch, Layout
from streamdet.records.columns import Builder
from streamdet.records.names import not_found
from streamdet.records.register import Register
from streamdet.records.survey import find_time, survey
from streamdet.records.times import find_parser
from streamdet.records.values import Column, text

_CHUNK_ROWS = 50_000


class PandasFrame(Protocol):
    def to_numpy(self) -> Any: ...


Data = pl.DataFrame | PandasFrame | ArrayLike
"""A polars or pandas frame or series, or an array of [rows] or [rows, channels]."""


def as_frame(data: Data, layout: Layout | None = None) -> pl.DataFrame:
    """An array's columns are the layout's fields in order, or else are named 0, 1 and so on."""
    if isinstance(data, pl.DataFrame | pl.Series):
        return pl.DataFrame(data)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame | pandas.Series):
        return _from_pandas(pandas.DataFrame(data))
    try:
        matrix = np.asarray(data, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"expected a data frame or an array of numbers: {error}") from None
    if matrix.ndim not in (1, 2):
        raise InputError(f"expected an array of [rows] or [rows, channels], not {matrix.shape}")
    columns = np.atleast_2d(matrix.T)
    names = layout.channels + layout.static if layout else tuple(map(str, range(len(columns))))
    if len(names) != len(columns):
        raise InputError(f"the model reads {len(names)} columns, and the array has {len(columns)}")
    return pl.DataFrame(dict(zip(names, columns, strict=True)))


def _from_pandas(frame: Any) -> pl.DataFrame:
    """Without pyarrow, which `polars.from_pandas` needs for text. A named index is a column."""
    index = frame.index
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    named = [(i.name or "time", i) for i in levels if i.name or i.dtype.kind == "M"]
    columns = [*((n, i) for n, i in named if n not in frame.columns), *frame.items()]
    if len({str(name) for name, _ in columns}) < len(columns):
        raise InputError("two columns have the same name: rename one")
    return pl.DataFrame({str(name): _from_pandas_column(column) for name, column in columns})


def _from_pandas_column(column: Any) -> pl.Series:
    dtype = column.dtype
    if getattr(dtype, "tz", None):
        return pl.Series(column.to_numpy("datetime64[ns]")).dt.replace_time_zone("UTC")
    if dtype.kind == "M":
        return pl.Series(column.to_numpy("datetime64[ns]"))
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return pl.Series(column.to_numpy())
    return text(column.to_numpy(object, na_value=None).tolist())


class FrameReader:
    """Settles from a first frame which columns are what, as `detect` does from a file."""

    def __init__(self, first: pl.DataFrame, settings: InputConfig, layout: Layout | None) -> None:
        if first.is_empty():
            raise InputError("the data has no rows")
        sample, register = first.head(SAMPLE_ROWS).to_dict(), Register.of(settings)
        if not settings.time and (not layout or layout.timed):
            taken = layout.channels + layout.static if layout else settings.channels or ()
            found = find_time(sample, {settings.key, *taken, *settings.static, *settings.ignore})
            if layout and not found:
                raise InputError("the model was trained with event times: set input.time")
            settings = settings.model_copy(update={"time": found})
        if settings.channels is None and first.columns == [*map(str, range(first.width))]:
            # An array is all readings, even a column that looks like a row counter.
            named = {settings.key, settings.time, *settings.static, *settings.ignore}
            channels = [name for name in first.columns if name not in named]
            settings = settings.model_copy(update={"channels": channels})
        self.settings = settings
        self.layout = survey(sample, settings, register, layout, ("none", None)).layout
        times = None
        if settings.time:
            times = find_parser(sample[settings.time], settings.time_format, settings.timezone)
            moments = times(sample[settings.time])
            if self.layout.channels and moments[0] > moments[-1] and (np.diff(moments) <= 0).all():
                raise InputError("the newest rows come first: sort them by time, oldest first")
        self._builder = Builder(settings, self.layout, register, times)
        self._optional = set(register.columns if register else ())

    def batches(self, frame: pl.DataFrame, first_row: int) -> Iterator[Batch]:
        for name in set(self._builder.fields) - self._optional - set(frame.columns):
            raise not_found(name, "the model", frame.columns)
        for start in range(0, len(frame), _CHUNK_ROWS):
            chunk = frame[start : start + _CHUNK_ROWS]
            yield self._build(chunk.to_dict(), first_row + start + np.arange(len(chunk)), start)

    def record(self, record: Mapping[str, Any], row: int) -> Batch:
        """A field that the record lacks is a missing value."""
        measured = self.layout.channels + self.layout.static
        if not self.settings.metric and record.keys().isdisjoint(measured):
            raise not_found(measured[0], "the model", record)
        columns = {name: [_plain(record.get(name))] for name in self._builder.fields}
        return self._build(columns, np.array([row]), 0)

    def _build(self, columns: Mapping[str, Column], rows: NDArray[np.int64], start: int) -> Batch:
        """`start` is where these rows begin in the caller's data."""
        absent = {name: [None] * len(rows) for name in self._optional}
        keys = [""], np.zeros(len(rows), np.int32)
        batch, faults, _ = self._builder.build({**absent, **columns}, keys, rows * 10**9, rows)
        if faults:
            raise InputError(f"row {start + min(faults)}: {faults[min(faults)]}")
        return batch


def from_records(records: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    """As text, since a field's type may differ from record to record."""
    names = dict.fromkeys(name for record in records for name in record)
    return pl.DataFrame({n: text([_plain(record.get(n)) for record in records]) for n in names})


def _plain(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_):
        return value.item()
    return value if value is None or isinstance(value, int | float) else str(value)
