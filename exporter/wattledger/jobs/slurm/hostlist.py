"""Slurm's short form for lists of names, such as `gpu[01-04,7],login`."""

import itertools
import re
from collections.abc import Iterator

MAX_NAMES = 100_000


def expand(text: str) -> list[str]:
    items = re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text)
    return list(itertools.islice((name for item in items for name in _names(item)), MAX_NAMES))


def numbers(text: str) -> Iterator[str]:
    """Expand `08-10,3` to 08, 09, 10 and 3."""
    for first, last in re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text):
        for number in range(int(first), min(int(last or first), int(first) + MAX_NAMES) + 1):
            yield str(number).zfill(len(first))


def _names(item: str) -> Iterator[str]:
    parts = re.split(r"\[([^\]]*)\]", item)
    choices = [numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
    return map("".join, itertools.product(*choices))
