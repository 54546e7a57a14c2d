"""Secrets that a setting refers to instead of holding."""

import os
import re
from pathlib import Path

from streamdet.errors import ConfigError


def expand(setting: str, text: str) -> str:
    """Replace each `${NAME}` from the environment, and each `${file:PATH}` from a file."""
    return re.sub(r"\$\{([^}]+)\}", lambda match: _look_up(setting, match[1]), text)


def _look_up(setting: str, reference: str) -> str:
    if reference.startswith("file:"):
        path = Path(reference.removeprefix("file:"))
        try:
            return path.read_text(errors="replace").rstrip("\r\n")
        except OSError as error:
            raise ConfigError(f"{setting}: cannot read {path}: {error.strerror}") from None
    if reference not in os.environ:
        raise ConfigError(f"{setting}: {reference} is not set in the environment")
    return os.environ[reference]
