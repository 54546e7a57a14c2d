"""Chooses the rows of a topic that train a model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamdet.backtest import leading_sample
from streamdet.config import Config
from streamdet.detection.sample import Sample
from streamdet.errors import InputError
from streamdet.kafka.history import History, decode
from streamdet.kafka.reader import Offsets
from streamdet.records import Batch, Layout

STRETCHES = 4
SHORTEST_STRETCH = 50_000  # records
BUDGET = 2_000_000  # records after the first stretch; but the last stretch is always read


class Chosen(NamedTuple):
    sample: Sample
    until: Offsets  # no row from these offsets on is in the sample


def sample_history(config: Config) -> Sample:
    """What `streamdet train` learns from when it has no file."""
    with History(config) as history:
        layout = history.layout()
        if config.training.rows == "auto":
            sample = stretches(config, layout, history, history.ends).sample
        else:
            sample = leading(config, layout, history).sample
    if not sample.enough:
        raise InputError(
            f"topic `{history.topic.name}` holds {sample.rows:,} readable rows, "
            f"which is {sample.progress:.0%} of what training needs"
        )
    return sample


def stretches(config: Config, layout: Layout, history: History, stop: Offsets) -> Chosen:
    """Contiguous stretches of all partitions, evenly spaced from the beginning to `stop`.

    The first runs until the sample is full, and so sets the length of the others.
    """
    sample, decoder = Sample(config, layout), history.decoder(layout)
    reached = dict(history.beginnings)
    for merged in history.merged(history.beginnings, stop):
        sample.add(decode(decoder, merged.records).batch)
        reached.update(zip(merged.partition.tolist(), (merged.offset + 1).tolist(), strict=True))
        if merged.records.end >= SHORTEST_STRETCH and sample.full:
            break
    length = sum(reached[number] - history.beginnings[number] for number in stop)
    left = {number: max(stop[number] - reached[number], 0) for number in stop}
    count = min(max(BUDGET // max(length, 1), 1), STRETCHES - 1)
    share = min(length / max(sum(left.values()), 1), 1 / count)

    def offsets(fraction: float) -> Offsets:
        return {number: reached[number] + round(left[number] * fraction) for number in stop}

    for end in np.arange(1, count + 1) / count:
        for merged in history.merged(offsets(end - share), offsets(end)):
            sample.add(decode(decoder, merged.records).batch)
    return Chosen(sample, stop)


def leading(config: Config, layout: Layout, history: History) -> Chosen:
    """The rows that `detect` would take from a file; all there are, if those are not enough."""
    decoder, read = history.decoder(layout), []

    def batches() -> Iterator[Batch]:
        for merged in history.merged(history.beginnings, history.ends):
            batch = decode(decoder, merged.records).batch
            read.append((batch, merged.partition, merged.offset))
            yield batch

    sample = leading_sample(batches(), config, layout)
    if not sample.enough:
        sample = Sample(config, layout)
        for batch, *_ in read:
            sample.add(batch)
    if not sample.rows:
        return Chosen(sample, {})
    decoded, *places = zip(*read, strict=True)
    partitions, offsets = map(np.concatenate, places)
    used = slice(np.concatenate([batch.offset for batch in decoded])[sample.rows - 1] + 1)
    until = zip(partitions[used].tolist(), (offsets[used] + 1).tolist(), strict=True)
    return Chosen(sample, dict(until))
