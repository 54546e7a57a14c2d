"""Static fields by key, from a table such as an asset register."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.config.input import InputConfig
from streamdet.errors import InputError
from streamdet.records import values
from streamdet.records.batch import Layout
from streamdet.records.decoded import quote
from streamdet.records.names import match
from streamdet.records.streams import blaming, open_stream
from streamdet.records.tables import open_table


class Register:
    """The key's column is the one that `input.key` names, or else the first."""

    def __init__(self, path: Path, settings: InputConfig) -> None:
        self._path = path
        wanted = InputConfig(static=settings.static, encoding=settings.encoding)
        wanted = wanted.model_copy(update={"decimal": settings.decimal})
        with ExitStack() as stack, blaming(str(path)):
            table = open_table(open_stream(path, stack), wanted, stack)
            chunks = list(table.chunks)
            for chunk in chunks:
                for row, reason in chunk.faults.items():
                    raise InputError(f"line {chunk.lines[row]}: {reason}")
            frame = pl.concat(chunk.frame for chunk in chunks)
            key = match(settings.key or "", frame.columns) or frame.columns[0]
            keys = values.text(frame[key]).str.strip_chars()
            if keys.is_duplicated().any():
                raise InputError(
                    f"the key {quote(keys.filter(keys.is_duplicated())[0])} is there twice"
                )
        self.decimal = table.decimal
        self._row = {name: row for row, name in enumerate(keys)}
        found = {name: match(name, frame.columns) for name in settings.static}
        self.columns = {name: frame[column] for name, column in found.items() if column}
        self._converted: tuple[Layout, NDArray[np.float64], dict[float, str]] | None = None

    @classmethod
    def of(cls, settings: InputConfig) -> Self | None:
        return cls(settings.static_table, settings) if settings.static_table else None

    def rows(
        self, keys: Sequence[str], layout: Layout, words: dict[float, str]
    ) -> NDArray[np.float64]:
        """[keys, static fields], NaN where the table has nothing. Its words join `words`."""
        if not self._converted or self._converted[0] != layout:
            self._converted = self._convert(layout)
        _, matrix, known = self._converted
        found = matrix[[self._row.get(key, -1) for key in keys]]
        worded = found[:, [name in layout.categorical for name in layout.static]]
        words.update((code, known[code]) for code in np.unique(worded).tolist() if code in known)
        return found

    def _convert(self, layout: Layout) -> tuple[Layout, NDArray[np.float64], dict[float, str]]:
        matrix = np.full((len(self._row) + 1, len(layout.static)), np.nan)  # last: unknown keys
        words: dict[float, str] = {}
        for place, name in enumerate(layout.static):
            if (column := self.columns.get(name)) is None:
                continue
            if name in layout.categorical:
                matrix[:-1, place] = values.codes(column, words)
                continue
            matrix[:-1, place], wrong = values.numbers(column, self.decimal)
            if len(wrong):
                cell = quote(column[int(wrong[0])])
                raise InputError(f"{self._path}: {quote(name)} is not a number: {cell}")
        return layout, matrix, words
