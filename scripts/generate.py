"""Rewrites every generated file. Each module in `generators` has `files() -> {path: text}`."""

import pkgutil
from importlib import import_module
from pathlib import Path

from scripts import generators

ROOT = Path(__file__).parents[1]
NAMES = [module.name for module in pkgutil.iter_modules(generators.__path__)]


def files(name: str) -> dict[Path, str]:
    made = import_module(f"{generators.__name__}.{name}").files()
    return {ROOT / path: text for path, text in made.items()}


if __name__ == "__main__":
    import sys

    for name in sys.argv[1:] or NAMES:
        for path, text in files(name).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
