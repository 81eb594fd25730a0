"""Opens the ledger in SQLite or PostgreSQL, and gives out its transactions."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

import sqlalchemy
from sqlalchemy import URL, Connection, Engine, NullPool, exc, text

from wattledger.errors import UserError
from wattledger.ledger import schema

FILE_NAME = "ledger.db"
FORMATS = ("2", "3")
"""Alembic's revisions, oldest first. Format 1 had no ledger."""

_WRITER_LOCK = int.from_bytes(b"wattledg", "big")
_ROWS_AT_ONCE = 5000
_RESTORE = (
    "It was left as it is. Stop the collector, and give the latest `wattledger backup` to"
    " `wattledger restore`. With no backup, move it and any -wal and -shm files beside it away:"
    " a new ledger reads what Prometheus still holds."
)
# A collector that hangs or is cut off in the middle of a transaction must not keep the others waiting.
_POSTGRES_SETTINGS = {"connect_timeout": "10", "keepalives_idle": "30", "tcp_user_timeout": "120000"}
_POSTGRES_LOCK = (
    "SELECT set_config('idle_in_transaction_session_timeout', '10min', true),"
    f" pg_advisory_xact_lock({_WRITER_LOCK})"
)


class LedgerError(UserError):
    """The ledger cannot be used just now. Nothing is lost by trying again."""


class RefusedError(LedgerError):
    """The ledger is damaged or of a newer format, and only its owner can mend that."""


