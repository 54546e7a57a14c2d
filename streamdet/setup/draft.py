"""A first config: what a sample of the records shows, with each setting's documentation."""

import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from streamdet.config import Config
from streamdet.errors import InputError
from streamdet.records.names import fold
from streamdet.records.survey import KEY_NAME
from streamdet.setup.preview import Preview, preview
from streamdet.setup.reference import describe, section_order, spell

_ALWAYS_WRITTEN = {
    "kafka": ("bootstrap_servers", "input_topic", "alert_topic", "group", "start_from"),
    "threshold": ("false_alert_every",),
    "alerts": ("accept_after",),
}
_EXAMPLES = {"input": {"key": "sensor", "time": "ts", "reorder": "10s", "running": "rpm > 100"}}
_OVERRIDES = [{"keys": "test-rig-*", "alerts": {"mute": True}}]


def discover(file: Path | None, config: Config) -> tuple[Config, Preview]:
    """Fill in the input settings that the records suggest and bear out."""
    seen = preview(file, config)
    for role in "key", "time", "metric":
        for name in [] if getattr(config.input, role) else _candidates(role, seen):
            with suppress(InputError):
                trial = _with_input(config, **{role: name})
                found = preview(file, trial)
                readable = len(found.batch) * 2 > len(seen.batch)
                if readable and len(np.unique(found.batch.key)) * 2 <= len(found.batch) + 1:
                    config, seen = trial, found
                    break
    layout = seen.reader.layout
    time = seen.reader.survey.time if file and layout.timed else config.input.time
    config = _with_input(config, channels=list(layout.channels), **({"time": time} if time else {}))
    return config, seen


def _candidates(role: str, seen: Preview) -> list[str]:
    left_out = {n: why for n, why in seen.reader.survey.left_out.items() if why != "input.ignore"}
    if role != "key":
        return [name for name, why in left_out.items() if why.endswith(f"set input.{role}")]
    names = [name for name in left_out if KEY_NAME.fullmatch(fold(name.rpartition(".")[2]))]
    return sorted(names, key=lambda name: fold(name) == "id")


def _with_input(config: Config, **changes: Any) -> Config:
    return config.model_copy(update={"input": config.input.model_copy(update=changes)})


def given_settings(config: Config) -> tuple[dict[str, Any], list[str]]:
    """The settings that were set, and the environment variables that stand in for secrets."""
    tree, variables = config.model_dump(mode="json", exclude_unset=True), []
    client = tree.get("kafka", {}).get("client", {})
    secrets = [(client, name) for name in client if "password" in name or "proxy" in name]
    if config.input.registry_auth:
        tree["input"]["registry_auth"] = config.input.registry_auth.get_secret_value()
        secrets.append((tree["input"], "registry_auth"))
    for section, name in secrets:
        if not re.fullmatch(r"([^:]*:)?\$\{[^}]+\}", str(section[name])):
            variables.append(f"STREAMDET_{name.upper()}")
            section[name] = f"${{{variables[-1]}}}"
    return tree, variables


def render(tree: dict[str, Any], seen: Preview, schema: str) -> str:
    """Commented YAML. `schema` is the path of the JSON Schema, from the config's folder."""
    found = seen.reader.survey.describe().splitlines()
    lines = [f"# yaml-language-server: $schema={schema}"]
    lines += _comment(f"Written by `streamdet init` from {seen.reader.counts.records:,} records.")
    lines += [line for fact in found if fact.startswith("left out") for line in _comment(fact)]
    for section in sorted(Config.model_fields, key=section_order):
        field = Config.model_fields[section]
        if section == "overrides":
            lead, overrides = ("", tree[section]) if tree.get(section) else ("# ", _OVERRIDES)
            lines += ["", *_comment(describe(field)), f"{lead}{section}:"]
            lines += [f"{lead}  - {spell(override)}" for override in overrides]
        elif body := list(_settings(section, tree.get(section, {}))):
            lines += ["", f"{section}:", *(f"  {line}" for line in body)]
    return "\n".join(lines) + "\n"


def _settings(section: str, given: dict[str, Any]) -> Iterator[str]:
    for name, field in type(getattr(Config(), section)).model_fields.items():
        if name in given or name in _ALWAYS_WRITTEN.get(section, ()):
            line = f"{name}: {spell(given.get(name, field.default))}"
        elif name in _EXAMPLES.get(section, {}):
            line = f"# {name}: {_EXAMPLES[section][name]}"
        else:
            continue
        yield from (*_comment(describe(field)), line)


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, 98, initial_indent="# ", subsequent_indent="# ")
