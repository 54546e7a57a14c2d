"""river's ADWIN on the misfit of one block after another."""

import math
from statistics import fmean
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from river.drift import ADWIN

FEWEST, MOST = 16, 256  # blocks that an estimate needs, and that the reference is taken from
STALE = 1.5  # times the reference loss


class Drift:
    """Stale means that ADWIN found a change, and that the loss since is well above the first."""

    def __init__(self) -> None:
        self.ratio = 1.0  # of the recent loss to the reference
        self._unread: list[float] = []
        self._adwin: ADWIN | None = None
        self._reference = 0.0
        self._changed = False

    @property
    def stale(self) -> bool:
        return self._changed and self.ratio > STALE

    def update(self, misfit: float) -> None:
        unread = self._unread
        unread.append(misfit)
        if self._adwin is None:
            # river takes seconds to import, which a short run with no rise in sight is spared.
            rise = fmean(unread[-FEWEST:]) - fmean(unread[:FEWEST])
            if rise < math.log(STALE) / 2 and len(unread) < 4 * MOST:
                return
            from river.drift import ADWIN

            self._adwin = ADWIN(clock=4)
        for value in unread:
            self._watch(self._adwin, value)
        unread.clear()

    def _watch(self, adwin: "ADWIN", misfit: float) -> None:
        adwin.update(misfit)  # after a change, it starts with an empty window
        if adwin.drift_detected:
            self._changed = True
        elif not self._changed and adwin.width <= MOST:
            self._reference = adwin.estimation
        elif adwin.width >= FEWEST:
            self.ratio = math.exp(adwin.estimation - self._reference)
