"""Throughput, latency and idle cost of `streamdet run` on the reference stream. Needs Linux.

python -m benchmarks.daemon [--keys 1000] [--records 2000000]

The broker, the load and the daemon share the machine.
"""

import subprocess
import time

import numpy as np

from benchmarks import load
from benchmarks.markdown import print_table
from benchmarks.rig import Rig

LATENCY_SECONDS, IDLE_SECONDS = 20, 15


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


def main() -> None:
    parser = load.parser(__doc__)
    parser.add_argument("--keys", type=int, default=1000)
    parser.add_argument("--records", type=int, default=2_000_000)
    options = parser.parse_args()
    keys, seconds = options.keys, options.records // options.keys
    with load.reference_rig(options) as rig:
        load.fill(rig, keys, range(seconds))
        worker = rig.spawn()
        # The first readings of a key are cheaper: not all networks run yet.
        rate, cpu = throughput(rig, worker, keys * seconds, skip=keys * min(100, seconds // 2))
        with load.Load(rig, keys, seconds, rate / 2, LATENCY_SECONDS) as half:
            half.sender.result()
            rig.catch_up()
        delays = [1000 * (one.read - one.sent) for one in half.timed()]
        memory, busy = load.resident_mb(worker.pid), load.cpu_seconds(worker.pid)
        time.sleep(IDLE_SECONDS)
        idle = (load.cpu_seconds(worker.pid) - busy) / IDLE_SECONDS
    median, p99 = np.percentile(delays, [50, 99])
    rows = [
        ("Records a second", f"{rate:,.0f}"),
        ("CPU for each record", f"{cpu * 1e6:.1f} µs"),
        (f"Record sent to alert read, at half load ({len(delays)} alerts)", f"{median:.0f} ms"),
        ("The same, 99th percentile", f"{p99:.0f} ms"),
        ("Resident memory", f"{memory} MB"),
        ("Idle", f"{idle:.1%} of a core"),
    ]
    print_table([f"`run`, {keys:,} keys", "Measured"], rows)


if __name__ == "__main__":
    main()
