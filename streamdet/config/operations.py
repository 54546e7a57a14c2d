"""Settings for running unattended."""

from datetime import timedelta
from typing import Literal

from pydantic import Field

from streamdet.config.base import Duration, Section


class RetrainingConfig(Section):
    enabled: bool = True
    """Retrain the networks when they no longer fit the normal data. Never with a `model.path`."""
    wait: Duration = timedelta(hours=12)
    """The least event time from one attempt to the next."""
    pin: str | None = None
    """The id of one of the group's models, to use instead of the newest. Nothing is retrained."""


class HttpConfig(Section):
    host: str = "127.0.0.1"
    """The address to listen on. There is no login, so whoever reaches it can see the readings."""
    port: int = Field(9464, ge=0, le=65535)
    """The port of the status page and metrics; 0 turns them off."""


class LogConfig(Section):
    format: Literal["text", "json"] = "text"
    """The daemon's log, on standard error: readable lines, or a JSON object on each."""
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least that is worth a line."""


class OperationsConfig(Section):
    """The top-level sections that this module contributes to `Config`."""

    retraining: RetrainingConfig = RetrainingConfig()
    http: HttpConfig = HttpConfig()
    log: LogConfig = LogConfig()
