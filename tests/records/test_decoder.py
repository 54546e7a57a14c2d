import json
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdet.config.input import InputConfig
from streamdet.errors import InputError
from streamdet.records import Counts, Decoder, FailureWatch, Layout, infer_layout, limits
from streamdet.records.batch import word_code

NAN = float("nan")
AB = Layout(("a", "b"))
NOON = int(datetime(2027, 1, 2, 12, tzinfo=UTC).timestamp()) * 10**9


def records(*values, key=b"k"):
    raw = [v if isinstance(v, bytes | None) else json.dumps(v).encode() for v in values]
    return [(key, value, 1000 * place, 100 + place) for place, value in enumerate(raw)]


def decode(*values, layout=AB, **chosen):
    config, given_records = InputConfig(**chosen), records(*values)
    decoder = Decoder(config, layout or infer_layout(config, given_records).layout)
    parsed, stencilled = decoder.decode(given_records), decoder.decode(given_records)
    np.testing.assert_equal(outcome([stencilled]), outcome([parsed]))
    assert stencilled.counts == parsed.counts
    return stencilled


def outcome(results):
    rows = [
        (b.offset[row], b.names[b.key[row]], b.time[row], [*b.readings[row], *b.static[row]])
        for b in (result.batch for result in results)
        for row in range(len(b))
    ]
    return rows, [reject[1:] for result in results for reject in result.rejects]


def test_an_unused_field_may_be_too_wide_or_deep_to_flatten():
    deep = json.loads("[" * 20 + "]" * 20)
    decoded = decode({"a": 1, "b": 2, "wave": [0.5] * 5000}, {"a": 3, "b": 4, "trace": deep})
    assert decoded.batch.readings.tolist() == [[1, 2], [3, 4]]


def test_missing_values_are_masked_and_counted():
    decoded = decode({"a": None, "b": 1}, {"b": 2}, {"a": NAN, "b": -np.inf}, b'{"a":1e999,"b":""}')
    np.testing.assert_equal(decoded.batch.readings, [[NAN, 1], [NAN, 2], [NAN, NAN], [NAN, NAN]])
    assert decoded.counts == Counts(records=4, masked=6)


def test_booleans_and_numeric_text_are_numbers():
    decoded = decode({"a": True, "b": " -1.5e2 "}, {"a": "OFF", "b": "7"}, layout=None)
    assert decoded.batch.readings.tolist() == [[1, -150], [0, 7]]


@pytest.mark.parametrize(("value", "row"), [(b"21.5", [21.5]), (b'"3"', [3]), (b"[1,2]", [1, 2])])
def test_a_bare_value_is_a_reading(value, row):
    assert decode(value, layout=None).batch.readings.tolist() == [row]


@pytest.mark.parametrize("value", [b"alpha", b'"alpha"', b'{"word": "alpha", "id": "x1"}'])
def test_a_stream_of_words_works_as_it_is(value):
    batch = decode(value, layout=None).batch
    assert batch.readings.tolist() == [[word_code("alpha")]]
    assert batch.words == {word_code("alpha"): "alpha"}


def test_a_dotted_path_finds_its_field_nested_spelt_out_or_absent():
    values = [
        {"m": {"a": 1, "x": {"b": 2}}},
        {"m.a": 3, "m": {"x.b": 4}},
        {"m": {"a": 5, "x": None}},
    ]
    batch = decode(*values, layout=Layout(("m.a", "m.x.b"))).batch
    np.testing.assert_equal(batch.readings, [[1, 2], [3, 4], [5, NAN]])


def test_a_field_of_states_or_of_much_text_costs_no_record():
    states = ["on", "off", "on", "standby"] * 10
    values = [{"a": 1.5, "state": state, "code": state.replace("on", "7")} for state in states]
    decoded = decode(*values, layout=None)
    assert decoded.batch.readings.shape == (40, 1)


def test_several_readings_share_their_records_offset_and_outer_fields():
    record = {"id": "p", "samples": [{"t": 1, "a": 1, "b": 2}, {"t": 2, "a": 3, "b": 4}]}
    batch = decode(record, key="id", time="t", readings="samples").batch
    assert (batch.names, batch.offset.tolist()) == (["p"], [100, 100])
    assert batch.readings.tolist() == decode(record["samples"]).batch.readings.tolist()


