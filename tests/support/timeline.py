"""A grid intensity over time, as a file for the `csv` provider."""

from datetime import UTC, datetime


def timeline(path, intensity, start, end, step=1800):
    """Writes the file, and returns the config's `grid` section."""
    rows = (
        f"{datetime.fromtimestamp(at, UTC).isoformat()},{intensity(at)}" for at in range(start, end, step)
    )
    path.write_text("\n".join(["time,intensity", *rows]))
    return {"zone": "DE", "provider": "csv", "file": str(path)}
