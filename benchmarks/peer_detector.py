"""The hand-batched script's detection: our networks and statistics, in vectorised numpy.

A batch is laid out as [turns, keys], a key's nth reading being its nth turn. The busiest keys come
first, so that the keys of a turn are a slice, and state is gathered only once for each batch.
"""

import numpy as np

from benchmarks.peer_networks import Forecaster, dense_graph, fastest, window_graph
from streamdet.detection.judge import SETTLING, WARM_UP
from streamdet.detection.state import SPANS
from streamdet.detection.windows import NETWORK_LIMIT, STATISTICS, STATISTICS_LIMIT
from streamdet.models.model import Model

MEMORY = 512  # readings over which a key's level, scale and usual losses fade
THRESHOLD = 12  # times a key's usual loss
HALVES = np.array(SPANS)[:, None, None] // 2


class Detector:
    def __init__(self, model: Model, keys: int) -> None:
        self._facts = facts = model.facts
        networks = model.networks
        reg, channels = facts.reg, len(facts.channels)
        self._dense = fastest(dense_graph, networks["dense"], reg["dense"], (64, 128, 256, 512))
        self._window = fastest(window_graph, networks["window"], reg["window"], (8, 16, 32, 64))
        self._forecaster = Forecaster(networks["forecaster"])
        self._age = np.zeros(keys, np.int64)
        self._state = {  # each [..., keys, width]
            "units": np.zeros((2, keys, channels), np.float32),  # level and mean deviation
            "statistics": np.zeros((6, len(SPANS), keys, channels), np.float32),
            "lstm": np.zeros((2, keys, self._forecaster.hidden), np.float32),
            "history": np.zeros((facts.window, keys, channels), np.float32),
            "usual": np.zeros((keys, 3), np.float32),  # each network's loss
        }

    def step(self, slots: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of [rows, channels] that begin an anomaly, and their scores."""
        counts = np.bincount(slots)
        keys = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        firsts, counts = (np.cumsum(counts) - counts)[keys], counts[keys]
        there = np.arange(counts[0])[:, None] < counts
        turn, key = np.nonzero(there)
        rows = np.argsort(slots, kind="stable")[firsts[key] + turn]
        state = {name: array.take(keys, -2) for name, array in self._state.items()}
        age = self._age[keys][key] + turn

        loss = np.full((*there.shape, 3), np.nan, np.float32)
        z, loss[there, 0], loss[there, 1] = self._readings(state, x[rows], age, there.sum(1))
        window, history = self._facts.window, state["history"]
        history = np.concatenate([history, np.zeros((len(there), *history.shape[1:]), np.float32)])
        history[window + turn, key] = z
        state["history"] = history[np.arange(window)[:, None] + counts, np.arange(len(keys))]
        due = np.flatnonzero(((age + 1) % self._facts.stride == 0) & (age + 1 >= window))
        if len(due):
            windows = history[turn[due, None] + 1 + np.arange(window), key[due, None]]
            loss[turn[due], key[due], 2] = self._window(windows)

        loss[turn[age < SETTLING], key[age < SETTLING]] = np.nan
        score = _judge(state["usual"], loss, counts)
        begins = (score > THRESHOLD) & (self._age[keys] >= WARM_UP)
        begins[1:] &= ~begins[:-1]
        self._age[keys] += counts
        for name, array in self._state.items():
            array[..., keys, :] = state[name]
        return rows[begins[there]], score[begins]

    def _readings(self, state: dict, x: np.ndarray, age: np.ndarray, widths: np.ndarray) -> tuple:
        """Scaled values, and the losses of the forecaster and of the dense network."""
        statistics = np.empty((len(x), STATISTICS, x.shape[1]), np.float32)
        forecast_loss, ends = np.empty(len(x), np.float32), np.cumsum(widths)
        seen = (age[:, None] + 1).astype(np.float32)
        slow, rates = 1 / np.minimum(seen, MEMORY), 1 / np.minimum(seen, HALVES.astype(np.float32))
        turning = age[:, None] % HALVES == 0
        z, before = np.empty_like(x), np.empty_like(x)
        hidden, last = np.empty((len(x), self._forecaster.hidden), np.float32), state["history"][-1]
        for width, end in zip(widths.tolist(), ends.tolist(), strict=True):
            now = slice(end - width, end)
            level, scale = state["units"][:, :width]
            off = x[now] - level
            level += slow[now] * off
            scale += slow[now] * (np.abs(x[now] - level) - scale)
            np.clip(off / (scale + 1e-9), -NETWORK_LIMIT, NETWORK_LIMIT, out=z[now])
            recent = state["statistics"][:, :, :width]
            _summarise(recent, z[now], rates[:, now], turning[:, now], statistics[now])
            h, c = state["lstm"][:, :width]
            before[now], hidden[now], last = last[:width], h, z[now]
            self._forecaster.advance(z[now], h, c)
        for start in range(0, len(x), 2048):
            part = slice(start, start + 2048)
            mean, variance = self._forecaster.read_out(before[part], hidden[part])
            weight = 1 + variance / self._facts.reg["forecaster"]
            forecast_loss[part] = np.einsum("rc,rc->r", *[z[part] - mean] * 2) / x.shape[1] * weight
        return z, forecast_loss, self._dense(statistics.reshape(len(x), -1))


def _summarise(recent, z, rate, turning, out) -> None:
    """Advance [6, spans, keys, channels] by [keys, channels], and write the statistics."""
    mean, deviation, high, low, earlier_high, earlier_low = recent
    value = z.clip(-STATISTICS_LIMIT, STATISTICS_LIMIT)
    if turning.any():
        np.copyto(recent[4:], recent[2:4], where=turning)
        np.copyto(recent[2:4], value, where=turning)
    np.maximum(high, value, out=high)
    np.minimum(low, value, out=low)
    mean += rate * (value - mean)
    deviation += rate * (np.abs(value - mean) - deviation)
    extremes = np.maximum(high, earlier_high), np.minimum(low, earlier_low)
    out[:] = np.concatenate([z[None], mean, deviation, *extremes]).swapaxes(0, 1)


def _judge(usual: np.ndarray, loss: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[turns, keys] scores from [turns, keys, networks] losses, which `usual` then learns from."""
    present = ~np.isnan(loss)
    loss, seen = np.where(present, loss, 0), present.sum(0)
    ratios = loss / np.where(usual > 0, usual, np.inf)
    rate = np.where(usual > 0, np.minimum(counts / MEMORY, 1)[:, None], 1) * (seen > 0)
    usual += rate * (loss.sum(0) / np.maximum(seen, 1) - usual)
    return np.maximum.reduce([*np.moveaxis(ratios, 2, 0)])
