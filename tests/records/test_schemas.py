import base64
import json

import numpy as np
import pytest

from benchmarks.forms import avro, avro_schema, framed
from streamdet.config.input import InputConfig
from streamdet.errors import ConfigError
from streamdet.records import Decoder, Layout
from tests.records.registry import running_registry

OLD, NEW = avro_schema(["a"]), avro_schema(["extra", "b", "a"])
READING = {"sensor": "p", "ts": 1_800_000_000_000, "a": 1.0, "b": 2.0, "extra": 3.0}
CHANGING = [avro(READING, OLD, 1), avro(READING, NEW, 2)]


@pytest.fixture
def registry():
    with running_registry() as registry:
        registry.add(1, OLD)
        registry.add(2, NEW)
        yield registry


def decode(values, wait=pytest.fail, key=None, **settings):
    decoder = Decoder(InputConfig(**settings), Layout(("a", "b")), wait)
    return decoder.decode([(key, value, 0, place) for place, value in enumerate(values)])


def saved(folder, schema, name="schema"):
    (path := folder / f"{name}.avsc").write_text(json.dumps(schema))
    return path


def test_each_record_is_read_by_its_own_schema_which_is_fetched_once(registry):
    batch = decode(CHANGING * 2, registry=registry.url, time="ts").batch
    np.testing.assert_equal(batch.readings, [[1, np.nan], [1, 2]] * 2)
    assert (set(batch.time), registry.requests) == ({1_800_000_000 * 10**9}, 2)


def test_local_files_serve_by_id(tmp_path):
    files = {1: saved(tmp_path, OLD, "old"), 2: saved(tmp_path, NEW, "new")}
    decoded = decode([*CHANGING, avro(READING, OLD, 3)], schemas=files)
    np.testing.assert_equal(decoded.batch.readings, [[1, np.nan], [1, 2]])
    assert "id 3" in decoded.rejects[0].reason


def test_a_record_that_does_not_fit_the_only_file_is_rejected_not_misread(tmp_path):
    decoded = decode(CHANGING, schemas=saved(tmp_path, OLD))
    assert [reject.offset for reject in decoded.rejects] == [1]


def test_a_readers_schema_follows_a_renamed_field(registry, tmp_path):
    reader = avro_schema(["b"])
    reader["fields"][-1]["aliases"] = ["a"]
    batch = decode(CHANGING[:1], registry=registry.url, schemas=saved(tmp_path, reader)).batch
    np.testing.assert_equal(batch.readings, [[np.nan, 1]])


def test_schemas_may_refer_to_others(registry):
    inner = {"type": "record", "name": "Inner", "fields": [{"name": "a", "type": "double"}]}
    outer = {"type": "record", "name": "Outer", "fields": [{"name": "data", "type": "Inner"}]}
    registry.entries["/subjects/inner/versions/1"] = {"schema": json.dumps(inner)}
    registry.add(3, outer, references=[{"name": "Inner", "subject": "inner", "version": 1}])
    decoded = decode([avro({"a": 4.0}, inner, 3)], registry=registry.url, value="data")
    np.testing.assert_equal(decoded.batch.readings, [[4, np.nan]])


def test_json_values_and_avro_keys_go_through_the_registry_too(registry):
    registry.add(3, {"type": "object"}, schemaType="JSON")
    registry.add(4, "string")
    key = avro("pump-7", "string", 4)
    batch = decode([framed(b'{"a":1,"b":2}', 3)], key=key, registry=registry.url).batch
    assert (batch.names, batch.readings.tolist()) == (["pump-7"], [[1, 2]])


def test_an_outage_is_waited_out_and_rejects_nothing(registry):
    registry.down, pauses = True, []

    def wait(seconds):
        pauses.append(seconds)
        registry.down = len(pauses) < 3

    decoded = decode(CHANGING, wait, registry=registry.url)
    assert (len(decoded.batch), pauses) == (2, [0.25, 0.5, 1])


def test_schemas_that_cannot_serve_reject_only_their_own_records(registry):
    registry.add(3, "message M {}", schemaType="PROTOBUF")
    chain = {"type": "record", "name": "N", "fields": [{"name": "next", "type": ["null", "N"]}]}
    registry.add(4, chain)
    registry.add(5, {"type": "array", "items": "null"})
    values = [framed(b"\2" * 100_000, schema_id) for schema_id in (3, 4, 5, 9, 9, 2**31)]
    decoded = decode(values + CHANGING, registry=registry.url)
    causes = "PROTOBUF", "recursive", "empty items", *["no such schema"] * 2, "no schema id"
    for reject, cause in zip(decoded.rejects, causes, strict=True):
        assert cause in reject.reason
    assert (len(decoded.batch), registry.requests) == (2, 6)


def test_the_login_comes_from_the_environment_and_is_never_shown(registry, monkeypatch):
    registry.authorization = "Basic " + base64.b64encode(b"me:s3cret").decode()
    monkeypatch.setenv("LOGIN", "me:s3cret")
    assert len(decode(CHANGING, registry=registry.url, registry_auth="${LOGIN}").batch) == 2
    with pytest.raises(ConfigError, match=r"input\.registry_auth") as refusal:
        decode(CHANGING, registry=registry.url, registry_auth="me:wr0ng")
    assert "wr0ng" not in f"{refusal.value} {InputConfig(registry_auth='me:wr0ng')}"


def test_a_wrong_registry_path_stops_instead_of_rejecting_good_records(registry):
    with pytest.raises(ConfigError, match=r"404: check input\.registry"):
        decode(CHANGING, registry=f"{registry.url}/wrong")
