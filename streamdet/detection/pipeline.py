"""Ordered readings to verdicts: windows, networks, signals, judgement.

The networks run on whole batches, yet what they read depends on earlier verdicts, through each
key's level and scale. Those change only at the end of a key's epoch, so a batch is taken in rounds
in which no key passes one. That keeps results the same whatever the batch size.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamdet.config.detection import Mode, ModelConfig
from streamdet.detection import signals, static
from streamdet.detection import state as s
from streamdet.detection import windows as w
from streamdet.detection.baseline import epoch_end
from streamdet.detection.calendar import DAY
from streamdet.detection.columns import Columns
from streamdet.detection.judge import Judged, Rows, Scratch, Shared, judge
from streamdet.detection.keytable import KeyTable
from streamdet.detection.policy import Policies
from streamdet.detection.state import Floats, Integers, Slots, State
from streamdet.detection.windows import STATISTICS, Observed, observe
from streamdet.jit import loop
from streamdet.jit.lanes import lanes, where, zeros
from streamdet.models.device import resolve_device
from streamdet.models.executors import make_executor
from streamdet.models.model import Model
from streamdet.models.scores import is_bayesian, weight
from streamdet.records.batch import Batch

TRIAL_BLOCKS = 12  # in which a new model's signals learn their range; longer than an epoch
_NEVER = 1 << 62  # as a stride
_VALUES_AT_ONCE = {"cpu": 1 << 14, "cuda": 1 << 20}  # rows times columns: a cache's, a GPU's worth
# The longest span's extremes would hold one spike against a key for 128 readings.
_SCORED = ~np.isin(range(STATISTICS), [w.HIGH + 2, w.LOW + 2])
_STATISTIC_SHARES = (_SCORED / _SCORED.sum()).astype(np.float32)
_executor = functools.lru_cache(maxsize=8)(make_executor)  # one for all partitions


def target_offset(mode: Mode, window: int) -> int:
    """How many readings after the window's start its target starts."""
    return {"restore": 0, "shifted": window // 2, "forecast": window}[mode]


class Outcome(NamedTuple):
    judged: Judged
    static: static.Oddness | None


class Pipeline:
    """Runs one model over the keys of one table."""

    def __init__(self, model: Model, settings: ModelConfig, table: KeyTable) -> None:
        facts = model.facts
        self.model, self._settings, self._table = model, settings, table
        self.channels = Columns(facts.channels, facts.vocabulary)
        self.static = Columns(facts.static, facts.vocabulary)
        device = resolve_device(settings.device)
        self._executors = {
            name: _executor(network, is_bayesian(settings.score), device)
            for name, network in model.networks.items()
        }
        self._at_once = _VALUES_AT_ONCE[device] // max(len(self.channels), 4) + 256
        self._stride = facts.stride if "window" in settings.heads else _NEVER
        self._scratch = Scratch.blank(len(self.channels))
        self._shared = Shared(
            np.array(
                [each.weight * (each.head in settings.heads) for each in signals.SIGNALS],
                np.float32,
            ),
            model.tables["peaks"],
            float(model.tables["peak_readings"][0]),
            facts.youth,
            model.tables["youth_threshold"],
            DAY / facts.interval,
            True,
        )

    @property
    def shape(self) -> s.Shape:
        facts, forecaster = self.model.facts, self.model.networks.get("forecaster")
        return s.Shape(
            len(self.channels),
            signals.COUNT,
            signals.MEANS,
            facts.window + target_offset(facts.mode, facts.window),
            len(forecaster.masks[0][0]) if forecaster else 0,
            facts.timed,
        )

    def take_over(self, earlier: "Pipeline") -> None:
        """Carry on from another model. Keys keep all that does not depend on the networks."""
        same_words = self.model.facts.vocabulary == earlier.model.facts.vocabulary
        if self.shape != earlier.shape or not same_words:
            s.add_state(self._table, self.shape)
            return
        state = State.of(self._table)
        state.lstm[:] = 0
        state.baseline[:, s.MOMENT :] = 0  # the forecast's correction is fitted afresh
        state.counts[:, [s.UNBROKEN, s.TRIAL]] = 0, TRIAL_BLOCKS
        state.envelope[:, :, signals.KINDS == signals.LOSS] = 0
        state.envelope[:, s.GAIN_UP :, signals.FROM_NETWORKS] = 0

    def run(self, batch: Batch, slots: Slots, policies: Policies, armed: bool) -> Outcome:
        """Judge the rows. A key's rows come in order, but those of different keys may not."""
        state, shared = State.of(self._table), self._shared._replace(armed=armed)
        odd = self.oddness(batch) if len(self.static) else None
        oddness = odd.ratio if odd else np.zeros(len(batch), np.float32)
        judged = Judged.blank(oddness, len(self.channels))
        for rows in self._rounds(state, batch, slots):
            seen = observe(state, rows.slots, rows.time, rows.x, self._stride)
            networks = self._networks(state, rows.slots, seen)
            if judge(state, shared, policies, rows, seen, networks, self._scratch, judged):
                renewing = np.unique(rows.slots[state.counts[rows.slots, s.RENEW] > 0]).tolist()
                s.renew(self._table, [slot for slot in renewing if _between_epochs(state, slot)])
        if odd and not len(self.channels):
            judged = judged._replace(variance=odd.variance)
        return Outcome(judged, odd)

    def _rounds(self, state: State, batch: Batch, slots: Slots) -> Iterator[Rows]:
        slots, time = np.ascontiguousarray(slots), np.ascontiguousarray(batch.time)
        waiting, start = np.arange(len(batch)), 0
        room, later = np.empty(len(state.counts), np.int32), np.empty_like(waiting[: self._at_once])
        while start < len(batch):
            candidates = waiting[start : start + self._at_once]
            count = _take_turns(state.counts, slots, candidates, room, later)
            places, start = waiting[start : start + count], start + count
            unbroken = places[-1] - places[0] + 1 == count  # then views will do
            rows = slice(places[0], places[-1] + 1) if unbroken else places
            yield Rows(slots[rows], time[rows], self.channels.encode(batch.readings[rows]), places)

    def oddness(self, batch: Batch) -> static.Oddness:
        return static.oddness(
            self.model.tables,
            self._executors["static"],
            self._settings.score,
            self.model.facts.reg["static"],
            self._settings.heads,
            self.static.encode(batch.static),
        )

    def _networks(self, state: State, slots: Slots, seen: Observed) -> signals.Networks:
        rows, columns = seen.z.shape
        if not columns:
            nothing = np.zeros(rows, np.float32)
            return signals.Networks(seen.z, nothing, nothing, seen.z, seen.z)
        facts, statistics, window_loss = self.model.facts, seen.statistics, seen.z[:0]
        forecast = self._executors["forecaster"].forecast(seen.held, slots, state.lstm)
        weights = weight(self._settings.score, forecast.variance, facts.reg["forecaster"])
        if "dense" in self._settings.heads:
            features = statistics.reshape(rows, -1)
            dense_loss = self._loss("dense", features, statistics, _STATISTIC_SHARES)
        else:
            dense_loss = np.full_like(seen.z, np.nan)
        if len(seen.windows):
            x = seen.windows[:, : facts.window]
            target = np.ascontiguousarray(seen.windows[:, -facts.window :])
            x = np.where(np.isnan(x), np.float32(0), x)  # as if dropout had taken the reading
            shares = np.full(facts.window, 1 / facts.window, np.float32)
            window_loss = self._loss("window", x, target, shares)
        return signals.Networks(*forecast, weights, window_loss, dense_loss)

    def _loss(self, network: str, x: Floats, target: Floats, shares: Floats) -> Floats:
        """[rows, columns] a network's score on each column of its [rows, n, columns] target."""
        expected, variance = self._executors[network].estimate(x)
        loss = np.empty((len(target), target.shape[2]), np.float32)
        weights = weight(self._settings.score, variance, self.model.facts.reg[network])
        _mean_squares(target, expected.reshape(target.shape), shares, weights, loss)
        return loss


def _between_epochs(state: State, slot: int) -> bool:
    age = int(state.counts[slot, s.AGE])
    return epoch_end(age - 1) == age


@loop
def _take_turns(
    counts: Integers, slots: Slots, waiting: Integers, room: Slots, later: Integers
) -> int:
    """Move to the front the rows that come before the end of their key's epoch, and count them."""
    for row in waiting:
        age = counts[slots[row], s.AGE]
        room[slots[row]] = epoch_end(age) - age
    due = 0
    for index, row in enumerate(waiting):
        if room[slots[row]] > 0:
            room[slots[row]] -= 1
            waiting[due], due = row, due + 1
        else:
            later[index - due] = row
    for index in range(due, len(waiting)):
        waiting[index] = later[index - due]
    return due


@loop
def _mean_squares(
    target: Floats, expected: Floats, shares: Floats, weights: Floats, means: Floats
) -> None:
    """Weighted errors of [rows, n, columns] by [n] to [rows, columns], taking NaN as no error."""
    for row, row_weight in enumerate(weights):
        for c in lanes(means.shape[1]):
            mean = zeros()
            for i, share in enumerate(shares):
                error = target[row, i, c] - expected[row, i, c]
                mean += where(math.isnan(error), 0, share * error * error)
            means[row, c] = row_weight * mean
