import pytest

from tests.detection.streams import batch_of, fit, waves


@pytest.fixture(scope="session")
def model():
    return fit(batch_of(waves(1000, keys=4, seed=100)), "training.steps=100")
