"""Three workers under seeded faults, against `detect` on the same records and model.

python -m benchmarks.faults [--faults 105] [--seed 0] [--no-transaction]
"""

import argparse
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

import polars as pl
from kafka import errors

from benchmarks import fault_worker, stream
from benchmarks.markdown import print_table
from benchmarks.rig import Comparison, Rig, command, compare, train_model, wait_for
from docker.broker import Cluster
from streamdet.kafka.background import in_background

KEYS, PARTITIONS, WORKERS = 60, 6, 3
SESSION = 3.0  # seconds; shorter than the default, so that more faults fit into a minute
BROKER = {"group.min.session.timeout.ms": 1000, "broker.session.timeout.ms": 5000}
SETTINGS = {
    "kafka.snapshot_every": "2s",
    "kafka.client.session_timeout_ms": int(SESSION * 1000),
    "kafka.client.heartbeat_interval_ms": 200,
    "alerts.silence_after": "never",
}
KILLS = ["kill -9 at any time", *(f"kill -9 {moment}" for moment in fault_worker.MOMENTS)]
STALLS = ["SIGSTOP at any time", *(f"SIGSTOP {moment}" for moment in [*fault_worker.MOMENTS][:4])]
CHANGES = ["a worker leaves and returns", "a fourth worker joins and leaves"]
OUTAGES = ["kill -9 of a leader", "kill -9 of every broker", "restart of a leader"]

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["benchmarks.fault_worker", "streamdet.kafka.daemon"])


