"""`streamdet reset`: makes Kafka forget a group's model, state and offsets."""

from kafka import KafkaAdminClient, errors

from streamdet.config.kafka import KafkaConfig
from streamdet.errors import StreamdetError
from streamdet.kafka import topics
from streamdet.kafka.failures import needing


def state_topics(admin: KafkaAdminClient, kafka: KafkaConfig) -> list[str]:
    """Those that exist. Alerts and dead letters are not among them."""
    names = kafka.state_topic, kafka.snapshot_topic, kafka.model_topic
    return [name for name in names if topics.find_topic(admin, name)]


def reset(admin: KafkaAdminClient, kafka: KafkaConfig) -> None:
    """Refuses while the group has workers. If it is cut short, it can be run again."""

    def delete_group() -> None:
        outcome = admin.delete_groups([kafka.group])[kafka.group]
        if outcome == errors.NonEmptyGroupError.__name__:
            raise StreamdetError(
                f"group `{kafka.group}` has workers. Stop them first; a killed one counts as a "
                "member for some seconds more"
            )
        if outcome not in ("OK", errors.GroupIdNotFoundError.__name__):
            raise getattr(errors, outcome)(kafka.group)

    def gone() -> None:
        if left := state_topics(admin, kafka):
            raise errors.KafkaTimeoutError(f"still not deleted: {', '.join(left)}")

    topics.retried(delete_group)
    for name in state_topics(admin, kafka):
        with needing("Delete", name):
            admin.delete_topics([name])
    topics.retried(gone)
