import base64
import json
import re
import zlib
from contextlib import closing

import numpy as np
import pytest

from streamdet.detection.verdicts import Fate, Verdicts
from streamdet.records.batch import Batch, Layout, word_code
from streamdet.reporting import report_series
from streamdet.reporting.report import Report
from tests.browser import HTML_KEY, open_page

LAYOUT = Layout(("a", "b"))


def calm(keys, steps):
    count = keys * steps
    step, key = np.divmod(np.arange(count), keys)
    readings = np.random.default_rng(0).normal(size=(count, 2))
    names, static = [f"k{n}" for n in range(keys)], np.empty((count, 0))
    batch = Batch(names, key.astype(np.int32), step * 10**9, readings, static, np.arange(count))
    verdicts = Verdicts.unjudged(batch, Fate.JUDGED)
    verdicts.score[:], verdicts.threshold[:], verdicts.expected[:], verdicts.spread[:] = 1, 2, 0, 1
    return verdicts


def write(path, verdicts, layout=LAYOUT, size=7001):
    with closing(Report("test", layout)) as report, path.open("wb") as file:
        for start in range(0, len(verdicts.fate), size):
            columns = list(vars(verdicts).values())[:-1]
            report.add(Verdicts(*(column[start : start + size] for column in columns)))
        report.write(file)
    return json.loads(re.search(r'application/json">(.*?)</script>', path.read_text())[1])


def columns(key):
    """Readings, score, threshold; then lows, highs, expected values and bands."""
    raw = zlib.decompress(base64.b64decode(key["data"]))
    return np.frombuffer(raw[8 * key["points"] :], "<f4").reshape(-1, key["points"])


def test_a_report_shows_keys_as_text_and_zooms(cli, plant_file, with_model, tmp_path):
    cli("detect", plant_file, *with_model, "--report", "report.html")
    with open_page((tmp_path / "report.html").as_uri()) as page:
        page.wait_for_selector(".plot-panel")
        assert page.locator("#keys button").count() == 4
        page.fill("#filter", "onerror")
        assert page.locator("#keys button:visible span").all_inner_texts() == [HTML_KEY]
        whole = page.evaluate("() => plot.range")

        page.locator("#incidents button:visible", has_text="flow").first.click()
        page.wait_for_selector(".plot-blamed")
        assert page.inner_text("#key") == HTML_KEY
        assert page.locator(".plot-title b").all_inner_texts() == ["score", "flow", "temp"]
        start, end = page.evaluate("() => plot.range")
        assert whole[0] < start < whole[0] + 1200 * 60_000 < end < whole[1]

        canvas = page.locator(".plot-panel canvas").nth(1)
        before, box = canvas.screenshot(), canvas.bounding_box()
        page.mouse.move(box["x"] + 100, box["y"] + 30)
        assert re.fullmatch(
            r"[\d.]+, expected [\d.]+", page.locator(".plot-readout").nth(1).inner_text()
        )
        page.mouse.down()
        page.mouse.move(box["x"] + 300, box["y"] + 30)
        page.mouse.up()
        page.mouse.move(0, 0)
        assert np.ptp(page.evaluate("() => plot.range")) < (end - start) / 3
        assert canvas.screenshot() != before
        canvas.dblclick()
        assert page.evaluate("() => plot.range") == whole


def test_odd_values_and_words_are_drawn(tmp_path):
    verdicts = calm(1, 50)
    verdicts.rows.readings[:, 0] = 4e12 + np.arange(50)
    verdicts.rows.readings[[3, 4], 0] = np.nan, 1e308
    verdicts.rows.readings[:, 1] = word_code(HTML_KEY)
    verdicts.rows.words[word_code(HTML_KEY)] = HTML_KEY
    write(tmp_path / "odd.html", verdicts, Layout(("a", "b"), categorical=frozenset("b")))
    with open_page((tmp_path / "odd.html").as_uri()) as page:
        page.wait_for_selector(".plot-panel")
        assert (
            page.evaluate("async () => (await unpack(chosen.key)).channels[0].value[7]") == 4e12 + 7
        )
        page.locator(".plot-body").hover()
        assert page.locator(".plot-readout").last.inner_text().startswith(HTML_KEY)


@pytest.mark.parametrize(("keys", "steps"), [(1, 200_000), (50, 4000), (400, 1000)])
def test_a_large_run_is_bounded_and_keeps_its_spikes(keys, steps, tmp_path, monkeypatch):
    monkeypatch.setattr(report_series, "MAX_VALUES", 100_000)
    verdicts, spike = calm(keys, steps), 123_457
    verdicts.rows.readings[spike] = 500, -700
    verdicts.score[spike] = 9
    data = write(tmp_path / "large.html", verdicts)
    assert (tmp_path / "large.html").stat().st_size < 6 * 100_000
    worst = data["keys"][0]
    readings, score, threshold, _, low_b, high_a, *_ = columns(worst)
    assert (data["keyCount"], worst["name"]) == (keys, f"k{spike % keys}")
    assert readings.sum() == steps > worst["points"]
    assert high_a.max() + worst["centres"][0] == pytest.approx(500)
    assert low_b.min() + worst["centres"][1] == pytest.approx(-700)
    assert np.flatnonzero(score > threshold).tolist() == [high_a.argmax()]


def test_readings_around_an_alert_are_kept_one_by_one(tmp_path):
    verdicts = calm(1, 200_000)
    verdicts.score[99_999], verdicts.opened[99_999] = 9, True
    readings, score, *_ = columns(write(tmp_path / "near.html", verdicts)["keys"][0])
    assert readings[0] > 1
    assert (readings[score.argmax() - 50 : score.argmax() + 50] == 1).all()


def test_a_run_with_no_rows_makes_an_empty_report(tmp_path):
    assert write(tmp_path / "empty.html", calm(1, 0))["keys"] == []


def test_a_report_never_replaces_its_input(cli, plant_file, with_model):
    before = plant_file.read_bytes()
    assert "in use" in cli("detect", plant_file, *with_model, "--report", plant_file, status=2).err
    assert plant_file.read_bytes() == before


def test_records_that_form_no_sequence_plot_their_static_fields(tmp_path):
    rows = calm(1, 50).rows
    rows = Batch(rows.names, rows.key, rows.time, rows.static, rows.readings, rows.offset)
    verdicts, layout = Verdicts.unjudged(rows, Fate.WARMING_UP), Layout((), ("a", "b"), timed=False)
    (key,) = write(tmp_path / "static.html", verdicts, layout)["keys"]
    assert columns(key)[3] + key["centres"][0] == pytest.approx(rows.static[:, 0], abs=1e-6)
