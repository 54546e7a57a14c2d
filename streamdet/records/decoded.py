"""What goes into a reader and what comes out, and when to give up on an input."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from streamdet.errors import InputError
from streamdet.records.batch import Batch

Record = tuple[bytes | None, bytes | None, int, int]
"""Key, value, timestamp in ms, offset."""


KEPT_REJECTS = 10  # that a reader keeps, to show


class Malformed(Exception):
    """One record cannot be read. The message is the reason."""


class Reject(NamedTuple):
    position: int  # among the records decoded together; from a FileReader, the line or row from 1
    offset: int
    reason: str


@dataclass(frozen=True)
class Counts:
    records: int = 0
    rejected: int = 0
    tombstones: int = 0
    masked: int = 0  # values that were null, absent, NaN or infinite

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.records + other.records,
            self.rejected + other.rejected,
            self.tombstones + other.tombstones,
            self.masked + other.masked,
        )


@dataclass(frozen=True)
class Decoded:
    """Each record is a tombstone, one reject, or one or more rows of the batch."""

    batch: Batch
    rejects: list[Reject]
    counts: Counts


def quote(value: object) -> str:
    """A user's text, short and safe to show on a terminal."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def commonest(reasons: Iterable[str]) -> str:
    """An example of the most frequent kind of reason. A kind is what precedes the colon."""
    reasons = list(reasons)
    kind = Counter(reason.partition(":")[0] for reason in reasons).most_common(1)[0][0]
    return next(reason for reason in reasons if reason.partition(":")[0] == kind)


class FailureWatch:
    """Raises InputError when nearly every record fails, as with a wrong field name."""

    WINDOW = 100
    SHARE = 0.95

    def __init__(self) -> None:
        self._recent: deque[str | None] = deque(maxlen=self.WINDOW)  # None: the record was read

    def add(self, decoded: Decoded) -> None:
        """Judge the newest records, so a burst of bad ones that good ones follow is let through."""
        outcomes: dict[int, str | None] = dict.fromkeys(decoded.batch.offset.tolist())
        outcomes.update((reject.offset, reject.reason) for reject in decoded.rejects)
        self._recent.extend(outcomes[offset] for offset in sorted(outcomes)[-self.WINDOW :])
        if decoded.rejects and len(self._recent) == self.WINDOW:
            self.finish()

    def finish(self) -> None:
        """Judge what was seen, however little."""
        reasons = list(filter(None, self._recent))
        if reasons and len(reasons) >= self.SHARE * len(self._recent):
            raise InputError(
                f"{len(reasons)} of the last {len(self._recent)} records could not be read. "
                f"The usual reason: {commonest(reasons)}"
            )
