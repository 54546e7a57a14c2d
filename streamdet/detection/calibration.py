"""What a new key starts from: found by running the fitted networks over the training sample."""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdet.config import Config
from streamdet.detection import state as s
from streamdet.detection import threshold
from streamdet.detection.envelope import BLOCK
from streamdet.detection.keytable import KeyTable
from streamdet.detection.pipeline import Pipeline
from streamdet.detection.policy import Rulebook
from streamdet.detection.state import Floats
from streamdet.models.model import Model
from streamdet.records.batch import Batch
from streamdet.storage import Arrays

SHORTEST_YOUTH = 256  # readings
FAULTY = 0.15  # a key that is abnormal for more of its training rows has not shown its range yet
YOUTH_MARGIN = 1.3
GENERIC_READINGS = 4000.0  # what the built-in tail counts for beside the calibration rows
MOST_VALUES = 2_000_000  # rows times columns


class _Run(NamedTuple):
    score: Floats
    anomalous: NDArray[np.bool_]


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
    youth, longest = max(SHORTEST_YOUTH, _all_moved(batch, counts)), int(counts.max())
    while True:
        model = Model(
            msgspec.structs.replace(model.facts, youth=youth), model.networks, model.tables
        )
        run = _run(model, config, batch)
        abnormal = np.bincount(key, run.anomalous) / counts
        if youth >= longest or np.quantile(abnormal, 0.9) <= FAULTY:
            break
        youth = min(youth * 4, longest)
    model = _with(model, youth_threshold=_youth_threshold(run.score, key, age, youth))
    return _with_tail(model, run.score[held_out & (age >= min(youth, 4 * SHORTEST_YOUTH))])


def _all_moved(batch: Batch, counts: NDArray[np.intp]) -> int:
    """The age by which most keys have shown every channel that moves at all, such as a switch."""
    runs = np.split(batch.readings, np.cumsum(counts)[:-1])
    firsts = [(np.abs(run - run[0]) > 0).argmax(axis=0).max() for run in runs]
    return int(np.quantile(firsts, 0.75)) + 2 * BLOCK


def _with(model: Model, **tables: NDArray[np.generic]) -> Model:
    return Model(model.facts, model.networks, model.tables | tables)


def _run(model: Model, config: Config, batch: Batch) -> _Run:
    table = KeyTable(len(batch.names))
    table.add("policy", (), np.int32)
    pipeline = Pipeline(model, config.model, table)
    s.add_state(table, pipeline.shape)
    policies = Rulebook(config, model, pipeline.channels).policies
    run = _Run(np.empty(len(batch), np.float32), np.empty(len(batch), np.bool_))
    for part in pipeline.run(batch, table.assign(batch)[0], policies, armed=False):
        run.score[part.rows], run.anomalous[part.rows] = part.judged.score, part.judged.anomalous
    return run


def _youth_threshold(
    score: Floats, key: NDArray[np.intp], age: NDArray[np.intp], youth: int
) -> Floats:
    """[bits of age] above the highest score that most keys had at that age or later in youth."""
    young = (age < youth) & ~np.isnan(score)
    highest = np.zeros((key.max() + 1, 64), np.float32)
    np.maximum.at(highest, (key[young], np.log2(age[young]).astype(int)), score[young])
    from_then_on = np.maximum.accumulate(highest[:, ::-1], axis=1)[:, ::-1]
    return (YOUTH_MARGIN * np.quantile(from_then_on, 0.95, axis=0)).astype(np.float32)


def _with_tail(model: Model, scores: Floats) -> Model:
    """Count the peaks as a key would, less the few that stand far out: those were faults."""
    scores = scores[~np.isnan(scores)]
    blocks = np.pad(scores, (0, -len(scores) % BLOCK)).reshape(-1, BLOCK).max(axis=1)
    around = np.pad(blocks, 1)
    peaks = blocks[(blocks >= around[:-2]) & (blocks > around[2:])]
    counts = np.zeros(s.BINS, np.float32)
    usual = max(np.quantile(blocks, 0.8) if len(blocks) >= 20 else 0, 1.0)
    for peak in peaks[peaks < 3 * usual]:
        threshold.count(counts, float(peak))
    readings = len(scores) + GENERIC_READINGS
    shared = (counts + GENERIC_READINGS * threshold.generic_peaks()) / readings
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
