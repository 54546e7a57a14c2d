"""False alerts on healthy fleets against `threshold.false_alert_every`, by the age of the key.

    python -m benchmarks.budget [--budgets 1000 10000] [--kinds white seasonal]

A cell is alerts over the alerts that the budget allows, so 1 is exact. The judged keys are all new
to the model. Keys retire once the older cells have enough without them, so that each cell costs
`--expected` times the budget in readings and no more.
"""

import argparse
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from benchmarks.fleets import DAY, KINDS, LAYOUT, Fleet
from benchmarks.markdown import print_table
from benchmarks.workers import single_threaded_pool
from streamdet.config import Config, load_config
from streamdet.detection.detector import Detector
from streamdet.detection.sample import Sample
from streamdet.detection.training import train
from streamdet.detection.verdicts import Fate
from streamdet.models.model import Model

TRAINING_KEYS = 32
MIN_KEYS = 50  # in a cell, so that it does not hang on a few keys' luck
COHORT = 500  # keys in one Detector
BATCH_ROWS = 25_000

Band = tuple[int, int]  # ages of a key, in readings: from, and up to


def trained(kind: str, config: Config) -> tuple[bytes, int]:
    """A model file, and the step at which its training rows ended."""
    fleet, sample = Fleet(kind, TRAINING_KEYS, [config.training.seed]), Sample(config, LAYOUT)
    while not sample.full:
        sample.add(fleet.read(DAY, TRAINING_KEYS))
    return train(sample, config).to_bytes(), fleet.step


def cohorts(readings: int, bands: Sequence[Band]) -> list[list[int]]:
    """For each Detector, how many keys are alive in each band, to give every band `readings`."""
    needed = [max(math.ceil(readings / (stop - start)), MIN_KEYS) for start, stop in bands]
    alive = np.maximum.accumulate(needed[::-1])[::-1]
    return [np.clip(alive - first, 0, COHORT).tolist() for first in range(0, alive[0], COHORT)]


def watch(
    model: bytes, config: Config, bands: Sequence[Band], fleet: Fleet, alive: Sequence[int]
) -> NDArray[np.int64]:
    """[bands, 2] the alerts and the judged readings of one cohort."""
    detector = Detector(Model.from_bytes(model), config)
    counts = np.zeros((len(bands), 2), np.int64)
    for count, (start, stop), keys in zip(counts, bands, alive, strict=True):
        if not keys:
            break
        steps = BATCH_ROWS // keys
        for age in range(start, stop, steps):
            verdicts = detector.step(fleet.read(min(steps, stop - age), keys))
            count += verdicts.opened.sum(), (verdicts.fate == Fate.JUDGED).sum()
    return counts


def rows(options: argparse.Namespace, bands: Sequence[Band], pool: Executor) -> Iterator[list[str]]:
    config = load_config(None, options.set)
    models = list(pool.map(partial(trained, config=config), options.kinds))
    for budget in options.budgets:
        config = load_config(None, [*options.set, f"threshold.false_alert_every={budget}"])
        plan = cohorts(options.expected * budget, bands)
        for kind, (model, step) in zip(options.kinds, models, strict=True):
            seeds = ([config.training.seed, budget, number] for number in range(len(plan)))
            fleets = (Fleet(kind, COHORT, seed, step) for seed in seeds)
            counts = np.sum([*pool.map(partial(watch, model, config, bands), fleets, plan)], axis=0)
            cells = (_cell(alerts, judged / budget) for alerts, judged in counts)
            yield [f"{budget:,}", kind, *cells]


def _cell(alerts: int, allowed: float) -> str:
    return f"{alerts / allowed:.2f} ({alerts}/{allowed:.0f})" if allowed else "warming up"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--budgets", type=int, nargs="+", default=[10**3, 10**4, 10**5, 10**6])
    add("--kinds", nargs="+", choices=KINDS, default=KINDS)
    add("--ages", type=int, nargs="+", default=[500, 2000, 10_000], help="where each band ends")
    add("--expected", type=int, default=20, help="alerts that the budget allows in a cell")
    add("--set", action="append", default=[], metavar="SECTION.NAME=VALUE")
    add("--processes", type=int, default=2)
    options = parser.parse_args()
    bands = list(pairwise(sorted({0, *options.ages})))
    ages = (f"Readings {start + 1:,} to {stop:,}" for start, stop in bands)
    with single_threaded_pool(options.processes) as pool:
        print_table(["Budget", "Streams", *ages], rows(options, bands, pool))


if __name__ == "__main__":
    main()
