"""Signals to verdicts, one reading at a time: judge first, then learn from what was normal."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.detection import baseline, calendar, envelope, threshold
from streamdet.detection import policy as p
from streamdet.detection import signals as g
from streamdet.detection import state as s
from streamdet.detection.signals import Signals
from streamdet.detection.state import Doubles, Floats, Integers, Slots, State
from streamdet.detection.windows import Observed
from streamdet.jit import loop

SETTLING = 32  # readings until a key's signals mean something
WARM_UP = 96  # readings until it is judged
OPEN, RESOLVED, ACCEPTED = 1, 2, 3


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
    anomalous: NDArray[np.bool_]
    event: NDArray[np.uint8]  # [rows] OPEN, RESOLVED, ACCEPTED or 0
    expected: Doubles  # [rows, columns] sensor units
    spread: Floats  # [rows, columns] sensor units
    blame: Floats  # [rows, columns] set at events only: each column's part in the score
    normal: Doubles  # [rows, columns] set at events only: what the strongest signal expected


def judge(
    state: State, shared: Shared, policies: p.Policies, rows: Rows, seen: Observed, signals: Signals
) -> Judged:
    count, columns = rows.x.shape
    judged = Judged(
        np.full(count, np.nan, np.float32),
        np.full(count, np.nan, np.float32),
        np.zeros(count, np.bool_),
        np.zeros(count, np.uint8),
        np.empty((count, columns)),
        np.empty((count, columns), np.float32),
        np.empty((count, columns), np.float32),
        np.empty((count, columns)),
    )
    flat = signals.values.reshape(count, g.COUNT * columns)
    ratios = np.empty((g.COUNT, columns), np.float32)
    side = max(state.covariance.shape[2], s.TERMS)
    scratch = ratios, ratios.reshape(-1), np.empty(columns, np.float32), np.empty((side, side))
    _judge(state, shared, policies, rows, seen, signals, flat, judged, *scratch)
    return judged


@loop
def _judge(
    state: State,
    shared: Shared,
    policies: p.Policies,
    rows: Rows,
    seen: Observed,
    signals: Signals,
    values: Floats,  # signals.values, each row flat
    out: Judged,
    ratios: Floats,  # this and the rest are scratch
    flat_ratios: Floats,
    power: Floats,
    matrix: Doubles,
) -> None:
    columns, dated = rows.x.shape[1], state.week.shape[1] > 0
    for row, slot in enumerate(rows.slots):
        counts, tail, units = state.counts[slot], state.tail[slot], state.units[slot]
        policy, age, time = policies.settings[rows.policy[row]], seen.age[row], rows.time[row]
        for c in range(columns):
            out.expected[row, c] = units[s.LEVEL, c] + signals.expected[row, c] * units[s.SCALE, c]
            out.spread[row, c] = state.baseline[slot, s.NOISE, c] * units[s.SCALE, c]
        if dated:
            calendar.consult(state, slot, time, rows.x[row], signals.values[row])
        young, normal = columns > 0 and age < shared.youth, counts[s.RENEW] == 0
        if normal and (age >= WARM_UP or columns == 0):
            envelope.ratios(state.envelope[slot], values[row], flat_ratios)
            calendar.withhold(state, slot, time, ratios)
            _pool(ratios, power)
            limit = _threshold(tail, shared, policy, age, young)
            rules = policies.rules[rows.policy[row]]
            ignored = (
                _apply_rules(state, slot, rules, signals.values[row], ratios, power)
                if policy[p.RULED]
                else 0.0
            )
            score = _score(power, rows.oddness[row] / max(tail[s.ODDNESS], 1.0))
            anomalous = score > limit * (policy[p.HOLD] if counts[s.EPISODE] else 1.0)
            if anomalous and not counts[s.EPISODE]:
                if dated and shared.youth < shared.day and calendar.is_scheduled(state, slot):
                    counts[s.RENEW] = 1
                    continue
                _begin_episode(state, slot, time, policy)
            out.score[row], out.threshold[row], out.anomalous[row] = score, limit, anomalous
            normal = counts[s.EPISODE] == 0 and ignored <= limit
            if counts[s.EPISODE]:
                tail[s.EPISODE_PEAK] = max(tail[s.EPISODE_PEAK], score)
                if anomalous and counts[s.EPISODE] == 1:
                    envelope.habituate(
                        state.envelope[slot],
                        state.baseline[slot],
                        values[row],
                        shared.tune[5],
                        shared.tune,
                    )
                out.event[row] = _follow_episode(state, slot, time, anomalous, policy, shared.armed)
                if counts[s.RENEW]:
                    tail[s.ODDNESS] = rows.oddness[row]
                if out.event[row]:
                    _explain(state, slot, signals.values[row], ratios, power, rows.x[row], out, row)
                normal = policy[p.LEARN_ALL] > 0
            elif normal and not young:
                threshold.note(tail, score, _present(seen.z[row]))
        if dated:
            calendar.learn(state, slot, rows.x[row], normal)
        if normal:
            baseline.learn(state, slot, row, seen, signals)
            if age >= SETTLING:
                envelope.note(state.envelope[slot], values[row])
                counts[s.BLOCK] += 1
        if counts[s.BLOCK] == envelope.BLOCK:
            counts[s.BLOCK] = 0
            fade = max(shared.tune[4], 3.0 * shared.youth) / envelope.BLOCK
            quick = policy[p.LEARN_ALL] > 0
            envelope.commit(
                state.envelope[slot],
                state.baseline[slot],
                young,
                fade,
                shared.day / envelope.BLOCK,
                quick,
                shared.tune,
            )
            envelope.set_gains(
                state.envelope[slot], state.baseline[slot], shared.weights, shared.tune
            )
            threshold.end_block(tail, state.peaks[slot])
        if age + 1 == baseline.epoch_end(age):
            baseline.end_epoch(state, slot, matrix)
            envelope.set_gains(
                state.envelope[slot], state.baseline[slot], shared.weights, shared.tune
            )
            threshold.forget(tail, state.peaks[slot], policy[p.BUDGET])
            tail[s.THRESHOLD] = 0.0
        if tail[s.THRESHOLD] == 0:
            tail[s.THRESHOLD] = threshold.level(
                tail, state.peaks[slot], shared.peaks, shared.readings, policy[p.BUDGET]
            )


@loop
def _pool(ratios: Floats, power: Floats) -> None:
    """Each column's sum of fourth powers: the strongest signal leads, and agreement adds to it."""
    for c in range(len(power)):
        power[c] = 0
    for signal in range(g.COUNT):
        for c in range(len(power)):
            square = min(ratios[signal, c] * ratios[signal, c], np.float32(1e16))
            power[c] += square * square


