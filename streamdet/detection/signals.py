"""The heads: each turns a key's readings into signals, one number for each column and reading.

A signal has no threshold of its own. `envelope` holds it against the range that it has had on the
key's normal readings. A signal that cannot be computed is NaN, and is neither judged nor learnt.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdet.detection import state as s
from streamdet.detection import windows as w
from streamdet.detection.state import Floats, State
from streamdet.detection.windows import Observed, clip
from streamdet.jit import loop

# What a signal's value is: a z, a forecast's error, z less what something else implies, the
# logarithm of a size, or the root of a network's score.
POSITION, RESIDUAL, DISTANCE, LOGARITHM, LOSS = range(5)


class Signal(NamedTuple):
    head: str
    kind: int
    memory: int  # readings that it takes to forget
    weight: float
    floor: float  # the smallest range that it is held against, in z ...
    noise_floor: float  # ... and in units of the forecast's usual error
    wandering: float  # how much less it counts on a channel that wanders
    side: int  # 1 if only a rise counts, -1 if only a fall


# fmt: off
SIGNALS = (
    Signal("bias",     RESIDUAL,   4, 0.8, 0.0, 0.1, 2.0,  0),  # mean residual of the forecast
    Signal("bias",     RESIDUAL,  16, 0.8, 0.0, 0.1, 2.0,  0),
    Signal("noise",    RESIDUAL,  16, 1.0, 0.0, 0.1, 0.0,  0),  # mean size of the residuals
    Signal("level",    POSITION,   4, 1.0, 0.1, 0.0, 4.0,  0),  # mean reading
    Signal("level",    POSITION,  16, 1.0, 0.1, 0.0, 4.0,  0),
    Signal("level",    POSITION,  64, 0.6, 0.1, 0.0, 4.0,  0),
    Signal("activity", LOGARITHM, 16, 1.0, 0.1, 0.0, 0.0, -1),  # mean step between readings
    Signal("activity", LOGARITHM, 16, 0.6, 0.1, 0.0, 0.0,  0),  # mean distance from the mean
    Signal("relation", DISTANCE,   4, 1.0, 0.1, 0.0, 4.0,  0),  # from what other columns imply
    Signal("window",   LOSS,      64, 0.8, 0.1, 0.0, 4.0,  1),  # the encoder-decoder's score
    Signal("dense",    LOSS,      32, 0.8, 0.1, 0.0, 4.0,  1),  # the autoencoder's, on statistics
    Signal("forecast", RESIDUAL,   1, 0.9, 0.0, 0.3, 0.0,  0),  # the forecaster's, with its sign
    Signal("level",    POSITION,   1, 1.0, 0.1, 0.0, 4.0,  0),  # the reading
    Signal("level",    POSITION,  96, 1.0, 0.1, 0.6, 4.0, -1),  # the recent highest
    Signal("level",    POSITION,  96, 1.0, 0.1, 0.6, 4.0,  1),  # the recent lowest
    Signal("calendar", DISTANCE,   4, 0.7, 0.3, 0.0, 0.0,  0),  # from this hour's range, any day
    Signal("calendar", DISTANCE,   4, 1.2, 0.3, 0.0, 0.0,  0),  # and on this weekday
)
(
    FAST_BIAS, BIAS, ERROR, FAST_MEAN, MEAN, SLOW_MEAN, STEP, DEVIATION, RELATION, WINDOW, DENSE,
    FORECAST, LEVEL, HIGH, LOW, OFF_DAY, OFF_WEEK,
) = range(len(SIGNALS))
# fmt: on
COUNT = len(SIGNALS)
MEANS = RELATION + 1  # the signals up to here are running means, kept in `State.means`
KINDS, MEMORIES, _, FLOORS, NOISE_FLOORS, WANDERING, SIDES = (
    np.array(column) for column in zip(*(signal[1:] for signal in SIGNALS), strict=True)
)
FROM_NETWORKS = np.isin(KINDS, [RESIDUAL, LOSS])

RECOVERY = 16  # readings after a gap until the forecast means something again
FORGIVEN = 1024  # readings that a column must be missing until the networks do without it
STILL = (0.01, 0.05)  # z: added to STEP and to DEVIATION before their logarithms are taken


class Networks(NamedTuple):
    """What the networks made of some rows."""

    forecast: Floats  # [rows, columns] z of the key's next reading
    forecast_variance: Floats  # [rows]
    forecast_weight: Floats  # [rows] what the uncertainty multiplies the squared error by
    window_loss: Floats  # [windows, columns] each column's part in the score
    dense_loss: Floats  # [rows, columns]


class Signals(NamedTuple):
    """Of one reading."""

    values: Floats  # [COUNT, columns]
    flat: Floats  # the same memory
    terms: Floats  # [TERMS, columns] what the forecast was made from
    expected: Floats  # [columns] z
    residual: Floats  # [columns] NaN if it tells nothing

    @classmethod
    def blank(cls, columns: int) -> "Signals":
        values, terms = (np.empty((rows, columns), np.float32) for rows in (COUNT, s.TERMS))
        return cls(values, values.reshape(-1), terms, *np.empty((2, columns), np.float32))


@loop
def compute(
    state: State, slot: int, row: int, seen: Observed, networks: Networks, signals: Signals
) -> None:
    """All but the calendar's signals."""
    recent, out, tail = state.recent[slot], signals.values, state.tail[slot]
    z, statistics, window = seen.z[row], seen.statistics[row], seen.window_of[row]
    _forecast(recent, state.baseline[slot], seen.previous[row], z, signals)
    weight = math.sqrt(tail[s.FORECAST_WEIGHT])
    tail[s.FORECAST_WEIGHT] = networks.forecast_weight[row]
    tail[s.VARIANCE] = networks.forecast_variance[row]
    whole = _count_presence(recent, z) and seen.unbroken[row] >= RECOVERY
    for c in range(len(z)):
        recent[s.FORECAST, c] = networks.forecast[row, c]
        if recent[s.PRESENT, c] < 2 or seen.unbroken[row] < RECOVERY:
            signals.residual[c] = math.nan
        residual, absent = signals.residual[c], z[c] - z[c]  # 0 or NaN
        out[FORECAST, c] = residual * weight
        out[FAST_BIAS, c] = out[BIAS, c] = residual
        out[ERROR, c] = abs(residual)
        out[LEVEL, c] = out[FAST_MEAN, c] = out[MEAN, c] = out[SLOW_MEAN, c] = z[c]
        out[HIGH, c] = statistics[w.HIGH + 1, c] + absent
        out[LOW, c] = statistics[w.LOW + 1, c] + absent
        out[STEP, c] = abs(z[c] - seen.previous[row, 0, c]) + (residual - residual)
        out[DEVIATION, c] = abs(z[c] - state.means[slot, MEAN, c])
        out[RELATION, c] = out[WINDOW, c] = out[DENSE, c] = math.nan
        out[OFF_DAY, c] = out[OFF_WEEK, c] = math.nan
        if whole:
            out[DENSE, c] = math.sqrt(networks.dense_loss[row, c]) + absent
            if window >= 0:
                out[WINDOW, c] = math.sqrt(networks.window_loss[window, c]) + absent
    if whole:
        _relation(state.covariance[slot, 1], z, out[RELATION])
    _average(state.means[slot], seen.age[row], out)
    if state.counts[slot, s.EPISODE]:
        _release(state.means[slot], state.envelope[slot], out[SLOW_MEAN])
    for c in range(len(z)):
        out[STEP, c] = math.log(out[STEP, c] + STILL[0])
        out[DEVIATION, c] = math.log(out[DEVIATION, c] + STILL[1])


