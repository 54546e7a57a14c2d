"""Which of the settings tried to recommend."""

from collections.abc import Sequence

from streamdet.auto_budget import FALSE_ALERTS_A_DAY
from streamdet.setup.sweep import Trial


def choose(
    current: Trial, others: Sequence[Trial], days: float, known: int, limit: float | None
) -> tuple[Trial, str]:
    """The best trial, and why. `limit` is false alerts a day; with nothing known, all are false.

    Ties go to the current setting, then to a rolling threshold, then to the later trial.
    """
    trials = [current, *sorted(others, key=lambda trial: trial.threshold.value is None)[::-1]]
    noun = "false alerts" if known else "alerts"
    if limit is None and not known:
        limit = FALSE_ALERTS_A_DAY
        if current.false <= limit * days:
            return current, f"it keeps within {limit:g} alerts a day"
    if limit is None:
        best = max(trials, key=lambda trial: trial.caught / (known + trial.caught + trial.false))
        return best, "it best balances caught incidents against false alerts"
    allowed = [trial for trial in trials if trial.false <= limit * days]
    if not allowed:
        fewest = min(trials, key=lambda trial: (trial.false, -trial.caught))
        return fewest, f"none keeps within {limit:g} {noun} a day, and it comes nearest"
    if known:
        best = max(allowed, key=lambda trial: (trial.caught, -trial.false))
    else:
        best = max(allowed, key=lambda trial: trial.alerts)
    return best, f"it finds the most within {limit:g} {noun} a day"