class Database:
    def __init__(self, url: str | None, state_dir: Path, file_name: str = FILE_NAME) -> None:
        """Touches neither disk nor network."""
        self._file = state_dir / file_name
        self.path = None if url else self._file
        self._engine = _postgres(url) if url else _sqlite(self._file)
        self.name = str(self.path or self._engine.url.set(drivername="postgresql", query={}))
        self._opening = threading.Lock()
        self._opened = self._verified = False
        self._refusal: RefusedError | None = None

    def open(self) -> None:
        """Creates the ledger if there is none, and brings an older one up to date."""
        with self._opening:
            if self._opened:
                return
            if self.path and not os.path.lexists(self.path):
                self._create_file(self.path)
            with self._transaction(write=False) as connection:
                found = self._format(connection)
            if found is None and os.path.isfile(self._file):
                raise RefusedError(
                    f"{self.name} is empty, and would lack the totals in {self._file}. Copy them with"
                    f" `wattledger import ledger {self._file}`, or move that file away to begin anew."
                )
            if found != FORMATS[-1]:
                with self._transaction(write=True) as connection:
                    _migrate(connection, self._format(connection))
            self._opened = True

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Sees the ledger as it was at one moment."""
        self.open()
        with self._transaction(write=False) as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Begins a transaction that writes. Only one runs at a time, also among several collectors."""
        self.open()
        self._verify()
        with self._transaction(write=True) as connection:
            self._format(connection)  # Another collector may have migrated it since.
            yield connection

    def back_up(self, target: Path) -> None:
        """Writes a consistent copy, also while a collector books."""
        if not self.path:
            raise UserError(f"The ledger is in PostgreSQL, at {self.name}. Back it up with pg_dump.")
        if os.path.lexists(target):
            raise UserError(f"{target} exists. A backup replaces nothing: give a new name.")
        with self._transaction(write=False) as connection:
            self._format(connection)
        with _new_file(target) as draft, self._connection() as connection:
            connection.execute(text("VACUUM INTO :path"), {"path": str(draft)})

    def restore(self, backup: BinaryIO) -> Path | None:
        """Takes a backup only if it is whole. Returns the folder that now has the ledger it replaced."""
        if not self.path:
            raise UserError(f"The ledger is in PostgreSQL, at {self.name}. Restore it with pg_restore.")
        with _new_file(self.path) as draft:
            with draft.open("wb") as file:
                shutil.copyfileobj(backup, file)
            with closing(Database(None, draft.parent, draft.name)) as copy:
                copy.name = backup.name
                try:
                    with copy._transaction(write=False) as connection:
                        copy._format(connection)
                    copy._verify()
                except RefusedError as error:
                    cause = str(error).removesuffix(_RESTORE).strip()
                    raise UserError(f"{cause} Nothing was changed.") from None
            return _set_aside(self.path)

    def fill_from(self, source: "Database") -> None:
        """Copies a whole ledger into this empty database, in one transaction."""
        source._verify()
        with source.read() as old, self._transaction(write=True) as new:
            if self._format(new) is not None:
                raise UserError(
                    f"{self.name} holds a ledger already. Two cannot be merged: give an empty one."
                )
            _migrate(new, None)
            for table in schema.metadata.sorted_tables:
                for part in old.execute(table.select()).mappings().partitions(_ROWS_AT_ONCE):
                    new.execute(table.insert(), list(map(dict, part)))
            new.exec_driver_sql("ANALYZE")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        if self._refusal:
            raise RefusedError(str(self._refusal))
        try:
            with self._engine.connect() as connection:
                yield connection
        except exc.DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            if getattr(error.orig, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise self._damaged(cause) from None
            raise LedgerError(f"cannot use the ledger at {self.name}: {cause}") from None

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[Connection]:
        with self._connection() as connection:
            if self.path:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            elif write:
                connection.exec_driver_sql(_POSTGRES_LOCK)
            else:
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            yield connection
            connection.commit()

    def _format(self, connection: Connection) -> str | None:
        """Checks and returns the stored format; None for a PostgreSQL database with no ledger yet."""
        found = None
        if sqlalchemy.inspect(connection).has_table("alembic_version"):
            found = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if found is None and self.path:  # To SQLite, a file that was cut to nothing is an empty database.
            raise self._damaged("it holds no ledger")
        if found is not None and found not in FORMATS:
            raise RefusedError(
                f"The ledger at {self.name} has format {found}, from a newer wattledger;"
                f" this one reads up to {FORMATS[-1]}. Upgrade wattledger."
            )
        return None if found is None else str(found)

    def _verify(self) -> None:
        """Reads the whole file once, before the first write. Readers do not wait for that."""
        if self.path and not self._verified:
            with self._connection() as connection:
                if (verdict := connection.scalar(text("PRAGMA quick_check(1)"))) != "ok":
                    raise self._damaged(" ".join(verdict.split()))
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            self._verified = True

    def _damaged(self, cause: str) -> RefusedError:
        self._refusal = RefusedError(f"The ledger at {self.name} is damaged ({cause}). {_RESTORE}")
        return self._refusal

    def _create_file(self, path: Path) -> None:
        with _new_file(path) as draft:
            for suffix in ("-wal", "-shm"):  # SQLite would apply a former ledger's log to the new one.
                Path(f"{path}{suffix}").unlink(missing_ok=True)
            try:
                with _sqlite(draft, poolclass=NullPool).begin() as connection:
                    connection.exec_driver_sql("BEGIN")
                    _migrate(connection, None)
            except exc.DBAPIError as error:
                raise LedgerError(f"cannot write {path}: {error.orig}") from None


@contextmanager
def _new_file(path: Path) -> Iterator[Path]:
    """Gives an empty draft, which gets the name `path` only once it is whole and on disk."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(0o600)  # Job and user names are not for everyone.
        try:
            yield draft
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise LedgerError(f"cannot write {path}: {error.strerror}") from None


def _set_aside(path: Path) -> Path | None:
    """Moves a ledger with its log into a new folder beside it, which can serve as a --state-dir."""
    files = [file for end in ("", "-wal", "-shm") if os.path.lexists(file := Path(f"{path}{end}"))]
    if not files:
        return None
    folder = Path(tempfile.mkdtemp(prefix="replaced-", dir=path.parent))
    for file in files:
        file.rename(folder / file.name)
    return folder


def _sqlite(path: Path, **options: object) -> Engine:
    # With no isolation level, the driver begins no transaction by itself. `mode=rw` never creates a file.
    url = URL.create("sqlite", database=path.absolute().as_uri(), query={"uri": "true", "mode": "rw"})
    return sqlalchemy.create_engine(url, connect_args={"isolation_level": None, "timeout": 120}, **options)


def _postgres(url: str) -> Engine:
    try:
        given = sqlalchemy.make_url(url)
        if "@" in (given.host or ""):  # The rest of the password would be shown as the host.
            raise UserError("ledger.url: write an @ in the password as %40")
        parsed = given.set(drivername="postgresql+psycopg", query={**_POSTGRES_SETTINGS, **given.query})
        return sqlalchemy.create_engine(parsed, pool_pre_ping=True)
    except ImportError:
        raise UserError("ledger.url needs the extra `postgres`: pip install '.[postgres]'") from None
    except (exc.ArgumentError, ValueError):
        raise UserError(
            "ledger.url: expected an address such as postgresql://wattledger@db/wattledger"
        ) from None


def _migrate(connection: Connection, found: str | None) -> None:
    """Migrates from the format `found` to the newest. The views hold no data, so they are made anew."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "wattledger.ledger:migrations")
    if found is None:
        schema.metadata.create_all(connection, checkfirst=False)
        command.stamp(config, "head")
    else:
        for name in schema.VIEWS:
            connection.exec_driver_sql(f"DROP VIEW IF EXISTS {name}")
        command.upgrade(config, "head")
    for name, query in schema.VIEWS.items():
        connection.exec_driver_sql(f"CREATE VIEW {name} AS {query}")
