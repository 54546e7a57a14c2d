"""`streamdet train`."""

from pathlib import Path
from typing import Annotated

import typer

from streamdet.cli.console import progress_bars, say, say_losses
from streamdet.cli.options import ConfigFile, Settings
from streamdet.errors import InputError


def command(
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    file: Annotated[
        Path | None, typer.Argument(help="Mostly normal readings. Default: the topic's history.")
    ] = None,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Train a model from a file, or from the input topic's history."""
    from streamdet.backtest import train_on
    from streamdet.config import load_config
    from streamdet.outputs import refuse_overwriting
    from streamdet.records import Survey, open_file

    loaded = load_config(config, settings or ())
    refuse_overwriting(out, [file, config, loaded.input.static_table])
    if out.is_dir() or not out.parent.is_dir():
        raise InputError(f"cannot write the model {out}: name a file in a folder that exists")
    if file:
        with open_file(file, loaded.input) as reader, progress_bars() as bars:
            say(reader.survey.describe())
            model = train_on(bars.reading(reader), loaded, reader.layout, bars)
        say_losses(reader)
    else:
        from streamdet.detection.training import train
        from streamdet.kafka.failures import explained
        from streamdet.kafka.sampling import sample_history

        with progress_bars() as bars:
            bars("reading the topic's history", None)
            with explained(loaded.kafka):
                sample = sample_history(loaded)
            say(Survey.of_topic(sample.layout, loaded.input).describe())
            model = train(sample, loaded, bars)
    model.save(out)
    print(f"wrote {out} (model {model.id})")
