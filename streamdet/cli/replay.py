"""`streamdet replay`."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from streamdet.cli.console import progress_bars, say, say_losses
from streamdet.cli.options import ConfigFile, Settings
from streamdet.errors import InputError


def command(
    source: Annotated[
        str, typer.Argument(help="A scenario, such as set-c-abnormal or my.yaml, or a data file.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a file instead of the input topic.")
    ] = None,
    truth: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a CSV of a scenario's faults.")
    ] = None,
    rate: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1e9,
            help="Records a second; 0 is flat out. Default: a scenario's own, to a topic; else 0.",
        ),
    ] = None,
    partitions: Annotated[int, typer.Option(min=1, help="Of the topic, if it is new.")] = 4,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Publish a scenario or a file to the input topic."""
    from streamdet.config import load_config
    from streamdet.outputs import open_output
    from streamdet.records import open_file
    from streamdet.replay import sinks
    from streamdet.replay.scenario import START, is_scenario, load_scenario

    loaded = load_config(config, settings or ())
    spared = [Path(source), config]
    if out:
        sinks.file_format(out)
    reader = None
    with ExitStack() as stack:
        bars = stack.enter_context(progress_bars())
        if is_scenario(source):
            scenario = load_scenario(source, rate or None)
            rate = rate if rate is not None else 0 if out else scenario.rate
            # Times keep to the clock: they begin now or, when sent flat out, end now.
            now = time.time_ns() // 10**6 * 10**6
            start = now if rate else START if out else now - scenario.steps * scenario.interval
            if truth:
                with open_output(truth, spared) as file:
                    sinks.write_truth(scenario.truth(start), file)
            layout, total = scenario.layout, scenario.keys * scenario.steps
            batches = bars.counting("replaying", sinks.paced(scenario.batches(start), rate), total)
        elif truth:
            raise InputError("only a scenario has a ground truth to write")
        else:
            reader = stack.enter_context(open_file(source, loaded.input))
            say(reader.survey.describe())
            layout, batches = reader.layout, sinks.paced(bars.reading(reader), rate or 0)
        if out:
            file = stack.enter_context(open_output(out, [*spared, truth]))
            count = sinks.to_file(batches, layout, loaded.input, out, file)
        else:
            count = sinks.to_topic(batches, layout, loaded, partitions)
    if reader:
        say_losses(reader)
    say(f"wrote {count:,} records to {out or f'the topic {loaded.kafka.input_topic}'}")
