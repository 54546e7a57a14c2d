"""Opens a file or standard input, gzipped or not, and tells what it holds."""

import gzip
import io
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import polars as pl

from streamdet.errors import InputError

_HEAD = 4096
_UNREAD = {
    b"PK\x03\x04": "a ZIP archive or a workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"Obj\x01": "an Avro container",
}


@dataclass
class Stream:
    name: str
    kind: Literal["csv", "jsonl", "parquet"]
    data: IO[bytes]  # uncompressed
    path: Path | None  # of a plain file, which can be read at any place
    raw: IO[bytes]
    size: int  # of `raw`; 0 for a pipe

    @property
    def fraction(self) -> float | None:
        return self.raw.tell() / self.size if self.size else None


class _Rejoined(io.RawIOBase):
    """A stream whose first bytes were read to see what it is."""

    def __init__(self, head: bytes, rest: IO[bytes] | gzip.GzipFile) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn what reading can raise into an InputError that names the file."""
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{name} is not in the expected encoding: save it as UTF-8, "
            "or set input.encoding (such as cp1252 or utf-16)"
        ) from None
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"cannot read {name}: {reason}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def open_stream(source: Path | str, stack: ExitStack) -> Stream:
    """`-` is standard input. `stack` closes what is opened."""
    piped = str(source) == "-"
    raw = sys.stdin.buffer if piped else stack.enter_context(open(source, "rb"))  # noqa: SIM115
    status = None if piped else os.fstat(raw.fileno())
    size = status.st_size if status and stat.S_ISREG(status.st_mode) else 0
    path = Path(source) if size else None
    head = raw.read(_HEAD)
    data = io.BufferedReader(_Rejoined(head, raw), 1 << 16)
    if head.startswith(b"\x1f\x8b"):
        unzipped, path = gzip.GzipFile(fileobj=data), None
        head = unzipped.read(_HEAD)
        data = io.BufferedReader(_Rejoined(head, unzipped), 1 << 16)
    for magic, what in _UNREAD.items():
        if head.startswith(magic):
            raise InputError(f"this is {what}; use CSV, JSON Lines or Parquet, gzipped or not")
    kind: Literal["csv", "jsonl", "parquet"] = "csv"
    if head.startswith(b"PAR1") and b"\0" in head:
        kind = "parquet"
    elif {".jsonl", ".ndjson"} & set(Path(source).suffixes) or (
        head.removeprefix(b"\xef\xbb\xbf").lstrip(b" \t\r\n[").startswith(b"{")
    ):
        kind = "jsonl"
    return Stream(display_name(source), kind, data, path, raw, size)


def display_name(source: Path | str) -> str:
    return "standard input" if str(source) == "-" else str(source)
