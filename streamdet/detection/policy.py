"""Threshold and alert settings as numbers: one policy for each override, then the default one."""

import fnmatch
import math
import re
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from streamdet.config import Config
from streamdet.config.base import nanoseconds
from streamdet.config.detection import AlertsConfig, ThresholdConfig
from streamdet.detection.columns import Columns
from streamdet.detection.state import Doubles
from streamdet.errors import ConfigError
from streamdet.models.model import Model

BUDGET, FIXED, HOLD, TRUSTING, RULED, ACCEPT_READINGS, ACCEPT_TIME, RESOLVE_AFTER = range(8)
PATIENCE, MUTE = 8, 9  # PATIENCE is `accept_after` in readings, however it was given
DIRECTION, MIN_DEVIATION = range(2)
_SIGNS = {"up": 1, "down": -1, "both": 0}


class Policies(NamedTuple):
    settings: Doubles  # [policies, the constants above]
    rules: Doubles  # [policies, 2, columns]


class Rulebook:
    """Says which settings hold for a key."""

    def __init__(self, config: Config, model: Model, columns: Columns) -> None:
        overrides = config.overrides
        self.thresholds = [each.threshold.over(config.threshold) for each in overrides]
        self.thresholds.append(config.threshold)
        self.alerts = [*(each.alerts.over(config.alerts) for each in overrides), config.alerts]
        self._patterns = [
            re.compile("|".join(map(fnmatch.translate, np.atleast_1d(each.keys))) or "(?!)")
            for each in overrides
        ]
        pairs = zip(self.thresholds, self.alerts, strict=True)
        self.policies = Policies(
            np.array([_settings(*pair, model) for pair in pairs]),
            np.array([_rules(threshold, columns) for threshold in self.thresholds]),
        )

    def find(self, key: str) -> int:
        """The index of a key's policy."""
        matches = (index for index, pattern in enumerate(self._patterns) if pattern.match(key))
        return next(matches, len(self._patterns))


def budget(threshold: ThresholdConfig, model: Model) -> float:
    """Readings of a key for each false alert."""
    every = threshold.false_alert_every
    if isinstance(every, timedelta):
        return max(nanoseconds(every) / model.interval, 1)
    return model.false_alert_every if every == "auto" else every


def _settings(threshold: ThresholdConfig, alerts: AlertsConfig, model: Model) -> Doubles:
    row, accept = np.zeros(MUTE + 1), alerts.accept_after
    row[BUDGET] = budget(threshold, model)
    row[FIXED] = threshold.value or 0
    row[HOLD] = threshold.hold
    row[TRUSTING] = threshold.learn_from_incidents
    row[RULED] = bool(threshold.channels)
    row[ACCEPT_READINGS] = accept if isinstance(accept, int) else math.inf
    row[ACCEPT_TIME] = nanoseconds(accept) if isinstance(accept, timedelta) else math.inf
    row[PATIENCE] = min(row[ACCEPT_READINGS], row[ACCEPT_TIME] / model.interval)
    row[RESOLVE_AFTER] = alerts.resolve_after
    row[MUTE] = alerts.mute
    return row


def _rules(threshold: ThresholdConfig, columns: Columns) -> Doubles:
    rules = np.zeros((2, len(columns)))
    for name, rule in threshold.channels.items():
        if name not in columns.fields:
            known = ", ".join(columns.fields)
            raise ConfigError(f"threshold.channels: `{name}` is not a channel; they are: {known}")
        chosen = (columns.field == columns.fields.index(name)) & ~columns.is_word
        rules[DIRECTION, chosen] = _SIGNS[rule.direction]
        rules[MIN_DEVIATION, chosen] = rule.min_deviation
    return rules
