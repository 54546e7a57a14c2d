"""The `streamdet` command. Each module here that defines `command` is the subcommand of its name.

Those modules import what they need inside `command`, so that `--help` stays quick.
"""

import importlib
import io
import pkgutil
import sys

import typer

from streamdet.errors import StreamdetError

app = typer.Typer(
    help="Find faults in streams of sensor readings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.callback()(lambda: None)
for _module in pkgutil.iter_modules(__path__):
    _command = getattr(importlib.import_module(f"{__name__}.{_module.name}"), "command", None)
    if _command:
        app.command(_module.name)(_command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # keys hold any letters
    try:
        app(prog_name="streamdet")
    except StreamdetError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
