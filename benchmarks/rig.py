"""One streamdet group on a real broker, for tests and benchmarks."""

import json
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl
from kafka import KafkaConsumer, TopicPartition, errors

from benchmarks import stream
from streamdet.cli import app
from streamdet.config import Config, load_config
from streamdet.kafka import clients, topics, workarounds
from streamdet.kafka.background import in_background
from streamdet.kafka.daemon import Daemon
from streamdet.kafka.group import Group
from streamdet.kafka.reader import Reader
from streamdet.kafka.reloading import Reloader
from streamdet.kafka.shelf import Generation, Shelf
from streamdet.models.model import Model

PATIENCE = 150.0  # seconds


def wait_for(condition: Callable[[], Any], what: str, seconds: float = PATIENCE) -> Any:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.1)
    return result


def options(settings: dict[str, Any]) -> list[str]:
    return [f"{name}={json.dumps(value, default=str)}" for name, value in settings.items()]


def command(name: str, settings: dict[str, Any], *arguments: Any) -> list[str]:
    flags = [f"--set={option}" for option in options(settings)]
    return [sys.executable, "-m", "streamdet", name, *map(str, arguments), *flags]


def invoke(name: str, settings: dict[str, Any], *arguments: Any) -> None:
    """Run a command in this process."""
    assert not app(command(name, settings, *arguments)[3:], standalone_mode=False)


def train_model(frame: pl.DataFrame, folder: Path, **settings: Any) -> Path:
    data, model = folder / "training.csv", folder / "model.safetensors"
    frame.write_csv(data)
    with redirect_stdout(sys.stderr):  # a benchmark's own output is its tables
        invoke("train", stream.SETTINGS | settings, data, "--out", model)
    return model


class Threaded:
    """A worker inside this process, which starts in no time."""

    def __init__(self, config: Config, reloader: Reloader) -> None:
        self.daemon = Daemon(config, threading.Event(), reloader)
        self.outcome = in_background(self.daemon.run)

    @property
    def partitions(self) -> set[int]:
        """Those that it has recovered."""
        worker = self.daemon.worker
        return (
            {one.number for one in [*worker.partitions.values()] if one.live} if worker else set()
        )

    def fail(self) -> None:
        """Wait for the error that a test expects, and raise it."""
        outcome, self.outcome = self.outcome, in_background(lambda: None)
        outcome.result(PATIENCE)

    def stop(self) -> None:
        self.daemon.stop.set()
        self.outcome.result(PATIENCE)


class Comparison(NamedTuple):
    expected: int
    lost: int
    duplicated: int
    unexpected: int  # not raised by `detect`, or with other content
    orphaned: int  # incidents that end without having opened, or open over another of their key

    @property
    def exact(self) -> bool:
        return self.expected > 0 and not any(self[1:])


def compare(published: list[dict], expected: list[dict]) -> Comparison:
    copies = Counter(alert["id"] for alert in published)
    truth = {alert["id"]: {**alert, "source": None} for alert in expected}
    unexpected = sum(truth.get(one["id"]) != {**one, "source": None} for one in published)
    orphaned, current = 0, {}
    for alert in published:
        before = current.pop((alert["key"], alert["kind"]), None)
        if alert["status"] == "open":
            current[alert["key"], alert["kind"]] = alert["incident"]
        orphaned += before != (None if alert["status"] == "open" else alert["incident"])
    lost, duplicated = len(truth.keys() - copies.keys()), len(published) - len(copies)
    return Comparison(len(truth), lost, duplicated, unexpected, orphaned)


