"""What it takes to run a trained network, whatever runs it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Network:
    """A trained network as plain arrays, so that scoring on a CPU never imports torch."""

    kind: Literal["bottleneck", "aligned", "forecaster", "dense"]
    weights: dict[str, Floats]  # the module's state_dict
    masks: tuple[Floats, ...]  # [passes, *shape] for each of the module's mask_shapes
    backwards: bool = False  # of a bottleneck network


class Estimate(NamedTuple):
    expected: Floats  # shaped as the input: the mean of the passes, or the pass without dropout
    variance: Floats  # [rows] population variance over the passes, averaged over the outputs


class Executor(Protocol):
    """Runs one network. A row's result is exactly the same whatever rows come with it.

    Inputs are finite and C-contiguous. Several threads may call at once, with different states.
    """

    def estimate(self, x: Floats) -> Estimate:
        """A window network on [rows, window, channels], or a dense one on [rows, features]."""

    def forecast(self, x: Floats, slots: NDArray[np.int32], state: Floats) -> Estimate:
        """The forecaster: feed each row of [rows, channels] in turn, and estimate the next one.

        `state[slots[row]]` is that key's [2, hidden] h and c, and is updated in place.
        """
