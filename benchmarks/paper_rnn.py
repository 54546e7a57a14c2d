"""Park and Yun: step-aligned LSTMs that forecast (A), shift (B) or restore (C) a window of letters.

    python -m benchmarks.paper_rnn [--plot FILE]

A stream is cut into consecutive windows. At a synchronous length, a multiple of the pattern's, each
window starts on the same letter; at an asynchronous one the start moves through the pattern.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from benchmarks.markdown import print_table
from benchmarks.scorers import auc
from benchmarks.workers import single_threaded_pool
from streamdet.config.detection import Mode
from streamdet.detection.pipeline import target_offset
from streamdet.models.executor import Floats
from streamdet.models.executors import make_executor
from streamdet.models.fitting import Recipe, fit
from streamdet.models.networks import Aligned
from streamdet.models.scores import squared_errors
from streamdet.replay import nato

MODELS: dict[str, Mode] = {"A": "forecast", "B": "shifted", "C": "restore"}
SUBSETS: tuple[nato.Subset, ...] = get_args(nato.Subset)
NORMAL, ABNORMAL = SUBSETS[:2], SUBSETS[2:]
STEPS = 3000
HIDDEN = 32
RECIPE = Recipe(batch=32, rate=0.02, dropout=0, passes=2, trim=0)  # the paper has no dropout
FAULT_STEPS, FAULT_EVERY = 3, 23  # a prime, so that faults fall on every part of every pattern
ASYNCHRONOUS = 3, 8, 13
SHOWN = 8  # the length of the paper's decoded windows of Set-C


class Case(NamedTuple):
    trained_on: nato.Subset
    dataset: str
    length: int
    model: str


class Windows(NamedTuple):
    inputs: Floats  # [windows, length, letters]
    targets: Floats  # the same
    faulty: NDArray[np.bool_]  # [windows] a wrong letter is in the input or the target


class Run(NamedTuple):
    """A model on one subset."""

    letters: NDArray[np.uint8]  # [windows, 3, length] decoded input, output and target
    loss: Floats  # [windows] the standard score
    faulty: NDArray[np.bool_]  # [windows]

    @property
    def wrong(self) -> NDArray[np.bool_]:
        """[windows, length]"""
        return self.letters[:, 1] != self.letters[:, 2]


Results = dict[Case, dict[str, Run]]  # by subset, and "training" for the very rows that trained


def synchronous(dataset: str) -> tuple[int, ...]:
    return tuple(len(nato.SETS[dataset]) * times for times in (1, 2, 3))


def windows(case: Case, subset: nato.Subset, seed: int) -> Windows:
    pattern, random = nato.SETS[case.dataset], np.random.default_rng(seed)
    clear = nato.repeat(pattern, STEPS)
    letters = clear.copy()
    if subset in ABNORMAL:
        for number, start in enumerate(range(FAULT_EVERY, STEPS - FAULT_STEPS, FAULT_EVERY)):
            stretch = letters[start : start + FAULT_STEPS]
            stretch[:] = nato.corrupt(stretch, ("stuck", "shuffle")[number % 2], pattern, random)
    x = nato.one_hot(letters, nato.NOISE if "noise" in subset else 0, random).astype(np.float32)
    rows = np.arange(0, STEPS - 2 * case.length + 1, case.length)[:, None] + np.arange(case.length)
    later = rows + target_offset(MODELS[case.model], case.length)
    return Windows(x[rows], x[later], (letters != clear)[np.hstack([rows, later])].any(axis=1))


def experiment(case: Case) -> dict[str, Run]:
    training = windows(case, case.trained_on, seed=0)

    def examples(random: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        chosen = random.integers(len(training.inputs), size=count)
        return training.inputs[chosen], training.targets[chosen]

    network = fit(lambda: Aligned(len(nato.LETTERS), HIDDEN, case.length), examples, RECIPE)
    executor = make_executor(network, False, "cpu")

    def run(test: Windows) -> Run:
        estimate = executor.estimate(test.inputs)
        loss = squared_errors("standard", test.targets, estimate, reg=1).mean(axis=(1, 2))
        letters = np.stack([test.inputs, estimate.expected, test.targets], axis=1).argmax(axis=3)
        return Run(letters.astype(np.uint8), loss, test.faulty)

    tests = {subset: run(windows(case, subset, seed=1)) for subset in SUBSETS}
    return {"training": run(training), **tests}


def fit_rows(results: Results) -> Iterator[list[str]]:
    for trained_on, dataset in product(NORMAL, nato.SETS):
        for timing, lengths in ("sync", synchronous(dataset)), ("async", ASYNCHRONOUS):
            models = [[results[Case(trained_on, dataset, n, m)] for n in lengths] for m in MODELS]
            losses = (np.mean([r["training"].loss.mean() for r in runs]) for runs in models)
            wrong = (np.mean([r["clear"].wrong.any(1).mean() for r in runs]) for runs in models)
            cells = [*map(_thousandths, losses), *(f"{share:.0%}" for share in wrong)]
            yield [trained_on, dataset, timing, *cells]


def detection_rows(results: Results) -> Iterator[list[str]]:
    for trained_on, dataset in product(NORMAL, nato.SETS):
        lengths = synchronous(dataset) + ASYNCHRONOUS
        normal, abnormal, areas = zip(
            *(
                np.mean([_contrast(results[Case(trained_on, dataset, n, m)]) for n in lengths], 0)
                for m in MODELS
            ),
            strict=True,
        )
        losses = map(_thousandths, normal + abnormal)
        yield [trained_on, dataset, *losses, *(f"{area:.3f}" for area in areas)]


def _contrast(runs: dict[str, Run]) -> tuple[float, float, float]:
    """The mean loss of normal windows, that of faulty ones, and the AUC between them."""
    normal = np.concatenate([runs[subset].loss for subset in NORMAL])
    faulty = np.concatenate([runs[subset].loss[runs[subset].faulty] for subset in ABNORMAL])
    losses = np.concatenate([normal, faulty])
    return normal.mean(), faulty.mean(), auc(np.arange(len(losses)) >= len(normal), losses)


def decoded_rows(results: Results) -> Iterator[list[str]]:
    """The paper's two normal windows, then two with a fault. Errors are in lower case."""
    for model, (subset, window) in product(MODELS, zip(SUBSETS, (0, 12, 3, 6), strict=True)):
        runs = [results[Case(trained_on, "set-c", SHOWN, model)][subset] for trained_on in NORMAL]
        given, _, target = ("".join(nato.LETTERS[i] for i in x) for x in runs[0].letters[window])
        outputs = (
            "".join(
                nato.LETTERS[letter].lower() if letter != right else nato.LETTERS[letter]
                for letter, right in run.letters[window, 1:].T
            )
            for run in runs
        )
        yield [model, subset, *(f"`{text}`" for text in (given, target, *outputs))]


