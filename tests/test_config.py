from datetime import timedelta

import pytest

from streamdet.config import load_config
from streamdet.errors import ConfigError


@pytest.fixture
def load(tmp_path):
    def load(text, *settings):
        path = tmp_path / "c.yaml"
        path.write_bytes(text.encode())
        return load_config(path, settings)

    return load


def test_set_wins_over_the_file_and_is_read_as_yaml(load):
    config = load("model:\n  window: 8\n  hidden: 4\n", "model.window=16", "input.ignore=[a, b]")
    assert (config.model.window, config.model.hidden, config.input.ignore) == (16, 4, ["a", "b"])


def test_an_empty_section_and_a_byte_order_mark_change_nothing(load):
    assert load("\ufeffkafka:\r\n  # group: x\r\n") == load("") == load_config()


@pytest.mark.parametrize(
    ("text", "value"), [("100000", 100_000), ("1e6", 1_000_000), ("30d", timedelta(days=30))]
)
def test_a_budget_is_readings_or_a_time(load, text, value):
    assert load(f"threshold: {{false_alert_every: {text}}}").threshold.false_alert_every == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n  mode: restore\n  windw: 8", r"line 3: model.windw: .* mean `model.window`"),
        ("kafka:\n  window: 8", r"line 2: .* mean `model.window`"),
        ("treshold:\n  value: 3", r"line 1: .* mean `threshold`"),
        ("\nmodel:\n  mode: restor", r"line 3: model.mode: should be 'restore', 'forecast' or"),
        ("model:\n  window: 0", r"line 2: model.window: should be greater than or equal to 2"),
        ("alerts:\n  accept_after: soon", r"line 2: .* 'never', or .* such as"),
        ("overrides:\n- keys: a\n  alerts: {mutte: true}", r"line 3: .* `overrides.alerts.mute`"),
        ("model: {window: 8}\nmodel: {hidden: 4}", r"line 2: `model` is given twice"),
        ("model:\n\twindow: 8", r"line 2: not valid YAML"),
        ("a: &a [*a]", "nested too deeply"),
        ("- a", "name: value"),
    ],
)
def test_a_mistake_is_an_error_that_names_the_line_and_the_fix(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(text)


def test_a_mistake_in_set_is_not_blamed_on_the_file(load):
    with pytest.raises(ConfigError, match=r"^--set: model\.window"):
        load("model:\n  window: 8", "model.window=many")


def test_a_syntax_error_does_not_quote_a_secret(load):
    with pytest.raises(ConfigError) as error:
        load("kafka:\n  client:\n    sasl_plain_password: hunter2: x")
    assert "hunter2" not in str(error.value)


def test_aliases_that_expand_without_bound_are_refused(load):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    with pytest.raises(ConfigError, match="expands to more than"):
        load("\n".join(["a0: &a0 x", *lines]))
