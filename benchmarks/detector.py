"""The whole Detector and its training, with one thing changed at a time from the reference.

    python -m benchmarks.detector [--device cuda]

No decoding and no Kafka. On a CPU it runs on one thread, as each partition of a busy daemon does.
"""

import argparse
import time
from typing import NamedTuple

from benchmarks import stream
from benchmarks.limits import record_limit
from benchmarks.markdown import print_table
from streamdet.backtest import train_on
from streamdet.config import load_config
from streamdet.config.detection import ModelConfig
from streamdet.detection.detector import Detector
from streamdet.detection.judge import WARM_UP
from streamdet.frames import FrameReader
from streamdet.models import cores

RECORDS, FEWEST_READINGS = 400_000, 32  # that are timed, and of each key
TRAINING_KEYS = 50


class Case(NamedTuple):
    settings: tuple[str, ...] = ()
    keys: int = 1000
    channels: int = 8
    batch: int = 10_000  # records in a step


CASES = {
    "Reference": Case(),
    "1 key": Case(keys=1),
    "100,000 keys": Case(keys=100_000),
    "Steps of 100 records": Case(batch=100),
    "1 channel": Case(channels=1),
    "64 channels": Case(channels=64),
    "Window 256": Case(("model.window=256",)),
    "Forecast mode": Case(("model.mode=forecast",)),
    "Shifted mode": Case(("model.mode=shifted",)),
    "Aligned": Case(("model.architecture=aligned",)),
    "Hidden 64": Case(("model.hidden=64",)),
    "Stride 32": Case(("model.stride=32",)),
    "No `window` head": Case((f"model.heads={[h for h in ModelConfig().heads if h != 'window']}",)),
}


def measure(case: Case, device: str) -> list[str]:
    named = "input.key=sensor", "input.time=ts", f"model.device={device}"
    config = load_config(None, named + case.settings)
    history = stream.readings(TRAINING_KEYS, range(20 * config.model.window), case.channels)
    reader = FrameReader(history, config.input, None)
    began = time.perf_counter()
    model = train_on(reader.batches(history, 0), config, reader.layout)
    training = time.perf_counter() - began

    detector, seconds = Detector(model, config), 0.0
    warm = max(WARM_UP, 2 * config.model.window)
    timed = max(RECORDS // case.keys, FEWEST_READINGS, 2 * model.facts.stride)
    for readings in range(warm), range(warm, warm + timed):
        seconds, piece = 0.0, max(100_000 // case.keys, 1)
        for start in range(0, len(readings), piece):
            frame = stream.readings(case.keys, readings[start : start + piece], case.channels, 1500)
            for batch in reader.batches(frame, 0):
                began = time.perf_counter()
                for row in range(0, len(batch), case.batch):
                    detector.step(batch[row : row + case.batch])
                seconds += time.perf_counter() - began
    each = seconds / (timed * case.keys)
    whole = "window" in config.model.heads
    share = f"{record_limit(model) / each:.0%}" if device == "cpu" and whole else ""
    state = detector.table.bytes_per_key / 1000
    return [f"{1 / each:,.0f}", f"{each * 1e6:.1f}", share, f"{state:.1f}", f"{training:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    cores.COUNT = 1
    measure(Case(("training.steps=2",), keys=10), options.device)  # imports and compiles
    print_table(
        ["", "Records a second", "µs a record", "Of the limit", "KB a key", "Training, s"],
        ([name, *measure(CASES[name], options.device)] for name in options.cases),
    )


if __name__ == "__main__":
    main()
