"""Four machines with a reading a minute, and one short fault each."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from tests.browser import HTML_KEY

KEYS = "pump-1", "pump-2", "fan-1", HTML_KEY
FAULTS = dict(zip(KEYS, (900, 1000, 1100, 1200), strict=True))  # the step at which each begins
START = datetime(2026, 3, 1, tzinfo=UTC)
SETTINGS = {"input": {"key": "sensor"}, "training": {"steps": 40}}


def plant(steps=1500):
    step, key = np.divmod(np.arange(steps * len(KEYS)), len(KEYS))
    begins = np.array(list(FAULTS.values()))[key]
    fault = (step >= begins) & (step < begins + 10)
    noise = np.random.default_rng(0).normal(0, 0.2, (2, len(step)))
    return pl.DataFrame(
        {
            "sensor": pl.Series(KEYS).gather(key),
            "ts": [START + timedelta(minutes=n) for n in step.tolist()],
            "temp": (60 + key + np.sin(step / 5) + noise[0]).round(3),
            "flow": (30 + noise[1] - 15 * fault).round(3),
            "fault": fault.astype(int),
            "step": step,
        }
    )
