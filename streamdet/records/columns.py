"""Named columns to a Batch: the last step of every reader."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.config.input import InputConfig
from streamdet.records import values
from streamdet.records.batch import NO_TIME, Batch, Layout
from streamdet.records.decoded import quote
from streamdet.records.limits import MAX_NAME_BYTES
from streamdet.records.register import Register
from streamdet.records.times import TimeParser
from streamdet.records.values import Column

Faults = dict[int, str]
"""Why rows cannot be used, by row."""


class Built(NamedTuple):
    batch: Batch  # every row, those with faults too
    faults: Faults
    masked: NDArray[np.intp]  # [rows] missing values


class Builder:
    def __init__(
        self,
        settings: InputConfig,
        layout: Layout,
        register: Register | None,
        times: TimeParser | None = None,
    ) -> None:
        self._settings = settings
        self._layout = layout
        self._register = register
        self._times = times or TimeParser(settings.time_format, settings.timezone)
        measured = (settings.metric, settings.value_field) if settings.metric else layout.channels
        named = (settings.key, settings.time, *measured, *layout.static)
        self.fields = list(dict.fromkeys(name for name in named if name))

    def build(
        self,
        columns: Mapping[str, Column],
        keys: tuple[list[str], NDArray[np.int32]],
        times: NDArray[np.int64],
        offsets: NDArray[np.int64],
    ) -> Built:
        """`columns` holds `fields`. `keys` and `times` serve where the settings name no field."""
        settings, layout = self._settings, self._layout
        faults: Faults = {}
        words: dict[float, str] = {}
        names, key = values.labels(columns[settings.key]) if settings.key else keys
        self._check_keys(names, key, faults)
        if settings.time:
            times = self._times(columns[settings.time])
        self._check_times(times, columns.get(settings.time or ""), faults)

        readings = np.full((len(key), len(layout.channels)), np.nan)
        static = np.empty((len(key), len(layout.static)))
        if settings.metric:
            expected = self._spread(columns, settings.metric, readings, faults, words)
        else:
            expected = np.full(len(key), len(layout.channels))
            for place, name in enumerate(layout.channels):
                readings[:, place] = self._read(name, columns[name], faults, words)
        for place, name in enumerate(layout.static):
            static[:, place] = self._read(name, columns[name], faults, words)
        if self._register:
            static = np.where(
                np.isnan(static), self._register.rows(names, layout, words)[key], static
            )

        masked = expected + len(layout.static)
        for matrix in (readings, static):
            finite = np.isfinite(matrix)
            if finite.all():
                masked -= matrix.shape[1]
            else:
                matrix[~finite] = np.nan
                masked -= finite.sum(axis=1)
        return Built(Batch(names, key, times, readings, static, offsets, words), faults, masked)

    def _read(
        self, name: str, column: Column, faults: Faults, words: dict[float, str]
    ) -> NDArray[np.float64]:
        if name in self._layout.categorical:
            return values.codes(column, words)
        numbers, wrong = values.numbers(column, self._settings.decimal)
        for row in wrong.tolist():
            faults.setdefault(row, f"{quote(name)} is not a number: {quote(column[row])}")
        return numbers

    def _spread(
        self,
        columns: Mapping[str, Column],
        metric_field: str,
        readings: NDArray[np.float64],
        faults: Faults,
        words: dict[float, str],
    ) -> NDArray[np.intp]:
        """Put each narrow record's value under its channel. Returns 1 where there is one."""
        metrics, metric = values.labels(columns[metric_field])
        places = {name: place for place, name in enumerate(self._layout.channels)}
        place = np.array([places.get(name, -1) for name in metrics], np.intp)[metric]
        if "" in metrics:
            for row in np.flatnonzero(metric == metrics.index("")).tolist():
                faults.setdefault(row, f"{quote(metric_field)} (input.metric) is missing")
        column = columns[self._settings.value_field]
        worded = np.array([name in self._layout.categorical for name in metrics], bool)[metric]
        numbers, wrong = values.numbers(column, self._settings.decimal)
        for row in wrong[(place[wrong] >= 0) & ~worded[wrong]].tolist():
            name = quote(metrics[metric[row]])
            faults.setdefault(row, f"{name} is not a number: {quote(column[row])}")
        if worded.any():
            numbers = numbers.copy()
            numbers[worded] = values.codes(values.text(column).filter(worded), words)
        rows = np.flatnonzero(place >= 0)
        readings[rows, place[rows]] = numbers[rows]
        return (place >= 0).astype(np.intp)

    def _check_keys(self, names: list[str], key: NDArray[np.int32], faults: Faults) -> None:
        field = self._settings.key
        reasons = {}
        if field and "" in names:
            reasons[names.index("")] = f"{quote(field)} (input.key) is missing"
        if max(map(len, names), default=0) * 4 > MAX_NAME_BYTES:
            for index, name in enumerate(names):
                if len(name.encode()) > MAX_NAME_BYTES:
                    reasons[index] = f"the key is longer than {MAX_NAME_BYTES} bytes"
        if reasons:
            for row in np.flatnonzero(np.isin(key, list(reasons))).tolist():
                faults[row] = reasons[key[row]]

    def _check_times(self, times: NDArray[np.int64], column: Column | None, faults: Faults) -> None:
        name = quote(self._settings.time)
        for row in np.flatnonzero(times == NO_TIME).tolist():
            if column is None:
                reason = "the record has no usable timestamp (input.time can name a field)"
            elif not (cell := values.spell(column[row])):
                reason = f"{name} (input.time) is missing"
            else:
                reason = f"{name} is not a time (see input.time_format): {quote(cell)}"
            faults.setdefault(row, reason)
