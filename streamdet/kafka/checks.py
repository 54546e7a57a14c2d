"""Two mistakes about the input topic that no single record shows."""

import logging
from collections.abc import Iterable, Mapping

import numpy as np

from streamdet.errors import InputError
from streamdet.kafka.history import History, decode
from streamdet.records import Counts, FailureWatch, Layout
from streamdet.records.decoded import quote

FEWEST = 20  # fewer unreadable records than this never stop the daemon

log = logging.getLogger(__name__)


class _NewestRecords(FailureWatch):
    WINDOW = 1000


def check_newest(history: History, layout: Layout) -> None:
    """Raise InputError if nearly all of the topic's newest records are unreadable.

    Judging the newest, and not those at hand, lets a worker past a burst that has ended.
    """
    newest = history.newest(_NewestRecords.WINDOW)
    decoded, watch = decode(history.decoder(layout), newest.records), _NewestRecords()
    try:
        if len(decoded.rejects) >= FEWEST:
            watch.add(decoded)
            watch.finish()
    except InputError as error:
        raise InputError(
            f"topic `{history.topic.name}`: {error}. Correct the `input` settings or the "
            "producers; what was not committed is read again at the next start"
        ) from None
    batch = decoded.batch
    partition = newest.partition[np.searchsorted(newest.records.offsets, batch.offset)]
    keys = {
        number: [batch.names[key] for key in np.unique(batch.key[partition == number])]
        for number in history.ends
    }
    warn_if_spread(keys)


class Suspicion:
    """Says when `check_newest` is worth its cost."""

    def __init__(self) -> None:
        self._unreadable = 0

    def raised_by(self, counts: Counts) -> bool:
        if counts.rejected < FailureWatch.SHARE * (counts.records - counts.tombstones):
            self._unreadable = 0
        else:
            self._unreadable += counts.rejected
        if self._unreadable < FEWEST:
            return False
        self._unreadable = 0
        return True


def warn_if_spread(keys: Mapping[int, Iterable[str]]) -> int:
    """Explain the keys that are in more than one partition, and count them."""
    home: dict[str, int] = {}
    spread = {
        key: (home[key], number)
        for number, names in keys.items()
        for key in names
        if home.setdefault(key, number) != number
    }
    if spread:
        key, partitions = next(iter(spread.items()))
        log.warning(
            "%d sensors are spread across partitions, such as %s in %d and %d. Each partition sees "
            "only part of their readings, so alerts are less reliable and may come twice. Have the "
            "producers use the sensor's name as the record's key, or use one partition",
            len(spread),
            quote(key),
            *partitions,
        )
    return len(spread)
