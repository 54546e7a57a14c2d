"""How many false alerts the settings allow."""

from collections.abc import Mapping
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import NamedTuple

from streamdet.config import Config
from streamdet.config.detection import (
    FALSE_ALERTS_A_DAY,
    SMALLEST_AUTO_BUDGET,
    Override,
    ThresholdConfig,
    auto_budget,
)
from streamdet.setup.reference import spell

_DAY = timedelta(days=1)


class Allowance(NamedTuple):
    """Of the keys under one override, or of those under none."""

    whose: str
    rule: str
    keys: int
    a_day: float | None  # None: a fixed threshold, which promises nothing


def allowances(config: Config, rates: Mapping[str, float], auto: int | None) -> list[Allowance]:
    """`rates` is readings a day by key, if known. `auto` is a trained model's own budget."""
    if rates and not auto:
        auto = auto_budget(sum(rates.values()))
    left = dict(rates)
    found: list[Allowance] = []
    for override in [*config.overrides, Override(keys="*")]:
        patterns = [override.keys] if isinstance(override.keys, str) else override.keys
        own = [left.pop(key) for key in list(left) if any(fnmatchcase(key, p) for p in patterns)]
        rule, a_day = _allowance(override.threshold.over(config.threshold), own, auto)
        if override.alerts.over(config.alerts).mute:
            rule, a_day = "muted", 0
        whose = f"keys {spell(override.keys)}"
        if len(found) == len(config.overrides):
            whose = "other keys" if found else "all keys"
        found.append(Allowance(whose, rule, len(own), a_day))
    return found


def _allowance(
    threshold: ThresholdConfig, rates: list[float], auto: int | None
) -> tuple[str, float | None]:
    every = threshold.false_alert_every
    if threshold.value:
        return f"a fixed threshold of {threshold.value:g}; `streamdet tune` counts its alerts", None
    if isinstance(every, timedelta):
        return f"one false alert in {spell(every)} for each key", len(rates) * (_DAY / every)
    if readings := auto if every == "auto" else every:
        return f"one false alert in {readings:,} readings", sum(rates) / readings
    return (
        f"about {FALSE_ALERTS_A_DAY} false alerts a day for the whole topic, "
        f"and at most one in {SMALLEST_AUTO_BUDGET:,} readings"
    ), 0


def figure(number: float) -> str:
    """Two significant digits, or a whole number."""
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"
