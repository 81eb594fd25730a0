"""The one YAML file that serves every command."""

from pathlib import Path

from wattledger.config.schema import Config

__all__ = ["Config", "load_config"]


def load_config(path: Path | None) -> Config:
    if not path:
        return Config()
    from wattledger.config.load import load_yaml  # only a file needs YAML, which is slow to import

    return load_yaml(path, Config)
