"""Settings that say how records and files are read."""

import io
import re
import zoneinfo
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, SecretStr, StringConstraints, field_validator, model_validator

from streamdet.config.base import Duration, Section, Span

MAX_CHANNELS = 1024
MAX_HELD = 4096
TIME_UNITS = ("s", "ms", "us", "ns", "excel")

Name = Annotated[str, StringConstraints(min_length=1), Field(coerce_numbers_to_str=True)]


class Condition(NamedTuple):
    """A comparison of one field with a number or a word."""

    field: str
    operator: str
    operand: float | str

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([^<>=!]+)(?:(<=|>=|==?|!=|<|>)([^<>=]+))?", text.strip())
        if not match:
            raise ValueError("expected one comparison, such as `rpm > 100` or `state == running`")
        if not match[2]:
            return cls(match[1], "!=", 0.0)
        field, operator = match[1].strip(), "==" if match[2] == "=" else match[2]
        operand = match[3].strip().strip("'\"")
        try:
            return cls(field, operator, float(operand))
        except ValueError:
            if operator not in ("==", "!="):
                raise ValueError(f"`{operator}` needs a number") from None
            return cls(field, operator, operand)


class InputConfig(Section):
    key: Name | None = None
    """The field that names the sensor. Default: the record's key; in a file, one series."""
    time: Name | None = None
    """The field of event time. Default: the record's timestamp; in a file, its time column."""
    channels: Annotated[list[Name], Field(max_length=MAX_CHANNELS)] | None = None
    """The fields that form each key's sequence. Default: every other numeric field."""
    static: Annotated[list[Name], Field(max_length=MAX_CHANNELS)] = []
    """Numbers or categories that go to the dense autoencoder only."""
    ignore: list[Name] = []
    """Fields that are never channels. Shell-style patterns work."""
    categorical: list[Name] = []
    """Fields whose numbers are codes, not amounts. Fields of words need not be listed."""
    static_table: Path | None = None
    """A CSV or Parquet table with a row for each key, for static fields that records lack."""
    running: str | None = None
    """Judge readings only while this holds, such as `rpm > 100` or `state == running`."""

    readings: Name | None = None
    """The field that holds a list of readings, where a record has several."""
    metric: Name | None = None
    """In narrow records, the field that names the one channel measured."""
    value: Name | None = None
    """The field that holds the measurement, or an object of them. With `metric`: `value`."""

    time_format: str = "auto"
    """`s`, `ms`, `us`, `ns`, `excel`, or a pattern such as `%d/%m/%Y %H:%M`."""
    timezone: str = "UTC"
    """The zone of times that name none, such as `Europe/Oslo`."""
    reorder: Span | None = None
    """Readings or time for which each reading waits for older ones. Default: no wait."""
    reorder_limit: int = Field(64, ge=1, le=MAX_HELD)
    """The most readings held for one key when `reorder` is a time."""
    repeats: Literal["auto", "keep", "drop"] = "auto"
    """What becomes of an exact copy of a key's last reading. `auto` drops it if `time` is set."""
    resample: Duration | None = None
    """Average each key's readings over intervals of this length."""

    registry: str | None = Field(None, pattern=r"^https?://[^@\s]+$")
    """The URL of a Confluent schema registry, without credentials."""
    registry_auth: SecretStr | None = None
    """`user:password` for the registry. `${NAME}` reads the environment, `${file:PATH}` a file."""
    schemas: Path | dict[int, Path] | None = None
    """An Avro schema file, or files by schema id. Beside `registry`, one file is the reader's."""

    separator: str | None = Field(None, pattern=r'^[^"\r\n]$')
    """The character between a CSV's cells. Default: found from the file."""
    decimal: Literal["auto", "point", "comma"] = "auto"
    """The decimal mark of numbers written as text. In records, `auto` is `point`."""
    header_line: int | None = Field(None, ge=1, le=1000)
    """The line of a CSV that names its columns, from 1. Default: found from the file."""
    encoding: str = "utf-8-sig"
    """The encoding of a CSV, such as `cp1252` or `utf-16`."""

    @property
    def value_field(self) -> str:
        return self.value or "value"

    @property
    def condition(self) -> Condition | None:
        return None if self.running is None else Condition.parse(self.running)

    @field_validator("running")
    @classmethod
    def _is_a_condition(cls, text: str | None) -> str | None:
        if text is not None:
            Condition.parse(text)
        return text

    @field_validator("time_format")
    @classmethod
    def _is_a_time_format(cls, text: str) -> str:
        if text not in ("auto", *TIME_UNITS) and "%" not in text:
            raise ValueError(f"expected auto, {', '.join(TIME_UNITS)} or a pattern like %d/%m/%Y")
        return text

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        if name != "UTC" and name not in zoneinfo.available_timezones():
            raise ValueError("expected a time zone such as UTC or Europe/Oslo")
        return name

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), name)
        except LookupError:
            raise ValueError("expected an encoding such as utf-8, cp1252 or utf-16") from None
        return name

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        named = [*filter(None, (self.key, self.time)), *(self.channels or ()), *self.static]
        if twice := [name for name in named if named.count(name) > 1]:
            raise ValueError(f"`{twice[0]}` is named twice among key, time, channels and static")
        if self.channels == [] and not self.static:
            raise ValueError("with no channels, `static` must name the fields to judge")
        if self.static_table and not self.static:
            raise ValueError("`static` must name the columns to take from `static_table`")
        if isinstance(self.reorder, int) and self.reorder > MAX_HELD:
            raise ValueError(f"`reorder` may hold at most {MAX_HELD} readings")
        if self.resample is not None and not self.resample:
            raise ValueError("`resample` must be longer than 0s")
        return self