@loop
def _score(power: Floats, oddness: float) -> float:
    strongest = 0.0
    for column_power in power:
        strongest = max(strongest, column_power)
    return float(np.float32(max(math.sqrt(math.sqrt(strongest)), oddness)))


@loop
def _present(z: Floats) -> float:
    missing = 0
    for value in z:
        missing += math.isnan(value)
    return 1 - missing / max(len(z), 1)


@loop
def _threshold(tail: Doubles, shared: Shared, policy: Doubles, age: int, young: bool) -> float:
    if policy[p.FIXED] > 0:
        return float(policy[p.FIXED])
    if young:
        return float(max(tail[s.THRESHOLD], shared.youth_threshold[int(math.log2(age))]))
    return float(tail[s.THRESHOLD]) if tail[s.THRESHOLD] > 0 else math.inf


@loop
def _deviation(state: State, slot: int, values: Floats, ratios: Floats, c: int) -> float:
    """Observed less expected, in sensor units, according to the strongest signal that has a sign."""
    columns = ratios.shape[1]
    deviation, strongest = values[g.FORECAST, c], abs(ratios[g.FORECAST, c])
    for signal in range(g.COUNT):
        if abs(ratios[signal, c]) > strongest:
            if g.KINDS[signal] == g.POSITION:
                deviation, strongest = values[g.LEVEL, c], abs(ratios[signal, c])
            elif g.KINDS[signal] == g.DISTANCE:
                deviation, strongest = (
                    values[signal, c] - state.envelope[slot, s.CENTRE, signal * columns + c],
                    abs(ratios[signal, c]),
                )
    return float(deviation * state.units[slot, s.SCALE, c])


@loop
def _apply_rules(
    state: State, slot: int, rules: Doubles, values: Floats, ratios: Floats, power: Floats
) -> float:
    """Silence the columns whose deviation is not worth an alert, and return their score.

    An excursion keeps the sign that it began with, or the way back from a dip would be a rise.
    """
    ignored, side = 0.0, state.recent[slot, s.SIDE]
    for c in range(len(power)):
        direction, deviation = rules[p.DIRECTION, c], _deviation(state, slot, values, ratios, c)
        if power[c] <= 1:
            side[c] = 0
        elif side[c] == 0 or abs(ratios[g.LEVEL, c]) > 1:
            side[c] = math.copysign(
                1.0, ratios[g.LEVEL, c] if abs(ratios[g.LEVEL, c]) > 1 else deviation
            )
        if direction * side[c] < 0 or abs(deviation) < rules[p.MIN_DEVIATION, c]:
            ignored, power[c] = max(ignored, power[c]), min(power[c], 0.5)
    return math.sqrt(math.sqrt(ignored))


@loop
def _explain(
    state: State,
    slot: int,
    values: Floats,
    ratios: Floats,
    power: Floats,
    x: Doubles,
    out: Judged,
    row: int,
) -> None:
    for c in range(len(power)):
        out.blame[row, c] = power[c]
        normal = x[c] - _deviation(state, slot, values, ratios, c)
        out.normal[row, c] = out.expected[row, c] if math.isnan(normal) else normal


@loop
def _begin_episode(state: State, slot: int, time: int, policy: Doubles) -> None:
    counts = state.counts[slot]
    counts[s.EPISODE], counts[s.EPISODE_TIME] = 1, time
    state.tail[slot, s.EPISODE_PEAK] = 0.0
    if not policy[p.LEARN_ALL]:
        counts[s.BLOCK] = 0
        envelope.discard(state.envelope[slot])


@loop
def _follow_episode(
    state: State, slot: int, time: int, anomalous: bool, policy: Doubles, armed: bool
) -> int:
    """Advance an episode by a reading, and return the alert that is due, if any."""
    counts = state.counts[slot]
    counts[s.CALM] = 0 if anomalous else counts[s.CALM] + 1
    lasting = (
        counts[s.EPISODE] > policy[p.ACCEPT_READINGS]
        or time - counts[s.EPISODE_TIME] >= policy[p.ACCEPT_TIME]
    )
    counts[s.EPISODE] += 1
    if anomalous and armed and not counts[s.RAISED] and not policy[p.MUTE]:
        counts[s.RAISED] = 1
        return OPEN
    if anomalous and lasting:
        counts[s.RENEW], end = 1, ACCEPTED
    elif counts[s.CALM] >= policy[p.RESOLVE_AFTER]:
        threshold.end_episode(state.tail[slot], state.peaks[slot])
        state.tail[slot, s.THRESHOLD], end = 0.0, RESOLVED
    else:
        return 0
    raised, counts[s.RAISED], counts[s.EPISODE] = counts[s.RAISED], 0, 0
    return end if raised else 0
