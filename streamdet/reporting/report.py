"""A backtest as one HTML file that needs nothing else."""

import base64
import hashlib
import zlib
from collections import Counter, defaultdict
from importlib.resources import files
from typing import IO, Any

import msgspec
import numpy as np

from streamdet.detection.alerts import Alert
from streamdet.detection.verdicts import Fate, Verdicts
from streamdet.records.batch import Layout
from streamdet.reporting.report_series import MAX_FIELDS, Points, Recorder

MAX_INCIDENTS = 2000  # listed and shaded


def asset(name: str) -> str:
    """A file of streamdet/reporting/assets."""
    return (files("streamdet.reporting") / "assets" / name).read_text("utf-8")


class Report:
    """Add every Verdicts of a run, write, then close."""

    def __init__(self, title: str, layout: Layout) -> None:
        self._title, self._timed = title, layout.timed
        self._recorder = Recorder(layout)
        self._opened: list[Alert] = []
        self._ended: dict[str, Alert] = {}  # by incident
        self._rows = self._judged = 0

    def add(self, verdicts: Verdicts) -> None:
        self._recorder.add(verdicts)
        self._rows += len(verdicts.fate)
        self._judged += int((verdicts.fate == Fate.JUDGED).sum())
        for alert in verdicts.alerts:
            if alert.status == "open":
                self._opened.append(alert)
            else:
                self._ended[alert.incident] = alert

    def write(self, file: IO[bytes]) -> None:
        listed = sorted(self._opened, key=_strength, reverse=True)[:MAX_INCIDENTS]
        data = {
            "title": self._title,
            "timed": self._timed,
            "rows": self._rows,
            "judged": self._judged,
            "keyCount": len(self._recorder.keys),
            "incidentCount": len(self._opened),
            "fields": self._recorder.fields,
            "words": [list(self._recorder.words.get(name, ())) for name in self._recorder.fields],
            "keys": self._keys(),
            "incidents": [self._incident(alert) for alert in sorted(listed, key=lambda a: a.time)],
        }
        style = asset("plot.css") + asset("report.css")
        script = asset("plot.js") + asset("report.js")
        page = asset("report.html").format(
            policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}",
            style=style,
            script=script,
            data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),
        )
        file.write(page.encode())

    def close(self) -> None:
        self._recorder.close()

    def _keys(self) -> list[dict[str, Any]]:
        """The keys that came furthest past their thresholds, each with its most blamed fields."""
        recorder = self._recorder
        names, place = list(recorder.keys), {name: at for at, name in enumerate(recorder.fields)}
        incidents = Counter(alert.key for alert in self._opened)
        blame: dict[str, Any] = defaultdict(lambda: np.zeros(len(place)))
        for alert in self._opened:
            for channel in alert.channels:
                if channel.name in place:
                    blame[alert.key][place[channel.name]] += channel.share
        quiet = np.array([name not in incidents for name in names])
        keys = np.lexsort((-recorder.peak[: len(names)], quiet))[: recorder.room()[0]]
        fields = np.array([np.argsort(-blame[names[k]], kind="stable")[:MAX_FIELDS] for k in keys])
        return [
            {
                "name": names[key],
                "rows": int(recorder.rows[key]),
                "incidents": incidents[names[key]],
                "peak": float(recorder.peak[key]),
                "fields": shown.tolist(),
                **_pack(points),
            }
            for key, shown, points in zip(keys, fields, recorder.reduce(keys, fields), strict=True)
        ]

    def _incident(self, opening: Alert) -> dict[str, Any]:
        ending = self._ended.get(opening.incident)
        return {
            "key": opening.key,
            "kind": opening.kind,
            "start": opening.time,
            "end": ending.time if ending else None,
            "status": ending.status if ending else "open",
            "score": opening.score,
            "channels": opening.channels[:3],
        }


def _strength(alert: Alert) -> float:
    return alert.score / alert.threshold if alert.score and alert.threshold else 1.0


def _pack(points: Points) -> dict[str, Any]:
    """float64 times, then float32 columns, deflated. report.js unpacks them.

    Values are kept as distances from a centre, or float32 would flatten a meter's total.
    """
    ranked = np.sort(points.low, axis=0)  # NaN last
    middle = (~np.isnan(ranked)).sum(axis=0) // 2
    centres = np.nan_to_num(ranked[middle, np.arange(len(middle))])
    located = [(values - centres).T for values in (points.low, points.high, points.expected)]
    columns = np.vstack([points.readings, points.score, points.threshold, *located, points.band.T])
    raw = (points.time / 1e6).astype("<f8").tobytes() + columns.astype("<f4").tobytes()
    return {"points": len(points.time), "centres": centres.tolist(), "data": zlib.compress(raw, 1)}


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
