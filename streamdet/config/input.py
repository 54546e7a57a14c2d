"""Settings that say how records and files are read."""

from streamdet.config.base import Section


class InputConfig(Section):
    key: str | None = None
    """The field that names the sensor. Default: the record's key; in a file, one series."""
    time: str | None = None
    """The field of event time. Default: the record's timestamp; in a file, its time column."""
    channels: list[str] | None = None
    """The fields that form each key's sequence. Default: every other numeric field."""
    static: list[str] = []
    """Numbers or categories that go to the dense autoencoder only."""
    ignore: list[str] = []
    """Fields that are never channels."""
