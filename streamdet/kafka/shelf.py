"""The model topic: what all workers of a group must agree on.

It has one partition, and the first complete document of each name wins, so no leader is needed.
"""

import itertools
import threading
import uuid
from typing import Any, Self, TypeVar

import msgspec

from streamdet.config.kafka import KafkaConfig
from streamdet.errors import InputError
from streamdet.kafka import clients
from streamdet.kafka.failures import needing
from streamdet.kafka.reader import Offsets, Reader
from streamdet.kafka.snapshots import chunks
from streamdet.models.model import Model

VERSION = 1

_T = TypeVar("_T")


class Plan(msgspec.Struct, frozen=True):
    """Fixed when the group first starts, so that `start_from: now` does not move with a restart."""

    topic: str
    topic_id: str
    start: Offsets  # what lies before is history
    learn_from_history: bool  # or else from the leading rows


class Generation(msgspec.Struct, frozen=True):
    """The model that the group uses, until the next generation."""

    number: int
    model: str  # its id
    trained_until: Offsets = {}  # rows that trained the first model are not judged
    settings: dict[str, Any] = {}  # those that shaped the first model, by dotted name


class _Chunk(msgspec.Struct, frozen=True):
    """A record's key."""

    version: int
    name: str
    attempt: str
    count: int


class Shelf:
    """May be used from any thread. It knows what it read at the last `refresh`."""

    def __init__(self, kafka: KafkaConfig) -> None:
        self._kafka = kafka
        self._reader = Reader(kafka, kafka.model_topic)
        self._lock = threading.Lock()
        self._position = 0
        self._partial: dict[_Chunk, list[bytes]] = {}
        self._documents: dict[str, bytes] = {}
        self._models: dict[str, Model] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.__exit__()

    def refresh(self) -> None:
        with self._lock:
            start = self._position or self._reader.beginnings([0])[0]
            for fetched in self._reader.read(0, start, self._reader.ends([0])[0]):
                for key, value in zip(fetched.keys, fetched.values, strict=True):
                    self._take(self._parse(key or b"", _Chunk), value or b"")
                self._position = fetched.end

    @property
    def plan(self) -> Plan | None:
        document = self._documents.get("plan")
        return self._parse(document, Plan) if document else None

    @property
    def generations(self) -> list[Generation]:
        documents = (self._documents.get(f"generation/{number}") for number in itertools.count())
        return [self._parse(one or b"", Generation) for one in itertools.takewhile(bool, documents)]

    def model(self, model_id: str) -> Model:
        if model_id not in self._models:
            if f"model/{model_id}" not in self._documents:
                raise InputError(f"model {model_id} is missing from {self._kafka.model_topic}")
            self._models[model_id] = Model.from_bytes(self._documents[f"model/{model_id}"])
        return self._models[model_id]

    def propose_plan(self, plan: Plan) -> Plan:
        """Gives the plan that won."""
        return self._parse(self._propose("plan", msgspec.json.encode(plan)), Plan)

    def propose_generation(self, generation: Generation, model: Model) -> None:
        """Every worker without a `model.path` switches to the winner within seconds."""
        self.store(model)
        self._propose(f"generation/{generation.number}", msgspec.json.encode(generation))

    def store(self, model: Model) -> None:
        """Any worker may have to replay a partition under this model."""
        self._propose(f"model/{model.id}", model.to_bytes())

    def _propose(self, name: str, document: bytes) -> bytes:
        if name not in self._documents:
            parts, topic = chunks(document), self._kafka.model_topic
            key = msgspec.json.encode(_Chunk(VERSION, name, uuid.uuid4().hex, len(parts)))
            producer = clients.producer(self._kafka)
            try:
                with needing("Write", topic):
                    for part in parts:
                        producer.deliver([producer.send(topic, part, key, partition=0)])
            finally:
                producer.abandon()
            self.refresh()
        return self._documents[name]

    def _take(self, chunk: _Chunk, part: bytes) -> None:
        if chunk.version != VERSION:
            raise self._unreadable(f"version {chunk.version}; this release reads {VERSION}")
        self._partial.setdefault(chunk, []).append(part)
        if len(self._partial[chunk]) == chunk.count:
            self._documents.setdefault(chunk.name, b"".join(self._partial.pop(chunk)))

    def _parse(self, data: bytes, kind: type[_T]) -> _T:
        try:
            return msgspec.json.decode(data, type=kind)
        except msgspec.DecodeError as error:
            raise self._unreadable(str(error)) from None

    def _unreadable(self, why: str) -> InputError:
        topic = self._kafka.model_topic
        return InputError(f"cannot read {topic} ({why}); `streamdet reset` starts anew")
