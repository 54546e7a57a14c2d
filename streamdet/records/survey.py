"""Decides from a sample which fields are what."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from streamdet.config.input import MAX_CHANNELS, InputConfig
from streamdet.errors import InputError
from streamdet.records import values
from streamdet.records.batch import Layout
from streamdet.records.limits import MAX_FIELDS
from streamdet.records.names import fold, listing, match, not_found
from streamdet.records.register import Register
from streamdet.records.values import Decimal

SAMPLE_ROWS = 10_000
TOPIC_DEFAULTS = "the record's key", "the record's timestamp"

Sampled = Mapping[str, pl.Series]

_TIME_NAME = re.compile(
    r"@?(t|ts|dt|ds|epoch|zeit|datum|date|(event|unix|epoch|utc|local|date|log|sample|reading)?"
    r"time|.*timestamp|(created|updated|recorded|measured|received|observed)at)"
    r"(utc|local|s|ms|us|ns|[(\[].*)?"
)
_WRITTEN_DATE = r"^\s*(\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d\d|\d{8}T)"
KEY_NAME = re.compile(r"(key|sensor|device|asset|machine|host|station|meter)(id|name)?|id")
_NOT_READINGS = {
    "a label": re.compile(
        r"(is_?)?(labels?|anomaly|anomalous|outlier|changepoint|class|attack|ground_truth)"
        r"|target|event|is_fault|.*_label"
    ),
    "an identifier": re.compile(
        r"(.*_)?(id|uuid|serial|seq)|index|idx|row|rownum|(row|serial|sequence)_n(o|umber)|no|#"
        r"|sequence|unnamed:?_\d+|_*index_level_\d+_*|partition|(schema_)?version|quality|qos"
    ),
}


@dataclass(frozen=True)
class Survey:
    layout: Layout
    key: str = "none"  # where keys and times come from, in words
    time: str = "none"
    left_out: Mapping[str, str] = field(default_factory=dict)  # why, by field

    @classmethod
    def of_topic(cls, layout: Layout, settings: InputConfig) -> "Survey":
        return cls(layout, settings.key or TOPIC_DEFAULTS[0], settings.time or TOPIC_DEFAULTS[1])

    def describe(self) -> str:
        """Which fields were taken as what, on a few lines."""
        layout = self.layout
        lines = [f"key: {listing([self.key])}", f"time: {listing([self.time])}"]
        for title, names in (("channels", layout.channels), ("static", layout.static)):
            marked = [f"{name} (words)" if name in layout.categorical else name for name in names]
            lines += [f"{title}: {listing(marked, 40)}"] if names else []
        by_reason = defaultdict(list)
        for name, reason in self.left_out.items():
            by_reason[reason].append(name)
        lines += [f"left out: {listing(names)} ({why})" for why, names in by_reason.items()]
        return "\n".join(lines)


def find_time(sample: Sampled, apart: Iterable[str | None]) -> str | None:
    """The field that most looks like event time. `apart` are names or patterns to pass over."""
    patterns = list(filter(None, apart))
    best, found = 0, None
    for name in sample:
        merit = 2 * _holds_dates(sample[name]) + _named_as_time(name, sample[name])
        if merit > best and not _listed(name, patterns):
            best, found = merit, name
    return found


def _holds_dates(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype in (pl.Datetime, pl.Date)
    return bool(column.head(200).str.contains(_WRITTEN_DATE).sum() * 2 > min(len(column), 200))


def _named_as_time(name: str, column: pl.Series) -> bool:
    folded = fold(name.rpartition(".")[2])
    if not _TIME_NAME.fullmatch(folded):
        return False
    if not re.match(r"(t|ts|dt|ds)($|[(\[])", folded):
        return True
    numbers = values.numbers(column, "auto")[0]  # T and Ts may be temperatures
    numbers = numbers[np.isfinite(numbers)]
    steps = np.diff(numbers)
    rising = steps.any() and (steps >= 0).all()
    return bool(not len(numbers) or np.median(numbers) > 1e8 or rising)


def survey(
    sample: Sampled,
    settings: InputConfig,
    register: Register | None,
    layout: Layout | None,
    defaults: tuple[str, str | None],
) -> Survey:
    """`sample` is under the names that the settings use. A model's `layout` is only checked.

    `defaults` says where the key and the time, if any, come from when no field is named.
    """
    roles = {"key": settings.key, "time": settings.time, "metric": settings.metric}
    if settings.metric:
        roles["value"] = settings.value_field
    for role, name in roles.items():
        if name and name not in sample:
            raise not_found(name, f"input.{role}", sample)
    fields = {name: column for name, column in sample.items() if name not in roles.values()}
    measured = _by_metric(sample, settings) if settings.metric else fields
    registered = register.columns if register else {}
    key, time = settings.key or defaults[0], settings.time or defaults[1]

    reasons: dict[str, str] = {}
    if layout:
        for name in () if settings.metric else layout.channels:
            _expand(name, "the model", fields)
        for name in layout.static:
            _expand(name, "the model", {**fields, **registered})
    else:
        layout, reasons = _choose(measured, fields, register, settings, time is not None)
    used = {*layout.channels, *layout.static}
    left_out = {
        name: _hint(name, column, settings) or reasons.get(name, "not asked for")
        for name, column in {**fields, **measured}.items()
        if name not in used
    }
    return Survey(layout, key, time or "none, so rows count a second each", left_out)


def _by_metric(sample: Sampled, settings: InputConfig) -> Sampled:
    metric = values.text(sample[str(settings.metric)]).str.strip_chars()
    frame = pl.DataFrame({"metric": metric, "value": sample[settings.value_field]})
    if metric.n_unique() > MAX_FIELDS:
        raise InputError(f"input.metric has over {MAX_FIELDS} values: is it the right field?")
    groups = frame.filter(metric != "").partition_by("metric", as_dict=True)
    return {str(name): groups[name,]["value"] for (name,) in sorted(groups)}


def _choose(
    measured: Sampled,
    fields: Sampled,
    register: Register | None,
    settings: InputConfig,
    timed: bool,
) -> tuple[Layout, dict[str, str]]:
    decimal = settings.decimal
    registered = register.columns if register else {}
    statics = {**fields, **registered}
    static = [part for name in settings.static for part in _expand(name, "input.static", statics)]
    reasons: dict[str, str] = {}
    if settings.channels is not None:
        channels = [p for n in settings.channels for p in _expand(n, "input.channels", measured)]
    else:
        free = {name: column for name, column in measured.items() if name not in static}
        reasons = {name: _why_not(name, column, settings) for name, column in free.items()}
        channels = [name for name, reason in reasons.items() if not reason]
        channels = channels or [name for name in free if reasons[name] == "a row counter"]
        channels = channels or [name for name in free if reasons[name] == "words"]
        if not channels and not static:
            why = {n: _hint(n, free[n], settings) or reasons[n] for n in free}
            found = Survey(Layout(()), left_out=why).describe().split("\n")[2:]
            raise InputError(
                "\n".join(["no field holds readings; name them in input.channels", *found])
            )
    if (condition := settings.condition) and condition.field not in channels + static:
        _expand(condition.field, "input.running", {**statics, **measured})
        (static if condition.field in statics else channels).append(condition.field)
    channels, static = list(dict.fromkeys(channels)), list(dict.fromkeys(static))
    if len(channels) + len(static) > MAX_CHANNELS:
        raise InputError(f"over {MAX_CHANNELS} fields hold readings: choose with input.channels")

    columns = {**statics, **measured, **registered}
    categorical = frozenset(
        name
        for name in channels + static
        if _listed(name, settings.categorical)
        or _kind(columns[name], register.decimal if register and name in registered else decimal)
        == "text"
    )
    return Layout(tuple(channels), tuple(static), categorical, timed), reasons


def _expand(name: str, wanted_by: str, fields: Sampled) -> list[str]:
    """A field, or all that is nested under it."""
    found = [name] if name in fields else [path for path in fields if path.startswith(f"{name}.")]
    if not found:
        raise not_found(name, wanted_by, fields)
    return found


def _listed(name: str, patterns: list[str]) -> bool:
    return any(
        match(pattern, [name]) or fnmatchcase(name, pattern) or name.startswith(f"{pattern}.")
        for pattern in patterns
    )


def _kind(column: pl.Series, decimal: Decimal) -> str:
    numbers, wrong = values.numbers(column, decimal)
    found = int((~np.isnan(numbers)).sum())
    if len(wrong):  # beside `standby`, `on` and `off` are words too
        found -= int(values.text(column).str.to_lowercase().is_in(list(values.TRUTH)).sum())
    if len(wrong) > found:
        return "text"
    return "mixed" if len(wrong) > max(found // 5, 5) else "numbers" if found else "empty"


def _why_not(name: str, column: pl.Series, settings: InputConfig) -> str:
    """Why a field is not a channel by default; "" if it is one."""
    if _listed(name, settings.ignore):
        return "input.ignore"
    if _holds_dates(column) or _named_as_time(name, column) or column.dtype == pl.Time:
        return "a time"
    last = re.sub(r"(?<=[a-z])(?=[A-Z])|[\s-]+", "_", name.rpartition(".")[2]).lower()
    for reason, pattern in _NOT_READINGS.items():
        if pattern.fullmatch(last):
            return reason
    if KEY_NAME.fullmatch(fold(last)) or name.startswith("tags."):
        return "an identifier"
    if re.search(r"\.\d+\.[^\d]", name):
        return "in a list of objects: if those are readings, set input.readings"
    if _listed(name, settings.categorical):
        return ""
    kind = _kind(column, settings.decimal)
    if kind == "text":
        cells = values.text(column).drop_nulls()
        worded = cells.n_unique() <= 256 and cells.str.contains(r"^\W*\d").sum() * 2 < len(cells)
        return "words" if worded else "text"
    if kind == "mixed":
        return "numbers mixed with much text"
    if kind == "empty" or (column.count() == 1 and len(column) > 100):
        return "empty in the first rows"
    numbers = values.numbers(column, settings.decimal)[0]
    if len(numbers) > 9 and (np.diff(numbers) == 1).all():
        return "a row counter"
    return ""


def _hint(name: str, column: pl.Series, settings: InputConfig) -> str:
    if _listed(name, settings.ignore):
        return "input.ignore"
    last = fold(name.rpartition(".")[2])
    if not settings.key and KEY_NAME.fullmatch(last) and 1 < column.n_unique() < len(column):
        return "if this names the sensor, set input.key"
    if not settings.metric and last in ("metric", "measurement", "tag", "tagname", "variable"):
        return "if this names the channel, set input.metric"
    if not settings.time and (_holds_dates(column) or _named_as_time(name, column)):
        return "if this is the event time, set input.time"
    return ""
