"""One record's bytes to Python values: JSON, or Avro or JSON in the Confluent wire format."""

import io
import json
import re
from contextlib import suppress
from typing import Any

import fastavro
import msgspec

from streamdet.config.input import InputConfig
from streamdet.records.decoded import Malformed, quote
from streamdet.records.limits import MAX_DEPTH, MAX_RECORD_BYTES
from streamdet.records.schemas import JSON, Schemas, Wait

_HEADER = 5  # a zero, then the schema's id in four bytes
_BARE_TEXT = re.compile(rb"\s*[\w+.-][\w+., -]{0,63}\s*")


class Wire:
    def __init__(self, settings: InputConfig, wait: Wait, bare_text: bool) -> None:
        """With `bare_text`, a word without quotes is a value too."""
        self._schemas = Schemas(settings, wait)
        self._has_registry = settings.registry is not None
        self._bare_text = bare_text

    def value(self, data: bytes) -> Any:
        if len(data) > MAX_RECORD_BYTES:
            raise Malformed(f"the record is larger than {MAX_RECORD_BYTES} bytes")
        if data[:1] == b"\0" and len(data) >= _HEADER:
            return self._framed(data, self._schemas.reader)
        try:
            return _json(data)
        except Malformed:
            if self._bare_text and _BARE_TEXT.fullmatch(data):
                return data.decode()
            raise

    def header(self, data: bytes) -> int | None:
        """How many bytes precede the JSON of a readable record. None if it is Avro."""
        if data[:1] != b"\0":
            return 0
        return _HEADER if self._schemas.writer(int.from_bytes(data[1:_HEADER])) is JSON else None

    def key(self, data: bytes | None) -> str:
        """A Kafka key as text. Bytes that are not UTF-8 are escaped, so keys stay apart."""
        data = data or b""
        if self._has_registry and data[:1] == b"\0" and any(data[1:_HEADER]) and data[_HEADER:]:
            with suppress(Malformed):
                key = self._framed(data, None)
                return "/".join(map(str, key.values())) if isinstance(key, dict) else str(key)
        return data.decode(errors="backslashreplace")

    def _framed(self, data: bytes, reader: Any) -> Any:
        schema = self._schemas.writer(int.from_bytes(data[1:_HEADER]))
        if schema is JSON:
            try:
                return _json(data[_HEADER:])
            except Malformed:
                raise Malformed(
                    "the record is in the Confluent wire format, but not JSON "
                    "(Avro needs input.registry or input.schemas)"
                ) from None
        body = io.BytesIO(data[_HEADER:])
        try:
            record = fastavro.schemaless_reader(body, schema, reader)
        except Exception as error:  # fastavro raises whatever the damage happens to cause
            raise Malformed(f"not valid Avro: {type(error).__name__} {quote(error)}") from None
        if body.read(1):
            raise Malformed("not valid Avro: it is longer than its schema says")
        return record


def _json(data: bytes) -> Any:
    try:
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError:  # NaN and Infinity are not JSON, but many producers write them
            record = json.loads(data.decode("utf-8-sig"))
            msgspec.json.encode(record)  # refuses half of a surrogate pair
            return record
    except RecursionError:
        raise Malformed(f"the record is nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise Malformed(f"not valid JSON: {error}") from None
