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
from streamdet.jit import inlined, seldom
from streamdet.jit.lanes import Lane, Values, first, lanes, total, where, zeros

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
    terms: Floats  # [TERMS, columns] what the forecast was made from
    expected: Floats  # [columns] z
    residual: Floats  # [columns] NaN if it tells nothing

    @classmethod
    def blank(cls, columns: int) -> "Signals":
        shapes = (COUNT, columns), (s.TERMS, columns), columns, columns
        return cls._make(np.full(shape, np.nan, np.float32) for shape in shapes)


@inlined
def compute(
    state: State, slot: int, row: int, seen: Observed, networks: Networks, signals: Signals
) -> None:
    """All but the calendar's signals."""
    recent, means, out, tail = (
        state.recent[slot],
        state.means[slot],
        signals.values,
        state.tail[slot],
    )
    statistics, window, age = seen.statistics[row], seen.window_of[row], seen.age[row]
    weight, recovered = math.sqrt(tail[s.FORECAST_WEIGHT]), seen.unbroken[row] >= RECOVERY
    tail[s.FORECAST_WEIGHT] = networks.forecast_weight[row]
    tail[s.VARIANCE] = networks.forecast_variance[row]
    whole = _count_presence(recent, seen.z[row]) and recovered
    if whole:
        _relation(state.covariance[slot, 1], seen.z[row], out[RELATION])
    for c in lanes(out.shape[1]):
        z, previous = seen.z[row, c], seen.previous[row]
        signals.expected[c] = expected = _forecast(
            recent, state.baseline[slot], previous, c, signals
        )
        recent[s.FORECAST, c] = networks.forecast[row, c]
        residual = where((recent[s.PRESENT, c] >= 2) & recovered, z - expected, math.nan)
        signals.residual[c], absent = residual, z - z  # 0 or NaN
        step = abs(z - previous[0, c]) + (residual - residual)
        deviation = abs(z - means[MEAN, c])
        related = whole and state.covariance.shape[2] > 0

        out[FORECAST, c], out[LEVEL, c] = residual * weight, z
        out[HIGH, c] = statistics[w.HIGH + 1, c] + absent
        out[LOW, c] = statistics[w.LOW + 1, c] + absent
        out[FAST_BIAS, c] = _average(means, FAST_BIAS, c, age, residual)
        out[BIAS, c] = _average(means, BIAS, c, age, residual)
        out[ERROR, c] = _average(means, ERROR, c, age, abs(residual))
        for signal in range(FAST_MEAN, SLOW_MEAN + 1):
            out[signal, c] = _average(means, signal, c, age, z)
        out[STEP, c] = math.log(_average(means, STEP, c, age, step) + STILL[0])
        out[DEVIATION, c] = math.log(_average(means, DEVIATION, c, age, deviation) + STILL[1])
        relation = where(related, out[RELATION, c] + absent, math.nan)
        out[RELATION, c] = _average(means, RELATION, c, age, relation)
        out[DENSE, c] = where(whole, math.sqrt(networks.dense_loss[row, c]) + absent, math.nan)
        out[WINDOW, c] = math.nan
        if whole and window >= 0:
            out[WINDOW, c] = math.sqrt(networks.window_loss[window, c]) + absent
    if state.counts[slot, s.EPISODE]:
        _release(means, state.envelope[slot], out[SLOW_MEAN])


@inlined
def _forecast(
    recent: Floats, baseline: Floats, previous: Floats, c: Lane, signals: Signals
) -> Values:
    """The shared LSTM's forecast, corrected by a linear model that each key fits for itself."""
    last = expected = previous[0, c]
    terms = recent[s.FORECAST, c] - last, previous[1, c] - last, previous[2, c] - last, -last
    for index, term in enumerate(terms):
        signals.terms[index, c] = term
        expected += baseline[s.COEFFICIENT + index, c] * term
    return expected


@inlined
def _count_presence(recent: Floats, z: Floats) -> bool:
    """False if a column has lately gone missing, which misleads the networks about the others."""
    whole = True
    for c in lanes(len(z)):
        run = recent[s.PRESENT, c]
        run = where(math.isnan(z[c]), min(run, 0) - 1, max(run, 0) + 1)
        recent[s.PRESENT, c] = clip(run, FORGIVEN)
        whole &= first((run > -FORGIVEN) & (run < 2), c) < 0
    return whole


@inlined
def _relation(regression: Floats, z: Floats, out: Floats) -> None:
    for column in range(len(regression)):
        terms = zeros()
        for c in lanes(len(z)):
            terms += where(math.isnan(z[c]), 0, regression[column, c] * z[c])
        out[column] = total(terms)


@inlined
def _average(means: Floats, signal: int, c: Lane, age: int, values: Values) -> Values:
    """The signal's running mean with these values in it, and NaN where they are."""
    before = means[signal, c]
    mean = before + 1 / min(MEMORIES[signal], age + 1) * (values - before)
    means[signal, c] = where(math.isnan(mean), before, mean)
    return mean


@seldom
def _release(means: Floats, envelope: Floats, out: Floats) -> None:
    """Keep the slow mean no further out than the faster one, so that it ends with the fault."""
    for c in lanes(len(out)):
        lead = means[MEAN, c] - envelope[s.CENTRE, MEAN, c]
        lowest = envelope[s.BOTTOM, SLOW_MEAN, c] + min(lead, 0)
        out[c] = min(max(out[c], lowest), envelope[s.TOP, SLOW_MEAN, c] + max(lead, 0))
        means[SLOW_MEAN, c] = where(math.isnan(out[c]), means[SLOW_MEAN, c], out[c])
