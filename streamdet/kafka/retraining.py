"""Watches the group's model and retrains it, all of it off the worker's thread."""

import logging
from collections import Counter
from concurrent.futures import Future

from kafka import errors

from streamdet.detection.verdicts import Verdicts
from streamdet.errors import StreamdetError
from streamdet.kafka.background import in_background
from streamdet.kafka.failures import explain
from streamdet.kafka.group import Group
from streamdet.kafka.shelf import Generation
from streamdet.models.model import Model
from streamdet.retraining.monitor import Monitor, retrains
from streamdet.retraining.process import ContestProcess

log = logging.getLogger(__name__)


class Retrainer:
    """Outlives each connection to Kafka. Of workers that retrain together, the first wins."""

    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.monitor: Monitor | None = None  # None during a contest, and if retraining is off
        self._last_attempt: int | None = None
        self._review: Future[bool] | None = None
        self._contest: tuple[Model, ContestProcess, Future[Model | None]] | None = None
        self._winner: tuple[Model, Model] | None = None  # the stale model, and the one to follow
        self._proposal: Future[None] | None = None

    @property
    def state(self) -> str:
        if self._contest or self._winner:
            return "retraining"
        if not self.monitor:
            return "off"
        return "stale" if self.monitor.drift.stale else "watching"

    def add(self, verdicts: Verdicts) -> None:
        if monitor := self.monitor:
            monitor.add(verdicts)

    def tend(self, group: Group) -> None:
        model = group.model
        if not retrains(group.config, model):
            self.close()
        elif self._contest:
            self._follow_contest(model)
        elif self._winner:
            self._propose(group, *self._winner)
        elif not self.monitor or self.monitor.model.id != model.id:
            self.monitor, self._review = Monitor(model, self._last_attempt), None
        else:
            self._watch(group, self.monitor)

    def close(self) -> None:
        if self._contest:
            self._contest[1].kill()
        self.monitor = self._review = self._contest = self._winner = None

    def _watch(self, group: Group, monitor: Monitor) -> None:
        config = group.config
        if self._review and not self._review.done():
            return
        if not (self._review and self._review.result()):
            self._review = in_background(lambda: monitor.review(config))
            return
        log.info(
            "the loss of model %s has risen %.1f-fold; retraining on %d recent readings",
            *(monitor.model.id, monitor.drift.ratio, sum(len(b.time) for b in monitor.collected)),
        )
        process = ContestProcess()

        def compete() -> Model | None:
            outcome = process.run(monitor.model, monitor.collected, config)
            log.info("%s", outcome)
            return outcome.challenger if outcome.won else None

        self._contest = monitor.model, process, in_background(compete)
        self._last_attempt, self.monitor, self._review = monitor.last_attempt, None, None

    def _follow_contest(self, model: Model) -> None:
        assert self._contest
        stale, _, result = self._contest
        if stale.id != model.id:
            log.info("another worker has retrained the model first")
            self.close()
        elif result.done():
            self._contest = None
            try:
                winner = result.result()
            except StreamdetError as error:
                log.error("retraining failed, so the model stays: %s", error)
                self.outcomes["failed"] += 1
            else:
                self._winner = (stale, winner) if winner else None
                self.outcomes["adopted" if winner else "rejected"] += 1

    def _propose(self, group: Group, stale: Model, winner: Model) -> None:
        """Again and again, until the group has moved on."""
        if self._proposal and not self._proposal.done():
            return
        generations = group.shelf.generations
        if generations[-1].model != stale.id:
            self._winner = None
            return

        def propose() -> None:
            try:
                group.shelf.propose_generation(Generation(len(generations), winner.id), winner)
            except (errors.KafkaError, StreamdetError) as error:
                log.warning("cannot store the new model: %s", explain(group.config.kafka, error))
                group.stop.wait(10)

        self._proposal = in_background(propose)
