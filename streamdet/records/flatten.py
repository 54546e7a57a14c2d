"""A parsed record to readings: flat mappings from dotted paths to plain values."""

import datetime
import decimal
from typing import Any

from streamdet.config.input import InputConfig
from streamdet.records import limits
from streamdet.records.decoded import Malformed

Reading = dict[str, Any]

BARE = "value"  # the name of a number, word or array that is the whole record
_PLAIN = frozenset({float, int, str, bool, type(None)})


def readings_of(record: Any, settings: InputConfig) -> list[Reading]:
    flat = type(record) is dict and _PLAIN.issuperset(map(type, record.values()))
    if flat and not settings.value and len(record) <= limits.MAX_FIELDS:
        return [record]
    shared: Reading = {}
    items = [record]
    if type(record) is dict and settings.readings:
        items = _take_list(record, settings.readings) or items
        if items[0] is not record:
            _flatten(record, "", shared, 1)
    elif type(record) is list and (not record or type(record[0]) is dict):
        items = record
    if not items:
        raise Malformed("the record holds no reading")
    readings = []
    for item in items:
        reading = shared.copy()
        _flatten(item if type(item) is dict else {BARE: item}, "", reading, 1)
        readings += _unwrap(reading, settings) if settings.value else [reading]
        if len(readings) > limits.MAX_READINGS or len(readings) * len(reading) > limits.MAX_VALUES:
            raise Malformed(
                f"the record holds over {limits.MAX_READINGS} readings "
                f"or {limits.MAX_VALUES} values"
            )
    return readings


def _take_list(record: dict[str, Any], path: str) -> list[Any] | None:
    *parents, last = [path] if path in record else path.split(".")
    holder: Any = record
    for parent in parents:
        holder = holder.get(parent) if type(holder) is dict else None
    if type(holder) is not dict or type(holder.get(last)) is not list:
        return None
    if not holder[last]:
        raise Malformed("the record holds no reading")
    return list(holder.pop(last))


def _flatten(node: Any, prefix: str, into: Reading, depth: int) -> None:
    if depth > limits.MAX_DEPTH:
        raise Malformed(f"the record is nested more than {limits.MAX_DEPTH} deep")
    if len(into) + len(node) > limits.MAX_FIELDS or len(prefix) > limits.MAX_NAME_BYTES:
        raise Malformed(
            f"the record has over {limits.MAX_FIELDS} fields, "
            f"or a path of over {limits.MAX_NAME_BYTES} characters"
        )
    for name, value in node.items() if type(node) is dict else enumerate(node):
        kind = type(value)
        if kind in _PLAIN:
            into[f"{prefix}{name}"] = value
        elif kind is dict or kind is list:
            _flatten(value, f"{prefix}{name}.", into, depth + 1)
        else:
            into[f"{prefix}{name}"] = _logical(value)


def _logical(value: Any) -> float | str:
    """Avro's logical types."""
    if isinstance(value, decimal.Decimal):
        return float(value)
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def _unwrap(reading: Reading, settings: InputConfig) -> list[Reading]:
    """Name the members of an object under `input.value` without it, or after the metric."""
    prefix = f"{settings.value}."
    inner = {
        path[len(prefix) :]: reading.pop(path) for path in list(reading) if path.startswith(prefix)
    }
    if not settings.metric or not inner:
        return [reading | inner]
    if len(inner) * len(reading) > limits.MAX_VALUES:
        raise Malformed(f"the record holds over {limits.MAX_VALUES} values")
    metric = reading.get(settings.metric)
    return [
        reading | {settings.metric: metric and f"{metric}.{name}", settings.value_field: value}
        for name, value in inner.items()
    ]
