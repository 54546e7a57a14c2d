"""Settings of the models, the threshold and the alerts."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import Field

from streamdet.config.base import Duration, Section, Span

Mode = Literal["restore", "forecast", "shifted"]
Architecture = Literal["bottleneck", "aligned"]
ScoreName = Literal["standard", "bayesian", "weighted_standard", "weighted_bayesian"]
Head = Literal[
    "forecast", "bias", "noise", "level", "activity", "relation", "window", "dense", "calendar",
    "static", "bank",
]  # fmt: skip
Device = Literal["auto", "cpu", "cuda"]


class ModelConfig(Section):
    path: Path | None = None
    """A model file from `streamdet train`. Default: train on the stream."""
    mode: Mode = "restore"
    """What the window model outputs: the window, the next one, or the one half a window on."""
    architecture: Architecture = "bottleneck"
    """`bottleneck` reads the whole window first; in `aligned`, output t sees inputs up to t."""
    window: int = Field(32, ge=2, le=1024)
    """Readings in a window."""
    stride: int | None = Field(None, ge=1, le=1024)
    """Readings of a key between two runs of the window model. Default: half the window."""
    hidden: int = Field(32, ge=2, le=512)
    """Units in each LSTM."""
    dropout: float = Field(0.1, gt=0, le=0.9)
    """The share of units dropped in training and in each Monte Carlo pass."""
    passes: int = Field(16, ge=2, le=256)
    """Monte Carlo passes."""
    score: ScoreName = "weighted_bayesian"
    """How a network's error and uncertainty make its score."""
    heads: list[Head] = Field(list(get_args(Head)), min_length=1)
    """The heads that count towards the score. `window` and `dense` run only if listed."""
    device: Device = "auto"
    """Where the networks train and score. `auto` takes CUDA when it is there."""


class TrainingConfig(Section):
    rows: Literal["auto"] | Annotated[int, Field(ge=1)] = "auto"
    """How many leading rows train and calibrate the first model."""
    steps: int = Field(300, ge=1, le=1_000_000)
    """Optimiser steps for each network; the window model takes twice as many."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the weights, the batches and the dropout masks."""


class ChannelRule(Section):
    direction: Literal["up", "down", "both"] = "both"
    """Which side of the expected value is worth an alert."""
    min_deviation: float = Field(0, ge=0)
    """The smallest distance from the expected value worth an alert, in the channel's units."""


class ThresholdConfig(Section):
    false_alert_every: Literal["auto"] | Span = "auto"
    """Readings or time of one key for each false alert. `auto` is fixed at training."""
    value: float | None = Field(None, gt=0)
    """A fixed threshold on the score, instead of the rolling one."""
    hold: float = Field(0.8, gt=0, le=1)
    """Once a key is abnormal, it stays so while its score is above this share of the threshold."""
    learn_from_incidents: bool = False
    """Take incidents into the normal range, so that only what is new alerts. For spiky metrics."""
    channels: dict[str, ChannelRule] = {}
    """Rules for single channels, by name."""


class AlertsConfig(Section):
    accept_after: Literal["never"] | Span = 5000
    """Readings or time until a lasting shift becomes the new normal."""
    resolve_after: int = Field(32, ge=1, le=2**31 - 1)
    """Normal readings in a row that end an incident."""
    silence_after: Literal["auto", "never"] | Duration = "auto"
    """Time without a reading until a `silence` alert. `auto` follows each key's own rhythm."""
    mute: bool = False
    """Score and learn, but raise no alerts."""


class Override(Section):
    keys: str | list[str]
    """Shell-style patterns, such as `pump-*`."""
    threshold: ThresholdConfig = ThresholdConfig()
    """The threshold settings that differ for these keys."""
    alerts: AlertsConfig = AlertsConfig()
    """The alert settings that differ for these keys."""


class KeysConfig(Section):
    limit: int = Field(100_000, ge=1)
    """The most keys held for one partition or file. Readings of further keys are counted."""
    expire_after: Literal["never"] | Duration = timedelta(days=30)
    """Time without a reading until a key is forgotten."""


FALSE_ALERTS_A_DAY, SMALLEST_AUTO_BUDGET = 10, 100_000


def auto_budget(readings_a_day: float) -> int:
    """What `false_alert_every: auto` means for a topic of this rate."""
    return max(round(readings_a_day / FALSE_ALERTS_A_DAY), SMALLEST_AUTO_BUDGET)
