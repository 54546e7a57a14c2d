"""streamdet as a river anomaly detector."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from river import base

from streamdet.api import Monitor, Settings, fit
from streamdet.frames import from_records


class RiverDetector(base.AnomalyDetector):
    """Keeps the first `train_after` records and trains on them, inside that `learn_one`.

    `score_one` changes nothing. It gives 0 for a record that cannot be judged yet.
    """

    def __init__(self, config: Settings = None, train_after: int = 1000) -> None:
        self.config = config
        self.train_after = train_after
        self.monitor: Monitor | None = None
        self._waiting: list[dict[str, Any]] = []

    def learn_one(self, x: dict[Hashable, Any]) -> None:
        if self.monitor:
            self.monitor.update_one(_named(x))
            return
        self._waiting.append(_named(x))
        if len(self._waiting) >= self.train_after:
            self.monitor, self._waiting = fit(from_records(self._waiting), self.config), []

    def score_one(self, x: dict[Hashable, Any]) -> float:
        return float(np.nan_to_num(self.monitor.score_one(_named(x)))) if self.monitor else 0.0


def _named(x: dict[Hashable, Any]) -> dict[str, Any]:
    return {str(name): value for name, value in x.items()}
