"""How streamdet's loops are compiled."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

_F = TypeVar("_F", bound=Callable[..., Any])

# Without numba's reference counting, passing a tuple of arrays costs no atomic operations.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_PART_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def loop(function: _F) -> _F:
    """Compile a loop that allocates nothing and releases the GIL."""
    # numba notices a change only in the function's own file, not in those of the code it calls.
    folders = Path(function.__code__.co_filename).parent, Path(__file__).parent
    function.__qualname__ += f"_{_checksum(*folders):08x}"
    return cast(_F, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def inlined(function: _F) -> _F:
    """Compile part of a `loop` into it: a call would copy every array's shape and strides."""
    return cast(_F, numba.njit(forceinline=True, **_PART_OPTIONS)(function))


def seldom(function: _F) -> _F:
    """Compile a part of a `loop` that runs too rarely to be worth inlining."""
    return cast(_F, numba.njit(**_PART_OPTIONS)(function))


@functools.cache
def _checksum(*folders: Path) -> int:
    paths = (path for folder in folders for path in sorted(folder.glob("*.py")))
    return zlib.crc32(b"".join(map(Path.read_bytes, paths)))
