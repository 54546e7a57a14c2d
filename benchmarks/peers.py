"""The daemon against two other ways to watch the reference stream, on a real broker.

    python -m benchmarks.peers [--model FILE] [--quix-python PYTHON] [--processes 2 4]

Each has the machine and the broker to itself in turn, and reads the same filled topic. Each is
timed by its committed offsets, from the end of its keys' warm-up, so that start-up is left out.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from benchmarks import load
from benchmarks.daemon import as_by_default
from benchmarks.markdown import print_table
from benchmarks.rig import PATIENCE, Rig, command
from streamdet.detection.judge import WARM_UP
from streamdet.kafka import topics

KEYS = 1000
LONGEST = 12  # seconds for which one contender is timed
# glibc would otherwise map and unmap every large tensor.
PEER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}


@contextmanager
def running(rig: Rig, commands: list[list[str]], environment: dict) -> Iterator[list]:
    with ExitStack() as stack:
        log, processes = stack.enter_context(rig.log.open("ab")), []
        for each in commands:
            process = subprocess.Popen(each, stdout=log, stderr=log, env=os.environ | environment)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def throughput(rig: Rig, processes: list[subprocess.Popen]) -> tuple[float, float]:
    """Records a second and CPU seconds a record, while every partition has a backlog.

    Offsets rise in steps, so these are the slopes of fitted lines.
    """
    ends, marks = rig.input.ends(range(load.PARTITIONS)), []
    deadline = time.monotonic() + PATIENCE
    while not marks or marks[-1][0] - marks[0][0] < LONGEST:
        time.sleep(0.1)
        assert all(process.poll() is None for process in processes), rig.log.read_text()
        assert time.monotonic() < deadline, rig.log.read_text()
        offsets = rig.committed()
        if any(offset >= ends[partition] for partition, offset in offsets.items()):
            break
        if len(offsets) == len(ends) and min(offsets.values()) >= WARM_UP * KEYS / len(ends):
            cpu = sum(load.cpu_seconds(process.pid) for process in processes)
            marks.append((time.monotonic(), sum(offsets.values()), cpu))
    assert len(marks) > 20, "the topic ran out too soon: raise --records"
    seconds, *others = np.transpose(marks)
    rate, cores = (np.polyfit(seconds - seconds[0], values, 1)[0] for values in others)
    return rate, cores / rate


def _names(rig: Rig) -> list[str]:
    return [rig.kafka.bootstrap_servers, rig.name, rig.kafka.input_topic, rig.kafka.alert_topic]


def main() -> None:
    cores = os.cpu_count()
    parser = load.parser(__doc__)
    parser.add_argument("--records", type=int, default=6_000_000)
    parser.add_argument("--processes", type=int, nargs="+", default=[cores, 2 * cores])
    parser.add_argument("--quix-python", default=sys.executable, help="one with quixstreams")
    options = parser.parse_args()

    def daemon(rig: Rig, _: int) -> list[list[str]]:
        as_by_default(rig)
        return [command("run", rig.settings)]

    def quix(rig: Rig, processes: int) -> list[list[str]]:
        return [[options.quix_python, "-m", "benchmarks.peer_quix", *_names(rig)]] * processes

    def script(rig: Rig, processes: int) -> list[list[str]]:
        run = [sys.executable, "-m", "benchmarks.peer_script", *_names(rig)]
        shares = np.array_split(range(load.PARTITIONS), processes)
        return [[*run, rig.settings["model.path"], *map(str, share)] for share in shares]

    peers = {"Quix Streams with river": quix, "Hand-batched script": script}
    counts = sorted({min(count, load.PARTITIONS) for count in options.processes})
    contenders = [("streamdet", daemon, 1, {})]
    contenders += [(*peer, count, PEER_ENVIRONMENT) for peer in peers.items() for count in counts]

    def rows(filled: Rig) -> Iterator[list[object]]:
        shared = {name: filled.settings[name] for name in ("kafka.input_topic", "model.path")}
        rates = []
        for name, commands, count, environment in contenders:
            with Rig(filled.kafka.bootstrap_servers, filled.folder, shared) as rig:
                topics.ensure_topic(rig.admin, rig.kafka.alert_topic, load.PARTITIONS, {})
                with running(rig, commands(rig, count), environment) as processes:
                    rate, cpu = throughput(rig, processes)
                written = _written(rig) / sum(rig.committed().values())
            rates.append(rate)
            figures = f"{rate:,.0f}", f"{cpu * 1e6:.1f} µs", f"{written * 1000:.1f}"
            yield [name, count, *figures, f"{rates[0] / rate:.1f}x"]

    with load.reference_rig(options) as filled:
        load.fill(filled, KEYS, range(options.records // KEYS))
        columns = "Records a second", "CPU a record", "Alerts in 1,000 records", "Our lead"
        print_table(["", "Processes", *columns], rows(filled))


def _written(rig: Rig) -> int:
    """Entries in the alert topic, transaction markers among them."""
    with rig.consumer(rig.kafka.alert_topic, "read_uncommitted") as consumer:
        return sum(consumer.end_offsets([*consumer.assignment()]).values())


if __name__ == "__main__":
    main()
