import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

import streamdet
from streamdet.cli import main
from tests.tools.plant import SETTINGS, plant


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, tmp_path):
    """Runs `streamdet` in this process, in the test's own folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["streamdet", *map(str, arguments)])
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in "12")
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
            main()
        ran = Ran(ended.value.code, *(text.buffer.getvalue().decode() for text in (out, err)))
        assert ran.status == status, ran
        return ran

    return run


@pytest.fixture
def opened(cli, tmp_path):
    """The `open` alerts of `streamdet detect`."""

    def run(*arguments):
        cli("detect", *arguments, "--alerts", "alerts.jsonl")
        alerts = map(json.loads, (tmp_path / "alerts.jsonl").read_text().splitlines())
        return [alert for alert in alerts if alert["status"] == "open"]

    return run


@pytest.fixture(scope="session")
def fitted():
    """A monitor that has seen the plant's first 600 steps. Tests must not update it."""
    return streamdet.fit(plant().filter(plant()["step"] < 600).drop("step", "fault"), SETTINGS)


@pytest.fixture(scope="session")
def plant_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("plant") / "plant.csv"
    plant().drop("step").write_csv(path)
    return path


@pytest.fixture(scope="session")
def with_model(fitted, tmp_path_factory):
    """Options that read the plant with a trained model."""
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    fitted.model.save(path)
    return "--set", f"model.path={path}", "--set", "input.key=sensor"
