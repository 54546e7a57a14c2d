"""Which channels and static fields an alert is about."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from streamdet.detection.alerts import Blame
from streamdet.detection.pipeline import Outcome, Pipeline
from streamdet.records.batch import Batch, word_code

MOST_BLAMED = 5
SMALLEST_SHARE = 0.05


def blame(
    pipeline: Pipeline, outcome: Outcome, row: int, batch: Batch, named: Collection[str] = ()
) -> list[Blame]:
    """The fields with most of a row's score, or the `named` ones; the largest share first."""
    channels, static, (judged, odd) = pipeline.channels, pipeline.static, outcome
    names = [*channels.fields, *static.fields]
    observed = [*batch.readings[row], *batch.static[row]]
    expected = [*channels.decode(judged.normal[row, None])[0]]
    power = [*np.bincount(channels.field, judged.blame[row], len(channels.fields))]
    if odd:
        expected += [*static.decode(odd.expected[row, None])[0]]
        errors = np.bincount(static.field, np.nan_to_num(odd.errors[row]))
        power += [*errors / (errors.sum() or 1) * float(odd.ratio[row]) ** 4]
    shares = np.array(power) / (sum(power) or 1)
    order = np.argsort(-shares, kind="stable").tolist()
    chosen = [i for i in order if names[i] in named] or [
        i for i in order[:MOST_BLAMED] if i == order[0] or shares[i] >= SMALLEST_SHARE
    ]
    vocabulary = pipeline.model.facts.vocabulary
    blamed = []
    for i in chosen:
        words = None
        if names[i] in vocabulary:
            words = {word_code(word): word for word in vocabulary[names[i]]}
            words[observed[i]] = batch.words.get(observed[i], words.get(observed[i], ""))
        values = _spoken(observed[i], words), _spoken(expected[i], words)
        blamed.append(Blame(names[i], *values, round(float(shares[i]), 3)))
    return blamed


def _spoken(value: float, words: Mapping[float, str] | None) -> float | str | None:
    if not math.isfinite(value):
        return None
    return float(value) if words is None else words[value]
