"""When to retrain, and on what. The daemon and the backtest both follow it.

It watches until the model is stale and `retraining.wait` is over, then collects for a contest.
"""

from collections.abc import Iterator

import numpy as np

from streamdet.config import Config
from streamdet.config.base import nanoseconds
from streamdet.detection.verdicts import Verdicts
from streamdet.models.model import Model
from streamdet.retraining.blocks import Block, Blocks
from streamdet.retraining.drift import Drift
from streamdet.retraining.misfit import Misfit

FEWEST_BLOCKS, BLOCKS_A_KEY = 32, 4  # to retrain on
AT_ONCE = 64  # blocks


def retrains(config: Config, model: Model) -> bool:
    """Only the networks that read channels are ever retrained."""
    pinned = config.model.path or config.retraining.pin
    return config.retraining.enabled and not pinned and bool(model.layout.channels)


class Monitor:
    """Watches one model until a contest is due. What follows needs a new Monitor."""

    def __init__(self, model: Model, last_attempt: int | None = None) -> None:
        """`last_attempt` is the event time of the last contest, in ns."""
        self.model, self.last_attempt, self.drift = model, last_attempt, Drift()
        self.collected: list[Block] = []  # since the model was found stale
        self._misfit = Misfit(model)
        self._blocks = Blocks(self._misfit.block_length)

    def add(self, verdicts: Verdicts) -> None:
        """Cheap, and safe in any thread."""
        self._blocks.add(verdicts)

    def review(self, config: Config) -> bool:
        """Look at what was added, and say whether `collected` is ready for a contest."""
        blocks = self._blocks.cut()
        misfits = self._misfits(blocks)
        for block in blocks:
            if self.collected or (self.drift.stale and self._waited(block, config)):
                self.collected.append(block)
                if len(self.collected) >= max(FEWEST_BLOCKS, BLOCKS_A_KEY * self._blocks.keys):
                    times = sorted(int(each.time[-1]) for each in self.collected)
                    self.last_attempt = times[len(times) // 2]  # one wrong clock cannot move it
                    return True
            else:
                self.drift.update(next(misfits))
        return False

    def _misfits(self, blocks: list[Block]) -> Iterator[float]:
        for start in range(0, len(blocks), AT_ONCE):
            some = blocks[start : start + AT_ONCE]
            z = np.concatenate([self._misfit.standardise(block.readings[None]) for block in some])
            yield from self._misfit(z).tolist()

    def _waited(self, block: Block, config: Config) -> bool:
        last, wait = self.last_attempt, nanoseconds(config.retraining.wait)
        return last is None or int(block.time[-1]) - last >= wait
