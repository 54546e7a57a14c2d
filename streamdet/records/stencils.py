"""Reads JSON records of a shape that has been seen before, without parsing them again.

A producer writes the same text around each record's values. That text is the record's stencil:

    {"id":"pump-7","m":{"flow":21.5,"temp":null}}
    {"id":▒▒▒▒▒▒▒▒,"m":{"flow":▒▒▒▒,"temp":▒▒▒▒}}

Where each value belongs is found once, by parsing and flattening the stencil with its holes
numbered. A record that fits a stencil then gives just what parsing and flattening it would.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdet.jit import inlined, loop
from streamdet.records.flatten import Reading
from streamdet.records.limits import MAX_RECORD_BYTES
from streamdet.records.scalars import CONVERTED, DOUBTFUL, NOTHING, scalar
from streamdet.records.spans import Bounds, Bytes, Spans, equal

UNKNOWN = -1  # in place of a record's number of rows: it fits no stencil
NUMBER, ABSENT = -1, -2  # in place of a token

# Past any of these, the stencils are forgotten and learnt anew.
_STENCILS, _PIECES, _TEXT, _PLANNED = 256, 1 << 13, 1 << 17, 1 << 15

_NAME_OR_VALUE = re.compile(rb'("(?:[^"\\]|\\.)*")(?=\s*:)|"(?:[^"\\]|\\.)*"|[^\s,:\[\]{}"]+')

# A piece of text between two holes. Stencils that begin alike share their first pieces, in a tree
# whose root is piece 0. Only a stencil's last piece has rows.
_START, _SIZE, _CHILD, _SIBLING, _PLAN, _ROWS = range(6)


class _Tree(NamedTuple):
    pieces: NDArray[np.int32]  # [pieces, the constants above]
    text: Bytes
    plans: NDArray[np.int32]  # for each stencil, [rows, fields] the hole of each, from 1; or 0


class Cells(NamedTuple):
    """The fields of the records that fit a stencil."""

    sizes: NDArray[np.intp]  # [records] rows, or UNKNOWN
    numbers: NDArray[np.float64]  # [fields, rows] NaN where null or absent
    token: NDArray[np.int32]  # [fields, rows] index into `value_of`, or NUMBER or ABSENT
    value_of: NDArray[np.int32]  # [tokens] index into `values`
    values: list[Any]  # all but the plain numbers


class _Holes(NamedTuple):
    """Of the record at hand."""

    bounds: Bounds
    numbers: NDArray[np.float64]
    token: NDArray[np.int32]  # as in Cells; ABSENT until it is given one


class Stencils:
    def __init__(self, fields: Sequence[str], read: Callable[[bytes], list[Reading]]) -> None:
        """`read` parses and flattens a record."""
        self._fields, self._read = fields, read
        self._forget()

    def _forget(self) -> None:
        pieces = np.zeros((_PIECES, _ROWS + 1), np.int32)
        self._tree = _Tree(pieces, np.empty(_TEXT, np.uint8), np.empty(_PLANNED, np.int32))
        self._known: dict[tuple[int, bytes, bool], int] = {}  # by parent, text, and being last
        self._count = self._text = self._planned = self._most_holes = 0
        self._most_rows, self._rows_a_byte = 1, 0.0

    def learn(self, record: bytes, header: int) -> None:
        """Take the stencil of a readable record, whose JSON follows `header` bytes."""
        if len(record) > _TEXT:
            return
        holes = [found.span() for found in _NAME_OR_VALUE.finditer(record, header) if not found[1]]
        edges = [0, *(edge for hole in holes for edge in hole), len(record)]
        texts = [record[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True)]
        numbered = b"".join(b"%b%d" % (text, hole) for hole, text in enumerate(texts[:-1], 1))
        readings = self._read(numbered + texts[-1])
        plan = [reading.get(name, 0) for reading in readings for name in self._fields]
        movable = all(type(hole) is int for hole in plan)  # no field is made from others
        if movable and readings and len(texts) < _PIECES and len(plan) <= _PLANNED:
            self._add(texts, plan, len(readings))

    def _add(self, texts: list[bytes], plan: list[int], rows: int) -> None:
        size = sum(map(len, texts))
        if (
            self._count == _STENCILS
            or len(self._known) + len(texts) >= _PIECES
            or self._text + size > _TEXT
            or self._planned + len(plan) > _PLANNED
        ):
            self._forget()
        pieces, piece = self._tree.pieces, 0
        for place, text in enumerate(texts, 1):
            piece = self._piece(piece, text, place == len(texts))
        if not pieces[piece, _ROWS]:
            pieces[piece, [_PLAN, _ROWS]] = self._planned, rows
            self._tree.plans[self._planned : self._planned + len(plan)] = plan
            self._count, self._planned = self._count + 1, self._planned + len(plan)
            self._most_holes = max(self._most_holes, len(texts))
            self._most_rows = max(self._most_rows, rows)
            self._rows_a_byte = max(self._rows_a_byte, rows / (size + len(texts) - 1))

    def _piece(self, parent: int, text: bytes, last: bool) -> int:
        if (parent, text, last) not in self._known:
            pieces, start = self._tree.pieces, self._text
            piece = self._known[parent, text, last] = len(self._known) + 1
            self._text += len(text)
            self._tree.text[start : self._text] = np.frombuffer(text, np.uint8)
            pieces[piece, [_START, _SIZE, _SIBLING]] = start, len(text), pieces[parent, _CHILD]
            pieces[parent, _CHILD] = piece
        return self._known[parent, text, last]

    def read(self, records: Spans) -> Cells:
        size, most = records.size, self._most_holes
        rows = min(len(records) * self._most_rows, int(size * self._rows_a_byte) + 1)
        shape = len(self._fields), rows
        sizes = np.empty(len(records), np.intp)
        numbers, token = np.empty(shape), np.empty(shape, np.int32)
        tokens = np.empty((min(len(records) * most, size), 2), np.int64)
        holes = _Holes(np.empty((most, 2), np.int64), np.empty(most), np.empty(most, np.int32))
        rows, count = _read(
            self._tree, records.array, records.bounds, holes, sizes, numbers, token, tokens
        )
        distinct, index = Spans(records.data, tokens[:count]).condensed()
        try:
            values: list[Any] = msgspec.json.decode(b"[%b]" % distinct.joined(b","))
        except ValueError:  # a string is not valid: parsing each record will say which
            sizes[:], rows, values, index = UNKNOWN, 0, [], index[:0]
        return Cells(sizes, numbers[:, :rows], token[:, :rows], index, values)


@loop
def _read(
    tree: _Tree,
    data: Bytes,
    records: Bounds,
    holes: _Holes,
    sizes: NDArray[np.intp],
    numbers: NDArray[np.float64],
    token: NDArray[np.int32],
    tokens: Bounds,
) -> tuple[int, int]:
    """Returns the numbers of rows and of tokens."""
    row = count = 0
    for record in range(len(records)):
        last, count = _fit(tree, data, records[record, 0], records[record, 1], holes, tokens, count)
        sizes[record], planned = tree.pieces[last, _ROWS] or UNKNOWN, tree.pieces[last, _PLAN]
        for _ in range(sizes[record]):
            for field in range(len(numbers)):
                hole = tree.plans[planned + field] - 1
                if hole < 0:
                    numbers[field, row], token[field, row] = np.nan, ABSENT
                    continue
                if holes.token[hole] == ABSENT:
                    count = _keep(holes, hole, tokens, count)
                numbers[field, row], token[field, row] = holes.numbers[hole], holes.token[hole]
            row, planned = row + 1, planned + len(numbers)
    return row, count


@inlined
def _fit(
    tree: _Tree, data: Bytes, at: int, stop: int, holes: _Holes, tokens: Bounds, count: int
) -> tuple[int, int]:
    """The last piece of the stencil that a record fits, or 0, and the number of tokens."""
    pieces, hole = tree.pieces, 0
    piece = pieces[0, _CHILD] if stop - at <= MAX_RECORD_BYTES else 0
    while piece:
        after = at + pieces[piece, _SIZE]
        if after <= stop and equal(data, at, tree.text, pieces[piece, _START], after - at):
            if pieces[piece, _ROWS]:
                if after == stop:
                    break
            else:
                kind, end, holes.numbers[hole] = scalar(data, after, stop)
                if kind != NOTHING:
                    holes.bounds[hole, 0], holes.bounds[hole, 1] = after, end
                    holes.token[hole] = NUMBER if kind == CONVERTED else ABSENT
                    if kind == DOUBTFUL:  # wanted or not, it must be checked
                        count = _keep(holes, hole, tokens, count)
                    at, hole, piece = end, hole + 1, pieces[piece, _CHILD]
                    continue
        piece = pieces[piece, _SIBLING]
    return piece, count


@inlined
def _keep(holes: _Holes, hole: int, tokens: Bounds, count: int) -> int:
    tokens[count, 0], tokens[count, 1] = holes.bounds[hole, 0], holes.bounds[hole, 1]
    holes.token[hole] = count
    return count + 1
