"""The status port, the live page and the log, on a Board that a Detector has filled."""

import json
import logging
import re
import socket
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import msgspec
import numpy as np
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.rig import wait_for
from docker.broker import free_ports
from streamdet.config import load_config
from streamdet.config.operations import HttpConfig
from streamdet.detection.detector import Detector
from streamdet.detection.verdicts import Fate, Verdicts
from streamdet.records.batch import Layout, word_code
from streamdet.reporting import logs, recent, server, status
from streamdet.reporting.status import Board, PartitionStatus
from tests.browser import HTML_KEY, open_page
from tests.detection.streams import batch_of, waves

NAMES = ["pump-1", "pump-2", HTML_KEY, "Zürich & Co #1"]


class Plant:
    """HTML_KEY has a fault from reading 590 on."""

    def __init__(self, model):
        x = waves(700, len(NAMES))
        x[590:, 2, 1] += 4
        self._rows = replace(batch_of(x), names=NAMES)
        self.detector = Detector(model, load_config())
        self.board = Board("streamdet", "sensors", Counter())
        self.board.layout, self.board.model = model.layout, model.id
        self.advance(600)

    def advance(self, steps):
        board, start, keys = self.board, self.board.totals["records"], len(NAMES)
        board.recent.add(self.detector.step(self._rows[start : start + steps * keys]))
        board.totals["records"] += steps * keys
        incidents = {alert.id: alert for alert in self.detector.open_alerts()}
        board.partitions = [PartitionStatus(0, 1234, keys, keys, NAMES, incidents)]
        board.enter("running")


@pytest.fixture
def plant(model):
    return Plant(model)


def get(port, path, **headers):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def await_port(port):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(listening, "the port", 30)


@contextmanager
def serving(board, port):
    with closing(server.Server(HttpConfig(port=port), board)) as running:
        running.start()
        yield


@pytest.fixture
def port(plant):
    (port,) = free_ports(1)
    with serving(plant.board, port):
        await_port(port)
        yield port


def test_metrics_name_no_key_and_include_all_that_the_alert_rules_use(plant, port):
    text = get(port, "/metrics")[1]
    samples = [one for family in text_string_to_metric_families(text) for one in family.samples]
    assert all(one.name.startswith("streamdet_") for one in samples)
    assert "pump" not in text
    assert 'streamdet_open_incidents{kind="anomaly"} 1.0' in text
    assert 'streamdet_lag_records{partition="0"} 1234.0' in text
    rules = (Path(__file__).parents[2] / "docker/alerts.yml").read_text()
    assert {*re.findall(r"streamdet_\w+", rules)} <= {one.name for one in samples}


def test_waiting_is_healthy_but_not_ready_and_a_stuck_loop_is_neither(plant, port, monkeypatch):
    assert [get(port, "/healthz"), get(port, "/readyz")] == [(200, "ok\n")] * 2
    monkeypatch.setattr(status, "STUCK", 0)
    monkeypatch.setattr(status, "LATE", 0)
    assert [get(port, "/healthz")[0], get(port, "/readyz")[0]] == [503, 503]
    plant.board.enter("connecting")
    assert [get(port, "/healthz"), get(port, "/readyz")] == [(200, "ok\n"), (503, "connecting\n")]


def test_bad_requests_are_refused(port):
    assert get(port, "/series?key=a&after=soon")[0] == 400
    assert get(port, "/../pyproject.toml")[0] == 404
    assert get(port, "/status", Host="elsewhere.example")[0] == 403
    assert get(port, "/status", Host=f"localhost:{port}")[0] == 200
    assert json.loads(get(port, "/series?key=unknown")[1])["time"] == []


def test_a_port_in_use_is_reported_and_taken_over_once_it_is_free(plant, monkeypatch, caplog):
    monkeypatch.setattr(server, "RETRY", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with serving(plant.board, port):
            wait_for(lambda: "no status page" in caplog.text, "the warning", 30)
            other.close()
            await_port(port)
            assert get(port, "/healthz")[0] == 200


def test_recent_readings_are_bounded_and_come_once(monkeypatch):
    monkeypatch.setattr(recent, "MEMORY", 100_000)
    kept, layout = recent.Recent(), Layout(("mode",), categorical=frozenset({"mode"}))
    for step in range(1000):
        rows = batch_of(np.full((1, 2, 1), word_code("on")), start=step)
        kept.add(Verdicts.unjudged(replace(rows, words={word_code("on"): "on"}), Fate.JUDGED))
    series = kept.series("k1", 0, layout)
    assert 10 < len(series["time"]) < 50
    assert series["time"][-1] == rows.time[0] / 1e6
    assert kept.series("k1", series["next"] - 2, layout)["channels"][0]["value"] == ["on", "on"]


def test_the_live_page_follows_the_worker_and_shows_keys_as_text(plant, port):
    expect.set_options(timeout=60_000)
    with open_page(f"http://127.0.0.1:{port}/") as page:
        expect(page.locator("#key")).to_have_text(HTML_KEY)
        expect(page.locator("#incidents b")).to_have_text(HTML_KEY)
        expect(page.locator("#lag")).to_have_text("1,234")
        expect(page.locator("#warm")).to_have_text("4 of 4")
        expect(page.locator(".plot-title b")).to_have_text(["score", "c0", "c1", "c2"])
        expect(page.locator(".plot-blamed").first).to_have_text("c1")

        page.fill("#filter", "zür")
        expect(page.locator("#keys button")).to_have_text([NAMES[3]])
        page.click("#keys button")
        expect(page.locator("#detail")).to_contain_text("600 readings")
        plant.advance(50)
        plant.board.config_problem = HTML_KEY
        expect(page.locator("#detail")).to_contain_text("650 readings")
        expect(page.locator("#rate")).to_have_text(re.compile("^[1-9]"))
        expect(page.locator("#notice")).to_contain_text(HTML_KEY)
        page.reload()
        expect(page.locator("#key")).to_have_text(NAMES[3])

        plant.board.enter("training", 0.4)
        expect(page.locator("#phase")).to_have_text("training: 40%")


def test_alerts_are_logged_on_one_line_each_and_at_a_limited_rate(plant, caplog):
    alert = msgspec.structs.replace(plant.detector.open_alerts()[0], key="a\nERROR b")
    log = logs.AlertLog()
    with caplog.at_level(logging.INFO):
        log.write([alert] * 15, now=0)
        log.write([alert] * 1000, now=1)
        log.write([], now=11)
    *lines, last = caplog.messages
    assert (len(lines), last) == (20, "995 more alerts were published")
    assert re.fullmatch(r"anomaly open: .*a\\nERROR b.*score .* c1 .*expected.*", lines[0])
