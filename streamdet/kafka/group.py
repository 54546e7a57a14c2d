"""What a worker knows about its group: the input topic, the plan and the model."""

import logging
import threading
import time
from contextlib import ExitStack
from typing import Self

from kafka import KafkaAdminClient

from streamdet.config import Config
from streamdet.errors import ConfigError, InputError
from streamdet.kafka import topics
from streamdet.kafka.failures import Stopped
from streamdet.kafka.history import History
from streamdet.kafka.shelf import Plan, Shelf
from streamdet.models.model import Model

log = logging.getLogger(__name__)


class Group:
    """Creates the group's topics and its plan if they are missing. Any thread may use it."""

    def __init__(
        self, config: Config, admin: KafkaAdminClient, pinned: Model | None, stop: threading.Event
    ) -> None:
        self.config = config  # partitions follow its threshold, alert and key settings
        self.admin, self.pinned, self.stop = admin, pinned, stop
        new_topic = self._await_topic()
        self.topic = topics.input_topic(admin, config.kafka)
        topics.ensure_own_topics(admin, config.kafka, self.topic.partitions)
        with ExitStack() as stack:
            self.shelf = stack.enter_context(Shelf(config.kafka))
            self.shelf.refresh()
            self.plan = self.shelf.plan or self.shelf.propose_plan(self._new_plan(new_topic))
            self.refresh()
            if pinned:
                self.shelf.store(pinned)
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def model(self) -> Model:
        """The one that partitions should use now."""
        return self.model_under(self.config)

    def model_under(self, config: Config) -> Model:
        if self.pinned:
            return self.pinned
        known = [generation.model for generation in self.shelf.generations]
        wanted = config.retraining.pin or known[-1]
        if wanted not in known:
            raise ConfigError(
                "retraining.pin is none of the group's models; oldest first, they are: "
                + ", ".join(known)
            )
        return self.shelf.model(wanted)

    def alerts_from(self, partition: int) -> int:
        first = [] if self.pinned else [self.shelf.generations[0].trained_until]
        return max(offsets.get(partition, 0) for offsets in [self.plan.start, *first])

    def refresh(self) -> None:
        kafka = self.config.kafka
        topic = topics.input_topic(self.admin, kafka)
        if (topic.name, topic.id) != (self.plan.topic, self.plan.topic_id):
            which = "an earlier topic named" if topic.name == self.plan.topic else "topic"
            raise InputError(
                f"the state of group `{kafka.group}` belongs to {which} `{self.plan.topic}`. "
                "Choose another kafka.group, or forget that state with `streamdet reset`"
            )
        if topic.partitions > self.topic.partitions:
            topics.ensure_own_topics(self.admin, kafka, topic.partitions)
            self.topic = topic
        self.shelf.refresh()

    def wait(self, seconds: float = 0) -> None:
        """Sleep, unless the daemon is asked to stop."""
        if self.stop.wait(seconds):
            raise Stopped

    def history(self) -> History:
        return History(self.config, self.wait)

    def _await_topic(self) -> bool:
        """The daemon may be started before the producers. Says whether it had to wait."""
        kafka, began = self.config.kafka, time.monotonic()
        looks = 0
        while not topics.find_topic(self.admin, kafka.input_topic):
            if time.monotonic() - began > kafka.give_up_after.total_seconds():
                break
            if looks % 60 == 0:
                log.warning("waiting for topic `%s`, which does not exist", kafka.input_topic)
            looks += 1
            self.wait(0.5)
        return looks > 0

    def _new_plan(self, new_topic: bool) -> Plan:
        start_from = self.config.kafka.start_from
        with self.history() as history:
            if not isinstance(start_from, str):
                start = history.at(start_from)
            elif start_from == "now" and not new_topic:
                start = history.ends
            else:
                start = history.beginnings
        return Plan(history.topic.name, history.topic.id, start, start_from != "earliest")
