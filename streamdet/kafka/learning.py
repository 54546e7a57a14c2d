"""Gives a group its first model. This comes before joining, so it cannot cost a membership."""

import logging
import time
from typing import Any

from streamdet.config import Config
from streamdet.errors import InputError
from streamdet.kafka import checks, sampling
from streamdet.kafka.group import Group
from streamdet.kafka.history import History
from streamdet.kafka.shelf import Generation
from streamdet.reporting.status import Board

REPORT_EVERY = 10.0  # seconds

_SHAPES_THE_MODEL = {
    "model": {"mode", "architecture", "window", "stride", "hidden", "dropout", "passes", "score"},
    "input": {"channels", "static", "ignore", "categorical", "resample"},
}

log = logging.getLogger(__name__)


def ensure_model(group: Group, board: Board) -> None:
    """Workers that start together all train, and then all use the model that was stored first."""
    if group.pinned:
        return
    if not group.shelf.generations and (chosen := _await_sample(group, board)):
        _train(group, chosen, board)
    trained_with = group.shelf.generations[0].settings
    for name, value in _settings(group.config, only_given=True).items():
        if trained_with.get(name, value) != value:
            raise InputError(
                f"the group's model was trained with {name}={trained_with[name]}, not {value}. "
                "Undo the change, give a model.path, or start anew with `streamdet reset`"
            )


def _await_sample(group: Group, board: Board) -> sampling.Chosen | None:
    """Records wait in the topic meanwhile. None if another worker has stored a model."""
    seen, reported = None, -REPORT_EVERY
    board.enter("sampling")
    while not group.shelf.generations:
        began = time.monotonic()
        with group.history() as history:
            if history.ends != seen:
                seen, chosen = history.ends, _sample(group, history)
        if chosen and chosen.sample.enough:
            return chosen
        progress = chosen.sample.progress if chosen else 0
        board.enter("sampling", progress)
        if began - reported >= REPORT_EVERY:
            reported = began
            log.info("waiting for records to train on: %d%% of what is needed", 100 * progress)
        group.wait(max(1.0, 2 * (time.monotonic() - began)))
        group.refresh()
    return None


def _sample(group: Group, history: History) -> sampling.Chosen | None:
    config, plan = group.config, group.plan
    if len(history.newest(checks.FEWEST * len(history.ends)).records) < checks.FEWEST:
        return None
    survey = history.survey()
    checks.check_newest(history, survey.layout)
    chosen = None
    if plan.learn_from_history and config.training.rows == "auto":
        stop = {number: plan.start.get(number, 0) for number in history.ends}
        chosen = sampling.stretches(config, survey.layout, history, stop)
    if not (chosen and chosen.sample.enough):
        chosen = sampling.leading(config, survey.layout, history)
    if chosen.sample.enough:
        fields = "; ".join(survey.describe().splitlines())
        log.info("training on %d rows. %s", chosen.sample.rows, fields)
    return chosen


def _train(group: Group, chosen: sampling.Chosen, board: Board) -> None:
    from streamdet.detection.training import train  # a worker that has a model needs no torch

    reported = time.monotonic()

    def progress(stage: str, done: float) -> None:
        nonlocal reported
        group.wait()
        board.enter("training", done)
        if time.monotonic() - reported >= REPORT_EVERY / 4:
            reported = time.monotonic()
            log.info("training: %s, %d%%", stage, 100 * done)

    model = train(chosen.sample, group.config, progress)
    group.refresh()
    if not group.shelf.generations:
        settings = _settings(group.config, only_given=False)
        group.shelf.propose_generation(Generation(0, model.id, chosen.until, settings), model)


def _settings(config: Config, only_given: bool) -> dict[str, Any]:
    sections = config.model_dump(mode="json", include=_SHAPES_THE_MODEL, exclude_unset=only_given)
    return {
        f"{section}.{name}": value
        for section, settings in sections.items()
        for name, value in settings.items()
    }
