"""A look at some rows: the first of a file, or the newest of the topic."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamdet.config import Config
from streamdet.detection.calendar import DAY
from streamdet.records import Batch, Layout
from streamdet.sources import Reader, TopicReader, open_source

ROWS = 50_000


class Preview(NamedTuple):
    reader: Reader  # closed: for its survey, counts and rejects
    batch: Batch


def preview(file: Path | None, config: Config, layout: Layout | None = None) -> Preview:
    with open_source(file, config, layout) as reader:
        if isinstance(reader, TopicReader):
            return Preview(reader, reader.newest(ROWS))
        batches = [Batch.empty(reader.layout)]
        for batch in reader:
            batches.append(batch)
            if reader.rows >= ROWS:
                break
        return Preview(reader, Batch.join(batches))


def readings_a_day(batch: Batch) -> dict[str, float]:
    """Each key's rate, by event time. Empty if the rows span no time."""
    if not len(batch) or not np.ptp(batch.time):
        return {}
    order = np.lexsort((batch.time, batch.key))
    keys, first, count = np.unique(batch.key[order], return_index=True, return_counts=True)
    span = batch.time[order[first + count - 1]] - batch.time[order[first]]
    timed = span > 0
    rates = count / np.ptp(batch.time)
    rates[timed] = (count[timed] - 1) / span[timed]
    return {batch.names[key]: rate * DAY for key, rate in zip(keys, rates.tolist(), strict=True)}
