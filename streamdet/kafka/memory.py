"""Gives back the memory that a backlog's large fetches took, which glibc's malloc would keep."""

import ctypes
import math

BACKLOG = 20_000  # records in one round
CALM = 1.0  # seconds without such a round

_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda spare: 0)


class Trimmer:
    """Waits for the backlog's end: until then, the same memory is needed again and again."""

    def __init__(self) -> None:
        self._due = math.inf

    def tend(self, records: int, now: float) -> None:
        if records > BACKLOG:
            self._due = now + CALM
        elif now >= self._due:
            self._due = math.inf
            _trim(ctypes.c_size_t(0))
