"""`streamdet tune`."""

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamdet.cli.console import Bars, progress_bars, say, say_losses
from streamdet.cli.options import ConfigFile, Settings
from streamdet.cli.source_options import File, Since, Until
from streamdet.errors import InputError

if TYPE_CHECKING:
    from streamdet.config import Config
    from streamdet.config.detection import ThresholdConfig
    from streamdet.setup.sweep import Sweep, Trial


def command(
    file: File = None,
    truth: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Known incidents: key, start and end.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="FIELD", help="A field that is not 0 in known incidents.")
    ] = None,
    alerts_a_day: Annotated[
        float | None,
        typer.Option(min=0, help="The most to accept, outside known incidents, from all keys."),
    ] = None,
    every: Annotated[
        list[str] | None,
        typer.Option(metavar="SPAN", help="A threshold.false_alert_every to try. Repeatable."),
    ] = None,
    value: Annotated[
        list[float] | None, typer.Option(help="A threshold.value to try. Repeatable.")
    ] = None,
    since: Since = None,
    until: Until = None,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Backtest several thresholds, show the alerts of each, and print the YAML for the best."""
    from streamdet.config import load_config
    from streamdet.setup.choice import recommend

    loaded = load_config(config, settings or ())
    if truth and label:
        raise InputError("give either --truth or --label")
    asked: list[dict[str, Any]] = [{"false_alert_every": span} for span in every or ()]
    thresholds = _thresholds(loaded, asked + [{"value": level} for level in value or ()])
    with progress_bars() as bars:
        sweep = _backtest(loaded, (file, since, until), truth, label, bars)
        thresholds = thresholds or _thresholds(loaded, sweep.candidates())
        trials = sweep.compare([one for one in thresholds if one != loaded.threshold])
        best, why = recommend(sweep, trials, alerts_a_day)
    _print_table(sweep, trials, best)
    keep = "Keep the current setting" if best is sweep.current else "Use the marked setting"
    print(f"{keep}: {why}.\nOn this input it raises {best.alerts:,.0f}", end=" ")
    print(f"alert{'' if best.alerts == 1 else 's'}.\n\n{_yaml(loaded, best.threshold, label)}")


def _thresholds(config: "Config", changes: list[dict[str, Any]]) -> list["ThresholdConfig"]:
    from streamdet.config.detection import ThresholdConfig
    from streamdet.config.loading import validate

    base = config.threshold.model_dump(mode="json") | {"value": None}
    origins: dict[Any, str] = {("false_alert_every",): "--every", ("value",): "--value"}
    return [validate(ThresholdConfig, base | change, origins) for change in changes]


def _backtest(
    config: "Config",
    source: tuple[Path | None, str | None, str | None],
    truth: Path | None,
    label: str | None,
    bars: Bars,
) -> "Sweep":
    from streamdet.models.model import Model
    from streamdet.setup.sweep import Sweep
    from streamdet.setup.truth import Labels, read_truth
    from streamdet.sources import open_source

    model = Model.pinned(config.model)
    known = read_truth(truth, config.input) if truth else None
    labels = Labels(label) if label else None
    reading, layout = config, model.layout if model else None
    if labels:
        reading = config.model_copy(update={"input": labels.settings(config.input)})
        layout = labels.added_to(layout) if layout else None
    with open_source(source[0], reading, layout, *source[1:]) as reader:
        batches, layout = list(bars.reading(reader)), reader.layout
    say_losses(reader)
    if not batches:
        raise InputError(f"{reader.name} has no row that can be read")
    if labels:
        batches, layout = labels.take(batches, layout)
        known = labels.incidents()
    sweep = Sweep(config, layout, model, batches, known, bars)
    if known is not None and not len(sweep.known):
        raise InputError(
            f"none of the {len(known):,} known incidents falls among the judged rows of its key: "
            "check their keys and times, and that they come after the rows that train the model"
        )
    if known is not None and (lost := len(known) - len(sweep.known)):
        say(f"{lost:,} of {len(known):,} known incidents are left out: no judged row is in them")
    if not layout.timed:
        say("the input has no times, so each row counts as a second")
    return sweep


def _print_table(sweep: "Sweep", trials: list["Trial"], best: "Trial") -> None:
    from streamdet.setup.budget import figure
    from streamdet.setup.reference import spell

    known = len(sweep.known)
    rows = [["", "threshold", "alerts", "a day"]]
    rows[0] += [f"caught of {known:,}", "median delay", "false", "false a day"] if known else []
    for trial in sweep.current, *trials:
        name, setting = _setting(trial.threshold)
        counts = trial.alerts, trial.caught, trial.false
        alerts, caught, false = (f"{'' if trial.exact else '~'}{n:,.0f}" for n in counts)
        now = " (current)" if trial is sweep.current else ""
        row = [">" if trial is best else "", f"{name}: {spell(setting)}{now}"]
        row += [alerts, figure(trial.alerts / sweep.days)]
        delay = "-" if trial.delay is None else _roughly(trial.delay)
        rows.append(row + [caught, delay, false, figure(trial.false / sweep.days)] * bool(known))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        numbers = map(str.rjust, row[2:], widths[2:])
        print(f"{row[0]:1} {row[1]:{widths[1]}}", *numbers, sep="  ")
    print(f"\nThe judged rows span {_roughly(timedelta(days=sweep.days))}", end="")
    print(", so the daily rates are rough." if sweep.days < 1 else ".")
    if sweep.sampled:
        print(f"~ marks an estimate from {len(sweep.sampled):,} of {sweep.keys:,} keys.")


def _roughly(span: timedelta) -> str:
    seconds = span.total_seconds()
    units = (86400, "d"), (3600, "h"), (60, "min")
    size, unit = next(((size, unit) for size, unit in units if seconds >= 2 * size), (1, "s"))
    return f"{seconds / size:.3g} {unit}"


def _setting(threshold: "ThresholdConfig") -> tuple[str, Any]:
    name = "value" if threshold.value else "false_alert_every"
    return name, getattr(threshold, name)


def _yaml(config: "Config", threshold: "ThresholdConfig", label: str | None) -> str:
    from streamdet.setup.reference import spell

    name, setting = _setting(threshold)
    lines = ["threshold:", f"  {name}: {spell(setting)}"]
    if config.threshold.value and not threshold.value:
        lines.append("  value: null")
    inferred = config.input.channels is None and not config.model.path
    if label and inferred and label not in config.input.ignore:  # or it might become a channel
        lines += ["input:", f"  ignore: {spell([*config.input.ignore, label])}"]
    return "\n".join(lines)
