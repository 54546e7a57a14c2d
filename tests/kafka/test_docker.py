"""What can be checked of docker/ without an engine."""

import re
import shlex
from pathlib import Path

import typer
import yaml

from streamdet.cli import app
from streamdet.config import load_config
from streamdet.replay.scenario import load_scenario

ROOT = Path(__file__).parents[2]


def test_the_compose_commands_parse_and_name_the_brokers_listener():
    text = re.sub(r"\$\{\w+:-([^}]+)\}", r"\1", (ROOT / "docker/compose.yaml").read_text())
    services, commands = yaml.safe_load(text)["services"], typer.main.get_command(app).commands
    listeners = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"].split(",")
    for service in "daemon", "replay":
        name, *arguments = services[service]["command"]
        given = commands[name].make_context(name, arguments).params
        path = ROOT / "configs" / Path(given["config"]).relative_to("/etc/streamdet")
        config = load_config(path, given["settings"])
        assert f"INSIDE://{config.kafka.bootstrap_servers}" in listeners
    assert load_scenario(given["source"]).keys


def test_the_image_is_not_root_and_copies_only_what_its_context_has():
    lines = (ROOT / "docker/Dockerfile").read_text().replace("\\\n", "").splitlines()
    steps = [shlex.split(line) for line in lines if line.startswith(("COPY", "USER"))]
    context = (ROOT / "docker/Dockerfile.dockerignore").read_text().splitlines()
    for verb, source, *_ in steps:
        if verb == "COPY" and not source.startswith("--from"):
            assert (ROOT / source).exists()
            assert f"!{source}" in context
    assert [step[1] for step in steps if step[0] == "USER"] == ["10001"]
