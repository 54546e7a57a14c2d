"""Each form of record gives, on a real broker, the alerts that `detect` gives on the clean form."""

import itertools
import json

import pytest

from benchmarks import forms, stream
from benchmarks.rig import Rig, compare, invoke, train_model, wait_for
from streamdet.kafka import clients
from streamdet.models.model import Model
from tests.records.registry import running_registry

FRAME = stream.readings(2, range(600, 900), channels=3, fault_every=100)
ROWS = forms.rows_of(FRAME)
FORMS = [
    *("key and time from Kafka", "ISO time with a zone", "numbers as text", "nested", "narrow"),
    *("a list of readings", "Telegraf", "Telegraf batch", "Confluent JSON", "with tombstones"),
    *("every record twice", "Avro"),
]
CODECS = ["gzip", "snappy", "lz4", "zstd"]


@pytest.fixture(scope="module")
def clean(servers, fleet_model, tmp_path_factory):
    with Rig(servers, tmp_path_factory.mktemp("clean"), {"model.path": fleet_model}) as rig:
        return rig.detect(FRAME)


def start(rig, model, settings, records, codec=None):
    rig.create_input(1, retention_ms="-1")
    with clients.producer(rig.kafka, compression_type=codec, linger_ms=20) as producer:
        topic = rig.kafka.input_topic
        producer.deliver([producer.send(topic, v, k, timestamp_ms=t) for k, v, t, _ in records])
    named = {
        f"input.{name}": value for name, value in {"key": None, "time": None, **settings}.items()
    }
    rig.start({"model.path": model, "alerts.silence_after": "never", **named})


@pytest.mark.parametrize(("name", "codec"), [*zip(FORMS, itertools.cycle(CODECS))])
def test_a_form_gives_the_clean_alerts(name, codec, rig, fleet_model, clean, tmp_path):
    form = forms.record_forms(["c0", "c1", "c2"], tmp_path)[name]
    start(rig, fleet_model, form.settings, forms.records(form, ROWS), codec)
    rig.catch_up()
    assert compare(rig.alerts(), clean).exact
    assert [*rig.records(rig.kafka.dead_letters)] == []


def test_a_changing_schema_and_a_registry_outage_lose_nothing(rig, fleet_model, clean):
    schemas = {
        1: forms.avro_schema(["c0", "c1", "c2"]),
        2: forms.avro_schema(["c2", "n", "c1", "c0"]),
    }

    def write(row):
        version = 1 if row.ts < ROWS[300].ts else 2
        return [forms.avro(row.flat(ts=row.at()), schemas[version], version)]

    with running_registry() as registry:
        registry.down = True
        for version, schema in schemas.items():
            registry.add(version, schema)
        settings = forms.NAMED | {"registry": registry.url}
        start(rig, fleet_model, settings, forms.records(forms.Form(write), ROWS))
        wait_for(lambda: registry.requests >= 3, "the worker to try the registry again")
        registry.down = False
        rig.catch_up()
    assert compare(rig.alerts(), clean).exact
    assert [*rig.records(rig.kafka.dead_letters)] == []


def test_a_bare_number_is_judged_like_a_named_one(rig, tmp_path):
    single = stream.readings(2, range(1000), channels=1).rename({"c0": "value"})
    model = train_model(single, tmp_path, **{"training.steps": 40})
    frame = stream.readings(2, range(300), channels=1, fault_every=100).rename({"c0": "value"})
    bare = forms.Form(lambda row: [json.dumps(row.values["value"]).encode()])
    start(rig, model, {}, forms.records(bare, forms.rows_of(frame)))
    expected = rig.detect(frame, {"model.path": model})
    rig.catch_up()
    assert compare(rig.alerts(), expected).exact


def test_train_learns_from_a_file_replayed_to_the_topic(rig, tmp_path):
    data, out = tmp_path / "readings.csv", tmp_path / "model"
    stream.readings(2, range(600), channels=3).with_columns(label=0).write_csv(data)
    invoke("replay", rig.settings, data)
    invoke("train", rig.settings | {"training.steps": 10}, "--out", out)
    model = Model.load(out)
    assert (model.layout.channels, model.interval) == (("c0", "c1", "c2"), 10**9)
