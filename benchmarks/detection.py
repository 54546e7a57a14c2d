"""Detection quality on the public corpora, beside published figures and river's HalfSpaceTrees.

python -m benchmarks.detection --data DATA [CORPUS ...] [--ablate] [--cache FOLDER]
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from benchmarks import corpora, scorers
from benchmarks.corpora import Series
from benchmarks.judging import Outcome, judge
from benchmarks.markdown import print_table
from benchmarks.trees import first_hits, half_space_trees
from benchmarks.workers import single_threaded_pool
from streamdet.config import Config, load_config
from streamdet.config.detection import ScoreName

Figures = dict[str, float]
F1, FALSE_ALARMS = "F1", "False alarms, %"
FALSE_ALARM_LIMIT = 13.5  # percent: that of SKAB's best published detector
STATIC_HEADS = "static", "bank"  # they judge tables, and the other heads judge series
TREES = "river HalfSpaceTrees"


def standard_score(files: Sequence[Series], outcomes: Sequence[Outcome]) -> Figures:
    return {"Standard score": scorers.nab_score(files, (outcome.opened for outcome in outcomes))}


def pointwise(files: Sequence[Series], outcomes: Sequence[Outcome]) -> Figures:
    f1, false_alarm_rate = scorers.pointwise(files, (outcome.anomalous for outcome in outcomes))
    return {F1: f1, FALSE_ALARMS: 100 * false_alarm_rate}


def mean_vus_pr(files: Sequence[Series], outcomes: Sequence[Outcome]) -> Figures:
    pairs = zip(files, outcomes, strict=True)
    volumes = [scorers.vus_pr(file.labels, out.score, file.vus_window) for file, out in pairs]
    return {"VUS-PR": float(np.mean(volumes))}


def mean_auc(files: Sequence[Series], outcomes: Sequence[Outcome]) -> Figures:
    areas = [
        scorers.auc(file.labels[file.training_rows :], outcome.score[file.training_rows :])
        for file, outcome in zip(files, outcomes, strict=True)
    ]
    return {"AUC": float(np.mean(areas))}


def pointwise_and_auc(files: Sequence[Series], outcomes: Sequence[Outcome]) -> Figures:
    return pointwise(files, outcomes) | mean_auc(files, outcomes)


class Corpus(NamedTuple):
    read: Callable[[Path, int], Iterator[Series]]  # from the data folder and a seed
    figures: Callable[[Sequence[Series], Sequence[Outcome]], Figures]  # the first is the headline
    published: dict[str, tuple[float, ...]]


SIX_TABLES = tuple(name for name in corpora.TABLES if name != "musk")
CORPORA = {
    "nab": Corpus(
        lambda data, seed: corpora.nab(data),
        standard_score,
        {"ARTime": (74.9,), "Numenta HTM": (70.5,), "Random Cut Forest": (51.7,)},
    ),
    "skab": Corpus(
        lambda data, seed: corpora.skab(data),
        pointwise,
        {"Conv-AE": (0.78, 13.55), "MSET": (0.78, 39.7), "LSTM-AE": (0.74, 30.0)},
    ),
    "tsb-ad": Corpus(
        lambda data, seed: corpora.tsb_ad(data),
        mean_vus_pr,
        {"KMeansAD": (0.372,), "LSTMAD": (0.191,)},
    ),
    "uci": Corpus(partial(corpora.uci, tables=SIX_TABLES), mean_auc, {"Legrand et al.": (0.868,)}),
    "musk": Corpus(partial(corpora.uci, tables=("musk",)), mean_auc, {}),
    "wells": Corpus(lambda data, seed: corpora.wells(data), pointwise_and_auc, {}),
}


def variants(corpus: str, static: bool, settings: Sequence[str], ablate: bool) -> dict[str, Config]:
    """The defaults, the corpus's own config if it has one, and ablations of the latter."""
    configs = {"streamdet, defaults": load_config(None, settings)}
    own = Path(__file__).with_name(f"{corpus}.yaml")
    path = own if own.exists() else None
    if path:
        configs[f"streamdet, `{path.name}`"] = load_config(path, settings)
    if ablate:
        model = load_config(path, settings).model
        for head in (head for head in model.heads if (head in STATIC_HEADS) == static):
            others = ", ".join(other for other in model.heads if other != head)
            configs[f"without `{head}`"] = load_config(path, [*settings, f"model.heads=[{others}]"])
        for score in get_args(ScoreName):
            if score != model.score:
                configs[f"score `{score}`"] = load_config(path, [*settings, f"model.score={score}"])
    return configs


