"""Every key's readings and scores, reduced to a bounded number of points that keep the extremes."""

import tempfile
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdet.detection.verdicts import Fate, Verdicts
from streamdet.records.batch import Layout

BAND = 3.0  # the normal range reaches this many spreads to each side of the expected value

MAX_VALUES = 3_000_000  # numbers in one report
MAX_KEYS, MAX_FIELDS, MAX_WORDS = 2000, 24, 40  # plotted; plotted for a key; named for a field
FEWEST_POINTS, MOST_POINTS = 24, 40_000  # of one key, besides those around alerts
BEFORE, AFTER = 60, 100  # readings around an alert that are kept one by one

Integers = NDArray[np.int64]
Doubles = NDArray[np.float64]


class Points(NamedTuple):
    """One key's. A point stands for one reading, or for several in a row."""

    time: Integers  # [points] ns: of the first reading
    readings: Integers  # [points]
    score: Doubles  # [points] the highest
    threshold: Doubles  # [points] below `score` only if some reading passed its own
    low: Doubles  # [points, fields]
    high: Doubles
    expected: Doubles  # [points, fields] the middle of the normal range
    band: Doubles  # [points, fields] half its width


class Recorder:
    """Rows wait on disk, because how much detail a key deserves is known only at the end."""

    def __init__(self, layout: Layout) -> None:
        self.fields = layout.channels or layout.static
        self.keys: dict[str, int] = {}
        self.rows = np.zeros(0, np.int64)  # [keys or more]
        self.peak = np.zeros(0)  # [keys or more] the highest score, in thresholds
        self.words: dict[str, dict[str, int]] = {
            name: {} for name in self.fields if name in layout.categorical
        }
        self._onsets: list[tuple[float, int, int]] = []  # score in thresholds, key, reading
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115  (`close` closes it)
        self._chunks = 0

    def add(self, verdicts: Verdicts) -> None:
        batch = verdicts.rows
        rows = np.flatnonzero(np.isin(verdicts.fate, (Fate.JUDGED, Fate.WARMING_UP, Fate.OFF)))
        if not len(rows):
            return
        rows = rows[np.lexsort((batch.time[rows], batch.key[rows]))]
        used, starts, counts = np.unique(batch.key[rows], return_index=True, return_counts=True)
        keys = np.array([self.keys.setdefault(batch.names[k], len(self.keys)) for k in used])
        if len(self.keys) > len(self.rows):
            more = 0, len(self.keys)
            self.rows, self.peak = np.pad(self.rows, more), np.pad(self.peak, more)
        key = keys.repeat(counts)
        reading = np.arange(len(rows)) + (self.rows[keys] - starts).repeat(counts)
        score = verdicts.score[rows]
        ratio = score / verdicts.threshold[rows]
        self.rows[keys] += counts
        self.peak[keys] = np.fmax(self.peak[keys], np.fmax.reduceat(ratio, starts))
        opened = verdicts.opened[rows]
        self._onsets += zip(*(a[opened].tolist() for a in (ratio, key, reading)), strict=True)

        values, expected = batch.readings[rows], verdicts.expected[rows]
        spread = verdicts.spread[rows]
        if not values.shape[1]:
            values = batch.static[rows]
            expected, spread = np.full((2, *values.shape), np.nan)
        for name, known in self.words.items():
            at = self.fields.index(name)
            values[:, at] = _number_words(values[:, at], batch.words, known)
            expected[:, at] = _number_words(expected[:, at], batch.words, known)
            spread[:, at] = 0
        for array in (key, reading, batch.time[rows], score, ratio, values, expected, spread):
            np.save(self._spool, array)
        self._chunks += 1

    def close(self) -> None:
        self._spool.close()

    def room(self) -> tuple[int, int]:
        """How many keys and how many points fit."""
        points = MAX_VALUES // (4 * min(len(self.fields), MAX_FIELDS) + 5)
        return min(points // (2 * FEWEST_POINTS), MAX_KEYS), points

    def reduce(self, keys: Integers, fields: Integers) -> Iterator[Points]:
        """The points of some keys. `fields` is [keys, some]: the fields to plot for each."""
        if not len(keys):
            return
        place = np.full(len(self.keys), -1)
        place[keys] = np.arange(len(keys))
        edges = self._edges(keys)
        # The chosen keys' readings, end to end, have one numbering, and so have their points.
        first_reading = np.cumsum([0, *self.rows[keys]])
        starts = np.concatenate([e + n for e, n in zip(edges, first_reading, strict=False)])
        time = np.full(len(starts), np.iinfo(np.int64).max)
        highest = np.full((2 + 4 * fields.shape[1], len(starts)), np.nan)
        self._spool.seek(0)
        for _ in range(self._chunks):
            key, *chunk = (np.load(self._spool) for _ in range(8))
            rows = np.flatnonzero(place[key] >= 0)
            if not len(rows):
                continue
            which = place[key[rows]]
            reading, times, score, ratio = (column[rows] for column in chunk[:4])
            values, expected, spread = (
                matrix[rows, fields[which].T].clip(-1e37, 1e37) for matrix in chunk[4:]
            )
            reach = BAND * spread.astype(np.float64)
            columns = np.vstack([score, ratio, -values, values, reach - expected, reach + expected])
            point = np.searchsorted(starts, first_reading[which] + reading, "right") - 1
            runs = np.flatnonzero(np.diff(point, prepend=-1))
            point = point[runs]
            time[point] = np.minimum(time[point], times[runs])
            highest[:, point] = np.fmax(highest[:, point], np.fmax.reduceat(columns, runs, axis=1))
        readings = np.diff(starts, append=first_reading[-1])
        for own in np.split(np.arange(len(starts)), np.cumsum([*map(len, edges)])[:-1]):
            own = own[np.argsort(time[own], kind="stable")]  # a key's clock may have been set back
            yield _points(time[own], readings[own], highest[:, own])

    def _edges(self, keys: Integers) -> list[Integers]:
        """For each key, the readings at which its points begin."""
        rows, (_, points) = self.rows[keys], self.room()
        near: dict[int, list[Integers]] = {key: [] for key in keys.tolist()}
        onsets = sorted((onset for onset in self._onsets if onset[1] in near), reverse=True)
        detailed = onsets[: points // 3 // (BEFORE + AFTER)]
        for _, key, reading in detailed:
            near[key].append(np.arange(reading - BEFORE, reading + AFTER))
        spare = points - len(detailed) * (BEFORE + AFTER) - len(keys) * FEWEST_POINTS
        weight = rows * np.where(self.peak[keys] > 1, 12.0, 1.0)
        share = FEWEST_POINTS + spare * weight / weight.sum() if rows.sum() > points else rows
        steps = np.ceil(rows / np.minimum(share, MOST_POINTS)).astype(np.int64)
        return [
            np.unique(np.concatenate([np.arange(0, count, step), *near[key]]).clip(0, count - 1))
            for key, count, step in zip(keys.tolist(), rows.tolist(), steps.tolist(), strict=True)
        ]


def _points(time: Integers, readings: Integers, highest: Doubles) -> Points:
    score, ratio = highest[:2]
    lowest, high, under, over = (part.T for part in np.split(highest[2:], 4))
    threshold = score / np.where(ratio > 0, ratio, np.nan)
    expected, band = (over - under) / 2, (over + under) / 2
    return Points(time, readings, score, threshold, -lowest, high, expected, band)


def _number_words(codes: Doubles, words: Mapping[float, str], known: dict[str, int]) -> Doubles:
    """Words take numbers as they appear. The last number stands for all that come after."""
    distinct, index = np.unique(codes, return_inverse=True)
    numbers = np.full(len(distinct), np.nan)
    for at, code in enumerate(distinct.tolist()):
        if (word := words.get(code)) is not None:
            fits = word in known or len(known) < MAX_WORDS
            numbers[at] = known.setdefault(word if fits else "(others)", len(known))
    return numbers[index]