def test_one_bad_reading_rejects_its_whole_record():
    decoded = decode([{"a": 1}, {"a": "x"}], {"a": 2})
    assert (decoded.batch.offset.tolist(), len(decoded.rejects)) == ([101], 1)


def test_a_list_of_objects_is_not_mistaken_for_channels():
    with pytest.raises(InputError, match=r"set input\.readings"):
        decode({"samples": [{"a": 1}, {"a": 2}]}, layout=None)


def test_telegraf_measurements_become_channels_of_one_key():
    values = [{"name": "cpu", "fields": {"idle": 9, "user": 1}}, {"name": "m", "fields": {"n": 5}}]
    survey = infer_layout(InputConfig(metric="name", value="fields"), records(*values))
    assert survey.layout.channels == ("cpu.idle", "cpu.user", "m.n")
    batch = decode(*values, layout=None, metric="name", value="fields").batch
    assert np.nansum(batch.readings, axis=0).tolist() == [9, 1, 5]


def test_narrow_records_may_hold_words_and_metrics_that_are_not_wanted():
    values = [{"m": "a", "value": 1}, {"m": "state", "value": "run"}, {"m": "fw", "value": "v2"}]
    decoded = decode(*values, layout=None, metric="m", channels=["a", "state"])
    np.testing.assert_equal(decoded.batch.readings, [[1, NAN], [NAN, word_code("run")], [NAN, NAN]])
    assert decoded.counts == Counts(records=3)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b"", "not valid JSON"),
        (b'{"id":"k","t":1,"a":1}\n{"id":"k","t":1,"a":2}', "not valid JSON"),
        (b'{"id":"\xff","t":1,"a":1}', "not valid JSON"),
        (b'{"id":"\\ud800","t":1,"a":1}', "not valid JSON"),
        (b"\0\0\0\0\1\2\4", "Avro needs input.registry"),
        ([], "no reading"),
        ({"id": "k", "t": 1, "a": "hot"}, "'a' is not a number: 'hot'"),
        ({"id": "k", "t": 1, "other": 1}, "none of the fields a, b"),
        ({"t": 1, "a": 1}, "(input.key) is missing"),
        ({"id": "k", "a": 1}, "(input.time) is missing"),
        ({"id": "k", "t": "01/02/2024", "a": 1}, "input.time_format"),
        ({"id": "k", "t": "9999-01-01", "a": 1}, "is not a time"),
        ({"id": "é" * 129, "t": 1, "a": 1}, "longer than 256 bytes"),
        ({"id": "k", "t": 1, "a": 1, "x": "x" * limits.MAX_RECORD_BYTES}, "larger than"),
        (b'{"a":' + b"[" * 17 + b"]" * 17 + b"}", "nested more than 16"),
        (b'{"x":' + b"[" * 500_000, "nested more than 16"),
        ({"a": [0] * 5000}, "over 4096 fields"),
        ([{"a": 1}] * 10_001, "over 10000 readings"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_rejected_with_its_reason_and_harms_no_neighbour(bad, reason):
    good = {"id": "k", "t": 1, "a": 1, "b": 2}
    decoded = decode(good, bad, None, good, key="id", time="t")
    assert decoded.batch.offset.tolist() == [100, 103]
    assert decoded.batch.readings.tolist() == [[1, 2], [1, 2]]
    assert [(r.position, r.offset) for r in decoded.rejects] == [(1, 101)]
    assert reason in decoded.rejects[0].reason
    assert decoded.counts == Counts(records=4, rejected=1, tombstones=1)


@pytest.mark.parametrize(
    ("written", "after_noon"),
    [
        ("2027-01-02T12:00:00Z", 0),
        ("2027-01-02T12:00:00.120", 120 * 10**6),
        ("2027-01-02 12:00:00,5", 500 * 10**6),
        ("2027-01-02T13:30:00+01:30", 0),
        ("2027-01-02 07:00:00-0500", 0),
        ("2027-01-02 14:00:00+02", 0),
        ("2027-01-02 12:00:00 UTC", 0),
        ("2027-01-02T12:00", 0),
        ("2027-01-02T12:00Z", 0),
        ("20270102T120000Z", 0),
        ("2027-01-03", 12 * 3600 * 10**9),
        (NOON / 10**9 + 0.123, 123 * 10**6),
        (NOON // 10**6 + 1, 10**6),
        (NOON // 10**3 + 1, 10**3),
        (NOON + 1, 1),
    ],
)
def test_times_are_read_in_each_spelling(written, after_noon):
    assert decode({"t": written, "a": 1}, time="t").batch.time.tolist() == [NOON + after_noon]


def test_the_zone_applies_only_to_times_that_name_none():
    values = [{"t": t, "a": 1} for t in ("2027-01-02 13:00:00", "2027-01-02T12:00:00Z", NOON)]
    assert decode(*values, time="t", timezone="Europe/Oslo").batch.time.tolist() == [NOON] * 3


def test_a_named_time_format_is_followed():
    value = {"t": "02/01/2027 12:00", "a": 1}
    assert decode(value, time="t", time_format="%d/%m/%Y %H:%M").batch.time.tolist() == [NOON]
    assert decode({"t": 5, "a": 1}, time="t", time_format="ms").batch.time.tolist() == [5 * 10**6]


def test_keys_stay_apart_and_numbers_are_one_key_however_written():
    given_records = [records({"a": 1}, key=key)[0] for key in (b"\xff", b"\xfe", None)]
    assert len(Decoder(InputConfig(), AB).decode(given_records).batch.names) == 3
    batch = decode(*({"id": key, "a": 1} for key in (7, "7", 7.0, " 7")), key="id").batch
    assert batch.names == ["7"]


def test_static_fields_come_from_the_table_unless_the_record_has_them(tmp_path):
    (table := tmp_path / "assets.csv").write_text("Site;Id;Rated kW\nOslo;p;7,5\nRome;q;11\n")
    values = [{"id": "p", "a": 1}, {"id": "q", "a": 1, "rated_kw": 9}, {"id": "new", "a": 1}]
    chosen = {"key": "id", "static": ["rated_kw", "site"], "static_table": table}
    batch = decode(*values, layout=None, **chosen).batch
    expected = [[7.5, word_code("Oslo")], [9, word_code("Rome")], [NAN, NAN]]
    np.testing.assert_equal(batch.static, expected)
    assert batch.words[word_code("Rome")] == "Rome"


def test_the_running_field_is_read_even_when_it_is_no_channel():
    config = InputConfig(channels=["a"], running="state == run")
    layout = infer_layout(config, records({"a": 1, "state": "run"})).layout
    assert layout == Layout(("a",), ("state",), frozenset({"state"}))


def test_a_misspelt_field_is_an_error_that_suggests_the_right_one():
    with pytest.raises(InputError, match=r"input\.channels needs 'temp'.*mean 'fields\.temp'"):
        infer_layout(InputConfig(channels=["temp"]), records({"fields": {"temp": 1}}))


def test_too_many_channels_are_refused():
    with pytest.raises(InputError, match="over 1024 fields"):
        infer_layout(InputConfig(), records([1.5] * 1025))
    with pytest.raises(InputError, match="over 4096 values"):
        infer_layout(InputConfig(metric="m"), records([{"m": n, "value": 1} for n in range(4097)]))


def test_the_watch_stops_a_wrong_field_name_but_not_some_bad_records():
    watch = FailureWatch()
    watch.add(decode(*[{"a": 1}, b"junk", b"junk"] * 100))
    watch.add(decode(*[b"junk"] * 500, *[{"a": 1}] * 10))
    with pytest.raises(InputError, match="none of the fields a, b"):
        watch.add(decode(*[{"A": 1}] * 100))


VALUE = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**70), 2**70),
    st.floats(),
    st.sampled_from(["1", "1.5", "1,5", " 2", "x", "", "n/a", "2027-01-02", "1_0", [1], {"z": 1}]),
)
RECORD = st.fixed_dictionaries({}, optional=dict.fromkeys(["id", "t", "a", "b"], VALUE))
GOOD = st.fixed_dictionaries({"id": VALUE, "t": st.integers(0, 2**62), "a": VALUE, "b": VALUE})


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(RECORD | GOOD, min_size=2, max_size=6), st.sampled_from(["auto", "comma"]))
def test_a_record_reads_the_same_whatever_is_decoded_with_it(values, decimal):
    layout = Layout(("a", "b"), categorical=frozenset("b"))
    decoder = Decoder(InputConfig(key="id", time="t", decimal=decimal), layout)
    together = records(*values)
    expected = outcome([decoder.decode(together)])
    np.testing.assert_equal(outcome([decoder.decode(together)]), expected)
    np.testing.assert_equal(outcome([decoder.decode([record]) for record in together]), expected)
