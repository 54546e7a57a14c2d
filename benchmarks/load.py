"""What the daemon's timings share: the reference setup, a steady load, and a process's usage."""

import argparse
import bisect
import gc
import json
import os
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks import stream
from benchmarks.rig import Rig, train_model
from docker.broker import Cluster
from streamdet.kafka.background import in_background

PARTITIONS = 8
FAULT_EVERY = 1500  # readings: with their ends, 1.3 alerts in 1,000 records
LINGER = 0.01  # seconds' worth of records that are sent together


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--servers", help="a broker to use. Default: start one")
    parser.add_argument("--model", type=Path, help="the model file; trained if it is not there")
    return parser


@contextmanager
def reference_rig(options: argparse.Namespace) -> Iterator[Rig]:
    """An empty topic, and the default config with a model trained on the reference stream."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = options.model or folder / "reference.safetensors"
        if not model.exists():
            model.write_bytes(train_model(stream.readings(200, range(600)), folder).read_bytes())
        servers = options.servers or stack.enter_context(Cluster()).servers()
        rig = stack.enter_context(Rig(servers, folder, {"model.path": model}))
        rig.create_input(PARTITIONS)
        stack.callback(rig.admin.delete_topics, [rig.kafka.input_topic])
        yield rig


def fill(rig: Rig, keys: int, seconds: range) -> None:
    step = max(100_000 // keys, 1)
    for start in range(0, len(seconds), step):
        rig.publish(stream.readings(keys, seconds[start:][:step], fault_every=FAULT_EVERY))


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_mb(pid: int, field: str = "VmRSS") -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0]) >> 10


class Arrival(NamedTuple):
    partition: int
    sent: float  # when its record was
    read: float  # when a read_committed consumer had the alert


class Load:
    """Sends records at a steady rate while it is entered, and times the alerts that they raise.

    The records are encoded beforehand, so that the load leaves the cores to the daemon.
    """

    def __init__(self, rig: Rig, keys: int, first_second: int, rate: float, seconds: float) -> None:
        size = max(round(rate * LINGER), 1)
        self._rig, self._pause = rig, size / rate
        self._requests: list[list[dict[int, bytes]]] = []
        end, step = first_second + round(rate * seconds / keys), max(100 * size // keys, 1)
        for second in range(first_second, end, step):
            span = range(second, min(second + step, end))
            frame = stream.readings(keys, span, fault_every=FAULT_EVERY)
            self._requests += (
                [*stream.encode(part, PARTITIONS)] for part in frame.iter_slices(size)
            )
        self._sent: dict[int, list[tuple[int, float]]] = defaultdict(list)  # first offset, time
        self._alerts: list[tuple[dict, float]] = []
        self._over = threading.Event()

    def __enter__(self) -> Self:
        gc.disable()  # a collection here would hold up the sender, and count as latency
        self._listener = in_background(self._listen)
        self.sender = in_background(self._send)
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        gc.enable()
        self.sender.result()
        self._listener.result()

    def _send(self) -> None:
        admin, topic = self._rig.admin, self._rig.kafka.input_topic
        leaders, due = stream.leaders(admin, topic), time.monotonic() + 1
        for requests in self._requests:
            if self._over.wait(max(due - time.monotonic(), 0)):
                return
            for batches in requests:
                for partition, offset in stream.produce(admin, topic, batches, leaders).items():
                    self._sent[partition].append((offset, due))  # a late sender counts against us
            due += self._pause

    def _listen(self) -> None:
        with self._rig.consumer(self._rig.kafka.alert_topic) as consumer:
            while not self._over.is_set():
                for records in consumer.poll(200).values():
                    now = time.monotonic()
                    self._alerts += [(json.loads(one.value)["source"], now) for one in records]

    def timed(self) -> list[Arrival]:
        """The alerts so far that this load's records raised."""
        arrivals = []
        for source, read in self._alerts[:]:
            sent = self._sent[source["partition"]]
            if place := bisect.bisect(sent, (source["offset"], float("inf"))):
                arrivals.append(Arrival(source["partition"], sent[place - 1][1], read))
        return arrivals
