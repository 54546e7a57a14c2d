"""Files that one run of a benchmark leaves for the next."""

import hashlib
from pathlib import Path

from benchmarks.corpora import Series


def cached(cache: Path | None, series: Series, settings: str, suffix: str) -> Path | None:
    """Where to keep what these settings made of this file, if there is a cache."""
    if cache is None:
        return None
    cache.mkdir(parents=True, exist_ok=True)
    return cache / (hashlib.sha256(f"{series.name} {settings}".encode()).hexdigest()[:24] + suffix)
