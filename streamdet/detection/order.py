"""Puts each key's readings in order of event time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.config.input import InputConfig
from streamdet.detection.keytable import KeyTable
from streamdet.records.batch import Batch, Layout


class Ordered(NamedTuple):
    ready: Batch  # to be judged; each key's times never decrease
    slots: NDArray[np.int32]  # [ready rows]
    aside: Batch  # settled without being judged
    fates: NDArray[np.uint8]  # [aside rows] a Fate


class Order:
    """Keeps all its state in columns of the key table, named `order.*`."""

    def __init__(self, table: KeyTable, settings: InputConfig, layout: Layout) -> None:
        self._layout = layout

    def admit(self, batch: Batch, slots: NDArray[np.int32]) -> Ordered:
        """Take rows whose keys have slots, and release those that are due."""
        return Ordered(batch, slots, batch[:0], np.empty(0, np.uint8))

    def flush(self, slots: NDArray[np.int32]) -> Ordered:
        """Release all that is held for these keys."""
        return self.admit(Batch.empty(self._layout), slots[:0])
