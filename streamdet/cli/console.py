"""What the commands that read files show while they work. All of it goes to standard error."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

    from streamdet.records import Batch
    from streamdet.sources import Reader


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Bars:
    """One progress bar for each stage. Call it with a stage's name and its share done."""

    def __init__(self, progress: "Progress") -> None:
        self._progress = progress
        self._stages: dict[str, TaskID] = {}

    def __call__(self, stage: str, done: float | None) -> None:
        if stage not in self._stages:
            self._stages[stage] = self._progress.add_task(stage, total=None if done is None else 1)
            if self._progress.disable:
                say(f"{stage}...")
        self._progress.update(self._stages[stage], completed=done)

    def reading(self, reader: "Reader") -> Iterator["Batch"]:
        for batch in reader:
            self("reading", reader.fraction)
            yield batch

    def counting(self, stage: str, batches: Iterable["Batch"], total: int) -> Iterator["Batch"]:
        for batch in batches:
            self(stage, int(batch.offset[-1]) / total)
            yield batch


@contextmanager
def progress_bars() -> Iterator[Bars]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    quiet = not console.is_terminal
    with Progress(console=console, transient=True, disable=quiet, redirect_stdout=False) as bars:
        yield Bars(bars)


def say_losses(reader: "Reader") -> None:
    """Rows that could not be read, and values that were missing."""
    counts = reader.counts
    if counts.masked:
        say(f"{counts.masked:,} missing values were masked")
    if counts.rejected:
        say(f"warning: {counts.rejected:,} of {reader.rows:,} rows could not be read:")
        for reject in reader.rejects:
            say(f"  line {reject.position}: {reject.reason}")
        if counts.rejected > len(reader.rejects):
            say(f"  and {counts.rejected - len(reader.rejects):,} more")
