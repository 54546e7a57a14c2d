"""The schema as others read it: JSON Schema for editors, and the page of settings."""

import json
import typing
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo

from streamdet.config import Config

_KINDS = {
    bool: "true or false",
    int: "integer",
    float: "number",
    str: "text",
    SecretStr: "text",
    Path: "path",
    timedelta: "duration",
    datetime: "time",
}
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
_UNITS = {"d": timedelta(days=1), "h": timedelta(hours=1), "m": timedelta(minutes=1)}
_HEADER = "| Setting | Takes | Default | Meaning |\n|---|---|---|---|\n"
_INTRODUCTION = """\
# Settings

Every command reads a YAML file with `--config FILE`, and takes any number of
`--set section.name=value`, the value read as YAML. Every setting has a default. A duration is
written like `500ms`, `30s`, `5m`, `12h`, `30d` or `2w`.

`streamdet schema` prints the settings as a JSON Schema, for editors. This page is made from the
docstrings in `streamdet/config` by `streamdet schema --markdown > docs/settings.md`.
"""


def json_schema() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(schema | Config.model_json_schema(), indent=2) + "\n"


def settings_page() -> str:
    sections = {name: field for name, field in Config.model_fields.items() if _section(field)}
    parts = [_INTRODUCTION]
    for name in sorted(sections, key=section_order):
        field = sections[name]
        about = f"{describe(field)}\n\n" if field.description else ""
        rows = "".join(_rows(field, name))
        parts.append(f"## {name}\n\n{about}{_HEADER}{rows}")
    return "\n".join(parts)


def section_order(name: str) -> int:
    """As data flows. Pydantic puts the inherited sections, those of operations, first."""
    own = list(Config.__annotations__)
    return own.index(name) if name in own else len(own)


def describe(field: FieldInfo) -> str:
    return " ".join((field.description or "").split())


def spell(value: Any) -> str:
    """A setting's value as one line of YAML."""
    if isinstance(value, timedelta):
        whole = (f"{value // size}{unit}" for unit, size in _UNITS.items() if not value % size)
        return next(whole, f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s")
    text = yaml.safe_dump(
        [value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=2**30
    )
    return text.strip()[1:-1]


def _section(field: FieldInfo) -> type[BaseModel] | None:
    """The settings that a field holds, directly or in a list or mapping."""
    kinds = field.annotation, *typing.get_args(field.annotation)
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)


def _rows(parent: FieldInfo, prefix: str) -> Iterator[str]:
    section = _section(parent)
    assert section is not None
    prefix += {list: "[]", dict: ".NAME"}.get(typing.get_origin(parent.annotation), "")  # type: ignore[arg-type]
    shared = {field.annotation: name for name, field in Config.model_fields.items()}
    for name, field in section.model_fields.items():
        value = field.get_default(call_default_factory=True)
        if field.annotation in shared:
            takes, default = f"as in [{shared[field.annotation]}](#{shared[field.annotation]})", ""
        else:
            takes = _takes(field.annotation, field.metadata)
            default = (
                "required" if field.is_required() else "" if value is None else f"`{spell(value)}`"
            )
        cells = f"`{prefix}.{name}`", takes, default, describe(field)
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"
        if _section(field) and field.annotation not in shared:
            yield from _rows(field, f"{prefix}.{name}")


def _takes(kind: Any, constraints: list[Any]) -> str:
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        return _takes(members[0], [c for m in members[1:] for c in getattr(m, "metadata", [m])])
    if origin is Literal:
        return ", ".join(f"`{member}`" for member in members)
    if origin is list:
        return f"list of {_takes(members[0], [])}"
    if origin is dict:
        return "mapping"
    if members:
        return " or ".join(_takes(m, constraints) for m in members if m is not type(None))
    bounds = [
        f"{sign} {getattr(constraint, name):,}"
        for constraint in constraints
        for name, sign in _BOUNDS.items()
        if hasattr(constraint, name)
    ]
    return f"{_KINDS.get(kind, 'mapping')} {', '.join(bounds)}".strip()
