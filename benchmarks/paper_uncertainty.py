"""Legrand, Cournier and Trannois: four scores on seven UCI tables at three contaminations.

    python -m benchmarks.paper_uncertainty --data DATA [--plot FILE]

This is the paper's plain autoencoder: every training row counts, faults included.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from benchmarks import corpora
from benchmarks.corpora import Series
from benchmarks.markdown import print_table
from benchmarks.scorers import auc
from benchmarks.workers import single_threaded_pool
from streamdet.config.detection import ScoreName
from streamdet.models.executor import Floats
from streamdet.models.executors import make_executor
from streamdet.models.fitting import Recipe, fit
from streamdet.models.networks import DenseAutoencoder
from streamdet.models.scores import is_bayesian, squared_errors

SCORES = get_args(ScoreName)
SHORT_NAMES = "S", "BA", "WS", "WBA"
HIDDEN = 64, 16, 64

# The paper's Table II: AUC of the four scores, at each table's three contaminations.
PUBLISHED = {
    "lrs/2.2": (0.7557, 0.7571, 0.7561, 0.7577),
    "lrs/5.4": (0.6959, 0.6932, 0.6971, 0.6942),
    "lrs/10": (0.6408, 0.6506, 0.6375, 0.6458),
    "isolet/1.2": (0.9075, 0.909, 0.914, 0.9148),
    "isolet/3.5": (0.8743, 0.8718, 0.8814, 0.8807),
    "isolet/6.8": (0.8115, 0.8101, 0.8193, 0.8173),
    "satimage/2.9": (0.9386, 0.936, 0.966, 0.9645),
    "satimage/5.7": (0.9159, 0.9061, 0.9469, 0.9383),
    "satimage/10.8": (0.824, 0.805, 0.8607, 0.8447),
    "ionosphere/4.6": (0.9927, 0.993, 0.9924, 0.9913),
    "ionosphere/10.6": (0.9743, 0.9725, 0.9718, 0.9706),
    "ionosphere/18.8": (0.985, 0.9868, 0.9831, 0.9837),
    "wdbc/5.2": (0.9212, 0.9188, 0.9268, 0.9316),
    "wdbc/9.7": (0.9184, 0.918, 0.9212, 0.9236),
    "wdbc/15": (0.7748, 0.7796, 0.788, 0.8036),
    "letter/1.9": (0.8887, 0.887, 0.8884, 0.8866),
    "letter/3.3": (0.8572, 0.8583, 0.847, 0.8463),
    "letter/6.3": (0.8327, 0.834, 0.8247, 0.8256),
    "musk/7.2": (0.9868, 0.9871, 0.9854, 0.9854),
    "musk/10.1": (0.9288, 0.9277, 0.931, 0.93),
    "musk/16.3": (0.9269, 0.9263, 0.9285, 0.9289),
}


def areas(table: Series, seed: int) -> list[float]:
    """One training's AUC under each score. `reg` is the mean variance of the training rows."""
    split = table.training_rows
    seen = table.readings[:split]
    deviation = seen.std(0)
    x = ((table.readings - seen.mean(0)) / np.where(deviation, deviation, 1)).astype(np.float32)

    def examples(random: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        rows = x[random.integers(split, size=count)]
        return rows, rows

    widths = [x.shape[1], *HIDDEN, x.shape[1]]
    network = fit(lambda: DenseAutoencoder(widths), examples, Recipe(trim=0, seed=seed))
    estimates = {mean: make_executor(network, mean, "cpu").estimate(x) for mean in (False, True)}
    reg = float(estimates[True].variance[:split].mean())
    errors = (squared_errors(score, x, estimates[is_bayesian(score)], reg) for score in SCORES)
    return [auc(table.labels[split:], error[split:].mean(1)) for error in errors]


def report(ours: NDArray[np.float64], paper: NDArray[np.float64]) -> None:
    """Both are [tasks, scores]."""
    both = np.hstack([ours, paper])
    six = [not name.startswith("musk") for name in PUBLISHED]
    rows = [[*name.split("/"), *_decimals(row)] for name, row in zip(PUBLISHED, both, strict=True)]
    rows.append(["Mean without musk", "", *_decimals(both[six].mean(0))])
    rows.append(["Mean", "", *_decimals(both.mean(0))])
    wins = (np.bincount(side.argmax(1), minlength=len(SCORES)) for side in (ours, paper))
    rows.append(["Times best", "", *map(str, np.concatenate([*wins]))])
    header = ["Table", "Anomalies, %", *SHORT_NAMES, *(f"Paper {name}" for name in SHORT_NAMES)]
    print_table(header, rows)


def _decimals(values: Iterable[float]) -> list[str]:
    return [f"{value:.3f}" for value in values]


def plot(ours: NDArray[np.float64], paper: NDArray[np.float64], path: Path) -> None:
    figure = Figure((8, 3), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, title, side in zip(panels, ("streamdet", "Paper"), (ours, paper), strict=True):
        for name, levels in zip(corpora.TABLES, side.reshape(-1, 3, len(SCORES)), strict=True):
            axes.plot(levels[:, 0], levels[:, 2] - levels[:, 0], "o", label=name)
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.set(title=title, xlabel="AUC of the standard score")
    panels[0].set_ylabel("AUC gained by weighting")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right", frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds uci/")
    parser.add_argument("--seeds", type=int, default=3, help="splits and trainings to average")
    parser.add_argument("--plot", type=Path, help="where to draw the gain from weighting")
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    with single_threaded_pool(options.processes) as pool:
        runs = []
        for seed in range(options.seeds):
            jobs = {t.name: pool.submit(areas, t, seed) for t in corpora.uci(options.data, seed)}
            runs.append([jobs[name].result() for name in PUBLISHED])
    ours, paper = np.mean(runs, axis=0), np.array([*PUBLISHED.values()])
    report(ours, paper)
    if options.plot:
        plot(ours, paper, options.plot)


if __name__ == "__main__":
    main()
