"""Finds a CSV's separator and header among title rows, blank rows and units."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from streamdet.config.input import InputConfig
from streamdet.errors import InputError
from streamdet.records.names import fold
from streamdet.records.values import MISSING

HEAD_LINES = 1200
_SEPARATORS = "\t;|,"
_VALUE = re.compile(r"[+\-\u2212]?[.,]?\d[\d\s.,:/'+\-TZeE]*(?:[AP]M|UTC)?|true|false", re.I)
_UNIT = re.compile(r"[\[(].*[\])]|.*[°%/].*|units?|[kmM]?(?:[ACFKVWgms]|Pa|Hz|bar|rpm|psi)|-|")


class Dialect(NamedTuple):
    separator: str
    header: list[str]
    skip: int  # lines before the first row of data


class _Row(NamedTuple):
    cells: list[str]
    end: int  # lines up to its end


def find_dialect(lines: Sequence[str], settings: InputConfig) -> Dialect:
    if not any(map(str.strip, lines)):
        raise InputError("the file is empty")
    if "\0" in lines[0]:
        raise UnicodeError
    named = (settings.key, settings.time, settings.metric, *(settings.channels or ()))
    known = {fold(name) for name in (*named, *settings.static) if name}
    best, found = (0, 0), None
    for separator in settings.separator or _SEPARATORS:
        rows = _split(lines[(settings.header_line or 1) - 1 :], separator)
        if not rows:
            continue
        width, count = Counter(len(row.cells) for row in rows[len(rows) // 2 :]).most_common(1)[0]
        places = (0, 0) if settings.header_line else _find_header(rows, width, known)
        if places is None:
            continue
        header = rows[places[0]].cells
        split = len(header) > 1 and width > 1
        merit = (split, count if split else 0)
        if found is None or merit > best:
            skip = rows[places[1]].end + (settings.header_line or 1) - 1
            best, found = merit, Dialect(separator, header, skip)
    if found is None:
        raise InputError("no line names the columns: add a header, or set input.header_line")
    return found


def _split(lines: Sequence[str], separator: str) -> list[_Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):  # reading the file will name the line
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(_Row(stripped, reader.line_num))
    return rows


def _find_header(
    rows: Sequence[_Row], width: int, known: Collection[str]
) -> tuple[int, int] | None:
    """The header's place among the rows, and that of the last row before the data."""
    tail = [row.cells for row in rows[len(rows) // 2 :][-50:] if len(row.cells) == width]
    typed = [
        place
        for place in range(width)
        if sum(bool(_VALUE.fullmatch(cells[place])) for cells in tail) * 2 > len(tail)
    ]
    fullest = max(sum(map(bool, cells)) for cells in tail)
    best, header = (0, 0, 0), None
    for place, (cells, _) in enumerate(rows):
        if sum(map(bool, cells)) < max(fullest - 1, min(fullest, 2)):
            continue
        under = [cells[column] for column in typed if column < len(cells)]
        values = sum(bool(_VALUE.fullmatch(cell)) for cell in under)
        words = sum(cell.lower() not in MISSING for cell in under) - values
        merit = (sum(fold(cell) in known for cell in cells), words, sum(map(bool, cells)))
        if not typed:  # words throughout: only a name from the config tells a header from data
            if header is None or merit[0] > best[0]:
                best, header = merit, place
        elif header is not None and place == header + 1 and not values and _are_units(under):
            return header, place
        elif (words or merit[0]) and merit >= best:
            best, header = merit, place
        elif (values == len(typed) and header is not None) or (header is None and place > 100):
            break
    return None if header is None else (header, header)


def _are_units(cells: Sequence[str]) -> bool:
    units = [bool(_UNIT.fullmatch(cell)) for cell in cells if cell.lower() not in MISSING]
    return bool(units) and sum(units) * 2 >= len(units)
