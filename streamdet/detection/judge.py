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
from streamdet.jit.lanes import lanes, total, where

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
    slots: Slots
    time: Integers
    x: Doubles  # [rows, columns] sensor units
    oddness: Floats  # [rows] the ratio of the static fields; 0 if there are none
    policy: Slots  # [rows] index into the policies


class Judged(NamedTuple):
    score: Floats  # [rows] NaN while the key warms up
    threshold: Floats
    variance: Floats  # [rows] of the forecast, over the Monte Carlo passes
    anomalous: NDArray[np.bool_]
    event: NDArray[np.uint8]  # [rows] OPEN, RESOLVED, ACCEPTED or 0
    expected: Doubles  # [rows, columns] sensor units
    spread: Floats  # [rows, columns] sensor units
    blame: Doubles  # [rows, columns] set at events only: each column's part in the score
    normal: Doubles  # [rows, columns] set at events only: what the strongest signal expected


class _Scratch(NamedTuple):
    signals: Signals
    ratios: Floats  # [signals, columns]
    peak: Floats  # [columns] each column's largest ratio
    matrix: Doubles


def judge(
    state: State, shared: Shared, policies: Policies, rows: Rows, seen: Observed, networks: Networks
) -> Judged:
    count, columns = rows.x.shape
    judged = Judged(
        np.full(count, np.nan, np.float32),
        np.full(count, np.nan, np.float32),
        np.empty(count, np.float32),
        np.zeros(count, np.bool_),
        np.zeros(count, np.uint8),
        np.empty((count, columns)),
        np.empty((count, columns), np.float32),
        np.empty((count, columns)),
        np.empty((count, columns)),
    )
    side = max(state.covariance.shape[2], s.TERMS)
    scratch = _Scratch(
        Signals.blank(columns),
        np.empty((g.COUNT, columns), np.float32),
        np.empty(columns, np.float32),
        np.empty((side, side)),
    )
    _judge(state, shared, policies, rows, seen, networks, scratch, judged)
    return judged


@loop
def _judge(
    state: State,
    shared: Shared,
    policies: Policies,
    rows: Rows,
    seen: Observed,
    networks: Networks,
    scratch: _Scratch,
    out: Judged,
) -> None:
    signals, columns, dated = scratch.signals, rows.x.shape[1], state.week.shape[1] > 0
    for row, slot in enumerate(rows.slots):
        counts, units, age = state.counts[slot], state.units[slot], seen.age[row]
        policy = policies.settings[rows.policy[row]]

        # 1. Signals
        out.variance[row] = state.tail[slot, s.VARIANCE]
        g.compute(state, slot, row, seen, networks, signals)
        if dated:
            calendar.consult(state, slot, rows.time[row], rows.x[row], signals.values)
        for c in lanes(columns):
            out.expected[row, c] = units[s.LEVEL, c] + signals.expected[c] * units[s.SCALE, c]
            out.spread[row, c] = state.baseline[slot, s.NOISE, c] * units[s.SCALE, c]

        # 2. Verdict
        normal = counts[s.RENEW] == 0
        if normal and (age >= WARM_UP or columns == 0):
            envelope.ratios(state.envelope[slot], signals.values, scratch.ratios)
            normal = _decide(state, shared, policies, rows, seen, scratch, out, row)

        # 3. Learning
        if dated:
            calendar.learn(state, slot, rows.x[row], normal)
        if normal:
            baseline.learn(state, slot, row, seen, signals)
            if age >= SETTLING:
                envelope.note(state.envelope[slot], signals.values)
                counts[s.BLOCK] += 1
        _refit(state, slot, shared, policy, age, scratch.matrix)


@inlined
def _decide(
    state: State,
    shared: Shared,
    policies: Policies,
    rows: Rows,
    seen: Observed,
    scratch: _Scratch,
    out: Judged,
    row: int,
) -> bool:
    """Score a row from its ratios, and follow its episode. Returns whether to learn from it."""
    slot, time, age = rows.slots[row], rows.time[row], seen.age[row]
    counts, tail, policy = state.counts[slot], state.tail[slot], policies.settings[rows.policy[row]]
    ratios, peak, ignored = scratch.ratios, scratch.peak, 0.0

    calendar.withhold(state, slot, time, ratios)
    pooling.pool(ratios, peak)
    if policy[p.RULED]:
        rules = policies.rules[rows.policy[row]]
        ignored = pooling.apply_rules(state, slot, rules, scratch.signals, ratios, peak)
    score = max(pooling.strongest(peak), rows.oddness[row] / max(tail[s.ODDNESS], 1.0))

    # The rolling threshold says what a key learns from, even when alerts follow a fixed one.
    young = len(peak) > 0 and age < shared.youth
    youthful = shared.youth_threshold[int(math.log2(age))] if young else 0.0
    budget = policy[p.BUDGET]
    rolling = threshold.current(tail, state.peaks[slot], shared.peaks, shared.readings, budget)
    limit = policy[p.FIXED] or max(rolling, youthful)
    keen = policy[p.TRUSTING] > 0 or max(score, ignored) <= youthful
    anomalous = score > limit * (policy[p.HOLD] if counts[s.EPISODE] else 1.0)

    if anomalous and not counts[s.EPISODE]:
        if shared.youth < shared.day and calendar.is_scheduled(state, slot):
            counts[s.RENEW] = 1  # a daily cycle that is too slow for the key's ranges to span
            return False
        episodes.begin(state, slot, time, keen)
        envelope.habituate(state, slot, ratios, limit)
    normal = keen or (max(score, ignored) <= rolling and not counts[s.EPISODE])
    if counts[s.EPISODE]:
        out.event[row] = episodes.follow(state, slot, time, score, anomalous, policy, shared.armed)
        tail[s.ODDNESS] = rows.oddness[row] if counts[s.RENEW] else tail[s.ODDNESS]
    else:
        counts[s.DOUBTFUL] += not normal
        counts[s.RENEW] = counts[s.DOUBTFUL] > policy[p.PATIENCE]
        if not young and score < threshold.FAULT * rolling:
            threshold.note(tail, score, _present(seen.z[row]))

    out.score[row] = pooling.aged(tail, score, limit) if len(peak) else score
    out.threshold[row], out.anomalous[row] = limit, anomalous
    for c in range(len(peak) if out.event[row] else 0):
        out.blame[row, c] = pooling.blame(ratios, peak, c)
        out.normal[row, c] = pooling.expected(state.units[slot], scratch.signals, ratios, c)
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
