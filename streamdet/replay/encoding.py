"""A Batch back to fields, in the form that the same settings read."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamdet.config.input import InputConfig
from streamdet.records import values
from streamdet.records.batch import Batch, Layout
from streamdet.records.times import EXCEL_EPOCH, UNIT_NS

KEY, TIME = "sensor", "ts"  # where the settings name no field


def to_frame(batch: Batch, layout: Layout, settings: InputConfig) -> tuple[pl.DataFrame, Batch]:
    """A row for each record, and the batch's row behind each."""
    if settings.metric:
        rows, channel = np.nonzero(~np.isnan(batch.readings))
        batch = batch[rows]
        measured = batch.readings[np.arange(len(rows)), channel]
        worded = np.array([name in layout.categorical for name in layout.channels])[channel]
        value = pl.Series(measured)
        if worded.any():
            value = _words(measured, batch).zip_with(pl.Series(worded), values.text(value))
        metric = pl.Series(layout.channels).gather(channel)
        fields = {settings.metric: metric, settings.value_field: value}
    else:
        fields = _fields(layout.channels, batch.readings, layout, batch)
    fields |= _fields(layout.static, batch.static, layout, batch)
    leading = {}
    if settings.key or any(batch.names):
        leading[settings.key or KEY] = pl.Series(batch.names, dtype=pl.String).gather(batch.key)
    if layout.timed:
        leading[settings.time or TIME] = _times(batch.time, settings)
    return pl.DataFrame(leading | fields), batch


def to_json(frame: pl.DataFrame) -> list[bytes]:
    return frame.write_ndjson().encode().splitlines()


def _fields(
    names: tuple[str, ...], matrix: NDArray[np.float64], layout: Layout, batch: Batch
) -> dict[str, pl.Series]:
    return {
        name: _words(column, batch)
        if name in layout.categorical
        else pl.Series(column, nan_to_null=True)
        for name, column in zip(names, matrix.T.copy(), strict=True)
    }


def _words(codes: NDArray[np.float64], batch: Batch) -> pl.Series:
    return pl.Series(list(map(batch.words.get, codes.tolist())), dtype=pl.String)


def _times(times: NDArray[np.int64], settings: InputConfig) -> pl.Series:
    form = settings.time_format
    if form in UNIT_NS:
        whole = not (times % UNIT_NS[form]).any()
        return pl.Series(times // UNIT_NS[form] if whole else times / UNIT_NS[form])
    moments = pl.Series(times).cast(pl.Datetime("ns", "UTC"))
    if form == "auto":
        return moments.dt.to_string("%FT%T%.fZ")
    local = moments.dt.convert_time_zone(settings.timezone)
    if form == "excel":
        return local.dt.replace_time_zone(None).to_physical() / (86400 * 1e9) + EXCEL_EPOCH
    return local.dt.to_string(form.replace(".%f", "%.f"))
