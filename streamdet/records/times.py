"""Columns of raw times to nanoseconds since the epoch."""

import array
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.config.input import TIME_UNITS
from streamdet.errors import ConfigError, InputError
from streamdet.jit import loop
from streamdet.records.batch import NO_TIME
from streamdet.records.decoded import quote
from streamdet.records.values import Column, Repeated, is_missing, text

LATEST = 7_258_118_400 * 10**9  # the year 2200
EARLIEST = -1_893_456_000 * 10**9  # 1910: the difference of any two times fits in an int64

UNIT_NS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
EXCEL_EPOCH = 25569  # 1970-01-01, in days

_ISO = (
    "%+",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M",
    "%Y-%m-%dT%H:%M%#z",
    "%Y-%m-%d",
    "%Y%m%dT%H%M%S%.f",
    "%Y%m%dT%H%M%S%.f%#z",
)
_DATES = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d"),
    *(
        date.replace("/", mark).replace("Y", year)
        for year, mark, date in product("yY", "/-", ("%d/%m/%Y", "%m/%d/%Y", "%d/%b/%Y"))
    ),
    *("%d.%m.%y", "%d.%m.%Y", "%d %B %Y", "%B %d, %Y", "%B %d %Y", "%a, %d %b %Y"),
)
_CLOCKS = (" %H:%M:%S%.f", " %H:%M", " %I:%M:%S%.f %p", " %I:%M %p", " %H:%M:%S%.f %#z", "")
_NAIVE = pl.Datetime("ns")

_Reader = Callable[[pl.Series], NDArray[np.int64]]


