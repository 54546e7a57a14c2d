"""The short form of benchmarks/faults.py, and outages."""

import pytest

from benchmarks import faults, stream
from benchmarks.rig import Rig
from streamdet.errors import StreamdetError
from streamdet.kafka import topics


@pytest.fixture(scope="module")
def cluster(own_cluster):
    return own_cluster(settings=faults.BROKER)


@pytest.fixture
def rig(cluster, tmp_path, fleet_model):
    with Rig(cluster.servers(), tmp_path, {"model.path": fleet_model}) as rig:
        yield rig


def test_faults_lose_and_repeat_no_alert(cluster, rig):
    schedule = [
        "a worker leaves and returns",
        "kill -9 in a commit, after the alerts",
        "SIGSTOP in a commit, after the offsets",
        "kill -9 in a snapshot",
        "kill -9 of every broker",
        "SIGSTOP at any time",
        "kill -9 in recovery",
        "kill -9 just after a commit",
    ]
    with faults.Trial(cluster, rig, seed=0) as trial:
        result = trial.run(schedule)
    assert result.exact, result
    assert result.expected > 50


def test_the_same_check_fails_when_alerts_are_sent_outside_the_transaction(cluster, rig):
    with faults.Trial(cluster, rig, seed=0, transactional=False) as trial:
        result = trial.run(["kill -9 in a commit, after the alerts"])
    assert result.duplicated > 0


def test_an_idle_worker_notices_an_outage_and_exits_with_the_cause(cluster, rig, monkeypatch):
    monkeypatch.setattr(topics, "PATIENCE", 0.5)
    rig.create_input(1)
    rig.publish(stream.readings(2, range(10), channels=3))
    worker = rig.start({"kafka.give_up_after": "1s", "kafka.client.bootstrap_timeout_ms": 1500})
    rig.catch_up()
    cluster.nodes[0].kill()
    with pytest.raises(StreamdetError, match="give_up_after has passed: cannot reach Kafka at"):
        worker.fail()
