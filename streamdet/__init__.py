"""Anomaly detection for fleets of sensors.

The names here are imported when first used, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "Alert",
    "Config",
    "Model",
    "Monitor",
    "Result",
    "RiverDetector",
    "StreamdetError",
    "detect",
    "fit",
    "load",
]

if TYPE_CHECKING:
    from streamdet.api import Monitor, Result, detect, fit, load
    from streamdet.config import Config
    from streamdet.detection.alerts import Alert
    from streamdet.errors import StreamdetError
    from streamdet.models.model import Model
    from streamdet.river_adapter import RiverDetector
else:
    _HOMES = {
        "Alert": "detection.alerts",
        "Config": "config",
        "Model": "models.model",
        "RiverDetector": "river_adapter",
        "StreamdetError": "errors",
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)

    def __dir__() -> list[str]:
        return __all__
