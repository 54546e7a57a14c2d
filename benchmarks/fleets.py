"""Fleets of healthy sensors, generated as they are read."""

import numpy as np
from numpy.typing import NDArray

from streamdet.records.batch import Batch, Layout

KINDS = ("white", "heavy-tailed", "autocorrelated", "seasonal", "count-valued")
LAYOUT = Layout(("a", "b"))
INTERVAL = 300 * 10**9  # ns between a key's readings
DAY = 288  # readings
MEMORY = 0.95  # an autocorrelated stream's correlation with its last reading


class Fleet:
    """Keys of one kind, each with a level, scale and phase of its own, reporting in turn."""

    def __init__(self, kind: str, keys: int, seed: list[int], first_step: int = 0) -> None:
        self.kind = kind
        self.step = first_step  # readings since the epoch
        self._offset = 0
        self._random = random = np.random.default_rng(seed)
        self._names = [f"sensor-{key}" for key in range(keys)]
        shape = keys, len(LAYOUT.channels)
        self._level = random.uniform(-100, 100, shape)
        self._scale = np.exp(random.uniform(np.log(0.5), np.log(50), shape))  # or the mean count
        self._phase = random.random(shape)  # days
        self._last = random.normal(size=shape)

    def read(self, steps: int, keys: int) -> Batch:
        """The next `steps` readings of the first `keys` keys. The others have retired."""
        step = self.step + np.arange(steps)
        readings = self._draw(step, keys).reshape(steps * keys, -1)
        offset = self._offset + np.arange(len(readings))
        self.step += steps
        self._offset += len(readings)
        key, time = np.tile(np.arange(keys, dtype=np.int32), steps), step.repeat(keys) * INTERVAL
        return Batch(self._names[:keys], key, time, readings, np.empty((len(key), 0)), offset)

    def _draw(self, step: NDArray[np.int64], keys: int) -> NDArray[np.float64]:
        """[steps, keys, channels]"""
        shape = len(step), keys, len(LAYOUT.channels)
        if self.kind == "count-valued":
            return self._random.poisson(self._scale[:keys], shape).astype(np.float64)
        heavy = self.kind == "heavy-tailed"
        values = self._random.standard_t(3, shape) if heavy else self._random.normal(size=shape)
        if self.kind == "autocorrelated":
            for shock in values:
                shock[:] = MEMORY * self._last[:keys] + np.sqrt(1 - MEMORY**2) * shock
                self._last[:keys] = shock
        if self.kind == "seasonal":
            values += 5 * np.sin(2 * np.pi * (step[:, None, None] / DAY + self._phase[:keys]))
        return self._level[:keys] + self._scale[:keys] * values
