"""Trains one network, and freezes it with its Monte Carlo masks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from streamdet.models.executor import Floats, Network
from streamdet.models.networks import Aligned, DenseAutoencoder, EncoderDecoder, Forecaster, Module

Examples = Callable[[np.random.Generator, int], tuple[Floats, Floats]]
"""Draws that many inputs and their targets. NaN in a target is a missing value."""

_KINDS = {
    EncoderDecoder: "bottleneck",
    Aligned: "aligned",
    Forecaster: "forecaster",
    DenseAutoencoder: "dense",
}


@dataclass(frozen=True)
class Recipe:
    steps: int = 300
    batch: int = 64
    rate: float = 0.01  # Adam's at the start; it falls to zero in a straight line
    dropout: float = 0.1
    passes: int = 16
    trim: float = 0.1  # the worst share of each batch is left out: training data has faults in it
    seed: int = 0
    device: str = "cpu"


@contextmanager
def _one_thread() -> Iterator[None]:
    """These networks are too small to gain from more, and on a busy machine, threads that wait
    for each other at every operation make training many times slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_one_thread()
def fit(
    build: Callable[[], Module],
    examples: Examples,
    recipe: Recipe,
    progress: Callable[[float], None] = lambda done: None,
) -> Network:
    """Train the module that `build` makes. The same seed and examples give the same network."""
    random = np.random.default_rng(recipe.seed)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        module = build().to(recipe.device)
    optimiser = torch.optim.Adam(module.parameters(), recipe.rate, fused=True)
    for step in range(recipe.steps):
        done = step / recipe.steps
        arrays = [*examples(random, recipe.batch)]
        arrays += _masks(random, module, len(arrays[0]), recipe.dropout)
        x, target, *masks = (torch.from_numpy(array).to(recipe.device) for array in arrays)
        optimiser.param_groups[0]["lr"] = recipe.rate * (1 - done)
        optimiser.zero_grad()
        _trimmed_loss(module(x, masks), target, recipe.trim).backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimiser.step()
        progress(done)
    return Network(
        _KINDS[type(module)],  # type: ignore[arg-type]
        {name: tensor.cpu().numpy() for name, tensor in module.state_dict().items()},
        tuple(_balanced_masks(random, module, recipe.passes, recipe.dropout)),
        backwards=isinstance(module, EncoderDecoder) and module.backwards,
    )


def _trimmed_loss(output: Tensor, target: Tensor, trim: float) -> Tensor:
    errors = torch.where(target.isnan(), 0, output - target.nan_to_num())
    losses = errors.square().flatten(1).mean(1)
    if not trim:
        return losses.mean()
    # A soft cut: with a hard one, the last bit of a reading can send training another way.
    cut = losses.detach().quantile(1 - trim) + 1e-12
    return (losses * torch.sigmoid(8 * (1 - losses.detach() / cut))).mean()


def _masks(random: np.random.Generator, module: Module, rows: int, dropout: float) -> list[Floats]:
    draws = (random.random((rows, *shape), np.float32) for shape in module.mask_shapes)
    return [np.divide(draw >= dropout, 1 - dropout, dtype=np.float32) for draw in draws]


def _balanced_masks(
    random: np.random.Generator, module: Module, passes: int, dropout: float
) -> list[Floats]:
    """Masks that drop every unit equally often.

    They are drawn once and used for good, so a unit that chance dropped more often than the rest
    would bias the mean of the passes for the model's whole life.
    """
    dropped = min(max(round(dropout * passes), 1), passes - 1)
    draws = (random.random((passes, *shape)).argsort(axis=0) for shape in module.mask_shapes)
    return [(draw >= dropped) * np.float32(passes / (passes - dropped)) for draw in draws]
