import gzip
import io
import json
import sys
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdet.config.input import InputConfig
from streamdet.errors import InputError
from streamdet.records import Batch, Layout, open_file, tables

TIMES = [int(datetime(2024, 3, 13, 14, m, tzinfo=UTC).timestamp()) * 10**9 for m in range(3)]
READINGS = [[1.5, 1200.25], [-2.25, 900], [3, 1000.5]]
CELLS = ["1.5,1200.25", "-2.25,900", "3,1000.5"]


def csv(header="time,temp,flow", time="2024-03-13 14:0{}:00", cells=CELLS, mark=","):
    rows = [f"{time.format(minute)}{mark}{row}" for minute, row in enumerate(cells)]
    return "\n".join([header, *rows]) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(content, layout=None, **settings):
        path = tmp_path / "data [1].txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with open_file(path, InputConfig(**settings), layout) as reader:
            return Batch.join(list(reader)), reader

    return read


def parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


SAVED = {
    "byte-order mark and CRLF": "\ufeff" + csv().replace("\n", "\r\n"),
    "CR": csv().replace("\n", "\r"),
    "tabs": csv().replace(",", "\t"),
    "decimal commas": csv().replace(",", ";").replace(".", ","),
    "quoted decimal commas": csv(cells=['"1,5","1200,25"', '"-2,25",900', '3,"1000,5"']),
    "thousands commas": csv(cells=['1.5,"1,200.25"', "-2.25,900", '3,"1,000.5"']),
    "thousands points": csv(
        "time;temp;flow", cells=["1,5;1.200,25", "-2,25;900", "3;1 000,5"], mark=";"
    ),
    "title rows": "Plant report,,\nExported,2024-03-14,\nSite,Oslo,North\n\n" + csv(),
    "separator line": "sep=;\n" + csv().replace(",", ";"),
    "a row of units": csv("time,temp,flow\n,°C,l/min"),
    "blank rows": csv().replace("\n", "\n\n,,\n  \n"),
    "spaces": csv().replace(",", " , "),
    "trailing separators": csv().replace("\n", ",\n"),
    "day first": csv(time="13/03/2024 14:0{}"),
    "month first": csv(time="3/13/2024 2:0{}:00 PM"),
    "dotted": csv(time="13.03.24 14:0{}:00"),
    "month name": csv(time="13-Mar-2024 14:0{}:00"),
    "date and time apart": csv("Date,Time,temp,flow", "13/03/2024,14:0{}:00"),
    "a text column with a line break": csv("time,note,temp,flow", '2024-03-13 14:0{},"a\n""b"""'),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_csv_reads_the_same_however_it_was_saved(read, content):
    batch, reader = read(content)
    assert reader.layout == Layout(("temp", "flow"))
    assert (batch.time.tolist(), batch.readings.tolist()) == (TIMES, READINGS)
    assert batch.offset.tolist() == [0, 1, 2]


def test_a_models_channels_are_found_whatever_their_case_spacing_and_order(read):
    batch, _ = read(csv("TIME, Oil Temp ,flowRate"), Layout(("flow_rate", "oil_temp")))
    assert batch.readings[:, ::-1].tolist() == READINGS


@pytest.mark.parametrize(
    ("content", "message", "setting"),
    [
        (csv(time="01/02/2024 14:0{}"), "'%d/%m/%Y %H:%M' .day", {"time_format": "%d/%m/%Y %H:%M"}),
        (csv(time="45364.5{}"), "time_format to excel", {"time_format": "excel"}),
        (csv(time="2024031{}"), "'%Y%m%d'", {"time_format": "%Y%m%d"}),
        ("a;b\n1,234;5\n2,345;6\n3,456;8\n", r"input\.decimal", {"decimal": "comma"}),
        (csv("time,°C,flow").encode("cp1252"), r"input\.encoding", {"encoding": "cp1252"}),
        (csv().encode("utf-16"), r"input\.encoding", {"encoding": "utf-16"}),
        ("0,1\n1.5,2\n2.5,2\n3.5,2\n", r"input\.header_line", {"header_line": 1}),
    ],
)
def test_an_ambiguous_file_names_the_setting_that_settles_it(read, content, message, setting):
    with pytest.raises(InputError, match=message):
        read(content)
    assert len(read(content, **setting)[0]) == 3


def test_a_spreadsheets_day_numbers_are_local_times(read):
    batch, _ = read("time,a\n45364.625,1\n", time_format="excel", timezone="Europe/Oslo")
    assert batch.time.tolist() == TIMES[:1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("time,temp\n", "no rows"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
        (csv() + '2024-03-13,"1,2\n', "line 5"),
        ("time,a\n" + "".join(f"2024-03-{day},1\n" for day in range(20, 10, -1)), "newest rows"),
        ("time,a\nsoon,1\nlater,2\n", "could not be read.*'soon'"),
        ("a\n" + "1" * 2**21, "line is longer"),
        (",".join(f"c{i}" for i in range(5000)) + "\n" + "1," * 4999 + "1", "4096 columns"),
        (gzip.compress(csv().encode())[:-12], "cannot read"),
        (b"PAR1\0 and no more", "cannot read"),
        (b"PK\x03\x04\0", "workbook"),
        (json.dumps([{"a": 1}], indent=1), "one record on each line"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_file_that_cannot_be_used_says_why(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_file_that_lacks_what_the_model_needs_is_refused(read):
    with pytest.raises(InputError, match=r"the model needs 'flw'.*mean 'flow'"):
        read(csv(), Layout(("temp", "flw")))
    with pytest.raises(InputError, match="trained with event times"):
        read("temp\n1\n", Layout(("temp",)))


def test_columns_that_are_not_readings_are_left_out_and_named(read):
    header = ",n,deviceId,sensor,created_at,T,humid,note,empty,is_anomaly"
    rows = [f"{i},{i + 7},4,p{i % 2},{10**9 + i},{i % 3},5,ok,,0" for i in range(12)]
    _, reader = read("\n".join([header, *rows]))
    assert reader.survey.describe().splitlines() == [
        "key: none, so the file is one series",
        "time: created_at",
        "channels: T, humid",
        "left out: unnamed 1, deviceId (an identifier)",
        "left out: n (a row counter)",
        "left out: sensor (if this names the sensor, set input.key)",
        "left out: note (words)",
        "left out: empty (empty in the first rows)",
        "left out: is_anomaly (a label)",
    ]


def test_bad_rows_are_reported_by_line_and_keep_their_place(read, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_ROWS", 4)
    cells = ["1,2", "hot,2", "Bad,#N/A", "1,2", "1,2,3", "1"]
    batch, reader = read("Title\n" + csv(cells=cells))
    assert [(reject.position, reject.offset) for reject in reader.rejects] == [(4, 1), (7, 4)]
    assert (batch.offset.tolist(), reader.counts.masked, reader.rows) == ([0, 2, 3, 5], 3, 6)


def test_each_reading_and_each_bad_line_of_json_lines_is_a_row(read):
    batch, reader = read('{"a":1}\n\n[{"a":2},{"a":4}]\n{oops\n' + "x" * 2**21 + '\n{"a":8}')
    assert (batch.offset.tolist(), batch.readings.ravel().tolist()) == ([0, 1, 2, 5], [1, 2, 4, 8])
    assert [(reject.position, reject.offset) for reject in reader.rejects] == [(4, 3), (5, 4)]
    assert not reader.layout.timed


def test_parquet_keeps_its_types_and_nests_like_json(read):
    frame = pl.DataFrame(
        {
            "at": pl.Series(TIMES).cast(pl.Datetime("ns", "Asia/Tokyo")),
            "unit": [7, 7, 8],
            "data": [{"on": True, "v": [*map(float, row)]} for row in READINGS],
        }
    )
    batch, reader = read(parquet(frame), key="unit")
    assert reader.layout.channels == ("data.on", "data.v.0", "data.v.1")
    assert (batch.names, batch.time.tolist()) == (["7", "8"], TIMES)
    np.testing.assert_equal(batch.readings, [[1, *row] for row in READINGS])


@pytest.mark.parametrize("pack", [str.encode, lambda text: parquet(pl.read_csv(text.encode()))])
def test_standard_input_is_read_like_a_file(pack, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(pack(csv())))))
    with open_file("-", InputConfig()) as reader:
        assert Batch.join(list(reader)).readings.tolist() == READINGS


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.data(), st.integers(1, 3), st.sampled_from(",;\t "))
def test_the_quick_way_through_plain_csv_gives_the_same_cells(data, width, separator):
    odd = st.text('1a é,;\t"#\0\ufeff\x1c\x85\r\n', max_size=2)
    row = st.lists(st.sampled_from(["1.5", "a", ""]) | odd, min_size=width, max_size=width)
    rows = data.draw(
        st.lists(st.tuples(row, st.sampled_from(["\n", "\r\n", "\r", ""])), min_size=1)
    )
    text = "".join(separator.join(cells) + end for cells, end in rows)
    lines, names = [*io.StringIO(text, newline="")], [*"abc"[:width]]
    if lines and (quick := tables._split(lines, separator, names, 7)):
        careful, count = tables._parse(iter(lines), len(lines), separator, names, 7)
        assert quick.frame.rows() == careful.frame.rows()
        assert ([*quick.lines], quick.faults, len(lines)) == (careful.lines, careful.faults, count)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_plain_csv_takes_the_quick_way(end):
    quick = tables._split([f"a,1,{end}", f"b,,2{end}", "c,3,4"], ",", [*"xyz"], 1)
    assert quick.frame.rows() == [("a", "1", ""), ("b", "", "2"), ("c", "3", "4")]
