"""The failures that a user can act on. The CLI prints their message and no traceback."""


class StreamdetError(Exception):
    """Something failed while running."""

    exit_status = 1


class ConfigError(StreamdetError):
    """A setting is misspelt or impossible."""

    exit_status = 2


class InputError(StreamdetError):
    """A file, topic or model cannot be used as it is."""

    exit_status = 2
