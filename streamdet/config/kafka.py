"""Settings of the connection to Kafka."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from streamdet.config.base import Section


class KafkaConfig(Section):
    bootstrap_servers: str | list[str] = "localhost:9092"
    """The brokers to contact first."""
    input_topic: str = "sensors"
    """The topic of readings."""
    alert_topic: str = "alerts"
    """The topic that alerts go to."""
    group: str = "streamdet"
    """The consumer group. Workers with the same group share the work."""
    start_from: Literal["now", "earliest"] | datetime = "now"
    """Where a new group starts to alert. It learns from the history before that."""
    client: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Passed to kafka-python. `${NAME}` reads the environment."""
