"""What each key learns from its normal readings: level, scale, linear forecast and relations."""

import math

from streamdet.detection import envelope
from streamdet.detection import state as s
from streamdet.detection import windows as w
from streamdet.detection.signals import Signals
from streamdet.detection.state import Doubles, Floats, State
from streamdet.detection.windows import Observed
from streamdet.jit import inlined, loop, seldom
from streamdet.jit.lanes import lanes, where

MEMORY = 50_000  # readings
EPOCH = 256  # readings; a young key's epochs are shorter
RELATION_RIDGE = 0.02


@loop
def epoch_end(age: int) -> int:
    """The age at which a key's level and scale next change: 8, 16, ... 256, 512, 768, ..."""
    end = 8
    while end <= min(age, EPOCH):
        end *= 2
    return max(end, (age // EPOCH + 1) * EPOCH) if age >= EPOCH else end


@inlined
def learn(state: State, slot: int, row: int, seen: Observed, signals: Signals) -> None:
    """Add a normal reading to its key's sums."""
    sums, products, statistics = (
        state.baseline[slot],
        state.covariance[slot, 0],
        seen.statistics[row],
    )
    state.tail[slot, s.LEARNT] += 1
    for c in lanes(sums.shape[1]):
        known = ~math.isnan(seen.z[row, c])
        z, slow = where(known, seen.z[row, c], 0), where(known, statistics[w.MEAN + 1, c], 0)
        fast = where(known, statistics[w.MEAN, c], 0) - slow
        sums[s.WEIGHT, c] += where(known, 1, 0)
        sums[s.SUM, c] += z
        sums[s.SQUARES, c] += z * z
        sums[s.FAST_MOTION, c] += fast * fast
        sums[s.SLOW_MOTION, c] += slow * slow
        for other in range(len(products)):
            if not math.isnan(seen.z[row, other]):
                products[other, c] += seen.z[row, other] * z

        known = ~math.isnan(signals.residual[c])
        residual = where(known, signals.residual[c], 0)
        change = where(known, z - seen.previous[row, 0, c], 0)
        sums[s.STEPS, c] += abs(change)
        sums[s.ERRORS, c] += residual * residual
        for i in range(s.TERMS):
            term = where(known, signals.terms[i, c], 0)
            sums[s.MOMENT + i, c] += term * change
            for j in range(s.TERMS):
                sums[s.GRAM + i * s.TERMS + j, c] += term * signals.terms[j, c]


@seldom
def end_epoch(state: State, slot: int, scratch: Doubles) -> None:
    """Refit the key to its sums. `scratch` is square, and wider than the columns and the terms."""
    sums, age = state.baseline[slot], state.counts[slot, s.AGE]
    products, rows = state.covariance[slot, 0], max(state.tail[slot, s.LEARNT], 1)
    keep = min(MEMORY / rows, 1.0)
    state.tail[slot, s.LEARNT] *= keep
    for i in range(len(products)):
        for j in range(len(products)):
            products[i, j] = keep * (products[i, j] - sums[s.SUM, i] * sums[s.SUM, j] / rows)
    for c in range(sums.shape[1]):
        weight = max(sums[s.WEIGHT, c], 1)
        mean = sums[s.SUM, c] / weight
        deviation = math.sqrt(max(sums[s.SQUARES, c] / weight - mean**2, 0))
        lively = deviation > 1e-5
        _rescale(state, slot, c, mean, 1 / deviation if lively else 1.0)
        _fit_forecast(sums, c, scratch)
        sums[s.ROUGHNESS, c] = sums[s.STEPS, c] / weight
        noise = math.sqrt(sums[s.ERRORS, c] / weight)
        sums[s.NOISE, c] = max(noise, 0.05 * sums[s.ROUGHNESS, c], 1e-4) if lively else 1.0
        # How many independent looks at the level there have been. A channel that wanders, as a
        # temperature or a counter does, gives only a few, and has not shown its range.
        looks = weight / 16 * sums[s.FAST_MOTION, c] / max(sums[s.SLOW_MOTION, c], 1e-30)
        sums[s.WANDER, c] = 1 / max(looks, 0.01) if lively else 0.0
        for row in range(s.BASELINE):
            if row < s.NOISE or row >= s.MOMENT:
                sums[row, c] *= keep
        if age <= 32:  # the errors so far are those of a forecast that had nothing to go on
            sums[s.ERRORS, c] = sums[s.ROUGHNESS, c] ** 2 * sums[s.WEIGHT, c]
    _fit_relations(state.covariance[slot], sums[s.WEIGHT], scratch)


@seldom
def _rescale(state: State, slot: int, c: int, shift: float, factor: float) -> None:
    """Convert a column's state to new units, in which z becomes (z - shift) * factor."""
    units, recent, sums = state.units[slot], state.recent[slot], state.baseline[slot]
    units[s.LEVEL, c] += shift * units[s.SCALE, c]
    units[s.SCALE, c] /= factor
    for row in range(s.PRESENT):
        recent[row, c] = (recent[row, c] - (shift if row < s.DEVIATION else 0)) * factor
    for t in range(state.ring.shape[1]):
        state.ring[slot, t, c] = (state.ring[slot, t, c] - shift) * factor
    sums[s.SQUARES, c] -= shift * sums[s.SUM, c]
    sums[s.SLOW_MOTION, c] = max(sums[s.SLOW_MOTION, c] - shift * sums[s.SUM, c], 0)
    sums[s.SUM, c] = 0
    sums[s.STEPS, c] *= factor
    for row in range(s.SQUARES, s.BASELINE):
        if row >= s.MOMENT or (row < s.NOISE and row != s.STEPS):
            sums[row, c] *= factor**2
    for other in range(state.covariance.shape[2]):
        state.covariance[slot, 0, c, other] *= factor
        state.covariance[slot, 0, other, c] *= factor
    envelope.rescale(state.envelope[slot], state.means[slot], c, shift, factor)


@seldom
def _fit_forecast(sums: Floats, c: int, matrix: Doubles) -> None:
    """Ridge regression of the next change on the terms."""
    for i in range(s.TERMS):
        for j in range(s.TERMS):
            matrix[i, j] = sums[s.GRAM + i * s.TERMS + j, c]
        matrix[i, i] = matrix[i, i] * (1.0001 + 0.5 / max(sums[s.WEIGHT, c], 1)) + 1e-9
    _invert(matrix, s.TERMS)
    for i in range(s.TERMS):
        coefficient = 0.0
        for j in range(s.TERMS):
            coefficient += matrix[i, j] * sums[s.MOMENT + j, c]
        sums[s.COEFFICIENT + i, c] = coefficient


@seldom
def _fit_relations(covariance: Floats, weight: Floats, matrix: Doubles) -> None:
    """A row of the inverse covariance, over its diagonal, regresses one column on the rest."""
    size = covariance.shape[1]
    for i in range(size):
        for j in range(size):
            matrix[i, j] = covariance[0, i, j]
        matrix[i, i] = max(matrix[i, i], 0) + RELATION_RIDGE * weight[i] + size
    _invert(matrix, size)
    for i in range(size):
        for j in range(size):
            covariance[1, i, j] = matrix[i, j] / matrix[i, i]


@seldom
def _invert(matrix: Doubles, size: int) -> None:
    """Gauss-Jordan in place, on the top left of a positive definite matrix."""
    for k in range(size):
        pivot = 1 / max(matrix[k, k], 1e-12)
        matrix[k, k] = 1
        for j in range(size):
            matrix[k, j] *= pivot
        for i in range(size):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]
