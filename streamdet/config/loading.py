"""YAML and `--set` to a Config, with errors that name the line and the likely fix."""

import difflib
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from streamdet.config.schema import Config
from streamdet.errors import ConfigError

MAX_BYTES = 1 << 20
MAX_NODES = 100_000

Place = tuple[str | int, ...]


def load_config(path: Path | None = None, settings: Sequence[str] = ()) -> Config:
    """Read a config file, if any, and lay `section.name=value` settings over it."""
    tree, origins = read_yaml(path) if path else ({}, {})
    for setting in settings:
        _apply(setting, tree, origins)
    return validate(Config, tree, origins)


def read_yaml(path: Path) -> tuple[dict[str, Any], dict[Place, str]]:
    """A YAML mapping, and the file and line of each thing in it."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise ConfigError(f"{path} is larger than {MAX_BYTES} bytes")
        origins: dict[Place, str] = {(): str(path)}
        _locate(yaml.compose(text, yaml.SafeLoader), (), path, origins)
        tree = yaml.safe_load(text) or {}
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, which may be secret
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{path}: not valid YAML: {error}") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply") from None
    if not isinstance(tree, dict):
        raise ConfigError(f"{path} must hold lines of the form `name: value`")
    return {name: value for name, value in tree.items() if value is not None}, origins


_M = typing.TypeVar("_M", bound=BaseModel)


def validate(schema: type[_M], tree: Mapping[str, Any], origins: Mapping[Place, str]) -> _M:
    """Check a tree against a schema, reporting each fault at its origin."""
    try:
        return schema.model_validate(tree)
    except ValidationError as failure:
        faults: dict[Place, list[str]] = {}
        for error in failure.errors():
            place = _within(tree, error["loc"])
            message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
            if error["type"] == "extra_forbidden":
                message = "no such setting" + _suggest(schema, place)
            elif error["type"] == "missing":
                message = f"needs `{error['loc'][-1]}`"
            faults.setdefault(place, []).append(message)
        lines = (_describe(place, messages, origins) for place, messages in faults.items())
        raise ConfigError("\n".join(lines)) from None


def _locate(node: yaml.Node | None, place: Place, path: Path, origins: dict[Place, str]) -> None:
    children: list[tuple[str | int, yaml.Node, yaml.Node]] = []
    if isinstance(node, yaml.MappingNode):
        children = [(str(name.value), name, value) for name, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        children = [(index, item, item) for index, item in enumerate(node.value)]
    for name, marked, child in children:
        here, origin = (*place, name), f"{path}, line {marked.start_mark.line + 1}"
        if here in origins:
            raise ConfigError(f"{origin}: `{name}` is given twice; merge the two")
        if len(origins) > MAX_NODES:
            raise ConfigError(f"{path} expands to more than {MAX_NODES} values")
        origins[here] = origin
        _locate(child, here, path, origins)


def _apply(setting: str, tree: dict[str, Any], origins: dict[Place, str]) -> None:
    name, equals, text = setting.partition("=")
    if not equals:
        raise ConfigError(f"--set {name}: expected section.name=value")
    *sections, last = place = tuple(name.strip().split("."))
    for section in sections:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    try:
        tree[last] = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError):
        raise ConfigError(f"--set {name}: the value is not valid YAML; try quoting it") from None
    for stale in [known for known in origins if known[: len(place)] == place]:
        del origins[stale]
    for depth in range(1, len(place) + 1):
        origins.setdefault(place[:depth], "--set")


def _within(tree: Any, location: Place) -> Place:
    """An error's location without the names that pydantic gives to a union's members."""
    place: list[str | int] = []
    for step in location:
        branches = dict(enumerate(tree)) if isinstance(tree, list) else tree
        if isinstance(branches, dict) and step in branches:
            place.append(step)
            tree = branches[step]
    return tuple(place)


def _describe(place: Place, messages: list[str], origins: Mapping[Place, str]) -> str:
    known = (place[:depth] for depth in range(len(place), -1, -1))
    origin = next((origins[prefix] for prefix in known if prefix in origins), "")
    parts = origin, ".".join(map(str, place)), ", or ".join(dict.fromkeys(messages))
    return ": ".join(filter(None, parts))


def setting_names(annotation: Any, prefix: str = "") -> Iterator[str]:
    """The dotted name of every section and setting under a schema."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield prefix + name
            yield from setting_names(field.annotation, f"{prefix}{name}.")
    for member in typing.get_args(annotation):
        yield from setting_names(member, prefix)


def _suggest(schema: type[BaseModel], place: Place) -> str:
    names = list(setting_names(schema))
    dotted = ".".join(step for step in place if isinstance(step, str))
    misplaced = [name for name in names if name.rpartition(".")[2] == place[-1]]
    close = misplaced or difflib.get_close_matches(dotted, names, n=1)
    return f"; did you mean `{min(close, key=len)}`?" if close else ""
