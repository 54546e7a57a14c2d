"""How streamdet's loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_F = TypeVar("_F", bound=Callable[..., Any])


def loop(function: _F) -> _F:
    """Compile a loop that allocates nothing.

    Without numba's reference counting, passing a tuple of arrays to a helper costs nothing;
    with it, each array costs two atomic operations for each call.
    """
    options: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": False}
    return cast(_F, numba.njit(**options)(function))