@loop
def _forecast(
    recent: Floats, baseline: Floats, previous: Floats, z: Floats, signals: Signals
) -> None:
    """The shared LSTM's forecast, corrected by a linear model that each key fits for itself."""
    terms = signals.terms
    for c in range(len(z)):
        last = previous[0, c]
        terms[0, c] = recent[s.FORECAST, c] - last
        terms[1, c] = previous[1, c] - last
        terms[2, c] = previous[2, c] - last
        terms[3, c] = -last
        expected = last
        for term in range(s.TERMS):
            expected += baseline[s.COEFFICIENT + term, c] * terms[term, c]
        signals.expected[c], signals.residual[c] = expected, z[c] - expected


@loop
def _count_presence(recent: Floats, z: Floats) -> bool:
    """False if a column has lately gone missing, which misleads the networks about the others."""
    whole = True
    for c in range(len(z)):
        run = recent[s.PRESENT, c]
        run = min(run, 0) - 1 if math.isnan(z[c]) else max(run, 0) + 1
        recent[s.PRESENT, c] = clip(run, FORGIVEN)
        whole &= not -FORGIVEN < run < 2
    return whole


@loop
def _relation(regression: Floats, z: Floats, out: Floats) -> None:
    for c in range(len(regression)):
        residual = z[c] - z[c]
        for other in range(len(z)):
            residual += np.float32(0) if math.isnan(z[other]) else regression[c, other] * z[other]
        out[c] = residual


@loop
def _average(means: Floats, age: int, out: Floats) -> None:
    """Replace what was put in each averaged signal by its running mean."""
    for signal in range(MEANS):
        rate = np.float32(1 / min(MEMORIES[signal], age + 1))
        for c in range(means.shape[1]):
            mean = means[signal, c] + rate * (out[signal, c] - means[signal, c])
            means[signal, c] = means[signal, c] if math.isnan(mean) else mean
            out[signal, c] = mean


@loop
def _release(means: Floats, envelope: Floats, out: Floats) -> None:
    """Keep the slow mean no further out than the faster one, so that it ends with the fault."""
    for c in range(len(out)):
        i = SLOW_MEAN * len(out) + c
        lead = means[MEAN, c] - envelope[s.CENTRE, MEAN * len(out) + c]
        lowest, highest = envelope[s.BOTTOM, i] + min(lead, 0), envelope[s.TOP, i] + max(lead, 0)
        if not math.isnan(out[c]):
            means[SLOW_MEAN, c] = out[c] = min(max(out[c], lowest), highest)
