import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdet.config.input import InputConfig
from streamdet.detection.keytable import KeyTable
from streamdet.detection.order import Order
from streamdet.detection.verdicts import Fate
from streamdet.errors import ConfigError
from streamdet.records.batch import Batch, Layout, word_code

NAN = float("nan")
SECOND = 10**9
YEAR = 365 * 86400
ONE, TWO = Layout(("a",)), Layout(("a", "b"))


def make(seconds, readings=None, keys=None, words=()):
    count = len(seconds)
    readings = np.arange(count) if readings is None else readings
    return Batch(
        ["x", "y", "z"],
        np.array(keys or [0] * count, np.int32),
        np.round(np.array(seconds) * SECOND).astype(np.int64),
        np.array(readings, np.float64).reshape(count, -1),
        np.empty((count, 0)),
        np.arange(count),
        {word_code(word): word for word in words},
    )


def run(batch, layout=ONE, size=None, flush=True, restart=False, **chosen):
    """The rows to judge, and the fate of each other row by offset."""

    def start():
        table = KeyTable(10)
        return table, Order(table, InputConfig(**chosen), layout)

    table, order = start()
    results = []
    for at in range(0, len(batch), size or len(batch)):
        piece = batch[at : at + (size or len(batch))]
        results.append(order.admit(piece, table.assign(piece)[0]))
        if restart:
            saved = table.export()
            table, order = start()
            table.load(*saved)
    if flush:
        results.append(order.flush(table.live()))
    for ready, slots, _, _ in results:
        assert [table.name(slot) for slot in slots] == [ready.names[key] for key in ready.key]
    fates = {o: Fate(f) for r in results for o, f in zip(r.aside.offset, r.fates, strict=True)}
    return Batch.join([result.ready for result in results]), fates


def seconds_of(batch):
    return (batch.time / SECOND).tolist()


def test_an_older_reading_is_late_for_its_own_key_only():
    ready, fates = run(make([10, 11, 5, 9, 12], keys=[0, 0, 1, 0, 0]))
    assert seconds_of(ready) == [10, 11, 5, 12]
    assert fates == {3: Fate.LATE}


def test_readings_that_share_a_timestamp_are_all_kept_by_default():
    ready, fates = run(make([1, 1, 1, 1], [5, 5, 6, 6]))
    assert (len(ready), fates) == (4, {})


def test_a_copy_is_dropped_when_the_sensor_gives_its_own_time():
    assert run(make([1, 2, 2, 3], [5, 6, 6, 6]), time="ts")[1] == {2: Fate.LATE}
    assert run(make([1, 2, 2, 3], [5, 6, 6, 6]), time="ts", repeats="keep")[1] == {}


def test_equal_readings_are_kept_from_a_sensor_faster_than_its_clock():
    batch = make([1, 1, 1, 2, 2], [5, 6, 6, 7, 7])
    assert run(batch, time="ts")[1] == {}
    assert run(batch, time="ts", repeats="drop")[1] == {2: Fate.LATE, 4: Fate.LATE}


@pytest.mark.parametrize("allowance", [2, "2s"])
def test_readings_within_the_allowance_are_put_in_order(allowance):
    ready, fates = run(make([0, 2, 1, 4, 3, 5, 6, 7, 2.5, 8]), reorder=allowance)
    assert seconds_of(ready) == list(range(9))
    assert fates == {8: Fate.LATE}


def test_only_a_keys_own_time_releases_its_readings():
    ready, _ = run(make([0, 1, 50, 60], keys=[0, 0, 1, 1]), flush=False, reorder="5s")
    assert seconds_of(ready) == [50]


@pytest.mark.parametrize("reorder", [None, 3, "3s"])
@pytest.mark.parametrize("ahead", [3600, 50 * YEAR])
def test_a_reading_from_the_future_is_the_only_one_lost(reorder, ahead):
    ready, fates = run(make([0, 1, 2, ahead, 3, 4, 5]), reorder=reorder)
    assert seconds_of(ready) == [0, 1, 2, 3, 4, 5]
    assert fates == {3: Fate.LATE}


def test_a_first_reading_from_the_future_does_not_make_the_rest_late():
    assert run(make([50 * YEAR, 0, 1, 2]))[1] == {}


def test_a_burst_from_the_future_costs_as_many_readings_as_it_had():
    future = [50 * YEAR + i for i in range(3)]
    _, fates = run(make([0, 1, 2, *future, *range(3, 20)]))
    assert sorted(fates) == [6, 7, 8]


def test_old_readings_sent_again_stay_late():
    _, fates = run(make([*range(0, 6000, 60), *range(0, 3000, 60), 6000]))
    assert sorted(fates) == list(range(100, 150))