def at_best_threshold(
    corpus: Corpus, files: Sequence[Series], scores: Sequence[NDArray[np.float32]]
) -> Figures:
    """Figures for a detector that only scores, at the one threshold that the labels favour."""
    cuts = np.nanquantile(np.concatenate(scores), 1 - np.geomspace(0.5, 1e-5, 60))
    tried = []
    for cut in [np.inf, *np.unique(cuts)]:
        outcomes = [Outcome(score, score >= cut, first_hits(score >= cut)) for score in scores]
        tried.append(corpus.figures(files, outcomes))
    allowed = (figures for figures in tried if figures.get(FALSE_ALARMS, 0) <= FALSE_ALARM_LIMIT)
    return max(allowed, key=lambda figures: next(iter(figures.values())))


def measure(
    name: str, seed: int, options: argparse.Namespace, pool: Executor
) -> dict[str, Figures]:
    """Each detector's figures on one corpus, for one seed."""
    corpus = CORPORA[name]
    files = list(corpus.read(options.data, seed))[:: options.every]
    settings = [*options.set, f"training.seed={seed}"]
    configs = variants(name, files[0].static, settings, options.ablate)
    judged = list(pool.map(partial(judge, configs=configs, cache=options.cache), files))
    results = {label: corpus.figures(files, [file[label] for file in judged]) for label in configs}
    if options.trees:
        scores = pool.map(partial(half_space_trees, seed=seed, cache=options.cache), files)
        results[TREES] = at_best_threshold(corpus, files, list(scores))
    return results


def report(name: str, runs: Sequence[dict[str, Figures]]) -> None:
    by_detector = defaultdict(list)
    for run in runs:
        for label, figures in run.items():
            by_detector[label].append(list(figures.values()))
    rows = [
        [label, *map(_number, np.mean(seeds, axis=0)), ", ".join(_number(s[0]) for s in seeds)]
        for label, seeds in by_detector.items()
    ]
    rows += [[f"{label}, published", *row, ""] for label, row in CORPORA[name].published.items()]
    print_table([name, *next(iter(runs[0].values())), "Each seed"], rows)


def _number(figure: float) -> str:
    return f"{figure:.3f}" if abs(figure) <= 1 else f"{figure:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("corpora", nargs="*", default=list(CORPORA), help=f"any of {', '.join(CORPORA)}")
    add("--data", type=Path, required=True, help="the folder that holds the corpora")
    add("--seeds", type=int, default=3, help="how many trainings to average")
    add("--ablate", action="store_true", help="also leave out each head, and try each score")
    add("--set", action="append", default=[], metavar="SECTION.NAME=VALUE")
    add("--cache", type=Path, help="keeps models and the trees' scores; stale if training changes")
    add("--no-trees", dest="trees", action="store_false", help="skip HalfSpaceTrees")
    add("--every", type=int, default=1, metavar="N", help="a quick look: only every Nth file")
    add("--processes", type=int, default=2)
    options = parser.parse_args()
    if unknown := set(options.corpora) - set(CORPORA):
        parser.error(f"no such corpus: {', '.join(sorted(unknown))}")
    if options.every > 1:
        print(f"One file in {options.every}: not comparable with the published figures.\n")
    with single_threaded_pool(options.processes) as pool:
        for name in options.corpora:
            report(name, [measure(name, seed, options, pool) for seed in range(options.seeds)])


if __name__ == "__main__":
    main()
