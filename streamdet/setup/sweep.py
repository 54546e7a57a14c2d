"""One backtest, and the same again under other thresholds.

What a key learns depends on which of its readings were judged normal, so scores from one threshold
do not give another's alerts. Each setting is therefore really run, with the model trained once.
"""

import random
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from streamdet.backtest import Backtest, Progress
from streamdet.config import Config
from streamdet.config.detection import ThresholdConfig
from streamdet.detection.alerts import Alert
from streamdet.detection.calendar import DAY
from streamdet.detection.verdicts import Fate, Verdicts
from streamdet.errors import InputError
from streamdet.models import cores
from streamdet.models.model import Model
from streamdet.records import Batch, Layout
from streamdet.setup.truth import KNOWN, match_known

SWEPT_ROWS = 100_000  # past twice this, settings are compared on a sample of keys with this many
BUDGETS = 1_000, 10_000, 100_000, 1_000_000, 10_000_000
FIXED_VALUES = 6
GRACE = 2  # windows after a known incident in which an alert still belongs to it


@dataclass(frozen=True)
class Trial:
    threshold: ThresholdConfig
    exact: bool  # False: scaled up from a sample of keys
    alerts: float
    false: float  # outside known incidents
    caught: float
    delay: timedelta | None  # the median


class Sweep:
    """Runs the backtest as configured. It holds the rows in memory for the other runs."""

    def __init__(
        self,
        config: Config,
        layout: Layout,
        model: Model | None,
        batches: list[Batch],
        known: pl.DataFrame | None,
        progress: Progress,
    ) -> None:
        self._config, self._batches, self._progress = config, batches, progress
        self._backtest = Backtest(config, layout, model, progress)
        self.rows = sum(map(len, batches))
        alerts, summaries = [], []
        for verdicts in self._backtest.run(batches):
            alerts += verdicts.alerts
            summaries.append(_summary(verdicts))
            progress("scoring", self._backtest.fates.total() / self.rows)
        if not self._backtest.fates[Fate.JUDGED]:
            raise InputError("no row was judged: there are too few after training and warming up")
        self._keys = keys = (
            pl.concat(summaries)
            .group_by("key")
            .agg(pl.sum("rows"), pl.min("first"), pl.max("last", "peak"), pl.median("usual"))
        )
        self.days = max(int(keys.select(pl.max("last") - pl.min("first")).item()), 1) / DAY
        judged = (pl.col("end") >= pl.col("first")) & (pl.col("start") <= pl.col("last"))
        given = KNOWN.to_frame() if known is None else known
        self.known = given.join(keys, on="key").filter(judged).select(*KNOWN)
        eventful = {*self.known["key"], *(alert.key for alert in alerts)}
        self.sampled = _sample_keys(keys, eventful) if self.rows > 2 * SWEPT_ROWS else None
        self.keys = len(keys)
        self.current = self._count(config.threshold, alerts, None)

    def candidates(self) -> list[dict[str, Any]]:
        """Rolling thresholds by decades; fixed ones from above the usual score to the peaks."""
        usual, peak = self._keys.select(pl.median("usual"), pl.max("peak")).row(0)
        low = 1.5 * max(usual, 1)
        levels = np.geomspace(low, np.clip(0.8 * peak, 2 * low, 15 * low), FIXED_VALUES)
        fixed = dict.fromkeys(float(f"{level:.2g}") for level in levels)
        return [*({"false_alert_every": n} for n in BUDGETS), *({"value": v} for v in fixed)]

    def compare(self, thresholds: Sequence[ThresholdConfig]) -> list[Trial]:
        backtest, batches = self._backtest, self._batches
        if self.sampled:
            backtest, batches = self._on_sample(self.sampled)

        @cores.occupied()
        def run(threshold: ThresholdConfig) -> Trial:
            return self._count(threshold, self._rerun(backtest, batches, threshold), self.sampled)

        trials = []
        pool = ThreadPoolExecutor(cores.COUNT)
        try:
            for trial in pool.map(run, thresholds):
                trials.append(trial)
                self._progress("trying thresholds", len(trials) / len(thresholds))
        finally:
            pool.shutdown(cancel_futures=True)
        return trials

    def confirm(self, trial: Trial) -> Trial:
        """The exact counts of an estimated setting."""
        self._progress("confirming on every key", 0)
        alerts = self._rerun(self._backtest, self._batches, trial.threshold)
        return self._count(trial.threshold, alerts, None)

    def _rerun(
        self, backtest: Backtest, batches: list[Batch], threshold: ThresholdConfig
    ) -> list[Alert]:
        again = backtest.again(self._config.model_copy(update={"threshold": threshold}))
        return [alert for verdicts in again.run(batches) for alert in verdicts.alerts]

    def _on_sample(self, keys: dict[str, float]) -> tuple[Backtest, list[Batch]]:
        parts, seen, training = [], 0, 0
        for batch in self._batches:
            kept = np.array([name in keys for name in batch.names])[batch.key]
            training += int(kept[: max(self._backtest.training_rows - seen, 0)].sum())
            seen += len(batch)
            parts.append(batch[kept])
        backtest = self._backtest.again(self._config)
        backtest.training_rows = training
        return backtest, [Batch.join(parts)]

    def _count(
        self, threshold: ThresholdConfig, alerts: list[Alert], weights: dict[str, float] | None
    ) -> Trial:
        def total(keys: Iterable[str]) -> float:
            return sum(weights[key] if weights else 1 for key in keys)

        model = self._backtest.model
        assert model is not None
        opened = [alert for alert in alerts if alert.status == "open"]
        grace = GRACE * model.facts.window * model.interval if model.layout.channels else 0
        caught, false = match_known(self.known, opened, grace)
        delay = timedelta(microseconds=np.median(caught["delay"]) / 1000) if len(caught) else None
        found = min(total(caught["key"]), len(self.known))
        raised = total(alert.key for alert in opened)
        return Trial(threshold, not weights, raised, total(false), found, delay)


def _summary(verdicts: Verdicts) -> pl.DataFrame:
    """For each key: its rows, and of those judged the times, the highest and the median score."""
    rows, judged = verdicts.rows, pl.col("score").is_not_nan()
    key = pl.Series(rows.names, dtype=pl.String).gather(rows.key)
    columns = {"key": key, "time": rows.time, "score": verdicts.score}
    return (
        pl.DataFrame(columns)
        .group_by("key")
        .agg(
            rows=pl.len(),
            first=pl.col("time").filter(judged).min(),
            last=pl.col("time").filter(judged).max(),
            peak=pl.col("score").filter(judged).max(),
            usual=pl.col("score").filter(judged).median(),
        )
    )


def _sample_keys(keys: pl.DataFrame, eventful: set[str]) -> dict[str, float] | None:
    """Keys, each with how many it stands for. The eventful, often few, are sampled apart."""
    weights: dict[str, float] = {}
    marked = keys.sort("key").with_columns(eventful=pl.col("key").is_in(list(eventful)))
    groups = marked.partition_by("eventful")
    for group in groups:
        group = group[random.Random(0).sample(range(len(group)), len(group))]
        earlier = pl.col("rows").cum_sum() - pl.col("rows")
        taken = group.filter(earlier < SWEPT_ROWS / len(groups))
        weights |= dict.fromkeys(taken["key"], len(group) / len(taken))
    return weights if len(weights) < len(keys) else None