class Trial:
    """Feeds the topic without a pause, so that every fault meets open incidents and new alerts."""

    _main = staticmethod(fault_worker.main)

    def __init__(self, cluster: Cluster, rig: Rig, seed: int, transactional: bool = True) -> None:
        self._cluster, self._rig, self._transactional = cluster, rig, transactional
        self._random = random.Random(seed)
        self._workers: list = []  # (process, orders)
        self._feeding = threading.Event()
        rig.settings |= SETTINGS
        rig.create_input(PARTITIONS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._feeding.clear()
        for process, _ in self._workers:
            process.kill()
            process.join()

    def run(self, faults: list[str]) -> Comparison:
        self._feeding.set()
        feeder = in_background(self._feed)
        for _ in range(WORKERS):
            self._start()
        for fault in faults:
            self._await_progress()
            print(time.strftime("%X"), fault, file=sys.stderr)
            self._inflict(fault)
            assert not feeder.done(), feeder.exception()
        self._await_progress()
        self._feeding.clear()
        feeder.result()
        self._rig.catch_up()
        while self._workers:
            self._end(self._workers[0], signal.SIGTERM)
        return compare(self._rig.alerts(), self._oracle())

    def _oracle(self) -> list[dict]:
        return self._rig.detect()

    def _readings(self, second: int) -> pl.DataFrame:
        """The next few, from this second on."""
        return stream.readings(KEYS, range(second, second + 4), channels=3, fault_every=200)

    def _feed(self) -> None:
        second = 0
        while self._feeding.is_set():
            frame = self._readings(second)
            second = frame["ts"].max() + 1 - stream.EPOCH
            with suppress(errors.KafkaError):  # the oracle reads whatever did arrive
                self._rig.publish(frame)
            time.sleep(0.25)

    def _await_progress(self) -> None:
        """Until some partition commits again. Others may still be recovering."""

        def position() -> int | None:
            for process, _ in self._workers:
                assert process.is_alive(), f"a worker exited:\n{self._rig.log.read_text()[-3000:]}"
            with suppress(errors.KafkaError):
                return sum(self._rig.committed().values()) + 1
            return None

        before = wait_for(position, "the group's offsets")
        wait_for(lambda: (position() or 0) > before, "a commit")

    def _inflict(self, fault: str) -> None:
        victim = self._random.choice(self._workers)
        time.sleep(self._random.uniform(0, 0.5))
        if fault in OUTAGES:
            self._outage(fault)
        elif fault == CHANGES[0]:
            self._end(victim, signal.SIGTERM)
            self._await_progress()
            self._start()
        elif fault == CHANGES[1]:
            self._start()
            time.sleep(self._random.uniform(1, 3))
            self._end(self._random.choice(self._workers), signal.SIGTERM)
        elif fault in STALLS:
            self._strike(victim, fault.removeprefix("SIGSTOP "), signal.SIGSTOP)
            time.sleep(SESSION + self._random.uniform(0.5, 3))
            os.kill(victim[0].pid, signal.SIGCONT)
        else:
            moment = fault.removeprefix("kill -9 ")
            if moment == "in recovery":
                self._end(victim, signal.SIGKILL)
                victim = self._start()
            self._strike(victim, moment, signal.SIGKILL)
            self._end(victim, signal.SIGKILL)
            self._start()

    def _strike(self, victim, moment: str, how: signal.Signals) -> None:
        process, orders = victim
        if moment in fault_worker.MOMENTS:
            orders.send((moment, how))
            wait_for(orders.poll, f"a worker to be {moment}")
            orders.recv()
        else:
            os.kill(process.pid, how)

    def _outage(self, fault: str) -> None:
        nodes = self._cluster.nodes
        if "leader" in fault:
            kafka = self._rig.kafka
            topic = self._random.choice([kafka.input_topic, kafka.state_topic, kafka.alert_topic])
            nodes = [nodes[self._random.choice([*stream.leaders(self._rig.admin, topic).values()])]]
        for node in nodes:
            node.stop(signal.SIGKILL if fault.startswith("kill") else signal.SIGTERM)
        if len(nodes) < len(self._cluster.nodes):
            self._await_progress()  # on the brokers that are left
        for node in nodes:
            node.start()
        for node in nodes:
            node.wait_until_ready()
        wait_for(self._in_sync, "the replicas to catch up")

    def _in_sync(self) -> bool:
        with suppress(errors.KafkaError):
            partitions = [p for one in self._rig.admin.describe_topics() for p in one["partitions"]]
            return all(len(one["isr_nodes"]) == len(one["replica_nodes"]) for one in partitions)
        return False

    def _start(self):
        orders, theirs = _FORKS.Pipe()
        run = command("run", self._rig.settings, *self._rig.config_option)
        arguments = run[3:], self._rig.log, theirs
        process = _FORKS.Process(target=partial(self._main, *arguments, self._transactional))
        process.start()
        self._workers.append((process, orders))
        return self._workers[-1]

    def _end(self, worker, how: signal.Signals) -> None:
        process = worker[0]
        process.kill() if how == signal.SIGKILL else process.terminate()
        process.join(120)
        assert process.exitcode in (0, -how), self._rig.log.read_text()[-3000:]
        self._workers.remove(worker)


def schedule(count: int, seed: int) -> list[str]:
    """Every kind in turn, with an outage for each twenty, shuffled."""
    kinds, outages = KILLS + STALLS + CHANGES, count // 20
    faults = (kinds * count)[: count - outages] + (OUTAGES * count)[:outages]
    return random.Random(seed).sample(faults, count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=105)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-transaction", action="store_true", help="this must fail")
    parser.add_argument("--keep", type=Path, help="a folder for the workers' log and the records")
    options = parser.parse_args()
    faults, began = schedule(options.faults, options.seed), time.monotonic()
    with tempfile.TemporaryDirectory() as scratch, Cluster(3, settings=BROKER) as cluster:
        folder = options.keep or Path(scratch)
        model = train_model(stream.readings(8, range(600), channels=3), folder)
        with (
            Rig(cluster.servers(), folder, {"model.path": model}) as rig,
            Trial(cluster, rig, options.seed, not options.no_transaction) as trial,
        ):
            result = trial.run(faults)
            records = sum(rig.committed().values())
    print_table(["Fault", "Times"], sorted(Counter(faults).items()))
    header = [
        "Faults",
        "Records",
        "Alerts",
        "Lost",
        "Duplicated",
        "Unexpected",
        "Orphaned",
        "Minutes",
    ]
    print_table(header, [(len(faults), records, *result, round((time.monotonic() - began) / 60))])
    sys.exit(not result.exact)


if __name__ == "__main__":
    main()
