"""Settings for running unattended."""

from pydantic import Field

from streamdet.config.base import Section


class HttpConfig(Section):
    port: int = Field(9464, ge=0, le=65535)
    """The port of the status page and metrics; 0 turns them off."""


class OperationsConfig(Section):
    """The top-level sections that this module contributes to `Config`."""

    http: HttpConfig = HttpConfig()
