"""A real broker: the one that STREAMDET_TEST_BROKER names, or else one started for the session."""

import os
from contextlib import ExitStack

import pytest

from benchmarks import stream
from benchmarks.rig import Rig, train_model
from docker.broker import Cluster, missing_tools
from streamdet.kafka import committer


def require_java():
    if missing := missing_tools():
        reason = (
            f"Kafka tests did not run: {' and '.join(missing)} not found. Install Java 17 and "
            "Maven, or name a broker in STREAMDET_TEST_BROKER (which serves most of them)"
        )
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def servers():
    if named := os.environ.get("STREAMDET_TEST_BROKER"):
        yield named
    else:
        require_java()
        with Cluster() as cluster:
            yield cluster.servers()


@pytest.fixture(scope="module")
def own_cluster():
    """Starts clusters for tests that restart or reconfigure theirs."""
    require_java()
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Cluster(**options))


@pytest.fixture
def rig(servers, tmp_path, monkeypatch):
    monkeypatch.setattr(committer, "QUIET_COMMIT", 0.1)
    with Rig(servers, tmp_path) as rig:
        yield rig


@pytest.fixture(scope="session")
def fleet_model(tmp_path_factory):
    """A model file for `stream.readings` with three channels."""
    frame = stream.readings(8, range(600), channels=3)
    return train_model(frame, tmp_path_factory.mktemp("model"), **{"training.steps": 40})
