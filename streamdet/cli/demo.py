"""`streamdet demo`."""

from contextlib import closing
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated

import typer

from streamdet.cli.console import progress_bars
from streamdet.cli.options import ConfigFile, Settings
from streamdet.cli.source_options import REPORT

if TYPE_CHECKING:
    from streamdet.replay.demo import Outcome

_FAULTS = {
    "shuffle": "valid letters, wrong order",
    "reverse": "the pattern backwards",
    "stuck": "stuck on one letter",
    "foreign": "letters never seen",
}
_SHOWN = 10


def command(
    scenario: Annotated[
        str, typer.Argument(help="A built-in scenario, such as set-a-abnoise, or a YAML file.")
    ] = "set-c-abnormal",
    report: Annotated[Path, REPORT] = Path("demo-report.html"),
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Run NATO streams through the whole pipeline, with no broker, and show what was caught."""
    from streamdet.config import load_config
    from streamdet.outputs import open_output
    from streamdet.replay.demo import run_demo
    from streamdet.replay.scenario import load_scenario
    from streamdet.reporting.report import Report

    loaded, chosen = load_config(config, settings or ()), load_scenario(scenario)
    print(f"{chosen.keys} keys repeat {chosen.pattern} for {chosen.steps:,} steps.", flush=True)
    with closing(Report(f"demo of {scenario}", chosen.layout)) as page, progress_bars() as bars:
        outcome = run_demo(chosen, loaded, bars, page.add)
        with open_output(report, [Path(scenario), config, loaded.model.path]) as file:
            page.write(file)
    print(f"Trained on {outcome.training_rows:,} records, then judged {outcome.judged_rows:,}.")
    if outcome.injected:
        _print_phases(outcome, chosen.keys)
    if outcome.injected and outcome.injected[0].first_row < outcome.training_rows:
        print("Faults began during training: lengthen the first phase, or lower training.rows.")
    _print_alerts(outcome)
    print(f"Open {report} in a browser to see the readings, scores and incidents.")
    injected, caught = len(outcome.injected), len(outcome.caught)
    false = len(outcome.false)
    print(f"\ninjected {injected}, caught {caught}, missed {injected - caught}, false {false}")


def _print_phases(outcome: "Outcome", keys: int) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table("steps", "fault", "injected", "caught", "missed", "median delay")
    for _, group in groupby(outcome.injected, lambda fault: fault.phase):
        faults = list(group)
        delays = [
            ((outcome.caught[fault].source.offset or 0) - fault.first_row) // keys
            for fault in faults
            if fault in outcome.caught
        ]
        table.add_row(
            f"{faults[0].first_step}-{faults[0].last_step}",
            _FAULTS[faults[0].fault],
            *map(str, (len(faults), len(delays), len(faults) - len(delays))),
            f"{median(delays):g} steps" if delays else "",
        )
    Console().print(table)


def _print_alerts(outcome: "Outcome") -> None:
    import msgspec

    missed = [fault for fault in outcome.injected if fault not in outcome.caught]
    for fault in missed[:_SHOWN]:
        print(f"missed: {fault.key}, steps {fault.first_step}-{fault.last_step} ({fault.fault})")
    for alert in outcome.false[:_SHOWN]:
        print(f"false: {alert.key}, row {alert.source.offset}, score {alert.score or 0:.1f}")
    if first := next(iter(outcome.caught.values()), None):
        print(f"The first alert:\n{msgspec.json.encode(first).decode()}")
