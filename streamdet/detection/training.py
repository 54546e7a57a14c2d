"""A sample of rows to a model: fit the networks on the first part, calibrate on the rest."""

from collections.abc import Callable
from dataclasses import replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdet.config import Config
from streamdet.config.detection import auto_budget
from streamdet.detection.calendar import DAY
from streamdet.detection.calibration import calibrate, uncalibrated
from streamdet.detection.columns import Columns, learn_vocabulary
from streamdet.detection.sample import Sample
from streamdet.detection.tasks import HELD_OUT, Task, sequence_tasks, static_task
from streamdet.errors import InputError
from streamdet.models.device import resolve_device
from streamdet.models.executor import Network
from streamdet.models.executors import make_executor
from streamdet.models.fitting import Examples, Recipe, fit
from streamdet.models.model import Facts, Model
from streamdet.records.batch import Batch

Progress = Callable[[str, float], None]  # what is being done, and the share of the whole done

FEWEST_RECORDS = 20
REG = 4.0  # times the normal variance. At 1, weighting costs more than it gains on clean data.


def train(sample: Sample, config: Config, progress: Progress | None = None) -> Model:
    """The same sample and settings give the same model, on one kind of machine."""
    report = progress or (lambda what, done: None)
    layout, settings, batch = sample.layout, config.model, _by_key(sample.batch)
    vocabulary = learn_vocabulary(layout, batch)
    held_out = _held_out(batch) if layout.channels else _last_rows(len(batch))
    fitted, tables = batch[~held_out], uncalibrated()
    tasks: dict[str, Task] = {}
    if len(batch) < FEWEST_RECORDS:
        raise InputError(f"{len(batch)} rows are too few to train on")
    if layout.channels:
        tasks |= sequence_tasks(fitted, Columns(layout.channels, vocabulary), config)
    if layout.static:
        x = Columns(layout.static, vocabulary).encode(fitted.static)
        tasks["static"] = static_task(x, tables, config.training.seed, alone=not layout.channels)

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
        sequence_tasks(_by_key(batch), columns, config), config, lambda *_: None
    )
    facts = msgspec.structs.replace(model.facts, reg=model.facts.reg | reg)
    return Model(facts, model.networks | networks, model.tables)


def _fit_all(
    tasks: dict[str, Task], config: Config, report: Progress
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
    batch = batch[~batch.blank]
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


def _normal_variance(network: Network, examples: Examples) -> float:
    x, _ = examples(np.random.default_rng(0), 256)
    executor = make_executor(network, True, "cpu")
    if network.kind != "forecaster":
        return float(executor.estimate(x).variance.mean())
    sequences, steps, columns = x.shape
    slots = np.repeat(np.arange(sequences, dtype=np.int32), steps)
    state = np.zeros((sequences, 2, len(network.masks[0][0])), np.float32)
    return float(executor.forecast(x.reshape(-1, columns), slots, state).variance.mean())
