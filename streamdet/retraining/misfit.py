"""How badly a model's shared networks fit normal readings, apart from all that each key learns."""

import numpy as np

from streamdet.detection.columns import Columns
from streamdet.detection.pipeline import target_offset
from streamdet.detection.signals import RECOVERY
from streamdet.detection.state import Doubles, Floats
from streamdet.detection.windows import NETWORK_LIMIT
from streamdet.models.executors import make_executor
from streamdet.models.model import Model

SHORTEST_BLOCK = 128  # readings
NEGLIGIBLE = 0.005  # a mean squared error, in units of the readings' variance


class Misfit:
    def __init__(self, model: Model) -> None:
        facts, networks = model.facts, model.networks
        self._columns = Columns(facts.channels, facts.vocabulary)
        self._window = facts.window
        self._span = facts.window + target_offset(facts.mode, facts.window)
        self._hidden = len(networks["forecaster"].masks[0][0])
        self._forecaster = make_executor(networks["forecaster"], True, "cpu")
        self._restorer = make_executor(networks["window"], True, "cpu")
        self.block_length = max(SHORTEST_BLOCK, 2 * self._span)

    def standardise(self, readings: Doubles) -> Floats:
        """[blocks, length, channels] of one key to z, by their own level and scale."""
        x = self._columns.encode(readings.reshape(-1, readings.shape[2])) / 2
        known = ~np.isnan(x)
        x = np.where(known, x - x[known.argmax(axis=0), np.arange(x.shape[1])], 0)
        x /= np.maximum(np.abs(x).max(axis=0), 1e-300)  # squares of huge readings would overflow
        count = np.maximum(known.sum(axis=0), 1)
        x = np.where(known, x - x.sum(axis=0) / count, 0)
        x /= np.maximum(np.sqrt((x * x).sum(axis=0) / count), 1e-12)
        z = np.where(known, x.clip(-NETWORK_LIMIT, NETWORK_LIMIT), np.nan)
        return z.astype(np.float32).reshape(*readings.shape[:2], -1)

    def __call__(self, z: Floats) -> Doubles:
        """[blocks] the mean of the logarithms of the forecaster's and the window network's loss."""
        blocks, length, columns = z.shape
        x = np.nan_to_num(z.swapaxes(0, 1).copy())
        slots = np.tile(np.arange(blocks, dtype=np.int32), length)  # in turns, to step together
        state = np.zeros((blocks, 2, self._hidden), np.float32)
        forecast = self._forecaster.forecast(x.reshape(-1, columns), slots, state).expected
        forecast = forecast.reshape(x.shape).swapaxes(0, 1)
        forecast_loss = _log_loss(forecast[:, RECOVERY:-1], z[:, RECOVERY + 1 :])

        windows = z[:, : length - length % self._span].reshape(-1, self._span, columns)
        restored = self._restorer.estimate(np.nan_to_num(windows[:, : self._window])).expected
        targets = windows[:, -self._window :].reshape(blocks, -1, columns)
        return (forecast_loss + _log_loss(restored.reshape(targets.shape), targets)) / 2


def _log_loss(outputs: Floats, targets: Floats) -> Doubles:
    """[blocks, readings, columns] to [blocks]. Missing targets do not count."""
    known = ~np.isnan(targets)
    total = np.sum((outputs - targets) ** 2, axis=(1, 2), dtype=np.float64, where=known)
    return np.asarray(np.log(total / np.maximum(known.sum(axis=(1, 2)), 1) + NEGLIGIBLE))
