"""A contest in a process of its own, so that torch takes none of the daemon's time or memory."""

import os
import subprocess
import sys
from collections.abc import Sequence

import msgspec
import numpy as np

from streamdet.config import Config
from streamdet.errors import StreamdetError
from streamdet.models.model import Model
from streamdet.retraining.blocks import Block
from streamdet.retraining.contest import Outcome, contest
from streamdet.storage import Format

NICENESS = 10


class _Task(msgspec.Struct):
    settings: str
    keys: list[str]  # of each block


_TASK = Format("streamdet retraining task", 1, _Task)
_OUTCOME = Format("streamdet retraining outcome", 1, float)


class ContestProcess:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._killed = False

    def run(self, model: Model, blocks: Sequence[Block], config: Config) -> Outcome:
        """Blocks until the process ends."""
        keys, times, readings = zip(*blocks, strict=True)
        task = _Task(config.model_dump_json(include={"model", "training"}), [*keys])
        arrays = {"model": _array(model), "time": np.stack(times), "readings": np.stack(readings)}
        process = self._start()
        output, errors = process.communicate(_TASK.pack(task, arrays))
        if status := process.returncode:
            cause = errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise StreamdetError(f"the training process ended with status {status}. {cause}")
        ratio, arrays = _OUTCOME.unpack(output)
        return Outcome(Model.from_bytes(arrays["model"].tobytes()), ratio)

    def kill(self) -> None:
        """From any thread, at any time."""
        self._killed = True
        if self._process:
            self._process.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
            )
        except OSError as error:
            raise StreamdetError(f"the training process did not start: {error}") from None
        if self._killed:
            self._process.kill()
        return self._process


def _array(model: Model) -> np.ndarray:
    return np.frombuffer(model.to_bytes(), np.uint8)


def _main() -> None:
    os.nice(NICENESS)
    task, arrays = _TASK.unpack(sys.stdin.buffer.read())
    blocks = [*map(Block, task.keys, arrays["time"], arrays["readings"])]
    model = Model.from_bytes(arrays["model"].tobytes())
    outcome = contest(model, blocks, Config.model_validate_json(task.settings))
    sys.stdout.buffer.write(_OUTCOME.pack(outcome.ratio, {"model": _array(outcome.challenger)}))


if __name__ == "__main__":
    _main()
