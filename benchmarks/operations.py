"""What silence, drift, the live page, a reload and a retraining cost.

python -m benchmarks.operations [--servers HOST:PORT]
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from urllib.request import urlopen

import numpy as np

from benchmarks import load, stream
from benchmarks.markdown import print_table
from benchmarks.rig import Rig, train_model, wait_for
from docker.broker import Cluster, free_ports
from streamdet.config import Config
from streamdet.detection.detector import Detector
from streamdet.detection.order import Ordered
from streamdet.models import cores
from streamdet.models.model import Model
from streamdet.records import Batch
from streamdet.reporting.recent import Recent
from streamdet.retraining.monitor import Monitor

KEYS, RATE, SECONDS = 500, 10_000, 80  # of the load: records a second, and for how long


def record_costs(model: Model, keys: int = 1000, steps: int = 1500) -> list[tuple[str, str]]:
    """In batches of one reading of each key."""
    cores.COUNT = 1  # only this thread's time is counted
    config, spent = Config(), Counter()
    detector, monitor, recent = Detector(model, config), Monitor(model), Recent()

    def timed(name, function, *arguments):
        began = time.thread_time()
        result = function(*arguments)
        spent[name] += (time.thread_time() - began) * (step >= steps // 3)
        return result

    for step in range(steps):
        frame, key = stream.readings(keys, range(step, step + 1)), np.arange(keys, dtype=np.int32)
        readings = frame.select(model.layout.channels).to_numpy(order="c")
        columns = frame["ts"].to_numpy() * 10**9, readings, readings[:, :0], np.arange(keys)
        batch = Batch(frame["sensor"].to_list(), key, *columns)
        verdicts = detector.step(batch)
        timed("Listening for silence", detector.silence.arrive, key)
        nothing = np.empty(0, np.uint8)
        timed(
            "Listening for silence", detector.silence.hear, Ordered(batch, key, batch[:0], nothing)
        )
        timed("Watching for drift", monitor.add, verdicts)
        if step % 25 == 0:
            timed("Watching for drift", monitor.review, config)
        timed("Keeping readings for the live page", recent.add, verdicts)
    records = keys * (steps - steps // 3)
    return [(name, f"{seconds / records * 1e6:.2f} µs a record") for name, seconds in spent.items()]


def daemon_delays(rig: Rig, model: Path) -> list[tuple[str, str]]:
    """The load's waves are slower than those that the model knows, so it goes stale."""
    (port,) = free_ports(1)
    rig.settings |= {"http.port": port, "alerts.accept_after": 100}
    rig.create_input(load.PARTITIONS)
    rig.configure("alerts: {resolve_after: 32}")
    rig.shelve(model)
    rig.publish(stream.readings(KEYS, range(500), pace=4))
    rig.publish(stream.readings(KEYS, range(500, 900)))
    rig.spawn()
    rig.catch_up()
    training = []
    with load.Load(rig, KEYS, 900, RATE, SECONDS) as steady:
        while not steady.sender.done():
            with urlopen(f"http://127.0.0.1:{port}/status") as answer:
                if json.load(answer)["retraining"] == "retraining":
                    training.append(time.monotonic())
            time.sleep(0.25)
    assert len(rig.generations()) == 2, rig.log.read_text()
    began = time.monotonic()
    rig.configure("alerts: {resolve_after: 33}")
    applied = "takes the changed settings"
    wait_for(lambda: rig.log.read_text().count(applied) == load.PARTITIONS, "the reload")
    rows = [
        ("From saving the config until it applies", f"{time.monotonic() - began:.1f} s"),
        ("A retraining", f"{training[-1] - training[0]:.0f} s"),
    ]
    for name, during in ("while retraining", True), ("at other times", False):
        delays = [
            1000 * (one.read - one.sent)
            for one in steady.timed()
            if (training[0] <= one.sent <= training[-1]) == during
        ]
        median, p99 = np.percentile(delays, [50, 99])
        measured = f"{median:.0f} ms; 99th percentile {p99:.0f} ms, of {len(delays)} alerts"
        rows.append((f"Record sent to alert read, {name}", measured))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", help="a broker to use. Default: start one")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = train_model(stream.readings(20, range(600), pace=4), folder)
        rows = record_costs(Model.load(model))
        servers = options.servers or stack.enter_context(Cluster()).servers()
        rows += daemon_delays(stack.enter_context(Rig(servers, folder)), model)
    print_table(["8 channels", "Measured"], rows)


if __name__ == "__main__":
    main()
