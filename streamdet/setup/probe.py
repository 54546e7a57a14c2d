"""A quick look for a broker. kafka-python tries a dead address for ten seconds."""

import socket
from urllib.parse import urlsplit

from streamdet.config.kafka import KafkaConfig
from streamdet.errors import ConfigError, StreamdetError

_PATIENCE = 5.0  # seconds for each address


def require_listener(kafka: KafkaConfig) -> None:
    """Raise unless some bootstrap server accepts a connection."""
    if any("proxy" in name for name in kafka.client):
        return
    servers, failures = kafka.bootstrap_servers, []
    for server in servers.split(",") if isinstance(servers, str) else servers:
        try:
            address = urlsplit("//" + server.strip().rpartition("://")[2])
            if not address.hostname:
                raise ValueError
            socket.create_connection((address.hostname, address.port or 9092), _PATIENCE).close()
            return
        except ValueError:
            raise ConfigError("kafka.bootstrap_servers: expected host:port") from None
        except OSError as error:
            failures.append(
                f"{address.hostname}:{address.port or 9092} ({error.strerror or error})"
            )
    raise StreamdetError(
        f"cannot reach Kafka at {', '.join(failures)}: check kafka.bootstrap_servers, "
        "and that the broker is running"
    )
