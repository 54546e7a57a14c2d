"""The rule for late, repeated, reordered and far-future readings. Each key has its own clock.

arrival ─ far ahead? ─ no ─ older than the last released? ─ no ─ queue ─ repeat? ─ no ─ ready
              │                        │                                    │
   waits for the next reading        late                                 late
   to bear it out, else late
"""

from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.config.base import nanoseconds
from streamdet.config.input import InputConfig
from streamdet.detection.keytable import KeyTable
from streamdet.detection.order_rows import READY, TIME, VALUES, Packing, Rows, Settled, copy, settle
from streamdet.detection.verdicts import Fate
from streamdet.jit import inlined, loop
from streamdet.records.batch import NO_TIME

FAR_STEPS = 20  # a jump is far past this many of the key's longest recent steps,
NEAR = 60 * 10**9  # ns: but never within this,
FIRST_FAR = 86_400 * 10**9  # and past this while the key has shown no step

# A key's clock.
_NEWEST = 0  # the latest time accepted
_RELEASED = 1  # the time of the last reading released
_PACE = 2  # ns: the longest recent step, fading
_RUN = 3  # readings accepted since the key began or its clock jumped
_STRAYS = 4  # readings in a row that were late by more than NEAR
_DIGEST = 5  # of the values last released
_SHARES = 6  # 1 once different readings have shared a time, so that equal ones may too
_SUSPECT = 7  # 1 while a far-ahead reading waits, in the last place of `held`
_QUEUED = 8  # readings in the queue, which is a ring in the other places, sorted by time
_HEAD = 9
_CLOCK = 10

_READY, _LATE = np.uint8(READY), np.uint8(Fate.LATE)
_NEVER = -1


class _Rules(NamedTuple):
    capacity: int  # of the queue
    allowance: int  # ns for which a reading waits, or _NEVER to go by capacity alone
    far_steps: int
    compared: int  # a repeat equals the last reading up to this cell; 0 keeps repeats
    trusts_shared: bool


class Sequencer:
    def __init__(self, table: KeyTable, settings: InputConfig, packing: Packing) -> None:
        reorder = settings.reorder or 0
        if isinstance(reorder, timedelta):
            capacity, allowance, steps = settings.reorder_limit, nanoseconds(reorder), FAR_STEPS
        else:
            capacity, allowance, steps = reorder, _NEVER, FAR_STEPS + 2 * reorder
        drops = settings.repeats == "drop" or (settings.repeats == "auto" and bool(settings.time))
        trusts_shared = settings.repeats == "auto" and not settings.metric
        self._rules = _Rules(capacity, allowance, steps, packing.text * drops, trusts_shared)
        self._table, self._width = table, packing.width
        table.add("order.clock", (_CLOCK,), np.int64)
        table.add("order.held", (capacity + 2, packing.width), np.int64)

    def admit(self, arrivals: Settled, slots: NDArray[np.int32]) -> Settled:
        """`arrivals` are all READY, and `slots` goes by their `source`."""
        return self._run(arrivals.rows, slots[arrivals.source], False)

    def flush(self, slots: NDArray[np.int32]) -> Settled:
        return self._run(np.empty((0, self._width), np.int64), slots, True)

    def _run(self, rows: Rows, slots: NDArray[np.int32], flush: bool) -> Settled:
        clocks = self._table["order.clock"]
        slots = np.ascontiguousarray(slots)
        held = _count_held(clocks, slots, np.zeros(len(clocks), np.bool_))
        out = Settled.room(len(rows) + held, self._width)
        count = _sequence(rows, slots, flush, clocks, self._table["order.held"], self._rules, out)
        return out.take(slice(count))


@loop
def _count_held(
    clocks: NDArray[np.int64], slots: NDArray[np.int32], counted: NDArray[np.bool_]
) -> int:
    held = 0
    for slot in slots:
        held += 0 if counted[slot] else clocks[slot, _QUEUED] + clocks[slot, _SUSPECT]
        counted[slot] = True
    return held


