"""The Python API on small and large inputs.

python -m benchmarks.api
"""

import argparse
import time
from collections.abc import Callable, Iterator

import pandas as pd
import polars as pl

import streamdet
from benchmarks import stream
from benchmarks.markdown import print_table

SETTINGS = {"input": {"key": "sensor", "time": "ts"}}
TRAINING_STEPS = 400  # readings of each key


def timed(name: str, keys: int, rows: int, calls: list[Callable[[], object]]) -> list[object]:
    """The median call."""
    seconds = []
    for call in calls:
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    median = sorted(seconds)[len(seconds) // 2]
    return [name, f"{keys:,}", f"{rows:,}", f"{median * 1e3:,.2f}", f"{median / rows * 1e6:,.1f}"]


def measure(keys: int, largest: int) -> Iterator[list[object]]:
    history = stream.readings(keys, range(TRAINING_STEPS))
    later = stream.readings(keys, range(TRAINING_STEPS, TRAINING_STEPS + largest // keys + 1))
    fitted = []
    yield timed(
        "fit", keys, len(history), [lambda: fitted.append(streamdet.fit(history, SETTINGS))]
    )
    (monitor,) = fitted
    for rows in 1, 1000, largest:
        frame: pl.DataFrame = later[:rows]
        calls = [lambda frame=frame: monitor.score(frame)] * (1 if rows == largest else 21)
        yield timed("score, polars", keys, rows, calls)
    table = pd.DataFrame(later[:1000].to_dict(as_series=False))
    yield timed("score, pandas", keys, 1000, [lambda: monitor.score(table)] * 21)
    records = later[:500].to_dicts()
    for method in monitor.score_one, monitor.update_one:
        yield timed(method.__name__, keys, 1, [lambda r=r, m=method: m(r) for r in records])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the largest frame")
    largest = parser.parse_args().rows
    streamdet.fit(stream.readings(1, range(TRAINING_STEPS)), SETTINGS)  # imports and compiles
    rows = (row for keys in (1, 1000) for row in measure(keys, largest))
    print_table(["Call, 8 channels", "Keys", "Rows", "ms a call", "µs a row"], rows)


if __name__ == "__main__":
    main()
