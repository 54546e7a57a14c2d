"""Matching the names in a config with those in the data."""

import difflib
import re
import unicodedata
from collections.abc import Collection

from streamdet.errors import InputError
from streamdet.records.decoded import quote


def fold(name: str) -> str:
    """`Flow Rate`, `flow_rate` and `flowRate` are the same column."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name)).casefold()


def match(name: str, columns: Collection[str]) -> str | None:
    """The column of that name, or else the only one that differs just in case and spacing."""
    if name in columns:
        return name
    folded = fold(name)
    alike = [column for column in columns if fold(column) == folded]
    return alike[0] if len(alike) == 1 else None


def listing(names: Collection[str], most: int = 12) -> str:
    shown = [name if name.isprintable() and len(name) <= 60 else quote(name) for name in names]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def not_found(name: str, wanted_by: str, columns: Collection[str]) -> InputError:
    close = [column for column in columns if fold(column.rpartition(".")[2]) == fold(name)]
    close = close or difflib.get_close_matches(name, columns, n=1)
    hint = f"Did you mean {quote(close[0])}? " if close else ""
    return InputError(
        f"{wanted_by} needs {quote(name)}, which is not there. {hint}Found: {listing(columns)}"
    )