class Rig:
    """Has names of its own, so that rigs can share a broker. Ends all that it started."""

    def __init__(self, servers: str, folder: Path, settings: dict[str, Any] | None = None) -> None:
        self.name, self.folder = f"t{uuid.uuid4().hex[:10]}", folder
        self.settings: dict[str, Any] = {
            "kafka.bootstrap_servers": servers,
            "kafka.group": self.name,
            "kafka.input_topic": f"{self.name}-in",
            "kafka.alert_topic": f"{self.name}-alerts",
            "kafka.start_from": "earliest",
            "http.port": 0,
            **stream.SETTINGS,
            **(settings or {}),
        }
        self.config_file: Path | None = None
        self.kafka = self.config().kafka
        self.partitions = 0
        self._threaded: list[Threaded] = []
        self._resources = ExitStack()
        self.admin = self._resources.enter_context(clients.admin(self.kafka))
        self.input = self._resources.enter_context(Reader(self.kafka, self.kafka.input_topic))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._threaded:
            worker.daemon.stop.set()
        for worker in self._threaded:
            worker.outcome.exception(PATIENCE)
        self._resources.close()

    def config(self, changes: dict[str, Any] | None = None) -> Config:
        return load_config(self.config_file, options(self.settings | (changes or {})))

    def create_input(self, partitions: int, **settings: str) -> None:
        configs = {name.replace("_", "."): value for name, value in settings.items()}
        topics.ensure_topic(self.admin, self.kafka.input_topic, partitions, configs)
        self.partitions = partitions

    def publish(self, frame: pl.DataFrame) -> None:
        stream.publish(self.admin, self.kafka.input_topic, self.partitions, frame)

    def start(self, changes: dict[str, Any] | None = None) -> Threaded:
        reloader = Reloader(self.config_file, options(self.settings | (changes or {})))
        self._threaded.append(Threaded(self.config(changes), reloader))
        return self._threaded[-1]

    def configure(self, text: str) -> None:
        """Write the config file, which lies under the settings, by renaming."""
        self.config_file, draft = self.folder / f"{self.name}.yaml", self.folder / "draft.yaml"
        draft.write_text(text)
        draft.replace(self.config_file)

    @property
    def config_option(self) -> list[str]:
        return [f"--config={self.config_file}"] if self.config_file else []

    def shelve(self, path: Path) -> Model:
        """Give the group a first model, as if it had trained it."""
        model = Model.load(path)
        with Group(self.config(), self.admin, None, threading.Event()) as group:
            group.shelf.propose_generation(Generation(0, model.id), model)
        return model

    def generations(self) -> list[Model]:
        with Shelf(self.kafka) as shelf:
            shelf.refresh()
            return [shelf.model(generation.model) for generation in shelf.generations]

    def spawn(self, changes: dict[str, Any] | None = None) -> subprocess.Popen:
        """`streamdet run` in a process, logging to `log`."""
        with self.log.open("ab") as log:
            run = command("run", self.settings | (changes or {}), *self.config_option)
            process = self._resources.enter_context(subprocess.Popen(run, stdout=log, stderr=log))
        self._resources.callback(process.kill)
        return process

    @property
    def log(self) -> Path:
        return self.folder / f"{self.name}.log"

    def committed(self) -> dict[int, int]:
        offsets = topics.retried(lambda: workarounds.group_offsets(self.admin, self.name))
        return {place.partition: offset for place, offset in offsets.items()}

    def lag(self) -> int:
        ends, committed = self.input.ends(range(self.partitions)), self.committed()
        return sum(end - committed.get(partition, -1) for partition, end in ends.items())

    def catch_up(self, seconds: float = PATIENCE) -> None:
        """Wait until all input is committed. A threaded worker's failure is raised."""

        def done() -> bool:
            for worker in self._threaded:
                if worker.outcome.done():
                    worker.outcome.result()
            with suppress(errors.KafkaError):
                return self.lag() == 0
            return False

        wait_for(done, "the workers to catch up", seconds)

    def consumer(self, topic: str, isolation_level: str = "read_committed") -> KafkaConsumer:
        """A stock one, at the beginning of every partition."""
        consumer = clients.consumer(self.kafka, isolation_level=isolation_level)
        count = topics.find_topic(self.admin, topic).partitions
        consumer.assign([TopicPartition(topic, number) for number in range(count)])
        consumer.seek_to_beginning()
        return consumer

    def records(self, topic: str) -> Iterator[Any]:
        """All that is committed, after waiting out the transactions that are open."""
        with self.consumer(topic, "read_uncommitted") as consumer:
            ends = consumer.end_offsets([*consumer.assignment()])
        with self.consumer(topic) as consumer:
            deadline = time.monotonic() + PATIENCE
            while any(consumer.position(place) < end for place, end in ends.items()):
                assert time.monotonic() < deadline, f"a transaction on {topic} stays open"
                for records in consumer.poll(100, 100_000).values():
                    yield from records

    def alerts(self) -> list[dict]:
        return [json.loads(record.value) for record in self.records(self.kafka.alert_topic)]

    def detect(self, frame: pl.DataFrame | None = None, changes: dict | None = None) -> list[dict]:
        """The alerts of `streamdet detect` on a table, or on what the input topic holds."""
        data, alerts = self.folder / f"{self.name}.jsonl", self.folder / f"{self.name}.alerts"
        with data.open("wb") as file:
            if frame is not None:
                frame.write_ndjson(file)
            else:
                for partition, end in self.input.ends(range(self.partitions)).items():
                    for fetched in self.input.read(partition, 0, end):
                        file.writelines(value + b"\n" for value in fetched.values)
        with redirect_stdout(sys.stderr):
            invoke("detect", self.settings | (changes or {}), data, "--alerts", alerts)
        return [json.loads(line) for line in alerts.read_text().splitlines()]
