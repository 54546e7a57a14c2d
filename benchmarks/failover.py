"""How soon alerts resume on every partition when one of two workers stops or is killed.

python -m benchmarks.failover [--keys 10000] [--rate 90000]

Give half the rate that benchmarks.daemon measures. Timeouts are the defaults, the broker's too.
"""

import signal
import time

from benchmarks import load
from benchmarks.markdown import print_table
from benchmarks.rig import wait_for

WARM, SETTLE = 130, 12  # readings of each key before the load; seconds of load before the fault


def main() -> None:
    parser = load.parser(__doc__)
    parser.add_argument("--keys", type=int, default=10_000)
    parser.add_argument("--rate", type=int, default=90_000, help="records a second")
    options = parser.parse_args()
    keys, rows = options.keys, []
    with load.reference_rig(options) as rig:
        load.fill(rig, keys, range(WARM))
        rig.spawn()
        second = WARM
        for name, how, limit in ("SIGTERM", signal.SIGTERM, 15), ("kill -9", signal.SIGKILL, 35):
            steady = load.Load(rig, keys, second, options.rate, SETTLE + limit)
            second += round(options.rate * (SETTLE + limit) / keys)
            rig.catch_up()
            joins = rig.log.read_text().count("is live")
            victim = rig.spawn()
            shared = joins + load.PARTITIONS // 2
            wait_for(lambda n=shared: rig.log.read_text().count("is live") >= n, "its share")
            with steady:
                time.sleep(SETTLE)
                struck = time.monotonic()
                victim.send_signal(how)
                steady.sender.result()
                rig.catch_up()
            rows.append((name, *resumption(steady.timed(), struck)))
    print_table([f"{keys:,} keys, {options.rate:,} records a second", "Resumed", "Caught up"], rows)


def resumption(arrivals: list[load.Arrival], struck: float) -> tuple[str, str]:
    """When every partition had alerted on a record sent since, and when the last alert that was
    over a second late came. Records sent within the first second are not counted as resuming:
    a worker that is stopping may still judge them."""
    since = [one for one in arrivals if one.sent > struck + 1]
    resumed = max(
        min(one.read for one in since if one.partition == partition)
        for partition in range(load.PARTITIONS)
    )
    caught_up = max([resumed, *(one.read for one in since if one.read - one.sent > 1)])
    return f"{resumed - struck:.1f} s", f"{caught_up - struck:.1f} s"


if __name__ == "__main__":
    main()
