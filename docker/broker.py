"""A throwaway Apache Kafka on loopback, run from its Maven artifacts. Needs Java 17 and Maven.

python docker/broker.py --port 9092
"""

import argparse
import base64
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

HOST = "127.0.0.1"
KAFKA = "4.4.0"
ARTIFACTS = [
    ("org.apache.kafka", "kafka_2.13", KAFKA),
    ("org.apache.logging.log4j", "log4j-slf4j-impl", "2.25.5"),
]
JVM = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dlog4j2.level=WARN"]
START_SECONDS = 180


class BrokerError(Exception):
    """Kafka could not be fetched or started."""


def missing_tools() -> list[str]:
    needed = ["java"] if _cache().is_dir() else ["java", "mvn"]
    return [tool for tool in needed if not shutil.which(tool)]


def _cache() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "streamdet" / f"kafka-{KAFKA}"


def _run(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise BrokerError(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-3000:]}")


def _jars() -> Path:
    """Kafka's jars, fetched on first use."""
    if missing := missing_tools():
        raise BrokerError(f"the broker needs Java 17 and Maven; not found: {', '.join(missing)}")
    cache = _cache()
    if cache.is_dir():
        return cache
    cache.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache.parent) as scratch:
        dependencies = "".join(
            f"<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>"
            f"<version>{version}</version></dependency>"
            for group, name, version in ARTIFACTS
        )
        pom, jars = Path(scratch, "pom.xml"), Path(scratch, "jars")
        pom.write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>streamdet</groupId>"
            "<artifactId>broker</artifactId><version>1</version>"
            f"<dependencies>{dependencies}</dependencies></project>"
        )
        goal = "dependency:copy-dependencies", f"-DoutputDirectory={jars}"
        _run("mvn", "--quiet", "--batch-mode", "--file", str(pom), *goal)
        with suppress(OSError):  # another process was quicker
            jars.rename(cache)
    return cache


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Node:
    """One process, both broker and controller. Its data outlives `stop` and `kill`."""

    def __init__(self, folder: Path, ports: Mapping[str, int], settings: Mapping[str, object]):
        self.ports = ports
        self.log = folder / "kafka.log"
        self._properties = folder / "server.properties"
        self._process: subprocess.Popen[bytes] | None = None
        folder.mkdir()
        lines = {**settings, "log.dirs": folder / "data"}.items()
        self._properties.write_text("".join(f"{name}={value}\n" for name, value in lines))

    def format(self, cluster_id: str, options: Sequence[str]) -> None:
        tool = "kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}"
        _run(*self._java(), *tool, f"--config={self._properties}", *options)

    def start(self) -> None:
        with self.log.open("ab") as log:
            command = [*self._java(), "kafka.Kafka", str(self._properties)]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not all(map(_listening, self.ports.values())):
            if not self.running or time.monotonic() > deadline:
                raise BrokerError(f"Kafka did not start:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.1)

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self._process:
            self._process.send_signal(how)
            self._process.wait()

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    @staticmethod
    def _java() -> list[str]:
        return ["java", *JVM, "-cp", f"{_jars()}/*"]


class Cluster:
    """Runs inside a `with` block, and leaves nothing behind.

    `listeners` adds to the plain one, as name: security protocol. `settings` are broker
    properties, and `format_options` go to Kafka's storage tool.
    """

    def __init__(
        self,
        size: int = 1,
        port: int | None = None,
        listeners: Mapping[str, str] = {},
        settings: Mapping[str, object] = {},
        format_options: Sequence[str] = (),
    ) -> None:
        if port and _listening(port):
            raise BrokerError(f"port {port} is in use")
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **listeners}
        free = iter(free_ports(size * len(protocols)))
        ports = [{name: next(free) for name in protocols} for _ in range(size)]
        ports[0]["PLAINTEXT"] = port or ports[0]["PLAINTEXT"]
        shared = {
            "process.roles": "broker,controller",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(
                f"{node}@{HOST}:{own['CONTROLLER']}" for node, own in enumerate(ports)
            ),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "default.replication.factor": size,
            "min.insync.replicas": size // 2 + 1,
            "offsets.topic.replication.factor": size,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.replication.factor": size,
            "transaction.state.log.min.isr": size // 2 + 1,
            "transaction.state.log.num.partitions": 3,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "log.retention.ms": -1,  # replayed readings may carry old timestamps
            **settings,
        }
        self._format_options = format_options
        self._folder = tempfile.TemporaryDirectory(prefix="streamdet-kafka-")
        self.nodes = []
        for node, own in enumerate(ports):
            addresses = ",".join(f"{name}://{HOST}:{number}" for name, number in own.items())
            properties = {**shared, "node.id": node, "listeners": addresses}
            self.nodes.append(Node(Path(self._folder.name, str(node)), own, properties))

    def servers(self, listener: str = "PLAINTEXT") -> str:
        return ",".join(f"{HOST}:{node.ports[listener]}" for node in self.nodes)

    def __enter__(self) -> Self:
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        try:
            for node in self.nodes:
                node.format(cluster_id, self._format_options)
                node.start()
            for node in self.nodes:
                node.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.kill()
        self._folder.cleanup()


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a throwaway Apache Kafka on loopback.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), Cluster(port=port) as cluster:
            print(f"Kafka {KAFKA} is ready at {cluster.servers()}. Ctrl-C ends it.", flush=True)
            (node,) = cluster.nodes
            while node.running:
                time.sleep(0.5)
            raise BrokerError(f"Kafka stopped:\n{node.log.read_text()[-3000:]}")
    except BrokerError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
