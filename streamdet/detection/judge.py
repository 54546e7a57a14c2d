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
from streamdet.jit import loop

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
    tune: Doubles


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
    ratios: Floats  # [rows, signals, columns] set where there is a score
    blame: Floats  # [rows, columns] set at events only: each column's part in the score
    normal: Doubles  # [rows, columns] set at events only: what the strongest signal expected


class _Scratch(NamedTuple):
    signals: Signals
    flat_ratios: Floats  # Judged.ratios, each row flat
    power: Floats  # [columns]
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
        np.empty((count, g.COUNT, columns), np.float32),
        np.empty((count, columns), np.float32),
        np.empty((count, columns)),
    )
    side = max(state.covariance.shape[2], s.TERMS)
    scratch = _Scratch(
        Signals.blank(columns),
        judged.ratios.reshape(count, g.COUNT * columns),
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
        counts, tail, units = state.counts[slot], state.tail[slot], state.units[slot]
        policy, age, time = policies.settings[rows.policy[row]], seen.age[row], rows.time[row]
        young, normal = columns > 0 and age < shared.youth, counts[s.RENEW] == 0

        # 1. The signals
        out.variance[row] = tail[s.VARIANCE]
        g.compute(state, slot, row, seen, networks, signals)
        if dated:
            calendar.consult(state, slot, time, rows.x[row], signals.values)
        for c in range(columns):
            out.expected[row, c] = units[s.LEVEL, c] + signals.expected[c] * units[s.SCALE, c]
            out.spread[row, c] = state.baseline[slot, s.NOISE, c] * units[s.SCALE, c]

        if normal and (age >= WARM_UP or columns == 0):
            # 2. The score and the threshold
            ratios, power, ignored = out.ratios[row], scratch.power, 0.0
            envelope.ratios(state.envelope[slot], signals.flat, scratch.flat_ratios[row])
            calendar.withhold(state, slot, time, ratios)
            pooling.pool(ratios, power)
            if policy[p.RULED]:
                rules = policies.rules[rows.policy[row]]
                ignored = pooling.apply_rules(state, slot, rules, signals, ratios, power)
            score = max(pooling.strongest(power), rows.oddness[row] / max(tail[s.ODDNESS], 1.0))
            growing_pains = shared.youth_threshold[int(math.log2(age))] if young else 0.0
            limit = policy[p.FIXED] or max(threshold.current(state, slot, shared.peaks, shared.readings, policy[p.BUDGET]), growing_pains)
            keen = policy[p.LEARN_ALL] > 0 or max(score, ignored) <= growing_pains
            anomalous = score > limit * (policy[p.HOLD] if counts[s.EPISODE] else 1.0)

            # 3. The episode
            if anomalous and not counts[s.EPISODE]:
                if dated and shared.youth < shared.day and calendar.is_scheduled(state, slot):
                    counts[s.RENEW] = 1
                    continue
                episodes.begin(state, slot, time, keen)
                envelope.habituate(state.envelope[slot], state.baseline[slot], scratch.flat_ratios[row], limit, shared.tune)
            if counts[s.EPISODE]:
                out.event[row] = episodes.follow(state, slot, time, score / limit, anomalous, policy, shared.armed)
                tail[s.ODDNESS] = rows.oddness[row] if counts[s.RENEW] else tail[s.ODDNESS]
                normal = keen
            elif ignored > limit:
                normal = keen
            elif not young:
                threshold.note(tail, score, _present(seen.z[row]))
            out.score[row] = pooling.aged(tail, score, limit, shared.tune) if columns else score
            out.threshold[row], out.anomalous[row] = limit, anomalous
            for c in range(columns if out.event[row] else 0):
                off = pooling.deviation(state, slot, signals, ratios, c)
                out.blame[row, c] = power[c]
                out.normal[row, c] = out.expected[row, c] if math.isnan(off) else rows.x[row, c] - off

        # 4. What the key learns
        if dated:
            calendar.learn(state, slot, rows.x[row], normal)
        if normal:
            baseline.learn(state, slot, row, seen, signals)
            if age >= SETTLING:
                envelope.note(state.envelope[slot], signals.flat)
                counts[s.BLOCK] += 1
        _refit(state, slot, shared, policy, age, scratch.matrix)


@loop
def _refit(state: State, slot: int, shared: Shared, policy: Doubles, age: int, matrix: Doubles) -> None:
    """End the key's block and its epoch, where they are due."""
    ranges, sums, tail = state.envelope[slot], state.baseline[slot], state.tail[slot]
    block_ends, epoch_ends = state.counts[slot, s.BLOCK] == BLOCK, age + 1 == baseline.epoch_end(age)
    trusted = policy[p.LEARN_ALL] > 0
    if block_ends:
        state.counts[slot, s.BLOCK] = 0
        fade = max(shared.tune[4], shared.tune[12] * shared.youth) / BLOCK
        envelope.commit(ranges, sums, trusted or age < shared.youth, fade, shared.day / BLOCK, shared.tune)
        threshold.end_block(tail, state.peaks[slot])
    if epoch_ends:
        baseline.end_epoch(state, slot, matrix)
        threshold.forget(tail, state.peaks[slot], policy[p.BUDGET])
        tail[s.THRESHOLD] = 0.0
    if block_ends or epoch_ends:
        envelope.set_gains(ranges, sums, shared.weights, trusted, shared.tune)


@loop
def _present(z: Floats) -> float:
    missing = 0
    for value in z:
        missing += math.isnan(value)
    return 1 - missing / max(len(z), 1)
