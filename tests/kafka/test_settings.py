"""The `kafka` settings, and the event clock. None of this needs a broker."""

import numpy as np
import pytest

from docker.broker import HOST, free_ports
from streamdet.config import load_config
from streamdet.errors import ConfigError
from streamdet.kafka import clients
from streamdet.kafka.clock import SECOND, EventClock
from streamdet.kafka.failures import Unreachable


def client_settings(text):
    return clients.client_settings(load_config(None, [f"kafka.client={text}"]).kafka)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{session.timeout.ms: 1}", "did you mean `session_timeout_ms`"),
        ("{isolation_level: read_uncommitted}", "streamdet sets this itself"),
        ("{value_deserializer: x}", "streamdet sets this itself"),
        ("{session_timeout_ms: s3cret}", "should be a whole number"),
        ("{security_protocol: s3cret}", "should be one of PLAINTEXT, SSL"),
        ("{security_protocol: SSL, ssl_check_hostname: s3cret}", "should be true or false"),
        ("{ssl_cafile: ca.pem}", "needs a security_protocol with SSL"),
        ("{sasl_plain_password: s3cret}", "needs a security_protocol with SASL"),
        ("{security_protocol: SASL_SSL}", "needs a sasl_mechanism"),
        ("{security_protocol: SASL_SSL, sasl_mechanism: PLAIN}", "needs sasl_plain_username"),
        ("{security_protocol: SSL, ssl_cafile: absent.pem}", "cannot use ssl_cafile"),
        ("{client_id: '${STREAMDET_UNSET}'}", "STREAMDET_UNSET is not set"),
    ],
)
def test_a_bad_client_setting_is_explained_without_its_value(text, message):
    with pytest.raises(ConfigError, match=message) as caught:
        client_settings(text)
    assert "s3cret" not in str(caught.value)


def test_numbers_may_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("SESSION", "9000")
    assert client_settings("{session_timeout_ms: '${SESSION}'}") == {"session_timeout_ms": 9000}


def test_alerts_cannot_be_sent_to_the_input_topic():
    with pytest.raises(ConfigError, match="`sensors` is used for two things"):
        load_config(None, ["kafka.alert_topic=sensors"])


def test_an_absent_broker_is_reported_with_its_address():
    address = f"{HOST}:{free_ports(1)[0]}"
    settings = [f"kafka.bootstrap_servers={address}", "kafka.client.bootstrap_timeout_ms=1000"]
    with pytest.raises(Unreachable, match=f"{address}: check .* that the broker is running"):
        clients.admin(load_config(None, settings).kafka)


def test_one_sensor_with_a_wrong_clock_does_not_move_the_event_clock():
    clock, now = EventClock(None, 0), 10**6 * SECOND
    assert clock.time(now) is None
    clock.hear(np.array([100, 101, 102, 900_000]) * SECOND, now)
    assert clock.time(now) == 101 * SECOND


def test_the_event_clock_runs_on_only_while_the_partition_is_known_to_be_quiet():
    clock, now = EventClock(None, 0), 10**6 * SECOND
    clock.hear(np.array([100 * SECOND]), now)
    assert clock.tick(60 * SECOND, now) == 100 * SECOND
    assert clock.tick(60 * SECOND, now + 500 * SECOND) is None  # an outage, or a backlog
    clock.quiet(now + 600 * SECOND)
    assert clock.tick(60 * SECOND, now + 601 * SECOND) == 700 * SECOND
