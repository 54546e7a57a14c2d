"""The rows that a command works on: those of a file, or of a stretch of the input topic."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import TypeAdapter

from streamdet.config import Config
from streamdet.config.base import Duration
from streamdet.config.input import InputConfig
from streamdet.errors import InputError
from streamdet.records import (
    Batch,
    Counts,
    FailureWatch,
    FileReader,
    Layout,
    Reject,
    Survey,
    open_file,
)
from streamdet.records.decoded import KEPT_REJECTS

if TYPE_CHECKING:
    from streamdet.kafka.history import History, Merged


class TopicReader:
    """Reads like a FileReader, with no group and no commits. Rows count from 0."""

    def __init__(
        self,
        history: "History",
        settings: InputConfig,
        layout: Layout | None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> None:
        self.name = f"topic {history.topic.name}"
        self.rows = 0
        self.counts = Counts()
        self.rejects: list[Reject] = []  # the first few; `position` counts records from 1
        self.fraction: float | None = 0.0
        self._history = history
        self._start = history.at(since) if since else history.beginnings
        self._stop = history.at(until) if until else history.ends
        self._total = sum(max(self._stop[n] - self._start[n], 0) for n in self._stop)
        if not self._total:
            within = " with Kafka timestamps in that range" if since or until else ""
            raise InputError(f"{self.name} holds no records{within}")
        self.survey = Survey.of_topic(layout, settings) if layout else history.survey()
        self.layout = self.survey.layout
        self._decoder = history.decoder(self.layout)

    def __iter__(self) -> Iterator[Batch]:
        return filter(len, map(self._decode, self._history.merged(self._start, self._stop)))

    def newest(self, count: int) -> Batch:
        """The rows of the topic's last records."""
        return self._decode(self._history.newest(count))

    def _decode(self, merged: "Merged") -> Batch:
        from streamdet.kafka.history import decode

        decoded = decode(self._decoder, merged.records)
        for at, offset, reason in decoded.rejects[: KEPT_REJECTS - len(self.rejects)]:
            place = f"partition {merged.partition[at]}, offset {merged.offset[at]}"
            self.rejects.append(Reject(self.counts.records + at + 1, offset, f"{reason} ({place})"))
        self.counts += decoded.counts
        self.fraction = self.counts.records / self._total
        if self.counts.rejected * 2 > self.counts.records:
            FailureWatch().add(decoded)
        batch = decoded.batch
        gaps = np.searchsorted([reject.offset for reject in decoded.rejects], batch.offset)
        rows = self.rows + np.arange(len(batch)) + gaps
        self.rows += len(batch) + len(decoded.rejects)
        return replace(batch, offset=rows)


Reader = FileReader | TopicReader


@contextmanager
def open_source(
    file: Path | None,
    config: Config,
    layout: Layout | None = None,
    since: str | None = None,
    until: str | None = None,
) -> Iterator[Reader]:
    """With no file, the input topic. With a model, pass its layout."""
    if file:
        if since or until:
            raise InputError("--since and --until choose a stretch of the topic, not of a file")
        with open_file(file, config.input, layout) as reader:
            yield reader
    else:
        from streamdet.kafka.failures import explained
        from streamdet.kafka.history import History

        start, stop = _moment("--since", since), _moment("--until", until)
        with explained(config.kafka), History(config) as history:
            yield TopicReader(history, config.input, layout, start, stop)


def _moment(option: str, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        if re.match(r"\d{4}-", text):
            return datetime.fromisoformat(text)
        age: timedelta = TypeAdapter(Duration).validate_python(text)
        return datetime.now(UTC) - age
    except ValueError:
        raise InputError(
            f"{option}: expected a time such as 2027-01-02T10:00, or an age such as 12h or 7d"
        ) from None
