"""The daemon's log: its two formats, and a line for each alert."""

import json
import logging
import math
import threading
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from streamdet.config.operations import LogConfig
from streamdet.detection.alerts import Alert
from streamdet.records.names import listing

log = logging.getLogger(__name__)


def configure(settings: LogConfig) -> None:
    """`level` is streamdet's own: at `debug`, libraries would print what they send."""
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_Json() if settings.format == "json" else text)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("streamdet").setLevel(settings.level.upper())
    logging.captureWarnings(True)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": super().format(record),
        }
        if alert := getattr(record, "alert", None):
            line["alert"] = msgspec.to_builtins(alert)
        return json.dumps(line)


def describe(alert: Alert) -> str:
    """On one line, whatever its names hold."""

    def value(reading: float | str | None) -> str:
        return f"{reading:.6g}" if isinstance(reading, float) else listing([str(reading)])

    blamed = [
        f"{listing([blame.name])} {value(blame.observed)} (expected {value(blame.expected)})"
        for blame in alert.channels[:2]
    ]
    score = "" if alert.score is None else f"score {alert.score:.1f}"
    crowd = f"{alert.crowd.count:,} keys" if alert.crowd else ""
    parts = alert.time, listing([alert.key]), score, crowd, ", ".join(blamed)
    return "  ".join(filter(None, parts))


class AlertLog:
    """Safe in any thread."""

    MOST, PERIOD = 20, 10.0  # lines, seconds

    def __init__(self) -> None:
        self._began, self._count = -math.inf, 0
        self._lock = threading.Lock()

    def write(self, alerts: Sequence[Alert], now: float) -> None:
        """Call it now and then with none, so that it can say how many it left out."""
        with self._lock:
            if now - self._began >= self.PERIOD:
                if self._count > self.MOST:
                    log.info("%d more alerts were published", self._count - self.MOST)
                self._began, self._count = now, 0
            for alert in alerts[: max(self.MOST - self._count, 0)]:
                log.info(
                    "%s %s: %s", alert.kind, alert.status, describe(alert), extra={"alert": alert}
                )
            self._count += len(alerts)
