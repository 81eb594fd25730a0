"""Finds the separator and the header line of a CSV file, which may start with a title."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

_MAX_TITLE_LINES = 50


def read_rows(lines: Sequence[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yields each row that is not blank, with its line number from 1. Empty cells at its end are dropped."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def find_header(
    lines: Sequence[str], fits: Callable[[list[str]], object]
) -> tuple[str, int, list[str]] | None:
    """Returns the separator, number and cells of the last line before the data that `fits`.

    The last is taken because a title may use the same words.
    """
    found: list[tuple[str, int, list[str]]] = []
    for separator in ",;\t|":
        for line, cells in islice(read_rows(lines, separator), _MAX_TITLE_LINES):
            if found and re.match(r"\W*\d", cells[0]) and len(cells) > 1:
                break
            if fits(cells):
                found.append((separator, line, cells))
    return max(found, key=lambda header: (header[1], len(header[2])), default=None)
