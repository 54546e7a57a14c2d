"""The fused kernels address raw memory, so what they are given is checked first."""

import numpy as np
from numpy.typing import NDArray

from streamdet.models.executor import Floats, Network


def row_shape(network: Network) -> tuple[int, ...]:
    if network.kind == "forecaster":
        return network.weights["carry"].shape
    return network.masks[0].shape[1:]


def check_rows(x: Floats, shape: tuple[int, ...]) -> None:
    if x.shape[1:] != shape or x.dtype != np.float32 or not x.flags.c_contiguous:
        raise ValueError(f"expected contiguous float32 rows of {shape}, not {x.dtype} {x.shape}")


def check_state(x: Floats, slots: NDArray[np.int32], state: Floats, hidden: int) -> None:
    check_rows(state[:1], (2, hidden))  # keys may lie apart, as fields of a record do
    if slots.shape != (len(x),) or (len(x) and not 0 <= slots.min() <= slots.max() < len(state)):
        raise ValueError(f"expected one of {len(state)} slots for each of {len(x)} rows")
