"""What a new key starts from: found by running the fitted networks over the training sample."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdet.config import Config
from streamdet.detection import state as s
from streamdet.detection import threshold
from streamdet.detection.calendar import DAY
from streamdet.detection.envelope import BLOCK
from streamdet.detection.judge import Judged
from streamdet.detection.keytable import KeyTable
from streamdet.detection.pipeline import Pipeline
from streamdet.detection.policy import Rulebook
from streamdet.detection.state import Doubles, Floats
from streamdet.models.model import Model
from streamdet.records.batch import Batch
from streamdet.storage import Arrays

SHORTEST_YOUTH = 256  # readings
FAULTY = 0.15  # a key that is abnormal for more of its training rows has not shown its range yet
FEW_KEYS = 0.1  # the share of keys whose needs the others' youth is not lengthened for
FAULT_RARITY = 30_000  # readings: calibration takes for a fault what is far past this rare a peak
YOUTH_MARGIN = 1.5
GENERIC_READINGS = 4000.0  # what the built-in tail counts for beside the calibration rows
MOST_VALUES = 2_000_000  # rows times columns


def uncalibrated() -> Arrays:
    return {
        "peaks": threshold.generic_peaks(),
        "peak_readings": np.array([GENERIC_READINGS]),
        "youth_threshold": np.full(64, np.inf, np.float32),
        "static_edge": np.ones(2, np.float32),
    }


def calibrate(model: Model, config: Config, batch: Batch, held_out: NDArray[np.bool_]) -> Model:
    """`batch` is grouped by key. The threshold's tail comes from the held-out rows alone."""
    config = Config(model=config.model)  # a model file must serve any threshold and alert settings
    if model.facts.static:
        model = _with(model, static_edge=_static_edge(model, config, batch, held_out))
    if not model.facts.channels:
        ratios = Pipeline(model, config.model, KeyTable(0)).oddness(batch[held_out]).ratio
        return _with_tail(model, ratios)

    most = MOST_VALUES // max(batch.readings.shape[1], 4)
    rows = batch.key <= batch.key[min(most, len(batch)) - 1]
    batch, held_out = batch[rows], held_out[rows]
    key = np.unique(batch.key, return_inverse=True)[1]
    counts = np.bincount(key)
    age = np.arange(len(batch)) - np.repeat(np.cumsum(counts) - counts, counts)
    youth, longest = _least_youth(model, batch, counts), int(counts.max())
    while True:
        model = Model(
            msgspec.structs.replace(model.facts, youth=youth), model.networks, model.tables
        )
        run = _run(model, config, batch)
        abnormal = np.bincount(key, run.anomalous) / counts
        if youth >= longest or np.quantile(abnormal, 1 - FEW_KEYS) <= FAULTY:
            break
        youth = min(youth * 4, longest)
    model = _with(model, youth_threshold=_youth_threshold(run.score, key, age, youth))
    return _with_tail(model, run.score[held_out & (age >= min(youth, 4 * SHORTEST_YOUTH))])


def _least_youth(model: Model, batch: Batch, counts: NDArray[np.intp]) -> int:
    """Switches and cycles show their range slowly."""
    runs = [run for run in np.split(batch.readings, np.cumsum(counts)[:-1]) if len(run) > 2]
    if np.mean([_has_switch(run) for run in runs]) > FEW_KEYS:
        return max(int(counts.max()), SHORTEST_YOUTH)
    day = round(DAY / model.interval) if model.facts.timed else 0
    if day and np.mean([_repeats(run, day) or _repeats(run, 7 * day) for run in runs]) > FEW_KEYS:
        return max(min(8 * day, int(counts.max())), SHORTEST_YOUTH)
    return SHORTEST_YOUTH


def _has_switch(run: Doubles) -> bool:
    """Whether a channel stands still nearly always, but not always."""
    moving = (np.abs(np.diff(run, axis=0)) > 0).mean(axis=0)
    return bool(((moving > 0) & (moving < 0.05)).any())


def _repeats(run: Doubles, period: int) -> bool:
    """Whether a channel is much more like itself a period ago than half a period ago."""
    if period < 2 or len(run) < 1.5 * period:
        return False
    whole, half = (
        np.nansum(np.abs(run[period:] - run[period - lag : -lag]), axis=0)
        for lag in (period, period // 2)
    )
    return bool((whole < 0.75 * half).any())


def _with(model: Model, **tables: NDArray[np.generic]) -> Model:
    return Model(model.facts, model.networks, model.tables | tables)


def _run(model: Model, config: Config, batch: Batch) -> Judged:
    table = KeyTable(len(batch.names))
    pipeline = Pipeline(model, config.model, table)
    s.add_state(table, pipeline.shape)
    policies = Rulebook(config, model, pipeline.channels).policies
    return pipeline.run(batch, table.assign(batch)[0], policies, armed=False).judged


def _youth_threshold(
    score: Floats, key: NDArray[np.intp], age: NDArray[np.intp], youth: int
) -> Floats:
    """[bits of age] above the highest score that most keys had at that age or later in youth."""
    young = (age < youth) & ~np.isnan(score)
    highest = np.zeros((key.max() + 1, 64), np.float32)
    np.maximum.at(highest, (key[young], np.log2(age[young]).astype(int)), score[young])
    from_then_on = np.maximum.accumulate(highest[:, ::-1], axis=1)[:, ::-1]
    return np.array(YOUTH_MARGIN * np.quantile(from_then_on, 0.95, axis=0), np.float32)


def _with_tail(model: Model, scores: Floats) -> Model:
    """Count the peaks as a key would, less those far past the tail of the rest: the faults."""
    scores, generic = scores[~np.isnan(scores)], threshold.generic_peaks()
    found, kept = np.zeros((2, s.BINS), np.float32)
    threshold.count_peaks(scores, BLOCK, np.zeros(s.TAIL), found)
    readings, limit = len(scores) + GENERIC_READINGS, 0.0
    for _ in range(4):
        limit = max(
            limit, threshold.level(kept, generic, GENERIC_READINGS, readings / FAULT_RARITY)
        )
        kept = found * (threshold.edges()[1:] < threshold.FAULT * limit)
    shared = (kept + GENERIC_READINGS * generic) / readings
    return _with(model, peaks=shared.astype(np.float32), peak_readings=np.array([readings]))


def _static_edge(model: Model, config: Config, batch: Batch, held_out: NDArray[np.bool_]) -> Floats:
    """[2] for the autoencoder and the bank, the distance at the edge of normal."""
    edges = []
    for head in ("static", "bank"):
        pipeline = Pipeline(model, config.model.model_copy(update={"heads": [head]}), KeyTable(0))
        logs = np.log(pipeline.oddness(batch[held_out][:20_000]).ratio)
        median, quartile, top = np.quantile(logs, [0.5, 0.75, 0.995])
        # Records with no sequence may be a fifth faults, so their edge comes from the bulk.
        edges.append(top if model.facts.channels else median + 3 * (quartile - median))
    return np.exp(edges).astype(np.float32)
