"""A key's spell of abnormal readings, and the alerts that it is due.

    normal ── anomalous ──> OPEN ─┬─ calm for resolve_after ────> RESOLVED
                                  └─ abnormal at accept_after ──> ACCEPTED: the key begins anew

An episode of a muted key, or of an unarmed Detector, runs the same course without alerts.
"""

from streamdet.detection import calendar, envelope, threshold
from streamdet.detection import policy as p
from streamdet.detection import state as s
from streamdet.detection.state import Doubles, State
from streamdet.jit import seldom

NOTHING, OPEN, RESOLVED, ACCEPTED = range(4)


@seldom
def begin(state: State, slot: int, time: int, learning: bool) -> None:
    counts = state.counts[slot]
    counts[s.EPISODE], counts[s.EPISODE_TIME] = 1, time
    state.tail[slot, s.EPISODE_PEAK] = 0.0
    if not learning:  # the readings that led up to it are suspect too
        counts[s.BLOCK] = 0
        envelope.discard(state.envelope[slot])
        calendar.discard(state, slot)


@seldom
def follow(
    state: State, slot: int, time: int, score: float, anomalous: bool, policy: Doubles, armed: bool
) -> int:
    """Advance by a reading, and return the alert that is due."""
    counts, tail = state.counts[slot], state.tail[slot]
    tail[s.EPISODE_PEAK] = max(tail[s.EPISODE_PEAK], score)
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
        threshold.end_episode(tail, state.peaks[slot])
        end = RESOLVED
    else:
        return NOTHING
    raised, counts[s.RAISED], counts[s.EPISODE] = counts[s.RAISED], 0, 0
    return end if raised else NOTHING
