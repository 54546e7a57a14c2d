"""What each form of input costs to read, and how `detect` scales with the size of a file.

python -m benchmarks.inputs [--seconds 300]
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import forms, stream
from benchmarks.markdown import print_table
from benchmarks.rig import command
from streamdet.config.input import InputConfig
from streamdet.records import Decoder, infer_layout, open_file

KEYS = 1000
POLL = 2000  # records decoded together


def microseconds(work: Callable[[], object], rows: int) -> str:
    """CPU time for each row of eight readings, the best of three."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return f"{min(times) / rows * 1e6:.1f}"


def record_costs(folder: Path) -> Iterator[tuple[str, str]]:
    rows = forms.rows_of(stream.readings(KEYS, range(20)))
    for name, form in forms.record_forms(list(rows[0].values), folder).items():
        settings, records = InputConfig(**form.settings), forms.records(form, rows)
        decoder = Decoder(settings, infer_layout(settings, records[:POLL]).layout)
        polls = [records[start : start + POLL] for start in range(0, len(records), POLL)]
        yield name, microseconds(lambda d=decoder, p=polls: [*map(d.decode, p)], len(rows))


def file_costs(folder: Path) -> Iterator[tuple[str, str]]:
    def read(path: Path, settings: InputConfig) -> int:
        with open_file(path, settings) as reader:
            return sum(map(len, reader))

    frame, path = stream.readings(KEYS, range(200)), folder / "form"
    for name, (write, settings) in forms.FILE_FORMS.items():
        path.write_bytes(write(frame))
        yield name, microseconds(partial(read, path, InputConfig(**settings)), len(frame))


def detect_scaling(folder: Path, seconds: int) -> Iterator[tuple[str, ...]]:
    data, model = folder / "fleet.csv", folder / "model.safetensors"
    stream.readings(50, range(600)).write_csv(data)
    train = command("train", stream.SETTINGS, data, "--out", model)
    subprocess.run(train, check=True, capture_output=True)
    settings = stream.SETTINGS | {"model.path": model}
    outputs = "--scores", folder / "scores.csv", "--alerts", folder / "alerts.jsonl"
    for label, length in ("warm-up", 1), ("start-up", 1), ("1x", seconds), ("10x", 10 * seconds):
        with data.open("w") as file:
            for start in range(0, length, 100):
                part = stream.readings(
                    KEYS, range(start, min(start + 100, length)), fault_every=900
                )
                part.write_csv(file, include_header=not start)
        start = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(command("detect", settings, data, *outputs), **quiet)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, "detect failed"
        elapsed, rows = time.perf_counter() - start, KEYS * length
        if label != "warm-up":  # which compiles
            cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024
            yield label, f"{rows:,}", f"{elapsed:.1f}", f"{cpu:.1f}", f"{rows / elapsed:,.0f}", peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300, help="rows of each key at 1x; 0 skips")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # First, as a child's peak memory starts from its parent's.
        header = "detect", "rows", "seconds", "CPU seconds", "rows a second", "peak MB"
        if seconds:
            print_table(header, detect_scaling(folder, seconds))
        print_table(("Records", "µs a reading"), record_costs(folder))
        print_table(("Files", "µs a reading"), file_costs(folder))


if __name__ == "__main__":
    main()
