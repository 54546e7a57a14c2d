"""A sample of rows to a model: fit the networks on the first part, calibrate on the rest."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdet.config import Config
from streamdet.config.detection import auto_budget
from streamdet.detection import state as s
from streamdet.detection import static
from streamdet.detection.calendar import DAY
from streamdet.detection.calibration import calibrate, uncalibrated
from streamdet.detection.columns import Columns, learn_vocabulary
from streamdet.detection.judge import SETTLING
from streamdet.detection.keytable import KeyTable
from streamdet.detection.pipeline import target_offset
from streamdet.detection.sample import Sample
from streamdet.detection.state import Doubles, Floats, State
from streamdet.detection.windows import NETWORK_LIMIT, STATISTICS, observe
from streamdet.errors import InputError
from streamdet.models.device import resolve_device
from streamdet.models.executor import Network
from streamdet.models.executors import make_executor
from streamdet.models.fitting import Examples, Recipe, fit
from streamdet.models.model import Facts, Model
from streamdet.models.networks import Aligned, DenseAutoencoder, EncoderDecoder, Forecaster, Module
from streamdet.records.batch import Batch
from streamdet.storage import Arrays

Progress = Callable[[str, float], None]  # what is being done, and the share of the whole done

HELD_OUT = 0.25  # the last part of each key's rows, which the fit does not see
FEWEST_RECORDS = 20
MOST_VALUES = 1_000_000  # rows times columns that the networks are fitted on
MOST_STATIC_RECORDS = 2048
FORECAST_STEPS = 32  # of each training sequence
REG = 4.0  # times the normal variance. At 1, weighting costs more than it gains on clean data.


@dataclass
class _Task:
    build: Callable[[], Module]
    examples: Examples
    batch: int = 64
    trim: float = 0.1
    effort: int = 1  # times `training.steps`


def train(sample: Sample, config: Config, progress: Progress | None = None) -> Model:
    """The same sample and settings give the same model, on one kind of machine."""
    report = progress or (lambda what, done: None)
    layout, settings, batch = sample.layout, config.model, _by_key(sample.batch)
    vocabulary = learn_vocabulary(layout, batch)
    held_out = _held_out(batch) if layout.channels else _last_rows(len(batch))
    fitted, tables, tasks = batch[~held_out], uncalibrated(), {}
    if len(batch) < FEWEST_RECORDS:
        raise InputError(f"{len(batch)} rows are too few to train on")
    if layout.channels:
        tasks |= _sequence_tasks(fitted, Columns(layout.channels, vocabulary), config)
    if layout.static:
        x = Columns(layout.static, vocabulary).encode(fitted.static)
        tasks["static"] = _static_task(x, tables, config.training.seed, alone=not layout.channels)

    networks, reg = _fit_all(tasks, config, report)

    report("calibrating", len(tasks) / (len(tasks) + 1))
    interval = _interval(batch)
    rate = _readings_a_day(sample, batch) if layout.timed else 0
    facts = Facts(
        layout.channels,
        layout.static,
        layout.timed,
        vocabulary,
        settings.mode,
        settings.window,
        settings.stride or max(settings.window // 2, 1),
        interval,
        auto_budget(rate),
        0,
        reg,
    )
    model = calibrate(Model(facts, networks, tables), config, batch, held_out)
    report("trained", 1.0)
    return model


def refit(model: Model, batch: Batch, config: Config) -> Model:
    """The model with its sequence networks trained afresh. All that keys rely on stays."""
    columns = Columns(model.facts.channels, model.facts.vocabulary)
    networks, reg = _fit_all(
        _sequence_tasks(_by_key(batch), columns, config), config, lambda *_: None
    )
    facts = msgspec.structs.replace(model.facts, reg=model.facts.reg | reg)
    return Model(facts, model.networks | networks, model.tables)


def _fit_all(
    tasks: dict[str, _Task], config: Config, report: Progress
) -> tuple[dict[str, Network], dict[str, float]]:
    """The networks, and the `reg` of each."""
    settings, device = config.model, resolve_device(config.model.device)
    networks, reg = {}, {}
    for index, (name, task) in enumerate(tasks.items()):
        recipe = Recipe(
            steps=task.effort * config.training.steps,
            batch=task.batch,
            dropout=settings.dropout,
            passes=settings.passes,
            trim=task.trim,
            seed=config.training.seed,
            device=device,
        )

        def advance(done: float, name: str = name, index: int = index) -> None:
            report(f"training the {name} network", (index + done) / (len(tasks) + 1))

        networks[name] = fit(task.build, task.examples, recipe, advance)
        reg[name] = REG * _normal_variance(networks[name], task.examples) + 1e-9
    return networks, reg


def _by_key(batch: Batch) -> Batch:
    """Rows with any value, grouped by key in order of name, and in order of time within each."""
    batch = batch[~np.isnan(np.hstack([batch.readings, batch.static])).all(axis=1)]
    if not batch.readings.shape[1]:
        return batch
    rank = np.argsort(np.argsort(np.array(batch.names, object))).astype(np.int32)
    batch = replace(batch, names=sorted(batch.names), key=rank[batch.key])
    return batch[np.lexsort((batch.time, batch.key))]


def _last_rows(count: int) -> NDArray[np.bool_]:
    return np.arange(count) >= count * (1 - HELD_OUT)


def _held_out(batch: Batch) -> NDArray[np.bool_]:
    return np.concatenate([_last_rows(count) for count in np.bincount(batch.key, minlength=1)])


def _interval(batch: Batch) -> int:
    """The mean of the usual steps in time: the median would be 0 where readings come in bursts."""
    batch = batch[np.lexsort((batch.time, batch.key))]
    steps = np.diff(batch.time)[np.diff(batch.key) == 0]
    if not steps.any():
        return 10**9
    return max(round(steps[steps <= 5 * np.median(steps[steps > 0])].mean()), 1)


def _readings_a_day(sample: Sample, batch: Batch) -> float:
    """Of the whole topic."""
    if not sample.layout.channels:
        return (
            len(batch)
            * DAY
            / max(int(np.ptp(batch.time)), 10**9)
            * sample.keys
            / len(set(batch.key))
        )
    return sample.keys * DAY / _interval(batch)


def _sequence_tasks(batch: Batch, columns: Columns, config: Config) -> dict[str, _Task]:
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
        "window": _Task(window_network, windows, batch=16, effort=2),
        "forecaster": _Task(lambda: Forecaster(width, hidden), sequences, batch=32),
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


def _static_task(x: Doubles, tables: Arrays, seed: int, alone: bool) -> _Task:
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


def _autoencoder_task(features: Floats, trim: float) -> _Task:
    def examples(random: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        rows = features[random.integers(len(features), size=count)]
        return rows, rows

    width = features.shape[1]
    return _Task(lambda: DenseAutoencoder([width, 32, 16, 32, width]), examples, trim=trim)


def _normal_variance(network: Network, examples: Examples) -> float:
    x, _ = examples(np.random.default_rng(0), 256)
    executor = make_executor(network, True, "cpu")
    if network.kind != "forecaster":
        return float(executor.estimate(x).variance.mean())
    sequences, steps, columns = x.shape
    slots = np.repeat(np.arange(sequences, dtype=np.int32), steps)
    state = np.zeros((sequences, 2, len(network.masks[0][0])), np.float32)
    return float(executor.forecast(x.reshape(-1, columns), slots, state).variance.mean())
