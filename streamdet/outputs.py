"""The files that a backtest writes: scores in input order, and alerts."""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import IO

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.detection.alerts import Alert
from streamdet.detection.verdicts import FATE_NAMES, Verdicts
from streamdet.errors import InputError, StreamdetError

_ROW = np.dtype(
    [
        ("fate", np.uint8),  # a Fate plus 1; 0 for a row that could not be read
        ("key", np.int32),
        ("time", np.int64),
        ("score", np.float32),
        ("threshold", np.float32),
        ("anomalous", np.uint8),
        ("opened", np.uint8),
    ]
)
_FATES = pl.Series(["rejected", *FATE_NAMES])
_CHUNK = 1 << 14


@contextmanager
def open_output(path: Path, spared: Iterable[Path | None] = ()) -> Iterator[IO[bytes]]:
    """`-` is standard output. Refuses to write over a file in `spared`."""
    if str(path) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    refuse_overwriting(path, spared)
    try:
        file = path.open("wb")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StreamdetError(f"cannot write {path}: {error.strerror or error}") from None


def refuse_overwriting(path: Path, spared: Iterable[Path | None]) -> None:
    for other in spared:
        if other and path.is_file() and other.is_file() and path.samefile(other):
            raise InputError(f"{path} is in use by this command: choose another name to write to")


def as_text(cells: pl.Series) -> pl.Series:
    """Cells that a spreadsheet would run as formulas get a leading apostrophe."""
    risky = cells.str.contains(r"^[=+\-@\t\r]") & ~cells.str.contains(r"^[+-]?[\d.]+$")
    return ("'" + cells).zip_with(risky, cells)


def write_alerts(alerts: list[Alert], file: IO[bytes]) -> None:
    file.write(msgspec.json.Encoder().encode_lines(alerts))


class Scores:
    """Collects verdicts by row. They wait on disk, as a row may be settled long after the next."""

    def __init__(self) -> None:
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115  (`close` closes it)
        self._keys = {"": 0}

    def add(self, verdicts: Verdicts) -> None:
        rows = verdicts.rows
        if not len(rows):
            return
        used, key = np.unique(rows.key, return_inverse=True)
        numbers = [self._keys.setdefault(rows.names[i], len(self._keys)) for i in used.tolist()]
        records = np.empty(len(rows), _ROW)
        records["fate"], records["time"] = verdicts.fate + 1, rows.time
        records["key"] = np.array(numbers)[key]
        for name in _ROW.names[3:]:  # type: ignore[index]
            records[name] = getattr(verdicts, name)
        order = np.argsort(rows.offset, kind="stable")
        offsets, records = rows.offset[order], records[order]
        cuts = [0, *(np.flatnonzero(np.diff(offsets) > 256) + 1).tolist(), len(rows)]
        for start, stop in pairwise(cuts):
            first = int(offsets[start])
            stretch = self._read(first, int(offsets[stop - 1]) + 1 - first)
            stretch[offsets[start:stop] - first] = records[start:stop]
            self._spool.seek(first * _ROW.itemsize)
            self._spool.write(stretch.data)

    def write(self, file: IO[bytes], count: int) -> None:
        """A CSV of `count` rows."""
        keys = as_text(pl.Series(list(self._keys))).scatter(0, None)
        for first in range(0, max(count, 1), _CHUNK):
            records = self._read(first, min(_CHUNK, count - first))
            column = {name: pl.Series(records[name].copy()) for name in _ROW.fields or ()}
            unread = column["fate"] == 0
            frame = pl.DataFrame(
                {
                    "row": np.arange(first, first + len(records)),
                    "key": keys.gather(column["key"]),
                    "time": (column["time"] // 10**6).set(unread, None).cast(pl.Datetime("ms")),
                    "score": column["score"].set(unread, None).fill_nan(None),
                    "threshold": column["threshold"].set(unread, None).fill_nan(None),
                    "anomalous": column["anomalous"],
                    "opened": column["opened"],
                    "fate": _FATES.gather(column["fate"]),
                }
            )
            text = frame.write_csv(include_header=not first, datetime_format="%FT%T%.3fZ")
            file.write(text.encode())

    def close(self) -> None:
        self._spool.close()

    def _read(self, first: int, count: int) -> NDArray[np.void]:
        records = np.zeros(count, _ROW)
        self._spool.seek(first * _ROW.itemsize)
        self._spool.readinto(records.data)
        return records
