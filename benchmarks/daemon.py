"""Throughput, latency and idle cost of `streamdet run` on the reference stream. Needs Linux.

python -m benchmarks.daemon [--keys 1000 100000] [--records 3200000]

The broker, the load and the daemon share the machine.
"""

import argparse
import subprocess
import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from benchmarks import load
from benchmarks.markdown import print_table
from benchmarks.rig import Rig
from docker.broker import free_ports
from streamdet.detection.judge import WARM_UP
from streamdet.kafka import topics
from streamdet.kafka.journal import Ledger

LATENCY_SECONDS, IDLE_SECONDS = 20, 10


class Measured(NamedTuple):
    rate: float  # records a second
    memory: int  # resident MiB
    cells: dict[str, str]


def as_by_default(rig: Rig) -> None:
    """Serve the live page, and make the model the group's own: a model file is never watched."""
    topics.ensure_own_topics(rig.admin, rig.kafka, load.PARTITIONS)
    rig.shelve(rig.settings.pop("model.path"))
    (rig.settings["http.port"],) = free_ports(1)


def throughput(rig: Rig, worker: subprocess.Popen, records: int, skip: int) -> tuple[float, float]:
    """Records a second and CPU seconds a record, between commits of all partitions at once."""
    marks, before = [], {}
    while sum(before.values()) < records:
        assert worker.poll() is None, rig.log.read_text()
        time.sleep(0.05)
        now = rig.committed()
        moved = sum(offset > before.get(partition, 0) for partition, offset in now.items())
        if moved == load.PARTITIONS and skip <= sum(now.values()) < records:
            marks.append((sum(now.values()), time.monotonic(), load.cpu_seconds(worker.pid)))
        before = now
    count, seconds, cpu = np.subtract(marks[-1], marks[0])
    return count / seconds, cpu / count


def snapshot_bytes(rig: Rig) -> tuple[int, int]:
    """Of all partitions' newest snapshots, before and after compression."""
    journals = defaultdict(list)
    for record in rig.records(rig.kafka.state_topic):
        journals[record.partition].append(record.value)
    newest = [Ledger.read(values).base.snapshots[-1].stored for values in journals.values()]
    attempts = {stored.attempt.encode() for stored in newest}
    chunks = (one for one in rig.records(rig.kafka.snapshot_topic) if one.key in attempts)
    return sum(stored.size for stored in newest), sum(len(chunk.value) for chunk in chunks)


def measure(options: argparse.Namespace, keys: int) -> Measured:
    seconds = WARM_UP + options.records // keys + 2  # the last commit is not timed
    with load.reference_rig(options) as rig:
        load.fill(rig, keys, range(seconds))
        as_by_default(rig)
        worker = rig.spawn()
        # The first readings of a key are cheaper: they are not judged yet.
        rate, cpu = throughput(rig, worker, keys * seconds, skip=keys * WARM_UP)
        delays = {}
        for name, pace in ("half", rate / 2), ("a tenth", rate / 10):
            with load.Load(rig, keys, seconds, pace, LATENCY_SECONDS) as steady:
                steady.sender.result()
                rig.catch_up()
            seconds += round(pace * LATENCY_SECONDS / keys)
            median, p99 = np.percentile([one.read - one.sent for one in steady.timed()], [50, 99])
            delays[f"Record sent to alert read at {name} of that load: median, p99"] = (
                f"{median * 1000:.0f} ms, {p99 * 1000:.0f} ms"
            )
        state, packed = (size / keys / 1000 for size in snapshot_bytes(rig))
        busy = load.cpu_seconds(worker.pid)
        time.sleep(IDLE_SECONDS)
        idle = (load.cpu_seconds(worker.pid) - busy) / IDLE_SECONDS
        memory, peak = load.resident_mb(worker.pid), load.resident_mb(worker.pid, "VmHWM")
    cells = {
        "Records a second": f"{rate:,.0f}",
        "CPU for each record": f"{cpu * 1e6:.1f} µs",
        **delays,
        "Resident memory, and its peak": f"{memory} MB, {peak} MB",
        "State for each key": f"{state:.1f} KB, and {packed:.1f} KB in a snapshot",
        "Idle": f"{idle:.1%} of a core",
    }
    return Measured(rate, memory, cells)


def main() -> None:
    parser = load.parser(__doc__)
    parser.add_argument("--keys", type=int, nargs="+", default=[1000], help="a run for each")
    parser.add_argument("--records", type=int, default=3_200_000, help="timed, after the warm-up")
    options = parser.parse_args()
    runs = {}
    for keys in sorted(options.keys):
        runs[keys] = measure(options, keys)
        rows = [*runs[keys].cells.items()]
        if keys > (fewest := min(runs)):
            added = (runs[keys].memory - runs[fewest].memory) * 2**20 / (keys - fewest)
            rows += [
                (
                    f"Throughput against {fewest:,} keys",
                    f"{runs[keys].rate / runs[fewest].rate:.0%}",
                ),
                ("Resident memory for each further key", f"{added / 1000:.1f} KB"),
            ]
        print_table([f"`run`, {keys:,} keys", "Measured"], rows)


if __name__ == "__main__":
    main()
