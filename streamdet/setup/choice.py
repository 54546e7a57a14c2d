"""Which of the settings tried to recommend."""

from collections.abc import Sequence

from streamdet.config.detection import FALSE_ALERTS_A_DAY
from streamdet.setup.sweep import Sweep, Trial

MOST_CONFIRMED = 3  # each costs a whole backtest


def recommend(sweep: Sweep, trials: list[Trial], limit: float | None) -> tuple[Trial, str]:
    """An exact trial, and why. Estimates that lead are replaced in `trials` by exact counts."""
    terms = sweep.days, len(sweep.known), limit
    for _ in range(MOST_CONFIRMED):
        best, why = choose(sweep.current, trials, *terms)
        if best.exact:
            return best, why
        trials[trials.index(best)] = sweep.confirm(best)
    best, why = choose(sweep.current, [trial for trial in trials if trial.exact], *terms)
    return best, f"of those run on every key, {why}"


def choose(
    current: Trial, others: Sequence[Trial], days: float, known: int, limit: float | None
) -> tuple[Trial, str]:
    """The best trial, and why. `limit` is false alerts a day; with nothing known, all are false.

    Ties go to the current setting, then to a rolling threshold, then to the later trial.
    """
    trials = [current, *sorted(others, key=lambda trial: trial.threshold.value is None)[::-1]]
    noun = "false alerts" if known else "alerts"
    if limit is None and not known:
        if days < 1:  # one real fault would pass for a flood, and the cure would be blindness
            return current, "for advice on under a day, give --truth, --label or --alerts-a-day"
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
