"""`streamdet init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from streamdet.cli.console import say, say_losses
from streamdet.cli.options import ConfigFile, Settings
from streamdet.errors import InputError

_SCHEMA = "streamdet.schema.json"


def command(
    file: Annotated[
        Path | None, typer.Argument(help="A file of readings. Default: the input topic.")
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The config to write; - is stdout.")
    ] = Path("streamdet.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace an existing config.")] = False,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Sample the input topic or a file, and write a commented config for it."""
    from streamdet.config import load_config
    from streamdet.outputs import open_output
    from streamdet.setup import draft
    from streamdet.setup.probe import require_listener
    from streamdet.setup.reference import json_schema

    loaded, printing = load_config(config, settings or ()), str(out) == "-"
    if out.exists() and not (force or printing):
        raise InputError(
            f"{out} exists: choose another name with --out, or replace it with --force"
        )
    if not file:
        require_listener(loaded.kafka)
    elif str(file) == "-" or file.is_fifo():
        raise InputError("init reads its sample more than once: save it as a file first")
    found, seen = draft.discover(file, loaded)
    say(seen.reader.survey.describe())
    say_losses(seen.reader)
    tree, variables = draft.given_settings(found)
    text = draft.render(tree, seen, _SCHEMA)
    with open_output(out, [file, loaded.model.path, loaded.input.static_table]) as output:
        output.write(text.encode())
    for variable in variables:
        say(f"a secret was left out of the config: set it in the environment as {variable}")
    if not printing:
        schema = out.with_name(_SCHEMA)
        if force or not schema.exists():
            with open_output(schema, [file, out]) as output:
                output.write(json_schema().encode())
        arguments = shlex.join([*([str(file)] if file else []), "--config", str(out)])
        print(f"wrote {out}. To backtest it: streamdet detect {arguments} --report report.html")
