import json
import socket
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from streamdet.config import Config, load_config
from streamdet.config.loading import setting_names
from tests.browser import HTML_KEY
from tests.tools.plant import plant

ROOT = Path(__file__).parents[2]


def test_init_finds_the_key_time_and_channels(cli, plant_file, tmp_path):
    cli("init", plant_file, "--set", "input.ignore=[fault]", "--set", "kafka.group=mine")
    config = load_config(tmp_path / "streamdet.yaml")
    assert (config.input.key, config.input.time) == ("sensor", "ts")
    assert (config.input.channels, config.kafka.group) == (["temp", "flow"], "mine")
    assert "keys seen: 4" in cli("check", plant_file, "--config", "streamdet.yaml").out


def test_init_writes_awkward_names_as_they_are(cli, tmp_path):
    names = ["yes", "a: b # c", "[1]", "é'\"", "007", "two\nlines"]
    records = [{"id": n, "note\nkeys: 1": "x", **dict.fromkeys(names, n % 3)} for n in range(50)]
    (tmp_path / "odd.jsonl").write_text("\n".join(map(json.dumps, records)))
    cli("init", "odd.jsonl")
    found = load_config(tmp_path / "streamdet.yaml").input
    assert (found.channels, found.key) == (names, None)  # an id for each record names no sensor


def test_init_finds_narrow_records(cli, tmp_path):
    narrow = plant(50).unpivot(["temp", "flow"], index=["sensor", "ts"], variable_name="metric")
    narrow.sort("ts").write_csv(tmp_path / "narrow.csv")
    found = yaml.safe_load(cli("init", "narrow.csv", "--out", "-").out)["input"]
    assert (found["metric"], found["channels"]) == ("metric", ["flow", "temp"])


def test_init_replaces_a_config_only_when_forced(cli, plant_file, tmp_path):
    config = tmp_path / "streamdet.yaml"
    config.write_text("mine")
    assert "--force" in cli("init", plant_file, status=2).err
    cli("init", "absent.csv", "--force", status=2)
    assert config.read_text() == "mine"
    cli("init", plant_file, "--force")
    assert load_config(config).input.key == "sensor"


def test_init_keeps_secrets_out_of_the_config(cli, plant_file):
    client = "kafka.client={sasl_plain_password: hunter2, ssl_password: '${file:/run/key}'}"
    ran = cli(
        "init", plant_file, "--out=-", "--set", client, "--set=input.registry_auth=me:hunter2"
    )
    assert "hunter2" not in ran.out + ran.err
    assert "STREAMDET_SASL_PLAIN_PASSWORD" in ran.err
    assert yaml.safe_load(ran.out)["kafka"]["client"]["ssl_password"] == "${file:/run/key}"


def test_the_schema_accepts_real_configs_and_refuses_a_typo(cli, plant_file, tmp_path):
    cli("init", plant_file)
    schema = json.loads((tmp_path / "streamdet.schema.json").read_text())
    assert schema == json.loads(cli("schema").out)
    for path in tmp_path / "streamdet.yaml", *(ROOT / "configs").glob("*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError, match="treshold"):
        jsonschema.validate({"treshold": {}}, schema)


def test_the_page_of_settings_is_current(cli):
    page = cli("schema", "--markdown").out
    remedy = "run: streamdet schema --markdown > docs/settings.md"
    assert (ROOT / "docs" / "settings.md").read_text("utf-8") == page, remedy


def test_every_setting_is_documented_once(cli):
    page = cli("schema", "--markdown").out.replace("[]", "").replace(".NAME", "")
    rows = [line.split(" | ") for line in page.splitlines() if line.startswith("| `")]
    names = [n for n in setting_names(Config) if "." in n]
    names = [n for n in names if not (n.startswith("overrides.") and n.count(".") > 1)]
    assert sorted(row[0].strip("| `") for row in rows) == sorted(names)
    assert [row[0] for row in rows if not row[-1].strip("| ")] == []


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("threshold.false_alert_every=auto", "about 0.058"),  # 4 keys, 1440 a day each, in 100,000
        ("threshold.false_alert_every=1440", "about 4"),
        ("threshold.false_alert_every=2d", "about 2"),
        ("overrides=[{keys: 'pump-*', threshold: {false_alert_every: 1h}}]", "about 48"),
        ("overrides=[{keys: ['pump-*', 'fan-?'], alerts: {mute: true}}]", "about 0.014"),
    ],
)
def test_check_says_how_many_false_alerts_a_day(cli, plant_file, setting, expected):
    ran = cli("check", plant_file, "--set", "input.key=sensor", "--set", setting)
    assert ran.out.endswith(f"false alerts a day: {expected}\n")


def test_check_promises_nothing_for_a_fixed_threshold(cli, plant_file):
    assert "false alerts a day" not in cli("check", plant_file, "--set", "threshold.value=4").out


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("input.channels=[tmep]", "Did you mean 'temp'"),
        ("threshold.channels={flw: {direction: up}}", "Did you mean 'flow'"),
        ("input.running=temp == open", "holds numbers"),
        ("model.path=absent.safetensors", "cannot read the model"),
    ],
)
def test_check_names_a_setting_that_does_not_fit_the_records(cli, plant_file, setting, cause):
    assert cause in cli("check", plant_file, "--set", setting, status=2).err


def test_check_warns_when_sensors_are_taken_for_one(cli, tmp_path):
    plant(100).sort("sensor").write_csv(tmp_path / "sorted.csv")
    assert "see input.key" in cli("check", "sorted.csv").err


def test_check_imports_nothing_heavy_without_a_broker():
    code = (
        "import atexit, sys; from streamdet.cli import main; "
        "atexit.register(lambda: print({'numpy', 'polars', 'kafka'} & {*sys.modules})); main()"
    )
    with socket.socket() as deaf:  # bound, so that nobody else can listen there
        deaf.bind(("127.0.0.1", 0))
        servers = f"--set=kafka.bootstrap_servers=127.0.0.1:{deaf.getsockname()[1]}"
        offline, refused = (
            subprocess.run(
                [sys.executable, "-c", code, "check", servers, *more],
                capture_output=True,
                text=True,
            )
            for more in (["--offline"], [])
        )
    assert (offline.returncode, refused.returncode) == (0, 1)
    assert "cannot reach Kafka at 127.0.0.1" in refused.stderr
    assert offline.stdout.endswith("set()\n")
    assert refused.stdout.endswith("set()\n")


def test_overrides_mute_keys_or_change_their_threshold(opened, plant_file, with_model, tmp_path):
    assert len({alert["key"] for alert in opened(plant_file, *with_model)}) == 4
    (tmp_path / "overrides.yaml").write_text(
        """
        overrides:
          - keys: pump-2
            threshold: {value: 3.5}
          - keys: [pump-*]
            alerts: {mute: true}
          - keys: fan-?
            threshold: {value: 1000000}
        """
    )
    alerts = opened(plant_file, *with_model, "--config", "overrides.yaml")
    assert {alert["key"] for alert in alerts} == {"pump-2", HTML_KEY}
    assert {alert["threshold"] for alert in alerts if alert["key"] == "pump-2"} == {3.5}
