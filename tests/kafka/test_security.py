"""TLS, SASL and ACLs, on a broker that has them."""

import logging
import signal
import subprocess

import pytest
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
)

from benchmarks import stream
from benchmarks.rig import Rig, command, invoke
from streamdet.errors import StreamdetError

PASSWORD, KEY_PASSWORD, WRONG = "correct-horse-7f3a", "key-phrase-91bc", "wrong-horse-22d0"
LOGIN = "org.apache.kafka.common.security"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Self-signed certificates of the broker and the worker."""
    folder = tmp_path_factory.mktemp("keys")
    for name in "broker", "worker":
        request = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2 "
            f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 "
            f"-out {name}.crt -keyout {name}.key "
        )
        locked = "-nodes" if name == "broker" else f"-passout pass:{KEY_PASSWORD}"
        subprocess.run((request + locked).split(), cwd=folder, check=True, capture_output=True)
    both = (folder / "broker.key").read_text() + (folder / "broker.crt").read_text()
    (folder / "broker.pem").write_text(both)
    (folder / "password").write_text(PASSWORD + "\n")
    return folder


@pytest.fixture(scope="module")
def cluster(own_cluster, keys):
    return own_cluster(
        listeners={"MUTUAL": "SSL", "LOGIN": "SASL_SSL"},
        settings={
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keys / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": keys / "worker.crt",
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.login.plain.sasl.jaas.config": (
                f'{LOGIN}.plain.PlainLoginModule required user_worker="{PASSWORD}";'
            ),
            "listener.name.login.scram-sha-512.sasl.jaas.config": (
                f"{LOGIN}.scram.ScramLoginModule required;"
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",  # the plain listener, which sets the tests up
        },
        format_options=[f"--add-scram=SCRAM-SHA-512=[name=worker,password={PASSWORD}]"],
    )


@pytest.fixture
def rig(cluster, tmp_path, fleet_model, monkeypatch):
    monkeypatch.setenv("KAFKA_SECRET", PASSWORD)
    with Rig(cluster.servers(), tmp_path, {"model.path": fleet_model}) as rig:
        rig.create_input(1)
        rig.publish(stream.readings(8, range(300), channels=3, fault_every=150))
        yield rig


@pytest.fixture
def login(cluster, keys):
    def login(way, **changes):
        client = {"ssl_cafile": keys / "broker.crt", "bootstrap_timeout_ms": 30_000}
        if way == "MUTUAL":
            client |= {"security_protocol": "SSL", "ssl_password": KEY_PASSWORD}
            client |= {"ssl_certfile": keys / "worker.crt", "ssl_keyfile": keys / "worker.key"}
        else:
            secret = f"${{file:{keys / 'password'}}}" if way == "PLAIN" else "${KAFKA_SECRET}"
            client |= {"security_protocol": "SASL_SSL", "sasl_mechanism": way}
            client |= {"sasl_plain_username": "worker", "sasl_plain_password": secret}
        client = {name: value for name, value in (client | changes).items() if value}
        servers = cluster.servers("MUTUAL" if way == "MUTUAL" else "LOGIN")
        return {"kafka.bootstrap_servers": servers, "kafka.client": client}

    return login


def allow(rig, but=None):
    """The ACLs that docs/security.md lists."""
    kafka, prefix = rig.kafka, f"{rig.name}."
    needed = {
        "input": ("TOPIC", kafka.input_topic, "READ"),
        "alerts": ("TOPIC", kafka.alert_topic, "CREATE WRITE"),
        "own": ("TOPIC", prefix, "CREATE READ WRITE DELETE ALTER"),
        "group": ("GROUP", kafka.group, "READ DELETE"),
        "transactions": ("TRANSACTIONAL_ID", prefix, "WRITE"),
    }
    acls = [
        ACL(
            "User:worker",
            "*",
            ACLOperation[operation],
            ACLPermissionType.ALLOW,
            ResourcePattern(
                ResourceType[kind],
                name,
                ACLResourcePatternType["PREFIXED" if name == prefix else "LITERAL"],
            ),
        )
        for what, (kind, name, operations) in needed.items()
        for operation in operations.split()
        if but != f"{what} {operation}"
    ]
    assert not rig.admin.create_acls(acls)["failed"]


def test_a_worker_runs_over_tls_and_scram_and_no_output_holds_its_secret(rig, login):
    allow(rig)
    process = rig.spawn(login("SCRAM-SHA-512", sasl_plain_password=PASSWORD))
    rig.catch_up()
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0
    assert rig.alerts()
    kafka = rig.kafka
    written = [rig.log.read_bytes()] + [
        (record.key or b"") + record.value
        for topic in (kafka.alert_topic, kafka.state_topic, kafka.model_topic)
        for record in rig.records(topic)
    ]
    assert not any(PASSWORD.encode() in output for output in written)

    refused = command("run", rig.settings | login("SCRAM-SHA-512", sasl_plain_password=WRONG))
    done = subprocess.run(refused, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "refused the user name or password" in done.stderr
    assert WRONG not in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("way", ["MUTUAL", "PLAIN", "SCRAM-SHA-512"])
def test_each_way_of_logging_in_can_run_and_reset(rig, login, way, caplog):
    caplog.set_level(logging.DEBUG)
    allow(rig)
    worker = rig.start(login(way))
    rig.catch_up()
    worker.stop()
    assert rig.alerts()
    invoke("reset", rig.settings | login(way), "--yes")
    assert rig.committed() == {}
    assert PASSWORD not in caplog.text
    assert KEY_PASSWORD not in caplog.text


@pytest.mark.parametrize(
    ("way", "changes", "message"),
    [
        ("PLAIN", {"sasl_plain_password": WRONG}, "^Kafka refused the user name or password"),
        ("SCRAM-SHA-256", {}, "^the broker does not offer this"),
        ("PLAIN", {"ssl_cafile": None}, "certificate is not trusted"),
        ("MUTUAL", {"ssl_certfile": None}, "may want a valid ssl_certfile"),
        ("MUTUAL", {"ssl_password": WRONG}, "cannot use ssl_certfile, ssl_keyfile or ssl_password"),
    ],
)
def test_bad_credentials_are_refused_with_the_cause(rig, login, way, changes, message):
    with pytest.raises(StreamdetError, match=message) as caught:
        rig.start(login(way, bootstrap_timeout_ms=3000, **changes)).fail()
    assert WRONG not in str(caught.value)


def test_a_certificate_for_another_host_name_is_refused(rig, login):
    settings = login("PLAIN", bootstrap_timeout_ms=3000)
    address = settings["kafka.bootstrap_servers"].replace("127.0.0.1", "localhost")
    with pytest.raises(StreamdetError, match="certificate is not trusted"):
        rig.start(settings | {"kafka.bootstrap_servers": address}).fail()


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        ("input READ", r"topic \w+-in: Describe"),
        ("alerts WRITE", r"topic \w+-alerts: (Describe|Write)"),
        ("own CREATE", r"topic \w+\.dead-letters: Create"),
        ("own READ", r"topic \w+\.models: Read"),
        ("own WRITE", r"topic \w+\.models: Write"),
        ("own DELETE", r"topic \w+\.state: Delete"),
        ("group READ", r"group \w+: Read"),
        ("transactions WRITE", r"transactional ids that start `\w+\.`: Write"),
    ],
)
def test_a_missing_acl_is_named(rig, login, missing, message):
    allow(rig, but=missing)
    with pytest.raises(StreamdetError, match=f"an ACL is missing for {message}"):
        rig.start(login("PLAIN")).fail()
