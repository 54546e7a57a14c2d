"""Signals to verdicts, one reading at a time: judge first, then learn from what was normal."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.detection import baseline, calendar, envelope, episodes, pooling, threshold
from streamdet.detection import policy as p
from streamdet.detection import signals as g
from streamdet.detection import state as s
from streamdet.detection.envelope import BLOCK
from streamdet.detection.policy import Policies
from streamdet.detection.signals import Networks, Signals
from streamdet.detection.state import Doubles, Floats, Integers, Slots, State
from streamdet.detection.windows import Observed
from streamdet.jit import inlined, loop
from streamdet.jit.lanes import lanes, prefetch, total, where

SETTLING = 32  # readings until a key's signals mean something
WARM_UP = 96  # readings until it is judged


class Shared(NamedTuple):
    """What all keys are judged by."""

    weights: Floats  # [signals] 0 for a head that is turned off
    peaks: Floats  # [BINS] normal peaks for each reading
    readings: float  # that those peaks came from
    youth: int  # readings
    youth_threshold: Floats  # [bits of a key's age] the lowest threshold at that age
    day: float  # readings of a key in a day
    armed: bool


class Rows(NamedTuple):
    """Those of one round."""

    slots: Slots
    time: Integers
    x: Doubles  # [rows, columns] sensor units
    place: Integers  # [rows] in the batch


class Judged(NamedTuple):
    """The rows of a whole batch."""

    oddness: Floats  # [rows] given: the ratio of the static fields, or 0 if there are none
    score: Floats  # [rows] NaN while the key warms up, as are the next three
    threshold: Floats
    expected: Doubles  # [rows, columns] sensor units
    spread: Floats  # [rows, columns] sensor units
    variance: Floats  # [rows] of the forecast, over the Monte Carlo passes
    anomalous: NDArray[np.bool_]
    event: NDArray[np.uint8]  # [rows] OPEN, RESOLVED, ACCEPTED or 0
    blame: Doubles  # [rows, columns] set at events only: each column's part in the score
    normal: Doubles  # [rows, columns] set at events only: what the strongest signal expected

    @classmethod
    def blank(cls, oddness: Floats, columns: int) -> "Judged":
        rows = len(oddness)
        return cls(
            oddness,
            np.full(rows, np.nan, np.float32),
            np.full(rows, np.nan, np.float32),
            np.empty((rows, columns)),
            np.empty((rows, columns), np.float32),
            np.empty(rows, np.float32),
            np.zeros(rows, np.bool_),
            np.zeros(rows, np.uint8),
            np.empty((rows, columns)),
            np.empty((rows, columns)),
        )


class Scratch(NamedTuple):
    signals: Signals
    ratios: Floats  # [signals, columns]
    peak: Floats  # [columns] each column's largest ratio
    matrix: Doubles

    @classmethod
    def blank(cls, columns: int) -> "Scratch":
        ratios, peak = np.empty((g.COUNT, columns), np.float32), np.empty(columns, np.float32)
        side = max(min(columns, s.MAX_RELATED), s.TERMS)
        return cls(Signals.blank(columns), ratios, peak, np.empty((side, side)))


@loop
def judge(
    state: State,
    shared: Shared,
    policies: Policies,
    rows: Rows,
    seen: Observed,
    networks: Networks,
    scratch: Scratch,
    out: Judged,
) -> bool:
    """Returns whether any of the keys is to begin anew."""
    signals, columns, dated = scratch.signals, rows.x.shape[1], state.week.shape[1] > 0
    cold = 4 * len(state.counts) > len(rows.slots)  # few rows find their key's state in a cache
    renewing = False
    for row, slot in enumerate(rows.slots):
        counts, units, age = state.counts[slot], state.units[slot], seen.age[row]
        place = rows.place[row]
        if cold and row + 1 < len(rows.slots):
            _prefetch(state, rows.slots[row + 1])

        # 1. Signals
        out.variance[place] = state.tail[slot, s.VARIANCE]
        g.compute(state, slot, row, seen, networks, signals)
        if dated:
            time, scales = rows.time[row], seen.scale[row]
            calendar.consult(state, slot, time, rows.x[row], scales, signals.values)

        # 2. Verdict
        normal = counts[s.RENEW] == 0
        if normal and (age >= WARM_UP or columns == 0):
            envelope.ratios(state.envelope[slot], signals.values, scratch.ratios)
            normal = _decide(state, shared, policies, rows, seen, scratch, out, row)
        for c in lanes(columns):
            scale = where(math.isnan(out.score[place]), math.nan, seen.scale[row, c])
            out.expected[place, c] = units[s.LEVEL, c] + signals.expected[c] * scale
            out.spread[place, c] = state.baseline[slot, s.NOISE, c] * scale

        # 3. Learning
        if dated:
            calendar.learn(state, slot, rows.x[row], normal)
        if normal:
            baseline.learn(state, slot, row, seen, signals)
            if age >= SETTLING:
                envelope.note(state.envelope[slot], signals.values)
                counts[s.BLOCK] += 1
        _refit(state, slot, shared, policies.settings[state.policy[slot]], age, scratch.matrix)
        renewing |= counts[s.RENEW] > 0
    return renewing


@inlined
def _prefetch(state: State, slot: int) -> None:
    prefetch(state.counts[slot])
    prefetch(state.units[slot])
    prefetch(state.tail[slot])
    for floats in state.recent, state.means, state.baseline, state.hour:
        prefetch(floats[slot])
    prefetch(state.covariance[slot])
    prefetch(state.envelope[slot])


@inlined
def _decide(
    state: State,
    shared: Shared,
    policies: Policies,
    rows: Rows,
    seen: Observed,
    scratch: Scratch,
    out: Judged,
    row: int,
) -> bool:
    """Score a row from its ratios, and follow its episode. Returns whether to learn from it."""
    slot, time, place, age = rows.slots[row], rows.time[row], rows.place[row], seen.age[row]
    counts, tail = state.counts[slot], state.tail[slot]
    policy = policies.settings[state.policy[slot]]
    z, scales = seen.z[row], seen.scale[row]
    ratios, peak, ignored = scratch.ratios, scratch.peak, 0.0

    calendar.withhold(state, slot, time, ratios)
    pooling.pool(ratios, peak)
    if policy[p.RULED]:
        rules, side = policies.rules[state.policy[slot]], state.recent[slot, s.SIDE]
        ignored = pooling.apply_rules(rules, side, scales, scratch.signals, ratios, peak)
    score = max(pooling.strongest(peak), out.oddness[place] / max(tail[s.ODDNESS], 1.0))

    # The rolling threshold says what a key learns from, even when alerts follow a fixed one.
    young = len(peak) > 0 and age < shared.youth
    youthful = shared.youth_threshold[int(math.log2(age))] if young else 0.0
    budget = policy[p.BUDGET]
    rolling = threshold.current(tail, state.peaks[slot], shared.peaks, shared.readings, budget)
    limit = policy[p.FIXED] or max(rolling, youthful)
    keen = policy[p.TRUSTING] > 0 or max(score, ignored) <= youthful
    anomalous = score > limit * (policy[p.HOLD] if counts[s.EPISODE] else 1.0)

    if anomalous and not counts[s.EPISODE]:
        if shared.youth < shared.day and calendar.is_scheduled(state, slot, z, scales):
            counts[s.RENEW] = 1  # a daily cycle that is too slow for the key's ranges to span
            return False
        episodes.begin(state, slot, time, keen)
        envelope.habituate(state, slot, ratios, limit)
    normal = keen or (max(score, ignored) <= rolling and not counts[s.EPISODE])
    if counts[s.EPISODE]:
        event = episodes.follow(state, slot, time, score, anomalous, policy, shared.armed)
        out.event[place] = event
        tail[s.ODDNESS] = out.oddness[place] if counts[s.RENEW] else tail[s.ODDNESS]
    else:
        counts[s.DOUBTFUL] += not normal
        counts[s.RENEW] = counts[s.DOUBTFUL] > policy[p.PATIENCE]
        if not young and score < threshold.FAULT * rolling:
            threshold.note(tail, score, _present(z))

    out.score[place] = pooling.aged(tail, score, limit) if len(peak) else score
    out.threshold[place], out.anomalous[place] = limit, anomalous
    for c in range(len(peak) if out.event[place] else 0):
        out.blame[place, c] = pooling.blame(ratios, peak, c)
        level = state.units[slot, s.LEVEL, c]
        out.normal[place, c] = pooling.expected(level, scales[c], scratch.signals, ratios, c)
    return normal


@inlined
def _refit(
    state: State, slot: int, shared: Shared, policy: Doubles, age: int, matrix: Doubles
) -> None:
    """End the key's block and its epoch, where they are due."""
    counts, tail, trusting = state.counts[slot], state.tail[slot], policy[p.TRUSTING] > 0
    block_ends, epoch_ends = counts[s.BLOCK] == BLOCK, age + 1 == baseline.epoch_end(age)
    if block_ends:
        counts[s.BLOCK] = counts[s.DOUBTFUL] = 0
        counts[s.TRIAL] = max(counts[s.TRIAL] - 1, 0)
        envelope.commit(state, slot, age < shared.youth, trusting, shared.day)
        threshold.end_block(tail, state.peaks[slot])
    if epoch_ends:
        baseline.end_epoch(state, slot, matrix)
        threshold.forget(tail, state.peaks[slot], policy[p.BUDGET])
    if block_ends or epoch_ends:
        envelope.set_gains(state, slot, shared.weights, trusting)


@inlined
def _present(z: Floats) -> float:
    missing = 0.0
    for c in lanes(len(z)):
        missing += total(where(math.isnan(z[c]), 1, 0))
    return 1 - missing / max(len(z), 1)
