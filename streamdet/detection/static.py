"""The static fields' head: a dense autoencoder, and the distance to a bank of normal records.

It needs no history, so it judges a key's first record, and records that form no sequence.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from streamdet.config.detection import ScoreName
from streamdet.detection.state import Doubles, Floats
from streamdet.detection.windows import NETWORK_LIMIT, Z_LIMIT
from streamdet.jit import loop
from streamdet.models.executor import Executor
from streamdet.models.scores import squared_errors
from streamdet.storage import Arrays

BANK = 128  # records
NEIGHBOURS = 4
SMALL = 0.01  # added to both mean squares: either can be 0 when the fields are categories


class Oddness(NamedTuple):
    ratio: Floats  # [rows] about 1 at the edge of normal
    errors: Floats  # [rows, columns] NaN where missing
    expected: Doubles  # [rows, columns] sensor units
    variance: Floats  # [rows]


def standardise(tables: Arrays, x: Doubles) -> Floats:
    """[rows, columns] in the fields' units to z. NaN stays."""
    with np.errstate(over="ignore"):
        z: Doubles = (x - tables["static_level"]) / tables["static_scale"]
    return z.clip(-Z_LIMIT, Z_LIMIT).astype(np.float32)


def oddness(
    tables: Arrays,
    executor: Executor,
    score: ScoreName,
    reg: float,
    heads: Collection[str],
    x: Doubles,
) -> Oddness:
    z = standardise(tables, x)
    estimate = executor.estimate(np.nan_to_num(z).clip(-NETWORK_LIMIT, NETWORK_LIMIT))
    errors = squared_errors(score, z, estimate, reg)
    squares = np.empty((2, len(z)), np.float32)
    _measure(z, errors, tables["static_bank"], np.empty(NEIGHBOURS, np.float32), squares)
    ratios = np.sqrt(squares + np.float32(SMALL)) / tables["static_edge"][:, None]
    used = ["static" in heads, "bank" in heads]
    ratio = np.sqrt(ratios.prod(axis=0)) if all(used) else ratios[used].sum(axis=0)
    expected = tables["static_level"] + estimate.expected * tables["static_scale"]
    return Oddness(ratio, errors, expected.astype(np.float64), estimate.variance)


@loop
def _measure(z: Floats, errors: Floats, bank: Floats, nearest: Floats, out: Floats) -> None:
    """Each row's mean error, and its mean squared distance to its neighbours, less what is NaN."""
    for row in range(len(z)):
        present = error = 0.0
        for c in range(z.shape[1]):
            if z[row, c] == z[row, c]:
                present, error = present + 1, error + errors[row, c]
        for k in range(NEIGHBOURS):
            nearest[k] = np.inf
        for record in bank:
            distance = np.float32(0)
            for c in range(len(record)):
                difference = z[row, c] - record[c]
                distance += difference * difference if difference == difference else np.float32(0)
            for k in range(NEIGHBOURS):
                nearest[k], distance = min(nearest[k], distance), max(nearest[k], distance)
        total = 0.0
        for distance in nearest:
            total += distance
        out[0, row], out[1, row] = error / max(present, 1), total / NEIGHBOURS / max(present, 1)


def peel(z: Floats) -> Floats:
    """The 70% of records that lie closest together.

    They are peeled in rounds, since a cluster of faults looks dense until its edge has gone.
    """
    lengths = np.square(z).sum(axis=1)
    distances = lengths[:, None] + lengths - 2 * z @ z.T
    kept, k = np.arange(len(z)), max(2, len(z) // 25)
    for share in np.arange(95, 69, -5) / 100:
        remoteness = np.partition(distances[:, kept], k, axis=1)[:, :k].mean(axis=1)
        kept = np.flatnonzero(remoteness <= np.quantile(remoteness, share))
    return z[kept]
