"""The Detector over a finite run of batches, training itself on the first rows if need be."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from streamdet.config import Config
from streamdet.detection.controls import Arm, Control, Flush, SwitchModel
from streamdet.detection.detector import Detector
from streamdet.detection.sample import Sample, leading_rows
from streamdet.detection.verdicts import Fate, Verdicts
from streamdet.errors import InputError
from streamdet.models.model import Model
from streamdet.records.batch import Batch, Layout
from streamdet.retraining.contest import contest
from streamdet.retraining.monitor import Monitor, retrains

Progress = Callable[[str, float], None]

_LEAST_PIECE, _LARGEST_PIECE = 500, 50_000
_REVIEW_ROWS, _REVIEW_ROWS_A_KEY = 4096, 32  # between two looks for drift, whichever is more


class Backtest:
    """Rows that trained the model are reported as warming up: it never judges them."""

    def __init__(
        self,
        config: Config,
        layout: Layout,
        model: Model | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.model = model  # or the first one trained, once `run` has yielded
        self.retrainings: list[str] = []  # what came of each
        self.training_rows = 0
        self.fates: Counter[Fate] = Counter()
        self._config, self._layout, self._progress = config, layout, progress

    def run(self, batches: Iterable[Batch]) -> Iterator[Verdicts]:
        """Settle every row. Offsets must not decrease."""
        for verdicts in self._steps(_Rows(batches)):
            counts = np.bincount(verdicts.fate, minlength=len(Fate)).tolist()
            self.fates.update(dict(zip(Fate, counts, strict=True)))
            yield verdicts

    def again(self, config: Config) -> "Backtest":
        """For the same rows under other threshold or alert settings, without training anew."""
        other = Backtest(config, self._layout, self.model)
        other.training_rows = self.training_rows
        return other

    def _steps(self, rows: "_Rows") -> Iterator[Verdicts]:
        nothing, end = Batch.empty(self._layout), 0
        armed = self.model is not None and not self.training_rows
        if self.model is None:
            sample = _leading_sample(rows, self._config, self._layout)
            self.training_rows = sample.rows
            self.model = _train(sample, self._config, self._progress)
        detector = Detector(self.model, self._config, armed=armed)
        for batch in rows.take(self.training_rows):
            end = int(batch.offset[-1]) + 1
            yield detector.step(batch)
        monitor = Monitor(self.model) if retrains(self._config, self.model) else None
        controls: list[Control] = [] if armed else [Arm(0)]  # for the next batch
        while not rows.ended:
            stretch = max(_REVIEW_ROWS, _REVIEW_ROWS_A_KEY * len(detector.table))
            for batch in rows.take(stretch if monitor else None):
                end = int(batch.offset[-1]) + 1
                verdicts, controls = detector.step(batch, controls), []
                if monitor:
                    monitor.add(verdicts)
                yield verdicts
            if monitor and not rows.ended and monitor.review(self._config):
                model = self._retrain(monitor, end)
                if model is not monitor.model:
                    detector.offer(model)
                    controls = [SwitchModel(0, model.id)]
                monitor = Monitor(model, monitor.last_attempt)
        yield detector.step(nothing, [Flush(end)])

    def _retrain(self, monitor: Monitor, row: int) -> Model:
        """The model to go on with. Where the daemon trains in the background, this waits."""
        try:
            outcome = contest(monitor.model, monitor.collected, self._config)
        except InputError as error:
            self.retrainings.append(f"row {row}: retraining failed, so the model stays: {error}")
            return monitor.model
        self.retrainings.append(f"row {row}: {outcome}")
        return outcome.challenger if outcome.won else monitor.model


def leading_sample(batches: Iterable[Batch], config: Config, layout: Layout) -> Sample:
    """The leading rows on which a backtest of these batches trains."""
    return _leading_sample(_Rows(batches), config, layout)


def _leading_sample(rows: "_Rows", config: Config, layout: Layout) -> Sample:
    """Leaves the rows that it read to be taken again."""
    sample, read = Sample(config, layout), []
    for piece in rows.pieces():
        sample.add(piece)
        read.append(piece)
        if sample.full:
            break
    if config.training.rows == "auto":
        read += rows.take(sample.rows)
        if sum(map(len, read)) < 2 * sample.rows:  # too little would be left to judge
            leading = _Rows(read).take(leading_rows(config, layout, read))
            sample = _sample_of(leading, config, layout)
    rows.put_back(read)
    return sample


def train_on(
    batches: Iterable[Batch], config: Config, layout: Layout, progress: Progress | None = None
) -> Model:
    """A model from a bounded sample of all the rows, or of the leading `training.rows`."""
    return _train(_sample_of(batches, config, layout), config, progress)


def _sample_of(batches: Iterable[Batch], config: Config, layout: Layout) -> Sample:
    sample = Sample(config, layout)
    for piece in _Rows(batches).pieces():
        sample.add(piece)
        if config.training.rows != "auto" and sample.full:
            break
    return sample


def _train(sample: Sample, config: Config, progress: Progress | None) -> Model:
    from streamdet.detection.training import train  # torch takes seconds to import

    return train(sample, config, progress)


class _Rows:
    """Batches that can be cut at any row, so that no decision depends on how they came."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self._source = iter(batches)
        self._ahead: deque[Batch] = deque()
        self.ended = False  # `take` has found nothing left

    def take(self, count: int | None) -> Iterator[Batch]:
        """The next rows, or all that are left. No batch is empty."""
        while count != 0:
            batch = self._ahead.popleft() if self._ahead else next(self._source, None)
            if batch is None:
                self.ended = True
                return
            if count is not None:
                if len(batch) > count:
                    self._ahead.appendleft(batch[count:])
                    batch = batch[:count]
                count -= len(batch)
            if len(batch):
                yield batch

    def pieces(self) -> Iterator[Batch]:
        """Batches cut at fixed rows, each up to a twentieth of all before it."""
        taken = 0
        while parts := list(self.take(min(max(_LEAST_PIECE, taken // 20), _LARGEST_PIECE))):
            piece = Batch.join(parts)
            taken += len(piece)
            yield piece

    def put_back(self, batches: list[Batch]) -> None:
        self._ahead.extendleft(reversed(batches))
        self.ended = False
