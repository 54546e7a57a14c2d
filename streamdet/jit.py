"""How streamdet's loops are compiled."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

_F = TypeVar("_F", bound=Callable[..., Any])


def loop(function: _F) -> _F:
    """Compile a loop that allocates nothing.

    Without numba's reference counting, passing a tuple of arrays to a helper costs nothing;
    with it, each array costs two atomic operations for each call.
    """
    # numba notices a change only in the function's own file, not in those of the loops it calls.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):08x}"
    options: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": False}
    return cast(_F, numba.njit(**options)(function))


@functools.cache
def _checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))
