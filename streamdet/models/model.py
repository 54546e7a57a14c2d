"""A trained model, and its file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import msgspec

from streamdet.config.detection import Mode, ModelConfig
from streamdet.errors import ConfigError, InputError
from streamdet.models.executor import Network
from streamdet.records.batch import Layout
from streamdet.storage import Arrays, Format, digest


class Facts(msgspec.Struct, frozen=True):
    """What a model knows besides its arrays."""

    channels: tuple[str, ...]
    static: tuple[str, ...]
    timed: bool
    vocabulary: dict[str, list[str]]  # of each categorical field
    mode: Mode
    window: int
    stride: int
    interval: int  # typical ns between two readings of a key
    false_alert_every: int  # what `auto` means for this model, in readings
    youth: int  # readings that a new key needs in order to have seen its normal range
    reg: dict[str, float]  # of each network's weighted scores


class _Wiring(msgspec.Struct):
    kind: Literal["bottleneck", "aligned", "forecaster", "dense"]
    weights: list[str]
    masks: int
    backwards: bool


class _Header(msgspec.Struct):
    id: str
    facts: Facts
    networks: dict[str, _Wiring]


_FORMAT = Format("streamdet model", 1, _Header)


@dataclass(frozen=True, eq=False)
class Model:
    """All that the keys of a topic share. Nothing in it belongs to one key."""

    facts: Facts
    networks: dict[str, Network]  # "window", "forecaster" and "dense" for channels; "static"
    tables: Arrays  # scales of static fields, and what calibration found

    @cached_property
    def id(self) -> str:
        """A hash of the content."""
        return digest(self.facts, self._arrays())

    @property
    def layout(self) -> Layout:
        facts = self.facts
        return Layout(facts.channels, facts.static, frozenset(facts.vocabulary), facts.timed)

    @property
    def interval(self) -> int:
        return self.facts.interval

    @property
    def false_alert_every(self) -> int:
        return self.facts.false_alert_every

    @property
    def shape(self) -> dict[str, str | int]:
        """The `model` settings that were fixed when the sequence networks were trained."""
        if not self.facts.channels:
            return {}
        facts, masks = self.facts, self.networks["forecaster"].masks[0]
        return {
            "mode": facts.mode,
            "architecture": self.networks["window"].kind,
            "window": facts.window,
            "stride": facts.stride,
            "passes": masks.shape[0],
            "hidden": masks.shape[1],
        }

    def to_bytes(self) -> bytes:
        wiring = {
            name: _Wiring(net.kind, list(net.weights), len(net.masks), net.backwards)
            for name, net in self.networks.items()
        }
        return _FORMAT.pack(_Header(self.id, self.facts, wiring), self._arrays())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        header, arrays = _FORMAT.unpack(data)
        if digest(header.facts, arrays) != header.id:
            raise InputError("the model is damaged: its content does not match its checksum")
        networks = {
            name: Network(
                wiring.kind,
                {weight: arrays.pop(f"{name}.{weight}") for weight in wiring.weights},
                tuple(arrays.pop(f"{name}.mask{index}") for index in range(wiring.masks)),
                wiring.backwards,
            )
            for name, wiring in header.networks.items()
        }
        return cls(header.facts, networks, arrays)

    def save(self, path: Path) -> None:
        """Replace the file in one step, so that a failure leaves an earlier model whole."""
        partial = path.parent / f".{path.name}.partial"
        try:
            partial.write_bytes(self.to_bytes())
            partial.replace(path)
        except OSError as error:
            raise InputError(f"cannot write the model {path}: {error.strerror}") from None

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.from_bytes(path.read_bytes())
        except OSError as error:
            raise InputError(f"cannot read the model {path}: {error.strerror}") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def pinned(cls, settings: ModelConfig) -> Self | None:
        """The model at `model.path`, if one is set. Settings that contradict it are an error."""
        if settings.path is None:
            return None
        model = cls.load(settings.path)
        for name, value in model.shape.items():
            if name in settings.model_fields_set and getattr(settings, name) not in (value, None):
                raise ConfigError(
                    f"model.{name} is {getattr(settings, name)}, but {settings.path} was trained "
                    f"with {value}. Remove the setting, or train again"
                )
        return model

    def _arrays(self) -> Arrays:
        arrays = dict(self.tables)
        for name, network in self.networks.items():
            arrays |= {f"{name}.{weight}": array for weight, array in network.weights.items()}
            arrays |= {f"{name}.mask{index}": mask for index, mask in enumerate(network.masks)}
        return arrays