@loop
def _sequence(
    rows: Rows,
    slots: NDArray[np.int32],
    flush: bool,
    clocks: NDArray[np.int64],
    helds: Rows,
    rules: _Rules,
    out: Settled,
) -> int:
    count: Any = np.int64(0)  # a literal would have each helper compiled once more
    for source in range(len(slots)):
        clock, held = clocks[slots[source]], helds[slots[source]]
        suspect = held[len(held) - 1]
        time = suspect[TIME] if flush else rows[source, TIME]
        if clock[_SUSPECT] and time >= clock[_RELEASED]:
            clock[_SUSPECT] = 0
            if time - clock[_NEWEST] > (suspect[TIME] - clock[_NEWEST]) // 2:  # a real gap
                clock[_RUN] = 0
                _enqueue(suspect, clock, held, rules)
                count = _release(clock, held, flush, rules, source, out, count)
            else:
                count = settle(suspect, source, _LATE, out, count)
        if not flush and clock[_RUN] and time < clock[_RELEASED]:
            behind = clock[_RELEASED] - time
            clock[_STRAYS] += behind > NEAR
            if clock[_STRAYS] <= clock[_RUN] and (clock[_RUN] > 1 or behind <= FIRST_FAR):
                count = settle(rows[source], source, _LATE, out, count)
                continue
            # More readings deny the key's clock than ever bore it out: it starts again.
            count = _release(clock, held, np.True_, rules, source, out, count)
            if clock[_SUSPECT]:
                count = settle(suspect, source, _LATE, out, count)
            clock[_RUN] = clock[_SUSPECT] = 0
        if not flush:
            if not clock[_RUN]:
                clock[_NEWEST], clock[_RELEASED], clock[_PACE] = time, NO_TIME, 0
            if time - clock[_NEWEST] > _far(clock, rules):
                copy(rows[source], suspect)
                clock[_SUSPECT] = 1
                continue
            _enqueue(rows[source], clock, held, rules)
        count = _release(clock, held, flush, rules, source, out, count)
    return int(count)


@inlined
def _far(clock: NDArray[np.int64], rules: _Rules) -> float:
    usual = float(clock[_PACE]) * rules.far_steps if clock[_PACE] else float(FIRST_FAR)
    return max(usual, float(NEAR), 2.0 * rules.allowance)


@inlined
def _enqueue(row: Rows, clock: NDArray[np.int64], held: Rows, rules: _Rules) -> None:
    step = row[TIME] - clock[_NEWEST]
    if step > 0:
        credible = step if step <= _far(clock, rules) else int(_far(clock, rules))
        clock[_PACE] = max(credible, clock[_PACE] - clock[_PACE] // 16)
        clock[_NEWEST] = row[TIME]
    clock[_RUN] += 1
    clock[_STRAYS] = 0
    ring = rules.capacity + 1
    place = clock[_HEAD] + clock[_QUEUED]
    while place > clock[_HEAD] and held[(place - 1) % ring, TIME] > row[TIME]:
        copy(held[(place - 1) % ring], held[place % ring])
        place -= 1
    copy(row, held[place % ring])
    clock[_QUEUED] += 1


@inlined
def _release(
    clock: NDArray[np.int64],
    held: Rows,
    everything: bool | np.bool_,
    rules: _Rules,
    source: int,
    out: Settled,
    count: int,
) -> int:
    while clock[_QUEUED]:
        row = held[clock[_HEAD]]
        waited = rules.allowance != _NEVER and clock[_NEWEST] - row[TIME] >= rules.allowance
        if not (everything or waited or clock[_QUEUED] > rules.capacity):
            break
        fate = _READY
        if rules.compared:
            digest = 0
            for cell in range(VALUES, rules.compared):
                digest = (digest ^ row[cell] ^ (digest >> 29)) * 0x2545F4914F6CDD1D + 1
            if row[TIME] == clock[_RELEASED] and digest != clock[_DIGEST]:
                clock[_SHARES] = rules.trusts_shared
            elif row[TIME] == clock[_RELEASED] and not clock[_SHARES]:
                fate = _LATE
            clock[_DIGEST] = digest
        clock[_RELEASED] = row[TIME]
        clock[_HEAD] = (clock[_HEAD] + 1) % (rules.capacity + 1)
        clock[_QUEUED] -= 1
        count = settle(row, source, fate, out, count)
    return count
