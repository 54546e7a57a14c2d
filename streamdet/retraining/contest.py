"""Trains a challenger on the older blocks, and holds it against the model on the newest."""

import math
import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdet.config import Config
from streamdet.detection.state import Floats
from streamdet.models.model import Model
from streamdet.records.batch import Batch
from streamdet.retraining.blocks import Block
from streamdet.retraining.misfit import Misfit

HELD_OUT = 0.25
BETTER = 0.9  # the challenger's loss must be under this share of the model's

_TRAINING = threading.Lock()  # torch seeds new weights from one generator for the whole process


class Outcome(NamedTuple):
    challenger: Model
    ratio: float  # of its held-out loss to the model's

    @property
    def won(self) -> bool:
        return self.ratio < BETTER

    def __str__(self) -> str:
        verdict = "is adopted" if self.won else "is not better, so the model stays"
        loss = f"{self.ratio:.2f} times the held-out loss"
        return f"retrained model {self.challenger.id} has {loss} and {verdict}"


def contest(model: Model, blocks: Sequence[Block], config: Config) -> Outcome:
    """`blocks` are in order of arrival. The same arguments give the same outcome."""
    from streamdet.detection.training import refit  # imports torch

    split = round(len(blocks) * (1 - HELD_OUT))
    with _TRAINING:
        challenger = refit(model, _batch(model, blocks[:split]), _shaped_like(model, config))
    misfit = Misfit(model)
    z = _held_out(misfit, blocks, split)
    return Outcome(challenger, math.exp((Misfit(challenger)(z) - misfit(z)).mean()))


def _batch(model: Model, blocks: Sequence[Block]) -> Batch:
    keys, times, readings = zip(*blocks, strict=True)
    names = sorted({*keys})
    key = np.repeat(np.array([*map(names.index, keys)], np.int32), len(times[0]))
    static = np.full((len(key), len(model.layout.static)), np.nan)
    time = np.concatenate(times)
    return Batch(names, key, time, np.concatenate(readings), static, np.arange(len(key)))


def _shaped_like(model: Model, config: Config) -> Config:
    """With another shape of network, keys could not keep their state."""
    return config.model_copy(update={"model": config.model.model_copy(update=model.shape)})


def _held_out(misfit: Misfit, blocks: Sequence[Block], split: int) -> Floats:
    """Each key is standardised over all its blocks, much as the Detector does it."""
    places = defaultdict(list)
    for place, block in enumerate(blocks):
        places[block.key].append(place)
    return np.concatenate(
        [
            misfit.standardise(np.stack([blocks[at].readings for at in own]))[
                np.array(own) >= split
            ]
            for own in places.values()
        ]
    )
