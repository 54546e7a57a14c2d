"""`init`, `check`, `detect` and `tune` on a topic."""

import json
import re
import time
from datetime import UTC, datetime

import pytest

from benchmarks import stream
from benchmarks.rig import invoke
from streamdet.config import load_config
from streamdet.errors import InputError
from streamdet.kafka import clients, topics


@pytest.fixture
def run(rig, capsys, monkeypatch):
    monkeypatch.chdir(rig.folder)

    def run(*arguments):
        capsys.readouterr()
        invoke(*arguments)
        return capsys.readouterr()

    return run


def test_a_topic_goes_from_init_to_tuned_alerts_and_is_only_read(rig, run, fleet_model):
    frame = stream.readings(8, range(900), channels=3, fault_every=500)
    rig.create_input(3)
    rig.publish(frame)
    run("init", {name: v for name, v in rig.settings.items() if name.startswith("kafka.")})
    found = load_config(rig.folder / "streamdet.yaml").input
    assert (found.key, found.time, found.channels) == ("sensor", "ts", ["c0", "c1", "c2"])

    settings, config = {"model.path": fleet_model}, "--config=streamdet.yaml"
    assert "691,200 readings a day; keys seen: 8" in run("check", settings, config).out
    tuned = run("tune", settings, config, "--value=2", "--alerts-a-day=1e6").out
    settings["threshold.value"] = 2
    run("detect", settings, config, "--alerts=alerts.jsonl")
    alerts = [*map(json.loads, (rig.folder / "alerts.jsonl").read_text().splitlines())]
    assert {a["id"] for a in alerts} == {a["id"] for a in rig.detect(frame, settings)} != set()
    predicted = int(re.search(r"value: 2.0 +(\d+)", tuned)[1])
    assert predicted == sum(alert["status"] == "open" for alert in alerts)
    assert rig.name not in str(rig.admin.list_groups())
    assert topics.find_topic(rig.admin, rig.kafka.alert_topic) is None


def test_detect_reads_a_time_range_and_accounts_for_bad_records(rig, run, fleet_model):
    frame, now = stream.readings(1, range(300), channels=3), int(time.time())
    payloads = frame.write_ndjson().encode().splitlines()
    payloads[150] = b"{broken"
    rig.create_input(1)
    with clients.producer(rig.kafka) as producer:
        stamps = range((now - 300) * 1000, now * 1000, 1000)
        topic = rig.kafka.input_topic
        producer.deliver(
            [producer.send(topic, p, timestamp_ms=t) for p, t in zip(payloads, stamps, strict=True)]
        )
    since, until = (datetime.fromtimestamp(now - age, UTC).isoformat() for age in (200, 50))
    settings = rig.settings | {"model.path": fleet_model}
    done = run("detect", settings, "--since", since, "--until", until, "--scores=-")
    fates = [line.rpartition(",")[2] for line in done.out.splitlines()[1:]]
    assert (len(fates), fates.index("rejected")) == (150, 50)
    assert "partition 0, offset 150" in done.err
    with pytest.raises(InputError, match="in that range"):
        run("detect", settings, "--until=1h")
