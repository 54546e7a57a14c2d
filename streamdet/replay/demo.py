"""A scenario through the whole pipeline, and its alerts held against the truth."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from streamdet.backtest import Backtest, Progress
from streamdet.config import Config
from streamdet.config.input import InputConfig
from streamdet.detection.alerts import Alert
from streamdet.detection.verdicts import Fate, Verdicts
from streamdet.errors import InputError
from streamdet.models.model import Model
from streamdet.records import Batch, Decoder, Spans
from streamdet.replay.encoding import KEY, TIME, to_frame, to_json
from streamdet.replay.scenario import Injection, Scenario

_FIELDS = InputConfig(key=KEY, time=TIME)


@dataclass(frozen=True)
class Outcome:
    injected: list[Injection]
    caught: dict[Injection, Alert]  # the first alert for each
    false: list[Alert]
    training_rows: int
    judged_rows: int


def run_demo(
    scenario: Scenario,
    config: Config,
    progress: Progress,
    watch: Callable[[Verdicts], None] = lambda _: None,
) -> Outcome:
    """The scenario names its own fields, so the config's `input` section is not used."""
    config = config.model_copy(update={"input": _FIELDS})
    model = Model.pinned(config.model)
    if model and model.layout != scenario.layout:
        raise InputError(f"{config.model.path} was not trained on this scenario's channels")
    backtest = Backtest(config, scenario.layout, model, progress)
    alerts: list[Alert] = []
    for verdicts in backtest.run(_through_json(scenario)):
        alerts += verdicts.alerts
        watch(verdicts)
        progress("detecting", backtest.fates.total() / (scenario.keys * scenario.steps))
    assert backtest.model is not None
    grace = 2 * backtest.model.facts.window * scenario.keys
    caught, false = match_alerts(scenario.truth(), alerts, grace)
    judged = backtest.fates[Fate.JUDGED]
    return Outcome(scenario.truth(), caught, false, backtest.training_rows, judged)


def match_alerts(
    injected: Sequence[Injection], alerts: Iterable[Alert], grace: int
) -> tuple[dict[Injection, Alert], list[Alert]]:
    """An `open` alert belongs to a fault if it comes during it, or within `grace` rows after."""
    by_key = defaultdict(list)
    for fault in injected:
        by_key[fault.key].append(fault)
    caught: dict[Injection, Alert] = {}
    false = []
    for alert in alerts:
        if alert.status == "open":
            row = alert.source.offset or 0
            causes = [f for f in by_key[alert.key] if f.first_row <= row <= f.last_row + grace]
            if causes:
                caught.setdefault(causes[-1], alert)
            else:
                false.append(alert)
    return caught, false


def _through_json(scenario: Scenario) -> Iterator[Batch]:
    decoder = Decoder(_FIELDS, scenario.layout)
    for batch in scenario.batches():
        records = Spans.of(to_json(to_frame(batch, scenario.layout, _FIELDS)[0]))
        keys = Spans.of([None] * len(batch))
        yield decoder.decode_columns(keys, records, batch.time // 10**6, batch.offset).batch
