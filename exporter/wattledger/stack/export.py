"""Writes the bundled rules, runbooks and dashboards into a folder."""

from pathlib import Path

from wattledger.errors import UserError
from wattledger.stack import rules

LEDGER = "alerts/ledger.rules.yml"
_PATTERNS = ("alerts/*.rules.yml", "alerts/runbooks/*.md", "dashboards/*.json")


def export(directory: Path, interval_seconds: int = rules.DEFAULT_INTERVAL_SECONDS) -> list[Path]:
    """Replaces our own files under `directory`, leaves any others, and returns what it wrote."""
    source = _bundle()
    texts = {
        path.relative_to(source).as_posix(): path.read_text(encoding="utf-8")
        for pattern in _PATTERNS
        for path in sorted(source.glob(pattern))
    }
    texts[LEDGER] = rules.render(interval_seconds)
    try:
        return [_replace(directory / name, text) for name, text in texts.items()]
    except OSError as error:
        raise UserError(f"Cannot write {error.filename or directory}: {error.strerror}.") from None


def _bundle() -> Path:
    """Finds the bundled files: inside the package in a wheel, and in the checkout otherwise."""
    package = Path(__file__).parents[1]
    return package / "bundled" if (package / "bundled").is_dir() else package.parents[1]


def _replace(path: Path, text: str) -> Path:
    """Replaces a file in one step, since Prometheus or Grafana may read it at any moment."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(text, encoding="utf-8")
    return draft.replace(path)
