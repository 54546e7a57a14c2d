"""Chooses the rows of a topic that train a model."""

from typing import NamedTuple

import numpy as np

from streamdet.config import Config
from streamdet.detection.sample import Sample, leading_rows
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
    """The first rows, as `detect` takes them from a file; all there are, if that is not enough."""
    decoder, probe = history.decoder(layout), Sample(config, layout)
    batches, partitions, offsets = [Batch.empty(layout)], [np.empty(0, int)], [np.empty(0, int)]
    rows = enough_at = full_at = 0
    for merged in history.merged(history.beginnings, history.ends):
        batch = decode(decoder, merged.records).batch
        batches.append(batch)
        partitions.append(merged.partition)
        offsets.append(merged.offset)
        while probe.rows < rows + len(batch) and not full_at:
            probe.add(batch[probe.rows - rows :][: max(50, probe.rows // 50)])
            enough_at = enough_at or probe.enough * probe.rows
            full_at = probe.full * probe.rows
        rows += len(batch)
        if full_at and rows >= 2 * full_at:
            count = full_at
            break
    else:
        count = max(leading_rows(config, layout, batches), enough_at or rows)
    sample, chosen = Sample(config, layout), Batch.join(batches)[:count]
    sample.add(chosen)
    records = slice(int(chosen.offset[-1]) + 1 if len(chosen) else 0)
    numbers, after = np.concatenate(partitions)[records], np.concatenate(offsets)[records] + 1
    return Chosen(sample, dict(zip(numbers.tolist(), after.tolist(), strict=True)))
