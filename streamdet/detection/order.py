"""Puts each key's readings in order of event time, then assembles, resamples and gates them."""

import operator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.config.input import Condition, InputConfig
from streamdet.detection.keytable import NO_SLOT, KeyTable
from streamdet.detection.order_merge import Merger
from streamdet.detection.order_rows import READY, Packing, Settled
from streamdet.detection.order_sequence import Sequencer
from streamdet.detection.verdicts import Fate
from streamdet.errors import ConfigError
from streamdet.jit import loop
from streamdet.records.batch import Batch, Layout, word_code
from streamdet.records.values import TRUTH

_OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


class Ordered(NamedTuple):
    ready: Batch  # to be judged; a key's time decreases only where its clock proved wrong
    slots: NDArray[np.int32]  # [ready rows]
    aside: Batch  # settled without being judged
    fates: NDArray[np.uint8]  # [aside rows] a Fate


class Order:
    """Keeps all its state in columns of the key table, named `order.*`."""

    def __init__(self, table: KeyTable, settings: InputConfig, layout: Layout) -> None:
        self._table = table
        self._layout = layout
        self._packing = Packing(layout)
        self._stages: list[Sequencer | Merger] = []
        if layout.timed:
            self._stages.append(Sequencer(table, settings, self._packing))
        if layout.channels and (settings.metric or settings.resample):
            self._stages.append(Merger(table, settings, layout, self._packing))
        self._gate = _Gate(table, settings.condition, layout) if settings.condition else None

    def admit(self, batch: Batch, slots: NDArray[np.int32]) -> Ordered:
        """Take rows whose keys have slots, and release those that are due."""
        packed = self._packing.pack(batch)
        settled = Settled.of(packed)
        for stage in self._stages:
            settled = stage.admit(settled, slots)
        if np.array_equal(settled.rows, packed) and (settled.source == np.arange(len(batch))).all():
            return self._split(batch, slots, settled.fate)  # nothing moved
        rows = self._packing.unpack(settled.rows, batch.names, batch.key[settled.source])
        return self._split(rows, slots[settled.source], settled.fate)

    def flush(self, slots: NDArray[np.int32]) -> Ordered:
        """Release all that is held for these keys."""
        settled = Settled.of(self._packing.pack(Batch.empty(self._layout)))
        for stage in self._stages:
            settled = stage.admit(settled, slots).then(stage.flush(slots))
        settled = settled.take(np.argsort(settled.source, kind="stable"))
        used, key = np.unique(settled.source, return_inverse=True)
        names = [self._table.name(slot) for slot in slots[used].tolist()]
        rows = self._packing.unpack(settled.rows, names, key.astype(np.int32))
        return self._split(rows, slots[settled.source], settled.fate)

    def _split(self, rows: Batch, slots: NDArray[np.int32], fate: NDArray[np.uint8]) -> Ordered:
        if self._gate:
            self._gate.apply(rows, slots, fate)
        if not fate.any():
            return Ordered(rows, slots, rows[:0], fate[:0])
        ready = fate == READY
        return Ordered(rows[ready], slots[ready], rows[~ready], fate[~ready])


class Sorter:
    """An Order with a key table of its own, for rows that train a model."""

    def __init__(self, settings: InputConfig, layout: Layout, limit: int) -> None:
        self._table = KeyTable(limit)
        self._order = Order(self._table, settings, layout)

    def __call__(self, batch: Batch) -> Batch:
        """The rows that a Detector would now judge."""
        slots, _ = self._table.assign(batch)
        return self._order.admit(batch[slots != NO_SLOT], slots[slots != NO_SLOT]).ready


class _Gate:
    """The running condition. Where its field is missing, the key stays as it was."""

    def __init__(self, table: KeyTable, condition: Condition, layout: Layout) -> None:
        field, comparison, operand = condition
        if field not in layout.channels + layout.static:
            raise ConfigError(f"input.running needs `{field}`, which the model does not read")
        if field in layout.categorical:
            if comparison not in ("==", "!="):
                raise ConfigError(f"input.running: `{field}` holds words; use == or !=")
            operand = word_code(operand if isinstance(operand, str) else f"{operand:.15g}")
        elif isinstance(operand, str):
            if operand.lower() not in TRUTH:
                raise ConfigError(f"input.running: `{field}` holds numbers, not `{operand}`")
            operand = float(TRUTH[operand.lower()])
        self._in_channels = field in layout.channels
        self._place = (layout.channels if self._in_channels else layout.static).index(field)
        self._compare, self._operand = _OPERATORS[comparison], operand
        self._table = table
        table.add("order.off", (), np.bool_)

    def apply(self, rows: Batch, slots: NDArray[np.int32], fate: NDArray[np.uint8]) -> None:
        values = (rows.readings if self._in_channels else rows.static)[:, self._place]
        holds = self._compare(values, self._operand)
        _mark_off(slots, np.isnan(values), holds, self._table["order.off"], fate)


_OFF = int(Fate.OFF)


@loop
def _mark_off(
    slots: NDArray[np.int32],
    unknown: NDArray[np.bool_],
    holds: NDArray[np.bool_],
    off: NDArray[np.bool_],
    fate: NDArray[np.uint8],
) -> None:
    for row in range(len(slots)):
        if fate[row] == READY:
            if not unknown[row]:
                off[slots[row]] = not holds[row]
            if off[slots[row]]:
                fate[row] = _OFF
