"""The heads: each turns a key's readings into signals, one number for each channel and reading.

A signal has no threshold of its own. `envelope` holds it against the range that it has had on the
key's normal readings. A signal that cannot be computed is NaN, and is neither judged nor learnt.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdet.detection import state as s
from streamdet.detection import windows as w
from streamdet.detection.state import Floats, Slots, State
from streamdet.detection.windows import Observed, clip
from streamdet.jit import loop

# How a signal changes with the key's level and scale, and what its smallest range is measured in.
POSITION, RESIDUAL, DISTANCE, LOGARITHM, LOSS = range(5)


class Signal(NamedTuple):
    head: str
    kind: int
    memory: int  # readings that it averages over
    weight: float
    floor: float  # the smallest range that it is held against


SIGNALS = (
    Signal("forecast", RESIDUAL, 1, 1.0, 0.3),
    Signal("bias", RESIDUAL, 16, 1.0, 0.1),
    Signal("bias", RESIDUAL, 64, 1.0, 0.05),
    Signal("noise", RESIDUAL, 16, 1.0, 0.1),
    Signal("noise", RESIDUAL, 64, 1.0, 0.05),
    Signal("level", POSITION, 1, 1.0, 0.1),
    Signal("level", POSITION, 4, 1.0, 0.1),
    Signal("level", POSITION, 16, 1.0, 0.1),
    Signal("level", POSITION, 64, 1.0, 0.1),
    Signal("level", POSITION, 32, 1.0, 0.1),
    Signal("level", POSITION, 32, 1.0, 0.1),
    Signal("activity", LOGARITHM, 32, 1.0, 0.1),
    Signal("activity", LOGARITHM, 64, 1.0, 0.1),
    Signal("relation", DISTANCE, 4, 1.0, 0.1),
    Signal("window", LOSS, 32, 1.0, 0.1),
    Signal("dense", LOSS, 32, 1.0, 0.1),
    Signal("calendar", DISTANCE, 4, 1.0, 0.3),
    Signal("calendar", DISTANCE, 4, 1.0, 0.3),
)
(
    FORECAST, BIAS, SLOW_BIAS, ERROR, SLOW_ERROR, LEVEL, FAST_MEAN, MEAN, SLOW_MEAN, HIGH, LOW,
    STEP, DEVIATION, RELATION, WINDOW, DENSE, OFF_DAY, OFF_WEEK,
) = range(len(SIGNALS))  # fmt: skip
COUNT = len(SIGNALS)
KINDS = tuple(signal.kind for signal in SIGNALS)

RESIDUAL_LIMIT = 5.0  # times the key's noise: what one reading can add to a mean of residuals
RECOVERY = 3  # readings after a gap until the forecast means something again


class Networks(NamedTuple):
    """What the networks made of some rows."""

    forecast: Floats  # [rows, columns] z of the key's next reading
    forecast_variance: Floats  # [rows]
    window_loss: Floats  # [windows, columns] each column's part in the score; NaN if missing
    dense_loss: Floats  # [rows, columns]
    reg: float  # the forecaster's; infinite for an unweighted score


class Signals(NamedTuple):
    values: Floats  # [rows, COUNT, columns]
    terms: Floats  # [rows, TERMS, columns] what the forecast was made from
    expected: Floats  # [rows, columns] z
    residual: Floats  # [rows, columns] NaN if it tells nothing
    variance: Floats  # [rows] the Monte Carlo variance of the forecast


def compute(state: State, slots: Slots, seen: Observed, networks: Networks) -> Signals:
    rows, columns = seen.z.shape
    signals = Signals(
        np.empty((rows, COUNT, columns), np.float32),
        np.empty((rows, s.TERMS, columns), np.float32),
        np.empty((rows, columns), np.float32),
        np.empty((rows, columns), np.float32),
        np.empty(rows, np.float32),
    )
    _compute(state, slots, seen, networks, signals)
    return signals


@loop
def _compute(
    state: State, slots: Slots, seen: Observed, networks: Networks, signals: Signals
) -> None:
    for row, slot in enumerate(slots):
        recent, baseline, out = state.recent[slot], state.baseline[slot], signals.values[row]
        z, statistics, window = seen.z[row], seen.statistics[row], seen.window_of[row]
        signals.variance[row] = state.tail[slot, s.VARIANCE]
        state.tail[slot, s.VARIANCE] = networks.forecast_variance[row]
        weight = math.sqrt(1 + signals.variance[row] / networks.reg)
        _forecast(recent, baseline, row, seen, signals)
        whole = True  # a column that has just gone missing misleads the networks about the others
        for c in range(len(z)):
            recent[s.FORECAST, c] = networks.forecast[row, c]
            present = recent[s.PRESENT, c]
            present = min(present, 0) - 1 if math.isnan(z[c]) else max(present, 0) + 1
            recent[s.PRESENT, c] = clip(present, 1024)
            whole &= not -1024 < present < 2
        for c in range(len(z)):
            if recent[s.PRESENT, c] < 2 or seen.unbroken[row] < RECOVERY:
                signals.residual[row, c] = math.nan
            _residuals(recent, baseline, c, signals.residual[row, c], weight, out)
            out[LEVEL, c] = z[c]
            out[FAST_MEAN, c] = statistics[w.MEAN, c]
            out[MEAN, c] = statistics[w.MEAN + 1, c]
            out[SLOW_MEAN, c] = statistics[w.MEAN + 2, c]
            out[HIGH, c], out[LOW, c] = statistics[w.HIGH + 1, c], statistics[w.LOW + 1, c]
            rough = baseline[s.ROUGHNESS, c]
            out[STEP, c] = math.log(seen.activity[row, c] + 0.02 * rough + 1e-6)
            out[DEVIATION, c] = math.log(statistics[w.DEVIATION + 2, c] + 0.03)
            out[WINDOW, c] = math.sqrt(networks.window_loss[window, c]) if window >= 0 else math.nan
            out[DENSE, c] = math.sqrt(networks.dense_loss[row, c]) if whole else math.nan
            out[RELATION, c] = out[OFF_DAY, c] = out[OFF_WEEK, c] = math.nan
        if whole and state.covariance.shape[2]:
            _relation(recent, state.covariance[slot, 1], statistics[w.NOW], out)
        for c in range(len(z)):
            if math.isnan(z[c]):
                for signal in range(COUNT):
                    out[signal, c] = math.nan


@loop
def _forecast(recent: Floats, baseline: Floats, row: int, seen: Observed, signals: Signals) -> None:
    """The shared LSTM's forecast, corrected by a linear model that each key fits for itself."""
    terms, previous = signals.terms[row], seen.previous[row]
    for c in range(terms.shape[1]):
        last = previous[0, c]
        terms[0, c] = recent[s.FORECAST, c] - last
        terms[1, c] = previous[1, c] - last
        terms[2, c] = previous[2, c] - last
        terms[3, c] = -last
        expected = last
        for term in range(s.TERMS):
            expected += baseline[s.COEFFICIENT + term, c] * terms[term, c]
        signals.expected[row, c] = expected
        signals.residual[row, c] = seen.z[row, c] - expected


