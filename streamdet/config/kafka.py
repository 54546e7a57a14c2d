"""Settings of the connection to Kafka."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from streamdet.config.base import Duration, Section

Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class KafkaConfig(Section):
    bootstrap_servers: str | list[str] = "localhost:9092"
    """The brokers to contact first."""
    input_topic: Topic = "sensors"
    """The topic of readings."""
    alert_topic: Topic = "alerts"
    """The topic that alerts go to."""
    dead_letter_topic: Topic | None = None
    """The topic that unreadable records go to. Default: `<group>.dead-letters`."""
    group: str = Field("streamdet", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    """The consumer group. Workers with the same group share the work, the model and the state."""
    start_from: Literal["now", "earliest"] | datetime = "now"
    """Where a new group starts to alert. It learns from the history before that.

    A time is compared with the records' Kafka timestamps, and is UTC unless it has a zone.
    """
    snapshot_every: Duration = timedelta(minutes=10)
    """The longest time between snapshots of a changing partition. A busy one takes them sooner."""
    give_up_after: Duration = timedelta(hours=1)
    """How long a running worker waits for Kafka to work again before it exits."""
    client: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Passed to kafka-python. `${NAME}` reads the environment, and `${file:PATH}` a file."""

    @property
    def dead_letters(self) -> str:
        return self.dead_letter_topic or f"{self.group}.dead-letters"

    @property
    def state_topic(self) -> str:
        return f"{self.group}.state"

    @property
    def snapshot_topic(self) -> str:
        return f"{self.group}.snapshots"

    @property
    def model_topic(self) -> str:
        return f"{self.group}.models"

    @model_validator(mode="after")
    def _topics_differ(self) -> Self:
        topics = [self.input_topic, self.alert_topic, self.dead_letters]
        topics += [self.state_topic, self.snapshot_topic, self.model_topic]
        for topic in topics:
            if topics.count(topic) > 1:
                raise ValueError(f"topic `{topic}` is used for two things; give each its own")
        return self
