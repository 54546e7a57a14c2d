"""Takes changes to the config file while the daemon runs."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from streamdet.config import Config, load_config
from streamdet.config.loading import MAX_BYTES
from streamdet.detection.controls import LIVE_SECTIONS
from streamdet.errors import ConfigError, StreamdetError

_APPLIED = {*LIVE_SECTIONS, "retraining"}

log = logging.getLogger(__name__)


class Reloader:
    """Compares the file's bytes, so a rename or a swapped symlink is a change like any other."""

    def __init__(self, path: Path | None = None, settings: Sequence[str] = ()) -> None:
        """Make it before the first load, so that no edit falls between the two."""
        self.problem: str | None = None  # why the last edit was refused
        self.needing_restart: list[str] = []
        self._path = path if path and path.is_file() else None  # a pipe cannot be read again
        self._settings, self._requested = settings, False
        self._taken = self._seen = self._read()

    def request(self) -> None:
        """Load the file at the next poll, changed or not. Safe in a signal handler."""
        self._requested = True

    def poll(self, running: Config, check: Callable[[Config], None]) -> Config:
        """The settings to run with. `check` raises if new ones do not suit the model."""
        before, self._seen = self._seen, self._read()
        settled = self._seen == before  # or else the editor may still be writing
        if not (self._requested or (settled and self._seen != self._taken)):
            return running
        self._requested, self._taken = False, self._seen
        if not self._path:
            log.warning("there is no config file to reload")
            return running
        try:
            if self._seen == b"":
                raise ConfigError(f"{self._path} is empty")
            loaded = load_config(self._path, self._settings)
            kept = {name: section for name, section in running if name not in _APPLIED}
            config = loaded.model_copy(update=kept)
            check(config)
        except StreamdetError as error:
            self.problem = "; ".join(str(error).splitlines())
            log.error("the config was not reloaded, and the old settings stay: %s", self.problem)
            return running
        self.problem, self.needing_restart = None, [*_differences(config, loaded)]
        changed = ", ".join(_differences(running, config)) or "nothing"
        log.info("reloaded %s: %s changed", self._path, changed)
        if self.needing_restart:
            log.warning("a restart is needed for %s", ", ".join(self.needing_restart))
        return config

    def _read(self) -> bytes | None:
        if not self._path:
            return None
        try:
            with self._path.open("rb") as file:
                return file.read(MAX_BYTES + 1)
        except OSError:  # loading says why
            return None


def _differences(old: Config, new: Config) -> Iterator[str]:
    """Names alone: a value may be secret."""
    for section, settings in new:
        earlier = getattr(old, section)
        if isinstance(settings, list):  # in an override, stating a default is a change too
            was, now = (one.model_dump(include={section}, exclude_unset=True) for one in (old, new))
            yield from [section] if was.get(section, []) != now.get(section, []) else []
        else:
            yield from (f"{section}.{n}" for n, value in settings if value != getattr(earlier, n))
