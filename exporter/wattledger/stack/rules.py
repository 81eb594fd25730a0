"""Renders the recording rules from `ledger.template.yml`."""

import re
from importlib.resources import files

import yaml

from wattledger.booked import LONGEST_MEMORY_SECONDS, USUAL_MEMORY_SECONDS
from wattledger.errors import UserError

HOUR = 3600
DEFAULT_MEMORY_SECONDS = USUAL_MEMORY_SECONDS
DEFAULT_INTERVAL_SECONDS = 60


def render(
    memory_seconds: int = DEFAULT_MEMORY_SECONDS, interval_seconds: int = DEFAULT_INTERVAL_SECONDS
) -> str:
    """The rule file. `memory_seconds` is the longest outage that the books bridge."""
    least_seconds = max(2 * HOUR, 4 * interval_seconds)
    if not least_seconds <= memory_seconds <= LONGEST_MEMORY_SECONDS:
        limits = f"{_duration(least_seconds)} and {_duration(LONGEST_MEMORY_SECONDS)}"
        raise UserError(f"The rules' memory must be between {limits}.")
    recent_seconds = max(300, 2 * interval_seconds)
    header, body = files(__package__).joinpath("ledger.template.yml").read_text().split("\n---\n")
    pieces = yaml.safe_load(header) | {
        "INTERVAL": _duration(interval_seconds),
        "COPY_INTERVAL": _duration(max(interval_seconds, min(HOUR, 60 * interval_seconds))),
        "MEMORY": _duration(memory_seconds),
        "MEMORY_SECONDS": str(memory_seconds),
        "RECENT": _duration(recent_seconds),
        "RECENT_SECONDS": str(recent_seconds),
        # By then after an outage, every node has been scraped and booked.
        "CATCH_UP": _duration(interval_seconds + 60),
        # Several scrapes even at a short interval, so that live panels do not flicker.
        "RATE_WINDOW": _duration(max(60, 3 * interval_seconds)),
        # The longest that the first evaluation may follow the first scrape.
        "GRACE_SECONDS": str(interval_seconds + 120),
    }
    if memory_seconds <= USUAL_MEMORY_SECONDS:
        pieces["KEPT"] = "# A longer memory would add a `kept` copy of these two here."
    return _expand(body, pieces)


def _expand(text: str, pieces: dict[str, str]) -> str:
    """Replaces each <NAME>, indenting a piece of several lines like the line that uses it."""

    def expand_line(line: str) -> str:
        indent = " " * (len(line) - len(line.lstrip()))
        return re.sub(
            r"<([A-Z_]+)>", lambda use: _expand(pieces[use[1]], pieces).replace("\n", "\n" + indent), line
        )

    return "\n".join(map(expand_line, text.split("\n")))


def _duration(seconds: int) -> str:
    units = {"d": 24 * HOUR, "h": HOUR, "m": 60, "s": 1}
    return next(f"{seconds // size}{unit}" for unit, size in units.items() if seconds % size == 0)
