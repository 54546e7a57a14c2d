"""What `threshold.false_alert_every: auto` means."""

FALSE_ALERTS_A_DAY = 10  # for the whole topic
SMALLEST_AUTO_BUDGET = 100_000  # readings


def auto_budget(readings_a_day: float) -> int:
    """Readings for each false alert, from the rate of the whole topic."""
    return max(round(readings_a_day / FALSE_ALERTS_A_DAY), SMALLEST_AUTO_BUDGET)