def test_a_real_gap_loses_nothing():
    times = [0, 1, 2, YEAR, YEAR + 1, 2 * YEAR]
    ready, fates = run(make(times))
    assert (seconds_of(ready), fates) == (times, {})


def test_narrow_records_are_released_as_soon_as_a_round_is_complete():
    batch = make([0, 0.002, 1, 1.001], [[1, NAN], [NAN, 2], [NAN, 4], [3, NAN]])
    ready, fates = run(batch, TWO, flush=False, metric="m", time="ts")
    assert (seconds_of(ready), ready.readings.tolist()) == ([0, 1], [[1, 2], [3, 4]])
    assert fates == {0: Fate.MERGED, 2: Fate.MERGED}


def test_a_lost_narrow_record_does_not_shift_later_rounds():
    batch = make([0, 0, 1, 2, 2], [[1, NAN], [NAN, 2], [NAN, 4], [5, NAN], [NAN, 6]])
    ready, _ = run(batch, TWO, metric="m", time="ts")
    np.testing.assert_equal(ready.readings, [[1, 2], [NAN, 4], [5, 6]])


def test_channels_polled_evenly_through_the_period_make_whole_readings():
    rows = np.where(np.tile(np.eye(3), (5, 1)), 1.0, NAN)
    ready, _ = run(make(range(15), rows), Layout(("a", "b", "c")), metric="m", time="ts")
    assert ready.readings.tolist() == [[1, 1, 1]] * 5


def test_resampling_averages_each_interval_and_invents_none():
    batch = make([1, 4, 9, 12, 45], [[1, 10], [2, NAN], [6, 20], [7, NAN], [8, 30]])
    ready, fates = run(batch, TWO, resample="10s")
    assert seconds_of(ready) == [0, 10, 40]
    np.testing.assert_allclose(ready.readings, [[3, 15], [7, NAN], [8, 30]])
    assert fates == {0: Fate.MERGED, 1: Fate.MERGED}


def test_a_held_word_keeps_its_text_through_a_restart():
    layout = Layout(("a",), categorical=frozenset("a"))
    batch = make([0, 1, 10], [word_code(w) for w in ("a", "Zürich", "c")], words=["a", "Zürich"])
    ready, _ = run(batch, layout, size=1, restart=True, resample="5s", reorder=2)
    assert ready.words[ready.readings[0, 0]] == "Zürich"


def test_readings_are_set_aside_while_the_machine_is_off():
    _, fates = run(make(range(6), [900, 0, NAN, 800, NAN, 100]), running="a > 100")
    assert fates == {1: Fate.OFF, 2: Fate.OFF, 5: Fate.OFF}


def test_the_running_condition_can_name_a_word():
    layout = Layout(("a",), categorical=frozenset("a"))
    batch = make([0, 1], [word_code("run"), word_code("idle")])
    assert run(batch, layout, running="a == run")[1] == {1: Fate.OFF}


def test_a_running_condition_on_an_unread_field_is_an_error():
    with pytest.raises(ConfigError, match="rpm"):
        run(make([0]), running="rpm > 0")


ROW = st.tuples(
    st.integers(0, 2),
    st.one_of(st.integers(0, 12), st.sampled_from([500, 9 * YEAR, -YEAR])),
    st.lists(st.sampled_from([0.0, 1.0, NAN]), min_size=2, max_size=2),
)
SETTINGS = st.fixed_dictionaries(
    {
        "reorder": st.sampled_from([None, 2, "3s"]),
        "resample": st.sampled_from([None, "4s"]),
        "metric": st.sampled_from([None, "m"]),
        "time": st.sampled_from([None, "ts"]),
        "running": st.sampled_from([None, "a > 0"]),
    }
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(ROW, min_size=1, max_size=40), SETTINGS, st.integers(1, 5))
def test_every_row_is_settled_once_whatever_the_batches_and_restarts(rows, chosen, size):
    keys, jitter, readings = map(list, zip(*rows, strict=True))
    batch = make(np.arange(len(rows)) + jitter, readings, keys)
    whole, fates = run(batch, TWO, **chosen)
    assert sorted([*whole.offset, *fates]) == list(range(len(rows)))
    cut, cut_fates = run(batch, TWO, size=size, restart=True, **chosen)
    assert cut_fates == fates
    np.testing.assert_equal(
        (cut.offset, cut.time, cut.readings), (whole.offset, whole.time, whole.readings)
    )
    assert [whole.names[key] for key in whole.key] == ["xyz"[keys[o]] for o in whole.offset]
