"""Work that may wait for the broker, kept off the worker's thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_T = TypeVar("_T")


def in_background(job: Callable[[], _T]) -> Future[_T]:
    """Unlike an executor's threads, this one never holds up the end of the process."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
