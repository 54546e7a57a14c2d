"""What every executor works out from a network's dropout masks."""

import numpy as np
from numpy.typing import NDArray

from streamdet.models.executor import Floats, Network


def scoring_masks(network: Network, bayesian: bool) -> list[Floats]:
    """The masks of the passes to run. If the pass without dropout is needed, it comes last."""
    if bayesian:
        return list(network.masks)
    return [np.concatenate([mask, np.ones_like(mask[:1])]) for mask in network.masks]


def closed_form(
    forecaster: Network, bayesian: bool
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The forecaster's passes as two matrices, `output` and `spread`, so that none has to run.

    The passes share h and differ only in W (mask * h). Their mean is `output @ h`. Their variance
    is hᵀ (WᵀW * Cov(masks)) h / channels, which is the sum of the squares of `spread @ h`.
    """
    weight = forecaster.weights["output.weight"].astype(np.float64)
    masks = forecaster.masks[0].astype(np.float64)
    form = weight.T @ weight * np.cov(masks.T, bias=True) / len(weight)
    values, vectors = np.linalg.eigh(form)
    return weight * masks.mean(0) if bayesian else weight, (vectors * np.sqrt(values.clip(0))).T
