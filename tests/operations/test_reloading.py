import os
from pathlib import Path

import pytest

from streamdet.config import load_config
from streamdet.errors import ConfigError
from streamdet.kafka.reloading import Reloader


class Running:
    def __init__(self, path, *settings):
        self.reloader, self.config = Reloader(path, settings), load_config(path, settings)

    def poll(self, times=2, check=lambda config: None):
        for _ in range(times):
            self.config = self.reloader.poll(self.config, check)
        return self.config.threshold.value


@pytest.fixture
def path(tmp_path):
    (tmp_path / "first.yaml").write_text("threshold: {value: 1}")
    (tmp_path / "config.yaml").symlink_to("first.yaml")
    return tmp_path / "config.yaml"


def test_a_save_a_swapped_symlink_and_a_rename_are_all_taken(path):
    running, other, link = Running(path), path.with_name("other"), path.with_name("link")
    path.write_text("threshold: {value: 2}")
    assert running.poll() == 2
    other.write_text("threshold: {value: 3}")
    link.symlink_to(other)
    link.replace(path)
    assert running.poll() == 3
    link.write_text("threshold: {value: 4}")
    link.replace(path)
    assert running.poll() == 4


def test_a_file_that_is_still_being_written_waits_unless_a_reload_is_asked_for(path):
    running = Running(path)
    for text in "threshold:\n", "threshold:\n  value: 2", "threshold:\n  value: 25":
        path.write_text(text)
        assert running.poll(1) == 1
    path.write_text("threshold: {value: 3}")
    running.reloader.request()
    assert running.poll(1) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("threshold: {valeu: 2}", "did you mean `threshold.value`"),
        ("threshold: {value: 2", "not valid YAML"),
        ("", "is empty"),
        (None, "cannot read"),
    ],
)
def test_a_broken_edit_is_reported_once_and_the_old_settings_stay(path, caplog, text, cause):
    running = Running(path)
    path.unlink() if text is None else path.write_text(text)
    assert running.poll(5) == 1
    assert cause in running.reloader.problem
    assert caplog.text.count("the old settings stay") == 1
    path.write_text("threshold: {value: 2}")
    assert (running.poll(), running.reloader.problem) == (2, None)


def test_settings_that_do_not_suit_the_model_are_refused(path):
    def refuse(config):
        raise ConfigError("no such channel")

    running = Running(path)
    path.write_text("threshold: {value: 2}")
    assert (running.poll(check=refuse), running.reloader.problem) == (1, "no such channel")


def test_a_setting_that_needs_a_restart_is_named_without_its_value(path, caplog):
    running = Running(path)
    path.write_text("threshold: {value: 2}\nkafka: {client: {sasl_plain_password: hunter2}}")
    assert (running.poll(), running.config.kafka.client) == (2, {})
    assert "a restart is needed for kafka.client" in caplog.text
    assert "hunter2" not in caplog.text
    path.write_text("threshold: {value: 2}")
    running.poll()
    assert running.reloader.needing_restart == []


def test_the_command_line_still_wins(path):
    running = Running(path, "threshold.value=7")
    path.write_text("threshold: {value: 2, hold: 0.5}")
    assert (running.poll(), running.config.threshold.hold) == (7, 0.5)


def test_a_config_from_a_pipe_is_read_once(caplog):
    out, into = os.pipe()
    os.write(into, b"threshold: {value: 1}")
    os.close(into)
    running = Running(Path(f"/dev/fd/{out}"))
    running.reloader.request()
    assert running.poll() == 1
    assert "no config file to reload" in caplog.text
    os.close(out)
