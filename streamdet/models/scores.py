"""The four scores of Legrand, Cournier and Trannois, for any of the networks.

    standard = MSE(x, output without dropout)      weighted_standard = standard * (1 + var / reg)
    bayesian = MSE(x, mean of the passes)          weighted_bayesian = bayesian * (1 + var / reg)

`var` is the variance over the passes, averaged over the outputs.
"""

import numpy as np

from streamdet.config.detection import ScoreName
from streamdet.models.executor import Estimate, Floats


def is_bayesian(score: ScoreName) -> bool:
    """Whether errors are taken against the mean of the passes."""
    return score.endswith("bayesian")


def weight(score: ScoreName, variance: Floats, reg: float) -> Floats:
    """[rows] what a row's squared errors are multiplied by."""
    if score.startswith("weighted"):
        return 1 + variance / np.float32(reg)
    return np.ones_like(variance)


def squared_errors(score: ScoreName, target: Floats, estimate: Estimate, reg: float) -> Floats:
    """Each output's weighted squared error, NaN where the target is. Their mean is the score.

    `estimate` comes from an executor made with `is_bayesian(score)`.
    """
    errors = target - estimate.expected
    errors *= errors
    errors *= weight(score, estimate.variance, reg).reshape(-1, *[1] * (errors.ndim - 1))
    return errors
