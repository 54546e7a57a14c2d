"""Fields to the numeric columns that the networks see: words become one-hot columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.records.batch import Batch, Layout, word_code

MAX_WORDS = 32  # of one field; rarer words share the column of unknown words


class Columns:
    """A number takes one column. A word takes one for each known word, and one for any other."""

    def __init__(self, fields: Sequence[str], vocabulary: Mapping[str, list[str]]) -> None:
        self.fields = fields
        self._codes = {
            index: np.array([*map(word_code, vocabulary[name]), np.nan])
            for index, name in enumerate(fields)
            if name in vocabulary
        }
        widths = [len(self._codes.get(index, [0])) for index in range(len(fields))]
        self.field = np.repeat(np.arange(len(fields)), widths)  # [columns] whose column it is
        self.is_word = np.isin(self.field, list(self._codes))  # [columns]

    def __len__(self) -> int:
        return len(self.field)

    def encode(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """[rows, fields] to [rows, columns]."""
        columns = np.ascontiguousarray(values[:, self.field] if self._codes else values)
        for index, codes in self._codes.items():
            hot = values[:, index, None] == codes
            hot[:, -1] = ~hot.any(axis=1)
            columns[:, self.field == index] = np.where(
                np.isnan(values[:, index, None]), np.nan, hot
            )
        return columns

    def decode(self, columns: NDArray[np.float64]) -> NDArray[np.float64]:
        """[rows, columns] to [rows, fields], taking the likeliest known word."""
        if not self._codes:
            return columns
        values = self.firsts(columns)
        for index, codes in self._codes.items():
            if len(codes) > 1:
                likeliest = codes[columns[:, self.field == index][:, :-1].argmax(axis=1)]
                values[:, index] = np.where(np.isnan(values[:, index]), np.nan, likeliest)
        return values

    def firsts(self, columns: NDArray[Any]) -> NDArray[Any]:
        """[rows, columns] to [rows, fields], taking each field's first column."""
        if not self._codes:
            return columns
        return columns.take(np.searchsorted(self.field, np.arange(len(self.fields))), axis=1)


def learn_vocabulary(layout: Layout, batch: Batch) -> dict[str, list[str]]:
    """The commonest words of each categorical field."""
    vocabulary = {}
    values = np.hstack([batch.readings, batch.static])
    for name, column in zip(layout.channels + layout.static, values.T, strict=True):
        if name in layout.categorical:
            codes, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            commonest = codes[np.argsort(-counts, kind="stable")[:MAX_WORDS]]
            vocabulary[name] = sorted(batch.words[code] for code in commonest.tolist())
    return vocabulary
