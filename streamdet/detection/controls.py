"""Whatever reaches the Detector from outside the records.

A control takes effect before the first row whose offset is at least its own. Each is a msgspec
struct, so a journal of them can be stored and replayed to the same alerts.
"""

import msgspec

from streamdet.config import Config

LIVE_SECTIONS = {"threshold", "alerts", "overrides", "keys"}


class _Control(msgspec.Struct, frozen=True, tag=True):
    offset: int


class Arm(_Control, frozen=True):
    """Start alerting. Until then an unarmed Detector learns, and reports its rows as warming up."""


class Reload(_Control, frozen=True):
    """Take new threshold, alert, override and key settings."""

    settings: str  # JSON: those sections of a Config

    @classmethod
    def of(cls, offset: int, config: Config) -> "Reload":
        return cls(offset, config.model_dump_json(include=LIVE_SECTIONS, exclude_unset=True))

    def over(self, config: Config) -> Config:
        new = Config.model_validate_json(self.settings)
        return config.model_copy(update={name: getattr(new, name) for name in LIVE_SECTIONS})


class SwitchModel(_Control, frozen=True):
    """Score with another model of the same layout, which `Detector.offer` was given."""

    model: str  # its id


class Tick(_Control, frozen=True):
    """Time has passed: expire idle keys, and with `listened` look for silent ones."""

    time: int  # event time, ns since the epoch
    listened: int | None = None  # ns since the last such Tick in which no record would have waited


class Evict(_Control, frozen=True):
    """Forget keys, ending their incidents as `expired`."""

    time: int  # ns since the epoch, for those alerts
    keys: list[str] | None = None  # None: all


class Flush(_Control, frozen=True):
    """The input has ended: release every reading held for reordering, assembly or resampling."""


Control = Arm | Reload | SwitchModel | Tick | Evict | Flush
