"""Throughput, latency and idle cost of `streamdet run` on the reference stream. Needs Linux.

python -m benchmarks.daemon [--keys 1000] [--records 2000000]

The broker, the load and the daemon share the machine.
"""

import subprocess
import time
from collections import defaultdict

import numpy as np

from benchmarks import load
from benchmarks.markdown import print_table
from benchmarks.rig import Rig
from streamdet.kafka.journal import Ledger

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


def snapshot_bytes(rig: Rig) -> tuple[int, int]:
    """Of all partitions' newest snapshots, before and after compression."""
    journals = defaultdict(list)
    for record in rig.records(rig.kafka.state_topic):
        journals[record.partition].append(record.value)
    newest = [Ledger.read(values).base.snapshots[-1].stored for values in journals.values()]
    attempts = {stored.attempt.encode() for stored in newest}
    chunks = (one for one in rig.records(rig.kafka.snapshot_topic) if one.key in attempts)
    return sum(stored.size for stored in newest), sum(len(chunk.value) for chunk in chunks)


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
        state, packed = (size / keys / 1000 for size in snapshot_bytes(rig))
    median, p99 = np.percentile(delays, [50, 99])
    rows = [
        ("Records a second", f"{rate:,.0f}"),
        ("CPU for each record", f"{cpu * 1e6:.1f} µs"),
        (f"Record sent to alert read, at half load ({len(delays)} alerts)", f"{median:.0f} ms"),
        ("The same, 99th percentile", f"{p99:.0f} ms"),
        ("Resident memory", f"{memory} MB"),
        ("State for each key", f"{state:.1f} KB, and {packed:.1f} KB in a snapshot"),
        ("Idle", f"{idle:.1%} of a core"),
    ]
    print_table([f"`run`, {keys:,} keys", "Measured"], rows)


if __name__ == "__main__":
    main()
