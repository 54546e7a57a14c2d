"""`streamdet check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamdet.cli.console import say, say_losses
from streamdet.cli.options import ConfigFile, Settings
from streamdet.cli.source_options import File
from streamdet.errors import InputError

if TYPE_CHECKING:
    from streamdet.config import Config
    from streamdet.records import Layout


def command(
    file: File = None,
    offline: Annotated[bool, typer.Option("--offline", help="Read no records.")] = False,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Check the config, the connection and some records, and say what false alerts to expect."""
    from streamdet.config import load_config
    from streamdet.setup.probe import require_listener

    loaded = load_config(config, settings or ())
    if loaded.kafka.client and not file:
        from streamdet.kafka.clients import client_settings

        client_settings(loaded.kafka)
    print("config: valid", flush=True)
    layout = auto = None
    if loaded.model.path:
        from streamdet.models.model import Model

        model = Model.pinned(loaded.model)
        assert model
        layout, auto = model.layout, model.false_alert_every
        print(f"model: {model.id}", flush=True)
    if not (file or offline):
        require_listener(loaded.kafka)
    _print_budget(loaded, {} if offline else _check_records(file, loaded, layout), auto)


def _check_records(
    file: Path | None, config: "Config", layout: "Layout | None"
) -> dict[str, float]:
    """Returns each key's readings a day, where the records show them."""
    from streamdet.detection.order import Sorter
    from streamdet.records.decoded import commonest
    from streamdet.records.names import not_found
    from streamdet.setup.budget import figure
    from streamdet.setup.preview import preview, readings_a_day

    reader, batch = preview(file, config, layout)
    layout, counts = reader.layout, reader.counts
    print(f"{reader.name}: read {counts.records:,} records\n{reader.survey.describe()}", flush=True)
    say_losses(reader)
    if counts.rejected * 2 > counts.records:
        reason = commonest(reject.reason for reject in reader.rejects)
        raise InputError(f"most records cannot be read: {reason}")
    for threshold in config.threshold, *(override.threshold for override in config.overrides):
        for name in threshold.channels.keys() - set(layout.channels):
            raise not_found(name, "threshold.channels", layout.channels)
    ready = Sorter(config.input, layout, config.keys.limit)(batch)
    merging = config.input.metric or config.input.resample or config.input.reorder
    if len(ready) < 0.95 * len(batch) and not (merging or config.input.running):
        say(
            f"warning: {len(batch) - len(ready):,} of {len(batch):,} rows are repeats or out of "
            "order, and would not be judged: see input.key and input.reorder"
        )
    rates = readings_a_day(ready) if layout.timed else {}
    if rates:
        print(f"rate: {figure(sum(rates.values()))} readings a day; keys seen: {len(rates):,}")
    return rates


def _print_budget(config: "Config", rates: dict[str, float], auto: int | None) -> None:
    from streamdet.setup.budget import allowances, figure

    groups = allowances(config, rates, auto)
    for group in groups:
        seen = f" ({group.keys:,} seen)" if rates and len(groups) > 1 else ""
        print(f"{group.whose}{seen}: {group.rule}")
    known = [group.a_day for group in groups if group.keys and group.a_day is not None]
    if known:
        fixed = any(group.keys and group.a_day is None for group in groups)
        besides = ", besides those of fixed thresholds" if fixed else ""
        print(f"false alerts a day: about {figure(sum(known))}{besides}")
