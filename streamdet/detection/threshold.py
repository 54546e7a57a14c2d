"""Each key's rolling threshold: the score that its normal peaks pass once in so many readings.

A key keeps a fading histogram of its scores' peaks, to which the model's own histogram is added.
The threshold extends the tail of that sum to the user's budget.
"""

import math

import numpy as np

from streamdet.detection import state as s
from streamdet.detection.state import BINS, Doubles, Floats
from streamdet.jit import inlined, loop, seldom

LOWEST, BIN_WIDTH = 0.5, 0.06  # bin b starts at LOWEST * exp(b * BIN_WIDTH)
TAIL_PEAKS = 30.0  # the fewest peaks that the tail is fitted to
TAIL_SHARE = 0.35  # unless that is more than this share of them all
# The tail's mean log excess: up to which it is Gaussian, from which a power law, and its most.
GAUSSIAN, POWER_LAW, HEAVIEST = 0.09, 0.19, 0.35
CAUTION = 1.1  # on that excess: a key that underrates it costs more alerts than others save
FAULT = 2.0  # an episode that peaks this many times past the threshold is left out of the tail
TROUGH = 0.6  # a peak is over when the score has fallen to this share of it


@inlined
def note(tail: Doubles, score: float, share: float) -> None:
    """Count a normal reading; `share` is the part of its channels that were present."""
    tail[s.LOWEST] = min(tail[s.LOWEST], score) if tail[s.HIGHEST] else score
    tail[s.HIGHEST] = max(tail[s.HIGHEST], score)
    tail[s.READINGS] += share
    tail[s.SEEN] += share


@seldom
def end_block(tail: Doubles, peaks: Floats) -> None:
    """A peak counts once, when it is over. So a score that creeps up cannot drag the threshold."""
    if tail[s.PEAK] > tail[s.HIGHEST] > 0 and tail[s.LOWEST] < TROUGH * tail[s.PEAK]:
        _count(peaks, tail[s.PEAK])
        tail[s.PEAK] = 0.0
    else:
        tail[s.PEAK] = max(tail[s.PEAK], tail[s.HIGHEST])
    tail[s.HIGHEST] = 0.0


@seldom
def end_episode(tail: Doubles, peaks: Floats) -> None:
    """An episode that only just passed the threshold was likely one of the budgeted ones."""
    if tail[s.EPISODE_PEAK] < FAULT * tail[s.THRESHOLD]:
        _count(peaks, tail[s.EPISODE_PEAK])
    tail[s.THRESHOLD] = tail[s.PEAK] = tail[s.HIGHEST] = 0.0


@seldom
def _count(peaks: Floats, score: float) -> None:
    peaks[min(int(math.log(max(score / LOWEST, 1.0)) / BIN_WIDTH), BINS - 1)] += 1


@seldom
def forget(tail: Doubles, peaks: Floats, budget: float) -> None:
    """Keep about the latter half of a key's life, as ranges settle, and at most 50 budgets."""
    memory = min(max(tail[s.SEEN] / 2, 4000.0), max(50 * budget, 10_000.0))
    if tail[s.READINGS] > memory:
        for b in range(BINS):
            peaks[b] *= memory / tail[s.READINGS]
        tail[s.READINGS] = memory
    tail[s.THRESHOLD] = 0.0


@inlined
def current(tail: Doubles, peaks: Floats, shared: Floats, trust: float, budget: float) -> float:
    """`shared` is the model's peaks for each reading, and came from `trust` readings."""
    if tail[s.THRESHOLD] == 0:
        borrowed = min(trust, 4 * budget)
        borrowed *= borrowed / (borrowed + tail[s.READINGS])
        allowed = (tail[s.READINGS] + borrowed) / budget
        tail[s.THRESHOLD] = level(peaks, shared, borrowed, allowed)
    return float(tail[s.THRESHOLD])


@loop
def level(peaks: Floats, shared: Floats, borrowed: float, allowed: float) -> float:
    """The score that `allowed` of the peaks in `peaks + borrowed * shared` are expected to pass."""
    everything = 0.0
    for b in range(BINS):
        everything += peaks[b] + borrowed * shared[b]
    wanted = max(min(TAIL_PEAKS, TAIL_SHARE * everything), 2 * allowed)
    found = total = start = 0.0
    for b in range(BINS - 1, -1, -1):
        mass = peaks[b] + borrowed * shared[b]
        taken = min(mass, wanted - found)
        if taken > 0:
            start = b + 1 - taken / mass
            total += taken * (start + b + 1) / 2
            found += taken
    excess = min(CAUTION * (total / found - start) * BIN_WIDTH, HEAVIEST)
    # The score to this power has an exponential tail: 2 for Gaussian noise, 0 for a power law.
    power = min(max(2 * (POWER_LAW - excess) / (POWER_LAW - GAUSSIAN), 1e-3), 2.0)
    rarity = math.log(max(found / allowed, 1.0))
    return LOWEST * math.exp(start * BIN_WIDTH + math.log1p(power * excess * rarity) / power)


@loop
def count_peaks(scores: Floats, block: int, tail: Doubles, peaks: Floats) -> None:
    """Add the peaks of a run of scores to a histogram, as a key would."""
    for index, score in enumerate(scores):
        note(tail, score, 1.0)
        if (index + 1) % block == 0:
            end_block(tail, peaks)


def edges() -> Doubles:
    """[BINS + 1] the scores at which the bins meet."""
    return np.geomspace(LOWEST, LOWEST * math.exp(BINS * BIN_WIDTH), BINS + 1, dtype=np.float64)


def generic_peaks() -> Floats:
    """[BINS] peaks for each reading on white noise: one in 100 passes 0.85, one in 100,000 1.5."""
    passing = np.exp(-3.3 * ((edges() / 0.85).clip(1) ** 2 - 1)) / 100
    return np.array(-np.diff(passing), np.float32)
