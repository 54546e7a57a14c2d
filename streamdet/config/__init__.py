"""The YAML schema: the one place where a setting and its default are defined."""

from streamdet.config.loading import load_config
from streamdet.config.schema import Config

__all__ = ["Config", "load_config"]
