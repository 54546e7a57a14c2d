"""Gives back the memory that a backlog's large fetches took, which glibc's malloc would keep."""

import ctypes

BACKLOG = 100_000  # records

_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda spare: 0)


class Trimmer:
    """Waits for the backlog's end: until then, the same memory is needed again and again."""

    def __init__(self) -> None:
        self._behind = False

    def tend(self, lag: int) -> None:
        if self._behind and not lag:
            _trim(ctypes.c_size_t(0))
        self._behind = lag > (0 if self._behind else BACKLOG)
