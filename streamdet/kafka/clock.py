"""A partition's event time, from which the daemon makes Ticks."""

import numpy as np
from numpy.typing import NDArray

RECENT = 255  # rows
SECOND = 10**9


class EventClock:
    """Follows the median of recent rows, so that one sensor with a wrong clock cannot move it,
    and runs on with the wall clock while the partition is known to be quiet.

    Every time here is in ns since the epoch, and `now` is the wall clock's.
    """

    def __init__(self, last_tick: int | None, now: int) -> None:
        self._recent = np.array([] if last_tick is None else [last_tick], np.int64)
        self._last_tick = last_tick
        self._heard = self._quiet_until = self._asked = now

    def hear(self, times: NDArray[np.int64], now: int) -> None:
        if len(times):
            self._recent = np.concatenate([self._recent, times[-RECENT:]])[-RECENT:]
            self._heard = self._quiet_until = now

    def quiet(self, until: int) -> None:
        """The broker had nothing unread at this time. An outage or a backlog is not quiet."""
        self._quiet_until = max(until, self._heard)

    def time(self, now: int) -> int | None:
        if not len(self._recent):
            return None
        median = int(np.sort(self._recent)[(len(self._recent) - 1) // 2])
        return min(median + self._quiet_until - self._heard, now)

    def tick(self, step: int, now: int) -> int | None:
        """The time, if it has moved by `step` since the last tick. At most one a second."""
        if now - self._asked < SECOND:
            return None
        self._asked, time = now, self.time(now)
        if time is None or (self._last_tick is not None and time - self._last_tick < step):
            return None
        self._last_tick = time
        return time
