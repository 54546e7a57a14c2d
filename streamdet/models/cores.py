"""The CPU's cores, and how many of them are free for a kernel to share its work among."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numba

COUNT: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]

_occupants: set[int] = set()


@contextmanager
def occupied() -> Iterator[None]:
    """Say that this thread keeps a core busy. Helping where none is free only adds switches."""
    _occupants.add(threading.get_ident())
    try:
        yield
    finally:
        _occupants.discard(threading.get_ident())


def available() -> int:
    """To this thread, its own included."""
    others = len(_occupants) - (threading.get_ident() in _occupants)
    return max(COUNT - others, 1)
