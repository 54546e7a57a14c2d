"""Kafka's errors, in words that say what to do."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from kafka import errors

from streamdet.config.kafka import KafkaConfig
from streamdet.errors import StreamdetError

# kafka-python logs each retry as an error. What matters reaches us as an exception.
logging.getLogger("kafka").setLevel(logging.CRITICAL)

# Trying again cannot help with these.
PERMANENT = (
    errors.AuthorizationError,
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
    errors.UnsupportedVersionError,
    errors.FencedInstanceIdError,
    errors.InconsistentGroupProtocolError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTransactionTimeoutError,
    errors.InvalidReplicationFactorError,
    errors.InvalidTopicError,
    errors.PolicyViolationError,
    errors.MessageSizeTooLargeError,
)


class Unreachable(StreamdetError):
    """No broker answered."""


class Stopped(Exception):
    """The daemon was asked to stop while it waited for something."""


def _detail(error: Exception) -> str:
    return ", ".join(
        ", ".join(sorted(part)) if isinstance(part, set) else str(part) for part in error.args
    )


def explain(kafka: KafkaConfig, error: Exception) -> str:
    detail = _detail(error)
    match error:
        case errors.SaslAuthenticationFailedError():
            return (
                "Kafka refused the user name or password: check sasl_plain_username, "
                "sasl_plain_password and sasl_mechanism in kafka.client"
            )
        case errors.UnsupportedSaslMechanismError() | errors.IllegalSaslStateError():
            return "the broker does not offer this kafka.client.sasl_mechanism at this address"
        case errors.TopicAuthorizationFailedError():
            return f"an ACL is missing for topic {detail}"
        case errors.GroupAuthorizationFailedError():
            return f"an ACL is missing for group {kafka.group}: Read (to reset it, Delete)"
        case errors.TransactionalIdAuthorizationFailedError():
            return f"an ACL is missing for transactional ids that start `{kafka.group}.`: Write"
        case errors.InconsistentGroupProtocolError():
            return f"another application uses group {kafka.group}; choose another kafka.group"
        case errors.FencedInstanceIdError():
            return "another worker has the same kafka.client.group_instance_id"
        case StreamdetError():
            return str(error)
    return f"{type(error).__name__}: {detail}".removesuffix(": ")


def explain_connection(kafka: KafkaConfig, cause: Exception) -> str:
    secured = "SSL" in str(kafka.client.get("security_protocol"))
    if "CERTIFICATE_VERIFY_FAILED" in str(cause):
        advice = "the broker's certificate is not trusted; check kafka.client.ssl_cafile"
    elif "REFUSED" in str(cause).upper() or "DNS" in str(cause):
        advice = "check kafka.bootstrap_servers, and that the broker is running"
    elif secured:
        advice = "check kafka.client.security_protocol; the broker may want a valid ssl_certfile"
    else:
        advice = "check kafka.bootstrap_servers and kafka.client.security_protocol"
    return f"cannot reach Kafka at {kafka.bootstrap_servers}: {advice} ({explain(kafka, cause)})"


@contextmanager
def explained(kafka: KafkaConfig) -> Iterator[None]:
    """Turn kafka-python's errors into ones that the CLI prints."""
    try:
        yield
    except errors.KafkaError as error:
        raise StreamdetError(explain(kafka, error)) from None


@contextmanager
def needing(operation: str, topic: str | None = None) -> Iterator[None]:
    """Name the ACL behind a refusal, which the broker does not."""
    try:
        yield
    except errors.TopicAuthorizationFailedError as error:
        refused = f"{topic or _detail(error)}: {operation}"
        raise errors.TopicAuthorizationFailedError(refused) from None
