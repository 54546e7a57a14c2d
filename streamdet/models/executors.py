"""Picks the fastest executor for a network and a device."""

import os
import shutil
from importlib.util import find_spec
from typing import Literal

from streamdet.models.executor import Executor, Network
from streamdet.models.kernels.cpu.executor import CpuExecutor


def make_executor(network: Network, bayesian: bool, device: Literal["cpu", "cuda"]) -> Executor:
    """With `bayesian`, `expected` is the mean of the passes; without, the pass without dropout."""
    if device == "cpu":
        return CpuExecutor(network, bayesian)
    if _triton_can_launch():
        from streamdet.models.kernels.gpu.executor import TritonExecutor, covers

        if covers(network):
            return TritonExecutor(network, bayesian)
    from streamdet.models.kernels.modules import ModuleExecutor

    return ModuleExecutor(network, bayesian, device)


def _triton_can_launch() -> bool:
    """Triton needs an Ampere or later GPU, and builds its launcher with a C compiler."""
    import torch

    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(compiler and find_spec("triton")) and torch.cuda.get_device_capability() >= (8, 0)
