"""The arguments of commands that read either a file or the input topic."""

from pathlib import Path
from typing import Annotated

import typer

File = Annotated[
    Path | None,
    typer.Argument(
        help="CSV, TSV, JSON Lines or Parquet, gzipped or not; - is stdin. Default: the topic."
    ),
]
Since = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Read the topic from this time, or from an age such as 7d."),
]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", help="Read the topic up to this time or age.")
]
REPORT = typer.Option(metavar="FILE", help="Write an HTML page of readings, scores and incidents.")