@loop
def _residuals(
    recent: Floats, baseline: Floats, c: int, residual: float, weight: float, out: Floats
) -> None:
    out[FORECAST, c] = residual * weight
    if not math.isnan(residual):
        tame = clip(residual, RESIDUAL_LIMIT * baseline[s.NOISE, c])
        recent[s.BIAS, c] += (tame - recent[s.BIAS, c]) / 16
        recent[s.SLOW_BIAS, c] += (tame - recent[s.SLOW_BIAS, c]) / 64
        recent[s.ERROR, c] += (abs(tame) - recent[s.ERROR, c]) / 16
        recent[s.SLOW_ERROR, c] += (abs(tame) - recent[s.SLOW_ERROR, c]) / 64
    out[BIAS, c], out[SLOW_BIAS, c] = recent[s.BIAS, c], recent[s.SLOW_BIAS, c]
    out[ERROR, c], out[SLOW_ERROR, c] = recent[s.ERROR, c], recent[s.SLOW_ERROR, c]


@loop
def _relation(recent: Floats, regression: Floats, z: Floats, out: Floats) -> None:
    """How far each column is from what the key's other columns imply."""
    for c in range(len(z)):
        residual = np.float32(0)
        for other in range(len(z)):
            residual += regression[c, other] * z[other]
        recent[s.RELATION, c] += (residual - recent[s.RELATION, c]) / 4
        out[RELATION, c] = recent[s.RELATION, c]
