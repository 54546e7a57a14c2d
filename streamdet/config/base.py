"""What the sections of the schema are made of."""

import re
from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, WithJsonSchema

_SECONDS = {"ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = r"(\d+(?:\.\d+)?) ?(ms|s|min|m|h|d|w)"


class Section(BaseModel):
    """A group of settings. The docstring under each field is its user documentation."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    def over(self, base: Self) -> Self:
        """`base`, with the settings that were given here."""
        return base.model_copy(update={name: getattr(self, name) for name in self.model_fields_set})


def _duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(_DURATION, str(value).strip())
    if not match or float(match[1]) * _SECONDS[match[2]] > 100 * 365 * 86400:
        raise ValueError("expected a time under 100 years, such as 500ms, 30s, 5m, 12h or 30d")
    return timedelta(seconds=float(match[1]) * _SECONDS[match[2]])


def _count_or_duration(value: Any) -> int | timedelta:
    try:
        count = float(str(value))  # YAML reads 1e6 as text
    except ValueError:
        span = _duration(value)
        if span:
            return span
    else:
        if 1 <= count < 2**53 and count.is_integer():
            return int(count)
    raise ValueError("expected a positive number of readings or a time such as 30d")


def _spell(value: int | timedelta) -> int | str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
    return value


def nanoseconds(span: timedelta) -> int:
    """A duration in the unit of `Batch.time`."""
    return span // timedelta(microseconds=1) * 1000


_DURATION_SCHEMA = {"type": "string", "pattern": f"^{_DURATION}$"}

Duration = Annotated[
    timedelta,
    BeforeValidator(_duration),
    PlainSerializer(_spell, when_used="json"),
    WithJsonSchema(_DURATION_SCHEMA),
]
Span = Annotated[
    int | timedelta,
    BeforeValidator(_count_or_duration),
    PlainSerializer(_spell, when_used="json"),
    WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 1}, _DURATION_SCHEMA]}),
]
"""A number of readings of one key, or a time."""
