"""The latest verdicts, kept as they came within a fixed memory, and sorted out only on request."""

import threading
from collections import deque
from typing import Any

import numpy as np

from streamdet.detection.verdicts import Fate, Verdicts
from streamdet.records.batch import Batch, Layout
from streamdet.reporting.report_series import BAND, MAX_FIELDS

MEMORY = 32 << 20  # bytes
MOST_POINTS = 2000  # in one answer
_OVERHEAD, _A_NAME, _A_ROW = 2500, 80, 32  # bytes beside the readings and the names' letters


class Recent:
    def __init__(self) -> None:
        self._kept: deque[tuple[int, int, Verdicts]] = deque()  # number, size, verdicts
        self._count = self._size = 0
        self._lock = threading.Lock()

    def add(self, verdicts: Verdicts) -> None:
        rows = verdicts.rows
        if not len(rows):
            return
        size = _OVERHEAD + len(rows) * _A_ROW + 5 * rows.readings.nbytes // 2 + rows.static.nbytes
        size += (len(rows.names) + len(rows.words)) * (_A_NAME + len(rows.names[0]))
        with self._lock:
            self._count, self._size = self._count + 1, self._size + size
            self._kept.append((self._count, size, verdicts))
            while self._size > MEMORY and len(self._kept) > 1:
                self._size -= self._kept.popleft()[1]

    def series(self, key: str, after: int, layout: Layout) -> dict[str, Any]:
        """A key's points as columns. Give the answer's `next` as `after` to get only newer ones."""
        with self._lock:
            kept, count = list(self._kept), self._count
        parts, points = [Verdicts.unjudged(Batch.empty(layout), Fate.JUDGED)], 0
        for number, _, verdicts in reversed(kept):
            if number <= after <= count or points >= MOST_POINTS:
                break
            if key in verdicts.rows.names:
                parts.append(_of_key(verdicts, key))
                points += len(parts[-1].fate)
        whole = Verdicts.join(parts[::-1])
        rows, last = whole.rows, slice(-MOST_POINTS, None)
        values = np.hstack([rows.readings, rows.static])[last]
        channels = []
        for at, name in enumerate((layout.channels + layout.static)[:MAX_FIELDS]):
            channel: dict[str, Any] = {"name": name, "value": values[:, at].tolist()}
            if name in layout.categorical:
                channel |= {"value": [*map(rows.words.get, channel["value"])], "worded": True}
            elif at < len(layout.channels):
                channel["expected"] = whole.expected[last, at].tolist()
                channel["band"] = (BAND * whole.spread[last, at].astype(np.float64)).tolist()
            channels.append(channel)
        return {
            "next": count,
            "time": (rows.time[last] / 1e6).tolist(),
            "timed": layout.timed,
            "score": whole.score[last].tolist(),
            "threshold": whole.threshold[last].tolist(),
            "anomalous": whole.anomalous[last].tolist(),
            "channels": channels,
        }


def _of_key(verdicts: Verdicts, key: str) -> Verdicts:
    rows, fate = verdicts.rows, verdicts.fate
    shown = (fate != Fate.LATE) & (fate != Fate.MERGED)
    own = np.flatnonzero((rows.key == rows.names.index(key)) & shown)
    columns = {name: a[own] for name, a in vars(verdicts).items() if isinstance(a, np.ndarray)}
    return Verdicts(rows[own], **columns, alerts=[])
