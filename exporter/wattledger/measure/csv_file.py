"""A CSV file to which several processes append, and which a spreadsheet may have saved in between."""

import codecs
import csv
import fcntl
from collections.abc import Sequence
from pathlib import Path

from wattledger.errors import UserError
from wattledger.tables import Cell, csv_text

MAX_HEADER_BYTES = 1 << 16


class CsvFile:
    """Made or checked at once, so that a fault shows before anything is measured."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._path = path.absolute()
        self._columns = columns
        self.append()

    def append(self, *rows: Sequence[Cell]) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                file.seek(0)
                start = file.read(MAX_HEADER_BYTES).removeprefix(codecs.BOM_UTF8)
                header = self._header(start) if start.strip() else list(map(str.lower, self._columns))
                cells = (dict(zip(map(str.lower, self._columns), row, strict=True)) for row in rows)
                text = csv_text(self._columns, ([row.get(name) for name in header] for row in cells))
                if start.strip():
                    file.seek(-1, 2)
                    text = "\n" * (bool(rows) and file.read(1) != b"\n") + text.partition("\n")[2]
                file.write(text.encode(errors="replace"))
        except OSError as error:
            raise UserError(f"cannot write {self._path}: {error.strerror}") from None

    def _header(self, start: bytes) -> list[str]:
        """The file's own order of columns, from the first line that has all of ours."""
        wanted = set(map(str.lower, self._columns))
        for line in start.decode(errors="replace").replace("\0", "").splitlines()[:20]:
            header = [name.strip().lower() for name in next(csv.reader([line]), [])]
            if wanted <= set(header) and b"\0" not in start:
                return header
        raise UserError(
            f"cannot add to {self._path}: expected UTF-8 with the comma-separated columns "
            f"{','.join(self._columns)}. Move it away, or choose another place."
        )
