"""Which device the networks run on."""

import ctypes
import sys
from typing import Literal

from streamdet.config.detection import Device
from streamdet.errors import ConfigError

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


def resolve_device(setting: Device) -> Literal["cpu", "cuda"]:
    if setting == "cpu":
        return "cpu"
    obstacle = _obstacle_to_cuda()
    if obstacle is None:
        return "cuda"
    if setting == "cuda":
        raise ConfigError(f"model.device is cuda, but {obstacle}. Set it to auto or cpu.")
    return "cpu"


def _obstacle_to_cuda() -> str | None:
    try:
        ctypes.CDLL(_DRIVER)
    except OSError:  # found out without torch, which takes seconds to import
        return "this machine has no NVIDIA driver"
    import torch

    if torch.version.cuda is None:
        return "the installed torch was built without CUDA"
    return None if torch.cuda.is_available() else "torch finds no GPU that it can use"
