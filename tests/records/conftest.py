import pytest

from benchmarks import stream
from benchmarks.forms import NAMED
from streamdet.backtest import train_on
from streamdet.config import Config
from streamdet.records import open_file


@pytest.fixture(scope="package")
def model(tmp_path_factory):
    """For `stream.readings` with three channels."""
    path = tmp_path_factory.mktemp("training") / "readings.csv"
    stream.readings(8, range(600), channels=3).write_csv(path)
    config = Config.model_validate({"input": NAMED, "training": {"steps": 40}})
    with open_file(path, config.input) as reader:
        return train_on(reader, config, reader.layout)
