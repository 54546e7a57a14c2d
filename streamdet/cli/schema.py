"""`streamdet schema`."""

import sys
from typing import Annotated

import typer

from streamdet.cli.options import ConfigFile, Settings


def command(
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a page instead.")] = False,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Print every setting as a JSON Schema, for editors."""
    from streamdet.config import load_config
    from streamdet.setup.reference import json_schema, settings_page

    load_config(config, settings or ())
    sys.stdout.buffer.write((settings_page() if markdown else json_schema()).encode())
