"""Avro schemas by id, from a Confluent schema registry or from local files."""

import base64
import http.client
import json
import logging
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fastavro

from streamdet.config.input import InputConfig
from streamdet.config.references import expand
from streamdet.errors import ConfigError
from streamdet.records.decoded import Malformed, quote
from streamdet.records.limits import MAX_DEPTH, MAX_RECORD_BYTES

Wait = Callable[[float], object]

JSON = "JSON"  # stands for any JSON Schema: reading JSON needs none

_TIMEOUT = 5.0
_LONGEST_PAUSE = 10.0
_REFUSAL_SECONDS = 5.0
_CACHED = 10_000
_NOT_FOUND = (40401, 40402, 40403)

log = logging.getLogger(__name__)


class Schemas:
    def __init__(self, settings: InputConfig, wait: Wait) -> None:
        self._settings = settings
        self._wait = wait
        login = settings.registry_auth
        self._login = expand("input.registry_auth", login.get_secret_value()) if login else ""
        self._refused: dict[int, tuple[float, str]] = {}  # until when, and why
        files = settings.schemas
        self._known = {i: _load(p) for i, p in files.items()} if isinstance(files, dict) else {}
        self._only = _load(files) if isinstance(files, Path) else None
        self.reader = self._only if settings.registry and self._only != JSON else None

    def writer(self, schema_id: int) -> Any:
        """A parsed Avro schema, or JSON. Waits out a registry's outage."""
        if schema_id in self._known:
            return self._known[schema_id]
        if not self._settings.registry:
            if isinstance(self._settings.schemas, dict):
                raise Malformed(f"input.schemas lacks the record's schema: id {schema_id}")
            return self._only or JSON
        if schema_id >= 2**31:
            raise Malformed("the record starts with a zero, but no schema id follows")
        until, reason = self._refused.get(schema_id, (0.0, ""))
        if time.monotonic() < until:
            raise Malformed(reason)
        for cache in (self._known, self._refused):
            if len(cache) > _CACHED:
                cache.popitem()
        try:
            self._known[schema_id] = self._resolve(f"schemas/ids/{schema_id}", {}, 0)
        except Malformed as error:
            self._refused[schema_id] = time.monotonic() + _REFUSAL_SECONDS, str(error)
            raise
        return self._known[schema_id]

    def _resolve(self, path: str, named: dict[str, Any], depth: int) -> Any:
        entry = self._get(path)
        kind = entry.get("schemaType", "AVRO")
        if kind == JSON:
            return JSON
        if kind != "AVRO" or depth > MAX_DEPTH:
            raise Malformed(f"only Avro and JSON schemas are read: {path} is {quote(kind)}")
        for reference in entry.get("references", ()):
            if reference["name"] not in named:
                subject = urllib.parse.quote(reference["subject"], safe="")
                version = int(reference["version"])
                self._resolve(f"subjects/{subject}/versions/{version}", named, depth + 1)
        return _parse(entry["schema"], named)

    def _get(self, path: str) -> dict[str, Any]:
        url = f"{str(self._settings.registry).rstrip('/')}/{path}"
        request = urllib.request.Request(url)
        if self._login:
            token = base64.b64encode(self._login.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        pause = 0.25
        while True:
            try:
                return _fetch(request, path)
            except (OSError, ValueError, http.client.HTTPException) as error:
                log.warning("cannot read %s (%s); trying again in %g s", url, error, pause)
            self._wait(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)


def _fetch(request: urllib.request.Request, path: str) -> dict[str, Any]:
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT) as response:
            entry = json.loads(response.read(MAX_RECORD_BYTES))
    except urllib.error.HTTPError as error:
        with error:
            body = error.read(4096)
        if error.code == 404 and any(b"%d" % code in body for code in _NOT_FOUND):
            raise Malformed(f"the registry has no such schema: {path}") from None
        if error.code in (401, 403, 404):
            setting = "input.registry" if error.code == 404 else "input.registry_auth"
            raise ConfigError(f"{request.full_url} answers {error.code}: check {setting}") from None
        raise
    if not isinstance(entry, dict) or "schema" not in entry:
        raise ValueError("the answer holds no schema")
    return entry


def _load(path: Path) -> Any:
    try:
        return _parse(path.read_bytes(), {})
    except (OSError, Malformed) as error:
        raise ConfigError(f"input.schemas: cannot use {path}: {error}") from None


def _parse(source: str | bytes, named: dict[str, Any]) -> Any:
    try:
        schema = json.loads(source)
        if isinstance(schema, dict) and ("$schema" in schema or schema.get("type") == "object"):
            return JSON
        parsed = fastavro.parse_schema(schema, named)
    except Exception as error:  # fastavro raises whatever a wrong shape happens to cause
        raise Malformed(f"the schema is not valid Avro: {quote(error)}") from None
    _least_bytes(parsed, named, 0)
    return parsed


def _least_bytes(schema: Any, named: dict[str, Any], depth: int) -> int:
    """Refuses schemas under which a few bytes could overflow the stack or fill the memory."""
    if depth > 4 * MAX_DEPTH:
        raise Malformed("the schema is recursive or nested too deeply")
    if isinstance(schema, str):
        return (
            _least_bytes(named[schema], named, depth + 1) if schema in named else schema != "null"
        )
    if isinstance(schema, list):
        return 1 + min((_least_bytes(member, named, depth + 1) for member in schema), default=0)
    if schema["type"] == "record":
        return sum(_least_bytes(field["type"], named, depth + 1) for field in schema["fields"])
    if schema["type"] == "array" and not _least_bytes(schema["items"], named, depth + 1):
        raise Malformed("the schema has an array of empty items")
    if schema["type"] == "map":
        _least_bytes(schema["values"], named, depth + 1)
    return int(schema.get("size", schema["type"] != "null"))
