"""Each form gives the alerts that the clean form gives."""

from dataclasses import replace

import msgspec
import numpy as np
import polars as pl
import pytest

from benchmarks import forms, mutation, stream
from streamdet.backtest import Backtest
from streamdet.config import Config
from streamdet.detection.alerts import Source
from streamdet.detection.verdicts import Fate, Verdicts
from streamdet.records import Decoder, infer_layout, open_file

FRAME = stream.readings(4, range(600, 1000), channels=3, fault_every=150)
ROWS = forms.rows_of(FRAME)
CHANNELS = ["c0", "c1", "c2"]


def judge(batches, model, **settings):
    config = Config.model_validate({"input": settings})
    return Verdicts.join([*Backtest(config, model.layout, model).run(batches)])


def alerts_of(batches, model, **settings):
    alerts = judge(batches, model, **settings).alerts
    return sorted((msgspec.structs.replace(a, source=Source()) for a in alerts), key=lambda a: a.id)


def decode(form, rows, model, size=333):
    settings = Config.model_validate({"input": form.settings}).input
    records = forms.records(form, rows)
    layout = infer_layout(settings, records).layout
    assert len(layout.channels) == 3
    assert replace(layout, channels=model.layout.channels) == model.layout
    decoder = Decoder(settings, layout)
    return [decoder.decode(records[at : at + size]).batch for at in range(0, len(records), size)]


@pytest.fixture(scope="module")
def clean(model):
    alerts = alerts_of(decode(forms.RECORD_FORMS["flat JSON"], ROWS, model, 10**6), model)
    assert len(alerts) >= 8
    return alerts


@pytest.mark.parametrize("name", [*forms.RECORD_FORMS, "Avro"])
def test_records_give_the_clean_alerts(name, model, clean, tmp_path):
    form = forms.record_forms(CHANNELS, tmp_path)[name]
    assert alerts_of(decode(form, ROWS, model), model, **form.settings) == clean


def file_alerts(path, model, settings, layout):
    with open_file(path, Config.model_validate({"input": settings}).input, layout) as reader:
        assert [name.lower() for name in reader.layout.channels] == CHANNELS
        return alerts_of(reader, model, **settings)


@pytest.mark.parametrize("inferred", [False, True])
@pytest.mark.parametrize("name", forms.FILE_FORMS)
def test_files_give_the_clean_alerts(name, inferred, model, clean, tmp_path):
    write, settings = forms.FILE_FORMS[name]
    (path := tmp_path / "data").write_bytes(write(FRAME))
    assert file_alerts(path, model, settings, None if inferred else model.layout) == clean


@pytest.mark.parametrize("name", ["nested", "a list of readings", "narrow", "Telegraf batch"])
def test_record_forms_read_the_same_from_json_lines(name, model, clean, tmp_path):
    form = forms.RECORD_FORMS[name]
    lines = [value for _, value, _, _ in forms.records(form, ROWS)]
    (path := tmp_path / "data").write_bytes(b"\n".join(lines))
    assert file_alerts(path, model, form.settings, model.layout) == clean


def test_shuffled_readings_give_the_clean_alerts_within_the_allowance(model, clean):
    delay = np.random.default_rng(0).uniform(0, 5, len(FRAME))
    rows = forms.rows_of(FRAME.sort(pl.col("ts") + delay))
    batches = decode(forms.RECORD_FORMS["flat JSON"], rows, model)
    assert alerts_of(batches, model, reorder="5s") == clean
    assert (judge(batches, model).fate == Fate.LATE).sum() > 100


def test_a_reading_from_the_future_changes_no_alert(model, clean):
    rows = [*ROWS[:500], ROWS[500]._replace(ts=4_000_000_000), *ROWS[500:]]
    assert alerts_of(decode(forms.RECORD_FORMS["flat JSON"], rows, model), model) == clean


def test_irregular_readings_give_the_clean_alerts_when_resampled(model, clean):
    offsets = np.random.default_rng(0).uniform(0, 0.4, len(ROWS))
    rows = [r._replace(ts=r.ts + o * n) for r, o in zip(ROWS, offsets, strict=True) for n in (1, 2)]
    form = forms.Form(lambda row: [row.flat()])
    assert alerts_of(decode(form, rows, model), model, resample="1s") == clean


def test_a_long_gap_raises_no_alert(model):
    parts = [stream.readings(4, seconds, 3) for seconds in (range(400), range(90_007, 90_400))]
    batches = decode(forms.RECORD_FORMS["flat JSON"], forms.rows_of(pl.concat(parts)), model)
    verdicts = judge(batches, model)
    assert (verdicts.fate[-100:] == Fate.JUDGED).all()
    assert verdicts.alerts == []


@pytest.mark.parametrize("name", mutation.FORMS)
def test_every_mutated_record_is_accounted_for(name, model, tmp_path):
    outcomes = mutation.run(forms.record_forms(CHANNELS, tmp_path)[name], model, 8000, seed=1)
    assert outcomes.total() == 8000
    assert min(outcomes["judged"], outcomes["late"], outcomes["dead-lettered"]) > 0
