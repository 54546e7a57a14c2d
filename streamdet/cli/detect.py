"""`streamdet detect`."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamdet.cli.console import progress_bars, say, say_losses
from streamdet.cli.options import ConfigFile, Settings
from streamdet.cli.source_options import REPORT, File, Since, Until

if TYPE_CHECKING:
    from streamdet.detection.alerts import Alert
    from streamdet.detection.verdicts import Fate

_SHOWN = 20


def command(
    file: File = None,
    scores: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a CSV with a row for each row.")
    ] = None,
    alerts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the alerts as JSON Lines.")
    ] = None,
    report: Annotated[Path | None, REPORT] = None,
    since: Since = None,
    until: Until = None,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Run the detector over a file or the topic's history. It commits and publishes nothing."""
    from streamdet.backtest import Backtest
    from streamdet.config import load_config
    from streamdet.models.model import Model
    from streamdet.outputs import Scores, open_output, write_alerts
    from streamdet.reporting.logs import describe
    from streamdet.reporting.report import Report
    from streamdet.sources import open_source

    loaded = load_config(config, settings or ())
    model = Model.pinned(loaded.model)
    spared = [file, config, loaded.model.path, loaded.input.static_table]
    shown: list[Alert] = []
    incidents = 0
    with ExitStack() as stack:
        layout = model.layout if model else None
        reader = stack.enter_context(open_source(file, loaded, layout, since, until))
        say(reader.survey.describe())
        score_file = stack.enter_context(open_output(scores, spared)) if scores else None
        alert_file = stack.enter_context(open_output(alerts, [*spared, scores])) if alerts else None
        spared += [scores, alerts]
        page_file = stack.enter_context(open_output(report, spared)) if report else None
        table = stack.enter_context(closing(Scores()))
        page = stack.enter_context(closing(Report(Path(reader.name).name, reader.layout)))
        with progress_bars() as bars:
            backtest = Backtest(loaded, reader.layout, model, bars)
            for verdicts in backtest.run(bars.reading(reader)):
                opened = [alert for alert in verdicts.alerts if alert.status == "open"]
                shown += opened[: _SHOWN - len(shown)]
                incidents += len(opened)
                if score_file:
                    table.add(verdicts)
                if alert_file:
                    write_alerts(verdicts.alerts, alert_file)
                if page_file:
                    page.add(verdicts)
        if score_file:
            table.write(score_file, reader.rows)
        if page_file:
            page.write(page_file)
    say_losses(reader)
    if backtest.training_rows:
        say(f"trained on the first {backtest.training_rows:,} rows, which are not judged")
    for retraining in backtest.retrainings:
        say(retraining)
    _say_fates(reader.rows, backtest.fates)
    show = say if Path("-") in (scores, alerts, report) else print
    for alert in shown:
        show(f"row {alert.source.offset}  {describe(alert)}")
    more = f"; the first {_SHOWN} are shown" if incidents > _SHOWN else ""
    show(f"{incidents:,} incident{'' if incidents == 1 else 's'}{more}")


def _say_fates(rows: int, fates: Mapping["Fate", int]) -> None:
    from streamdet.detection.verdicts import Fate

    parts = [f"{n:,} {fate.name.lower().replace('_', ' ')}" for fate, n in fates.items() if n]
    say(f"{rows:,} rows: {', '.join(parts)}")
    if fates[Fate.LATE] * 20 > rows:
        say("warning: many rows are out of order: sort the file, or set input.key or input.reorder")
    if fates[Fate.OVERFLOW]:
        say("warning: the file has more keys than keys.limit, and the rest were not judged")
    if not fates[Fate.JUDGED]:
        say("warning: no row was judged")
