"""Picks the fastest executor for a network and a device."""

from typing import Literal

from streamdet.models.executor import Executor, Network
from streamdet.models.kernels.cpu.executor import CpuExecutor


def make_executor(network: Network, bayesian: bool, device: Literal["cpu", "cuda"]) -> Executor:
    """With `bayesian`, `expected` is the mean of the passes; without, the pass without dropout."""
    if device == "cpu":
        return CpuExecutor(network, bayesian)
    from streamdet.models.kernels.modules import ModuleExecutor

    return ModuleExecutor(network, bayesian, device)