class TimeParser:
    """Reads each value by itself. Patterns are tried in order."""

    def __init__(self, time_format: str, zone: str, patterns: tuple[str, ...] = ()) -> None:
        self._unit = time_format if time_format in TIME_UNITS else "auto"
        self._zone = zone
        self._explicit = "%" in time_format
        if self._explicit:
            patterns = (time_format.replace(".%f", "%.f"),)
        self._patterns = patterns

    def __call__(self, column: Column) -> NDArray[np.int64]:
        """NO_TIME where a value is missing, unreadable or outside the years 1910 to 2199."""
        if isinstance(column, Repeated):
            return self(column.values).take(column.index_of)
        if isinstance(column, pl.Series):
            if column.dtype in (pl.Datetime, pl.Date):
                return self._instants(column)
        elif not self._explicit and isinstance(column, np.ndarray):
            return self.epochs(column)
        elif not self._explicit and set(map(type, column)) <= {int}:
            with suppress(OverflowError):
                return self.epochs(np.frombuffer(array.array("q", column), np.int64))
        cells = text(column)
        if self._explicit:
            return self._patterned(cells.str.strip_chars())
        readers = [self._numeric, self._written]  # no value suits both: the likelier goes first
        if len(cells) and ":" in (cells[0] or ""):
            readers.reverse()
        return _in_turn(cells, readers)

    def epochs(self, values: NDArray[Any]) -> NDArray[np.int64]:
        """Integers or floats. With no unit given, its size tells each value's unit."""
        times = np.empty(len(values), np.int64)
        if self._unit != "excel":
            _count_from_epoch(np.array(values), UNIT_NS.get(self._unit, 0), times)
            return times
        with np.errstate(all="ignore"):
            seconds = np.round((values.astype(np.float64) - EXCEL_EPOCH) * 86400, 3)
        _count_from_epoch(seconds, UNIT_NS["s"], times)
        return self._instants(pl.Series(times).set(pl.Series(times == NO_TIME), None).cast(_NAIVE))

    def _numeric(self, cells: pl.Series) -> NDArray[np.int64]:
        cells = cells.str.strip_chars()
        whole = cells.cast(pl.Int64, strict=False)
        times = self.epochs(whole.fill_null(np.iinfo(np.int64).max).to_numpy())
        if whole.has_nulls():
            real = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            times = np.where(whole.is_null().to_numpy(), self.epochs(real.to_numpy()), times)
        return times

    def _written(self, cells: pl.Series) -> NDArray[np.int64]:
        return _in_turn(cells, [*self._matchers(self._patterns + _ISO[:3]), self._untidy])

    def _untidy(self, cells: pl.Series) -> NDArray[np.int64]:
        cells = cells.str.strip_chars()
        iso = cells.str.replace(r"^(.{10}) ", "${1}T").str.replace(",", ".")
        iso = iso.str.replace(r" ?(UTC|GMT)$", "Z").str.replace(r" ([+-]\d)", "${1}")
        times = _in_turn(cells, self._matchers(self._patterns))
        return np.where(times == NO_TIME, _in_turn(iso, self._matchers(_ISO)), times)

    def _patterned(self, cells: pl.Series) -> NDArray[np.int64]:
        try:
            return self._match(self._patterns[0], cells)
        except pl.exceptions.PolarsError as error:
            raise ConfigError(f"input.time_format: {str(error).splitlines()[0]}") from None

    def _matchers(self, patterns: tuple[str, ...]) -> list[_Reader]:
        return [partial(self._match, pattern) for pattern in patterns]

    def _match(self, pattern: str, cells: pl.Series) -> NDArray[np.int64]:
        moments = cells.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
        return self._instants(moments)

    def _instants(self, moments: pl.Series) -> NDArray[np.int64]:
        if moments.dtype == pl.Date:
            moments = moments.cast(pl.Datetime("ms"))
        dtype = moments.dtype
        assert isinstance(dtype, pl.Datetime)
        scale = UNIT_NS[dtype.time_unit]
        ticks = moments.to_numpy().view(np.int64)  # NaT is NO_TIME
        valid = (ticks >= EARLIEST // scale) & (ticks < LATEST // scale)
        times = np.where(valid, ticks * scale, NO_TIME)
        if dtype.time_zone or self._zone == "UTC":
            return times
        local = pl.Series(times).set(pl.Series(~valid), None).cast(_NAIVE)
        zoned = local.dt.replace_time_zone(self._zone, ambiguous="earliest", non_existent="null")
        return self._instants(zoned)


@loop
def _count_from_epoch(values: NDArray[Any], unit: int, times: NDArray[np.int64]) -> None:
    """`unit` is in ns, or 0 to go by size."""
    for row, value in enumerate(values):
        size = abs(float(value))
        scale = unit or (
            10**9 if size < 1e11 else 10**6 if size < 1e14 else 10**3 if size < 1e17 else 1
        )
        times[row] = NO_TIME
        if EARLIEST <= float(value) * scale < LATEST:
            whole = np.int64(value)
            # A float64 of today's epoch is good to a microsecond, and no further.
            times[row] = whole * scale + np.int64(np.rint((value - whole) * scale / 1000)) * 1000


def _in_turn(cells: pl.Series, readers: Iterable[_Reader]) -> NDArray[np.int64]:
    """Each reader gets the cells that those before it could not read."""
    times = np.full(len(cells), NO_TIME)
    rows = np.arange(len(cells))
    for read in readers:
        times[rows] = found = read(cells)
        left = found == NO_TIME
        if not left.any():
            break
        if not left.all():
            rows, cells = rows[left], cells.filter(left)
    return times


def find_parser(sample: pl.Series, time_format: str, zone: str) -> TimeParser:
    """A parser for a file's time column. Raises InputError rather than guess."""
    parser = TimeParser(time_format, zone)
    if time_format != "auto" or sample.dtype.is_temporal():
        return parser
    cells = text(sample).str.strip_chars()
    cells = cells.filter(~is_missing(cells))
    if not len(cells):
        return parser
    _refuse_unlikely_epochs(cells)
    best = parser(cells)
    if (best != NO_TIME).mean() > 0.5:
        return parser
    chosen = ""
    rivals: list[tuple[str, NDArray[np.int64]]] = []
    few = cells.gather_every(max(len(cells) // 20, 1))
    for date in _DATES:
        patterns = tuple(date + clock for clock in _CLOCKS)
        candidate = TimeParser("auto", zone, patterns)
        if (_in_turn(few, candidate._matchers(patterns)) == NO_TIME).all():
            continue
        times = candidate(cells)
        gain = int((times != NO_TIME).sum() - (best != NO_TIME).sum())
        if gain > 0:
            parser, best, chosen, rivals = candidate, times, date, []
        elif gain == 0 and chosen and date.lower() != chosen.lower():
            rivals.append((date, times))
    for date, times in rivals:
        if sorted(date) == sorted(chosen):  # day and month swapped
            example = cells[int(np.argmax(times != best))]
            fits = (c for c in _CLOCKS if TimeParser(date + c, zone)([example])[0] != NO_TIME)
            clock = next(fits, "")
            raise InputError(
                f"the date {quote(example)} is ambiguous: set input.time_format to "
                f"'{chosen}{clock}' (day first) or '{date}{clock}' (month first)"
            )
    return parser


def _refuse_unlikely_epochs(cells: pl.Series) -> None:
    month_day = r"(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
    for shape, meaning, setting in (
        (r"^[34]\d{4}([.,]\d+)?$", "a spreadsheet's day number", "excel"),
        (rf"^(19|20)\d\d{month_day}$", "a date", "'%Y%m%d'"),
        (rf"^(19|20)\d\d{month_day}\d{{4}}$", "a date", "'%Y%m%d%H%M'"),
        (rf"^(19|20)\d\d{month_day}\d{{6}}$", "a date", "'%Y%m%d%H%M%S'"),
    ):
        if cells.str.contains(shape).all():
            raise InputError(
                f"the time {quote(cells[0])} may be {meaning} or a count from 1970: "
                f"set input.time_format to {setting}, or to s or ms"
            )
