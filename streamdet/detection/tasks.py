"""What each network is trained to do: its shape, and how examples are drawn from the rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamdet.config import Config
from streamdet.detection import state as s
from streamdet.detection import static
from streamdet.detection.columns import Columns
from streamdet.detection.judge import SETTLING
from streamdet.detection.keytable import KeyTable
from streamdet.detection.pipeline import target_offset
from streamdet.detection.state import Doubles, Floats, State
from streamdet.detection.windows import NETWORK_LIMIT, STATISTICS, observe
from streamdet.errors import InputError
from streamdet.models.fitting import Examples
from streamdet.models.networks import Aligned, DenseAutoencoder, EncoderDecoder, Forecaster, Module
from streamdet.records.batch import Batch
from streamdet.storage import Arrays

HELD_OUT = 0.25  # the last part of each key's rows, which the fit does not see
MOST_VALUES = 1_000_000  # rows times columns that the networks are fitted on
MOST_STATIC_RECORDS = 2048
FORECAST_STEPS = 32  # of each training sequence


@dataclass
class Task:
    build: Callable[[], Module]
    examples: Examples
    batch: int = 64
    trim: float = 0.1
    effort: int = 1  # times `training.steps`


def sequence_tasks(batch: Batch, columns: Columns, config: Config) -> dict[str, Task]:
    settings, width = config.model, len(columns)
    window, hidden = settings.window, settings.hidden
    span = window + target_offset(settings.mode, window)
    counts = np.bincount(batch.key)
    batch = batch[counts[batch.key] > max(span, FORECAST_STEPS, SETTLING)]
    batch = batch[: max(MOST_VALUES // width, 10 * span)]
    x = columns.encode(batch.readings)
    table = KeyTable(len(batch.names))
    s.add_state(table, s.Shape(width, 0, 0, 1, 0, False))
    slots, keys = table.assign(batch)
    for slot in keys:
        table["units"][slot, s.LEVEL], table["units"][slot, s.SCALE] = _level_and_scale(
            x[slots == slot]
        )
    seen = observe(State.of(table), slots, batch.time, x, len(x) + 1)
    z, statistics = (
        seen.z.clip(-NETWORK_LIMIT, NETWORK_LIMIT),
        seen.statistics.reshape(len(x), STATISTICS * width),
    )
    window_ends = np.flatnonzero(seen.unbroken >= span - 1)
    forecast_ends = np.flatnonzero(seen.unbroken >= FORECAST_STEPS)
    if not (len(window_ends) and len(forecast_ends)):
        need = round((max(span, FORECAST_STEPS) + 1) / (1 - HELD_OUT))
        raise InputError(
            f"too few rows to train on: some key needs more than {need} in a row, and the most is "
            f"{round(counts.max() / (1 - HELD_OUT))}. Give more rows or a smaller model.window; "
            "for records that form no sequence, list their fields in input.static"
        )
    settled = np.flatnonzero(seen.age >= SETTLING)

    def windows(random: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        rows = random.choice(window_ends, count)[:, None] + np.arange(1 - span, 1)
        return np.nan_to_num(z[rows[:, :window]]), z[rows[:, -window:]]

    def sequences(random: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        rows = random.choice(forecast_ends, count)[:, None] + np.arange(-FORECAST_STEPS, 0)
        return seen.held[rows], z[rows + 1]

    def window_network() -> Module:
        if settings.architecture == "aligned":
            return Aligned(width, hidden, window)
        return EncoderDecoder(width, hidden, window, backwards=settings.mode == "restore")

    return {
        "window": Task(window_network, windows, batch=16, effort=2),
        "forecaster": Task(lambda: Forecaster(width, hidden), sequences, batch=32),
        "dense": _autoencoder_task(statistics[settled], trim=0.1),
    }


def _level_and_scale(x: Doubles) -> tuple[Doubles, Doubles]:
    """Each column's mean and deviation, with the wildest hundredth at each end drawn in."""
    x = np.where(np.isnan(x).all(axis=0), 0, x)
    low, middle, high = np.nanquantile(x, [0.01, 0.5, 0.99], axis=0, method="nearest")
    tame = np.where(low < high, x.clip(low, high), x) - middle
    size = np.nanmax(np.abs(tame), axis=0)
    unit = tame / np.where(size > 0, size, 1)  # squares of huge readings would overflow
    return middle + np.nanmean(unit, axis=0) * size, np.nanstd(unit, axis=0) * size


def static_task(x: Doubles, tables: Arrays, seed: int, alone: bool) -> Task:
    """Fills in the tables too. Beside channels, static fields describe assets: none is a fault."""
    known = np.where(np.isnan(x).all(axis=0), 0, x)
    level = np.nanmedian(known, axis=0)
    scale = 1.25 * np.nanmean(np.abs(known - level), axis=0)
    tables["static_level"] = level
    tables["static_scale"] = np.where(scale > 0, scale, np.where(level, np.abs(level), 1) / 10)
    random = np.random.default_rng(seed)
    z = np.nan_to_num(static.standardise(tables, random.permutation(x)[:MOST_STATIC_RECORDS]))
    z = static.peel(z) if alone else z
    tables["static_bank"] = random.choice(z, static.BANK, replace=len(z) < static.BANK)
    return _autoencoder_task(z, trim=0.0)


def _autoencoder_task(features: Floats, trim: float) -> Task:
    def examples(random: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        rows = features[random.integers(len(features), size=count)]
        return rows, rows

    width = features.shape[1]
    return Task(lambda: DenseAutoencoder([width, 32, 16, 32, width]), examples, trim=trim)
