"""Memory and stored state while keys come and go. Needs Linux.

python -m benchmarks.soak [--records 10000000]

1,000 keys report at a time. Each does so for 1,000 readings, and expires five minutes later.
"""

import time
from collections.abc import Iterator

from benchmarks import load, stream
from benchmarks.markdown import print_table
from benchmarks.rig import Rig

KEYS, NEW_KEYS, SECONDS, ROWS = 1000, 100, 100, 10  # NEW_KEYS replace old ones every SECONDS
SETTLE = 3  # seconds in which a worker gives back the memory that its backlog took


def soak(rig: Rig, records: int) -> Iterator[tuple]:
    worker = rig.spawn({"keys.expire_after": "5m"})
    blocks = records // (KEYS * SECONDS)
    for block in range(blocks):
        keys = range(block * NEW_KEYS, block * NEW_KEYS + KEYS)
        seconds = range(block * SECONDS, (block + 1) * SECONDS)
        rig.publish(stream.readings(keys, seconds, fault_every=load.FAULT_EVERY))
        if (block + 1) % max(blocks // ROWS, 1) == 0:
            rig.catch_up(600)
            time.sleep(SETTLE)
            state, snapshots = (
                sum(len(record.value) for record in rig.records(topic))
                for topic in (rig.kafka.state_topic, rig.kafka.snapshot_topic)
            )
            yield (
                f"{(block + 1) * KEYS * SECONDS:,}",
                f"{keys.stop:,}",
                f"{load.resident_mb(worker.pid)} MB",
                f"{load.resident_mb(worker.pid, 'VmHWM')} MB",
                f"{state >> 10} KB",
                f"{snapshots >> 20} MB",
            )


def main() -> None:
    parser = load.parser(__doc__)
    parser.add_argument("--records", type=int, default=10_000_000)
    options = parser.parse_args()
    with load.reference_rig(options) as rig:
        header = "Records", "Keys so far", "Memory", "Its peak", "State topic", "Snapshot topic"
        print_table(header, soak(rig, options.records))


if __name__ == "__main__":
    main()
