import subprocess
import sys

import pytest
import torch

from streamdet.errors import ConfigError
from streamdet.models.device import resolve_device


def test_auto_takes_the_gpu_if_there_is_one():
    assert resolve_device("auto") == ("cuda" if torch.cuda.is_available() else "cpu")
    assert resolve_device("cpu") == "cpu"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_asking_for_a_missing_gpu_names_the_setting():
    with pytest.raises(ConfigError, match=r"model\.device is cuda, but"):
        resolve_device("cuda")


def test_a_machine_without_a_driver_scores_without_importing_torch():
    script = """
import sys
from streamdet.models import device, executors
device._DRIVER = "libmissing.so"
assert device.resolve_device("auto") == "cpu" and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
