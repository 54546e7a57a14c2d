"""CSV and Parquet as a stream of data frames."""

import csv
import io
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from streamdet.config.input import InputConfig
from streamdet.errors import InputError
from streamdet.records.decoded import quote
from streamdet.records.dialect import HEAD_LINES, find_dialect
from streamdet.records.limits import MAX_DEPTH, MAX_FIELDS, MAX_RECORD_BYTES
from streamdet.records.streams import Stream
from streamdet.records.values import Decimal, find_decimal

CHUNK_ROWS = 10_000
_CHUNK_CELLS = 2_000_000


class Chunk(NamedTuple):
    frame: pl.DataFrame
    lines: Sequence[int]  # [rows] where each row is in the file, from 1
    faults: dict[int, str]  # by row of the frame
    fraction: float | None  # of the file, up to here


class Table(NamedTuple):
    sample: pl.DataFrame  # the first chunk
    decimal: Decimal
    chunks: Iterator[Chunk]


def open_table(stream: Stream, settings: InputConfig, stack: ExitStack) -> Table:
    separator = ""
    if stream.kind == "parquet":
        chunks = _parquet_chunks(stream, stack)
    else:
        text = io.TextIOWrapper(stream.data, settings.encoding, newline="")
        lines = map(_within_limit, iter(partial(text.readline, MAX_RECORD_BYTES + 1), ""))
        head = list(islice(lines, HEAD_LINES))
        separator, header, skip = find_dialect(head, settings)
        chunks = _csv_chunks(stream, chain(head[skip:], lines), separator, _names(header), skip)
    first = next(chunks, None)
    if first is None:
        raise InputError("the file has no rows")
    decimal = settings.decimal
    if decimal == "auto":
        apart = (settings.key, *settings.ignore)
        texts = [c for c in first.frame if c.dtype == pl.String and c.name not in apart]
        decimal = find_decimal([column.head(2000) for column in texts], separator)
    return Table(first.frame, decimal, chain([first], chunks))


def _within_limit(line: str) -> str:
    if len(line) > MAX_RECORD_BYTES:
        raise InputError(f"a line is longer than {MAX_RECORD_BYTES} characters")
    return line


def _names(header: Sequence[str]) -> list[str]:
    _check_width(len(header))
    names = [
        " ".join(cell.lstrip("\ufeff").split()) or f"unnamed {place}"
        for place, cell in enumerate(header, 1)
    ]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"two columns are named {quote(twice)}: rename one")
    return names


def _check_width(columns: int) -> None:
    if columns > MAX_FIELDS:
        raise InputError(f"the file has more than {MAX_FIELDS} columns")


def _chunk_rows(columns: int) -> int:
    return min(CHUNK_ROWS, _CHUNK_CELLS // max(columns, 1))


def _csv_chunks(
    stream: Stream, lines: Iterator[str], separator: str, names: list[str], skipped: int
) -> Iterator[Chunk]:
    size = _chunk_rows(len(names))
    while block := list(islice(lines, size)):
        chunk, count = _split(block, separator, names, skipped), len(block)
        if chunk is None:
            chunk, count = _parse(chain(block, lines), size, separator, names, skipped)
        skipped += count
        if chunk.lines:
            yield chunk._replace(fraction=stream.fraction)


def _split(lines: list[str], separator: str, names: list[str], skipped: int) -> Chunk | None:
    """What `_parse` would give, but sooner, if each line is just cells between separators."""
    text = "".join([separator.join("_" * len(names)), "\n", *lines])  # polars sniffs the start
    plain = separator.isascii() and '"' not in text and separator + " " not in text
    if not plain or text.count(separator) != (len(lines) + 1) * (len(names) - 1):
        return None
    try:
        frame = pl.read_csv(
            text.encode(),
            has_header=False,
            separator=separator,
            schema=dict.fromkeys(names, pl.String),
        )[1:].fill_null("")
    except pl.exceptions.PolarsError:  # a line is too long, and another too short
        return None
    if len(frame) != len(lines) or not frame[:, 0].str.contains(r"^[^\s\x1c-\x1f]").all():
        return None
    return Chunk(frame, range(skipped + 1, skipped + 1 + len(lines)), {}, None)


def _parse(
    lines: Iterator[str], size: int, separator: str, names: list[str], skipped: int
) -> tuple[Chunk, int]:
    """Up to `size` rows, and the number of lines that they took."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    cells: list[str] = []
    ends: list[int] = []
    width, faults, end = len(names), {}, 0
    try:
        for row in reader:
            end = reader.line_num
            if not (row and row[0].strip()) and not "".join(row).strip():
                continue
            if len(row) != width:
                if "".join(row[width:]).strip():
                    faults[len(ends)] = f"more cells than the header's {width}: {len(row)}"
                row = row[:width] + [""] * (width - len(row))
            cells += row
            ends.append(end + skipped)
            if len(ends) == size:
                break
    except csv.Error as error:
        raise InputError(f"line {end + skipped + 1}: {error}; is a quote left open?") from None
    columns = (pl.Series(name, cells[at::width], pl.String) for at, name in enumerate(names))
    return Chunk(pl.DataFrame(list(columns)), ends, faults, None), end


def _parquet_chunks(stream: Stream, stack: ExitStack) -> Iterator[Chunk]:
    path = stream.path
    if path is None:  # Parquet is read from its end
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "input.parquet"
        with path.open("wb") as copy:
            shutil.copyfileobj(stream.data, copy)
    scan = pl.scan_parquet(path.resolve(), glob=False)
    total = scan.select(pl.len()).collect().item()
    scan = _flat(scan)
    size = _chunk_rows(len(scan.collect_schema()))
    for start in range(0, total, size * 25):  # slices, because a streaming scan reads far ahead
        for frame in scan.slice(start, size * 25).collect().iter_slices(size):
            lines = range(start + 1, start + len(frame) + 1)
            start += len(frame)
            yield Chunk(frame, lines, {}, start / total)


def _flat(scan: pl.LazyFrame) -> pl.LazyFrame:
    """Name the members of structs and lists by dotted paths, as in JSON."""
    for _ in range(MAX_DEPTH):
        schema = scan.collect_schema()
        _check_width(len(schema))
        if not any(dtype.is_nested() for dtype in schema.dtypes()):
            return scan
        columns = []
        for place, (name, dtype) in enumerate(schema.items()):
            column = pl.nth(place)
            if isinstance(dtype, pl.Struct):
                members = [(f.name, column.struct[at]) for at, f in enumerate(dtype.fields)]
            elif dtype.is_nested():
                items = column.arr.to_list() if isinstance(dtype, pl.Array) else column
                length = scan.head(CHUNK_ROWS).select(items.list.len().max()).collect().item() or 0
                _check_width(length)
                members = [(str(i), items.list.get(i, null_on_oob=True)) for i in range(length)]
            else:
                columns.append(column)
                continue
            columns += [member.alias(f"{name}.{part}") for part, member in members]
        scan = scan.select(columns)
    raise InputError(f"the columns are nested more than {MAX_DEPTH} deep")
