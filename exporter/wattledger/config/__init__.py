"""The one YAML file that serves every command."""

from wattledger.config.load import load_config
from wattledger.config.schema import Config

__all__ = ["Config", "load_config"]