def _thousandths(loss: float) -> str:
    return f"{1000 * loss:.2f}"


def plot(results: Results, path: Path) -> None:
    figure = Figure((8, 3), layout="constrained")
    by_length, by_step = figure.subplots(1, 2)
    by_length.use_sticky_edges = by_step.use_sticky_edges = False  # so that a bar of 0 shows
    lengths = ASYNCHRONOUS + synchronous("set-c")
    for number, (model, mode) in enumerate(MODELS.items()):
        runs = {n: results[Case("clear", "set-c", n, model)]["clear"] for n in lengths}
        losses, shift = [1000 * run.loss.mean() for run in runs.values()], (number - 1) / 4
        style = {"color": f"C{number}", "edgecolor": f"C{number}", "linewidth": 2, "width": 0.2}
        bars = by_length.bar(np.arange(len(lengths)) + shift, losses, **style)
        bars.set_label(f"{model}: {mode}")
        wrong = 100 * runs[SHOWN].wrong.mean(0)
        by_step.bar(np.arange(1, SHOWN + 1) + shift, wrong, **style)
    by_length.set_xticks(range(len(lengths)), [str(length) for length in lengths])
    by_length.set(title="Set-C, Clear", xlabel="Window length", ylabel="Loss, thousandths")
    by_length.legend(frameon=False)
    by_step.set(title=f"At length {SHOWN}", xlabel="Step of the output", ylabel="Wrong letters, %")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, help="where to draw the errors on Set-C")
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    cases = [
        Case(trained_on, dataset, length, model)
        for trained_on, dataset, model in product(NORMAL, nato.SETS, MODELS)
        for length in synchronous(dataset) + ASYNCHRONOUS
    ]
    with single_threaded_pool(options.processes) as pool:
        results = dict(zip(cases, pool.map(experiment, cases), strict=True))

    def each(*figures: str) -> list[str]:
        return [f"{figure} {model}" for figure in figures for model in MODELS]

    print_table(["Trained on", "Set", "Lengths", *each("Loss", "Wrong")], fit_rows(results))
    print_table(["Trained on", "Set", *each("Normal", "Faulty", "AUC")], detection_rows(results))
    outputs = (f"Output, trained on {subset}" for subset in NORMAL)
    print_table(["Model", "Subset", "Input", "Target", *outputs], decoded_rows(results))
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
