import numpy as np
import pytest

from streamdet.detection.alerts import Alert, Source
from streamdet.errors import ConfigError, InputError
from streamdet.records import Batch
from streamdet.replay import nato, sinks
from streamdet.replay.demo import match_alerts
from streamdet.replay.scenario import Scenario, built_in, load_scenario

SMALL = Scenario(
    keys=2, phases=[{"subset": "noise", "steps": 100}, {"subset": "abnoise", "steps": 10}]
)


@pytest.mark.parametrize("subset", ["clear", "noise", "abnormal", "abnoise"])
@pytest.mark.parametrize("name", nato.SETS)
def test_each_set_comes_in_the_papers_four_subsets(name, subset):
    scenario = load_scenario(f"{name}-{subset}")
    batch = Batch.join(list(scenario.batches()))
    first = batch.readings[batch.key == 0]
    letters = "".join(nato.LETTERS[index] for index in first.argmax(axis=1))
    assert len(letters) == 3000
    assert letters[:1200] in nato.SETS[name] * 700
    assert (letters in nato.SETS[name] * 700) != subset.startswith("ab")
    assert bool(scenario.truth()) == subset.startswith("ab")
    assert (len(np.unique(first)) > 2) == ("noise" in subset)


def test_words_are_the_same_stream_as_their_one_hot_form():
    assert "set-c-words" in built_in()
    words, hot = (
        Batch.join([*load_scenario(f"set-c-{n}").batches()]) for n in ("words", "abnormal")
    )
    spelt = [nato.WORDS[index] for index in hot.readings.argmax(axis=1)]
    assert [words.words[code] for code in words.readings[:, 0]] == spelt


def test_the_seed_alone_decides_the_stream():
    def readings(seed):
        return Batch.join([*SMALL.model_copy(update={"seed": seed}).batches()]).readings

    assert (readings(1) == readings(1)).all()
    assert (readings(1) != readings(2)).any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("key: 3\nphases: [{subset: clear, steps: 1}]", "line 1.*did you mean `keys`"),
        ("phases:\n- {subset: clear, steps: 0}", "line 2"),
        ("pattern: set-b\nphases: [{subset: abnormal, steps: 1, fault: foreign}]", "every letter"),
        ("keys: 1000\nphases: [{subset: clear, steps: 1000000}]", "at most"),
    ],
)
def test_an_impossible_scenario_says_why(text, message, tmp_path):
    (path := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_scenario(str(path))


def test_a_misspelt_scenario_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean set-c-abnoise"):
        load_scenario("set-c-abnoize")


def test_pacing_spreads_the_rows_at_the_rate(monkeypatch):
    clock = [1.0]
    monkeypatch.setattr(sinks.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(sinks.time, "sleep", lambda pause: clock.append(clock.pop() + pause))
    sent = [(clock[0] - 1, piece.offset[0] / 100) for piece in sinks.paced(SMALL.batches(), 100)]
    assert len(sent) == 110
    np.testing.assert_allclose(*zip(*sent, strict=True), atol=1e-9)


def test_an_alert_counts_as_a_catch_only_at_its_own_keys_fault():
    def alert(key, row, status="open"):
        unused = dict.fromkeys(Alert.__struct_fields__)
        return Alert(**unused | {"key": key, "status": status, "source": Source(offset=row)})

    early, hit, again, after = (alert("nato-0", row) for row in (198, 200, 222, 224))
    alerts = [early, hit, again, after, alert("nato-1", 201, "resolved")]
    assert match_alerts(SMALL.truth(), alerts, 4) == ({SMALL.truth()[0]: hit}, [early, after])
