"""Tables for terminals and spreadsheets, in which users' text stays text."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

Cell = str | float | None

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def printable(text: str) -> str:
    """Replaces control characters, which could move the cursor or reorder a line."""
    return _CONTROL.sub("\ufffd", text)


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """Writes CSV. Text that a spreadsheet would run gets a leading apostrophe, so pass numbers as such."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in (header, *rows))
    return text.getvalue()


def inert(cell: Cell) -> Cell:
    if isinstance(cell, str):
        return f"'{printable(cell)}" if _FORMULA.match(cell) else printable(cell)
    return cell


def console() -> "Console":
    """Returns standard output with markup off. A pipe gets whole lines, however long."""
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000)


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1, footer: Sequence[str] = ()
) -> "Table":
    """Builds a table. The first `text_columns` may fold, and the others hold figures that are never cut."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_footer=bool(footer))
    for index, title in enumerate(header):
        figures = index >= text_columns
        made.add_column(
            Text(printable(title)),
            Text(printable(footer[index]) if footer else ""),
            justify="right" if figures else "left",
            no_wrap=figures,
            overflow="fold",
        )
    for row in rows:
        made.add_row(*(Text(printable(cell)) for cell in row))
    return made
