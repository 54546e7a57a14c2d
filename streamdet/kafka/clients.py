"""Makes kafka-python's clients from the `kafka` settings."""

import difflib
import re
import ssl
from typing import Any, TypeVar

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors

from streamdet.config.kafka import KafkaConfig
from streamdet.config.references import expand
from streamdet.errors import ConfigError
from streamdet.kafka.failures import Unreachable, explain_connection
from streamdet.kafka.workarounds import NetClient, Producer

MAX_MESSAGE = 16 << 20

# `kafka.client` may change these.
_DEFAULTS = {
    "client_id": "streamdet",
    "bootstrap_timeout_ms": 10_000,
    "reconnect_backoff_max_ms": 1_000,
    "metadata_max_age_ms": 10_000,
    "metrics_enabled": False,
    "session_timeout_ms": 8_000,  # how long a dead worker keeps its partitions
    "heartbeat_interval_ms": 500,  # how soon a worker hears of a rebalance
    "max_poll_interval_ms": 120_000,
    "max_partition_fetch_bytes": 2 << 20,
    "fetch_max_bytes": 16 << 20,
    "transaction_timeout_ms": 10_000,  # how long a dead worker can block readers of alerts
    "max_block_ms": 30_000,
    "max_request_size": MAX_MESSAGE,
    "batch_size": 256 << 10,
}
# The guarantees rest on these.
_FIXED = {
    "isolation_level": "read_committed",
    "enable_auto_commit": False,
    "auto_offset_reset": "error",  # any name but earliest and latest makes it raise
    "allow_auto_create_topics": False,
    "enable_idempotence": True,
    "acks": "all",
}
_OWN = {"bootstrap_servers", "group_id", "transactional_id", "partition_assignment_strategy"}
_KNOWN = KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG
_OBJECTS = re.compile(r".*serializer|kafka_client|partitioner|selector|ssl_context")
_CHOICES = {
    "security_protocol": ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"],
    "sasl_mechanism": ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "GSSAPI", "AWS_MSK_IAM"],
}

_C = TypeVar("_C")


def consumer(kafka: KafkaConfig, **settings: Any) -> KafkaConsumer:
    return _connect(KafkaConsumer, kafka, settings)


def producer(kafka: KafkaConfig, **settings: Any) -> Producer:
    # Each commit meets a CONCURRENT_TRANSACTIONS reply, which costs one back-off.
    return _connect(Producer, kafka, {"retry_backoff_ms": 5, **settings})


def admin(kafka: KafkaConfig) -> KafkaAdminClient:
    return _connect(KafkaAdminClient, kafka, {})


def client_settings(kafka: KafkaConfig) -> dict[str, Any]:
    """`kafka.client`, checked, with its secrets read. No message here quotes a value."""
    settings = {name: _setting(name, value) for name, value in kafka.client.items()}
    protocol = settings.get("security_protocol", "PLAINTEXT")
    for name in settings:
        needs = name.partition("_")[0].upper()
        if needs in ("SSL", "SASL") and needs not in protocol:
            raise ConfigError(f"kafka.client.{name} needs a security_protocol with {needs} in it")
    if "SASL" in protocol and "sasl_mechanism" not in settings:
        raise ConfigError(f"kafka.client: {protocol} needs a sasl_mechanism")
    if settings.get("sasl_mechanism", "").startswith(("PLAIN", "SCRAM")):
        for name in "sasl_plain_username", "sasl_plain_password":
            if not settings.get(name):
                raise ConfigError(f"kafka.client: {settings['sasl_mechanism']} needs {name}")
    if "SSL" in protocol:
        settings["ssl_context"] = _tls(settings)
    return settings


def _setting(name: str, value: Any) -> Any:
    if name in _FIXED or name in _OWN or _OBJECTS.fullmatch(name):
        raise ConfigError(f"kafka.client.{name}: streamdet sets this itself")
    if name not in _KNOWN:
        close = difflib.get_close_matches(name.replace(".", "_"), _KNOWN, n=1)
        hint = f"; did you mean `{close[0]}`?" if close else ""
        raise ConfigError(f"kafka.client.{name}: kafka-python has no such setting{hint}")
    if name.endswith(("_password", "_username")):
        value = str(value)
    if isinstance(value, str):
        value = expand(f"kafka.client.{name}", value)
    if name in _CHOICES and value not in _CHOICES[name]:
        raise ConfigError(f"kafka.client.{name}: should be one of {', '.join(_CHOICES[name])}")
    if isinstance(_KNOWN[name], bool) and not isinstance(value, bool):
        raise ConfigError(f"kafka.client.{name}: should be true or false")
    if type(_KNOWN[name]) is int:
        if not str(value).isdecimal():
            raise ConfigError(f"kafka.client.{name}: should be a whole number")
        return int(value)
    return value


def _tls(settings: dict[str, Any]) -> ssl.SSLContext:
    """Made here so that a bad file is one clear error, and not a failure of each connection."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # verifies the certificate
    context.check_hostname = settings.get("ssl_check_hostname", True)
    reading = "ssl_cafile"
    try:
        if settings.get(reading):
            context.load_verify_locations(settings[reading])
        else:
            context.load_default_certs()
        if settings.get(reading := "ssl_crlfile"):
            context.load_verify_locations(settings[reading])
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        if settings.get(reading := "ssl_ciphers"):
            context.set_ciphers(settings[reading])
        if certificate := settings.get("ssl_certfile"):
            reading = "ssl_certfile, ssl_keyfile or ssl_password"
            key, password = settings.get("ssl_keyfile"), settings.get("ssl_password", "")
            context.load_cert_chain(certificate, key, password)
    except OSError as error:
        raise ConfigError(f"kafka.client: cannot use {reading}: {error}") from None
    return context


def _connect(kind: type[_C], kafka: KafkaConfig, own: dict[str, Any]) -> _C:
    made: list[NetClient] = []

    def net_client(**settings: Any) -> NetClient:
        made.append(NetClient(**settings))
        return made[0]

    chosen = _DEFAULTS | client_settings(kafka) | _FIXED | own
    chosen |= {"bootstrap_servers": kafka.bootstrap_servers, "kafka_client": net_client}
    accepted = kind.DEFAULT_CONFIG  # type: ignore[attr-defined]
    try:
        return kind(**{name: value for name, value in chosen.items() if name in accepted})
    except (errors.KafkaError, ValueError) as error:
        for client in made:
            client.close()  # or its thread would live on
        if isinstance(error, errors.KafkaTimeoutError):
            cause = made[0].last_failure or error
            raise Unreachable(explain_connection(kafka, cause)) from None
        if isinstance(error, errors.KafkaConfigurationError | ValueError):
            raise ConfigError(f"kafka: {error}") from None
        raise
