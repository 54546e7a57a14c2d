import pytest

from tests.detection.streams import batch_of, fit, waves, white


@pytest.fixture(scope="session")
def wave_model():
    return fit(batch_of(waves(2000, keys=4, seed=100)))


@pytest.fixture(scope="session")
def white_model():
    return fit(batch_of(white(2000, keys=4, seed=100)))
