"""results.sqlite: its tables, the checksum on each record, and what SQLite's errors mean."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from farm.errors import BadInput, RunStopped

Mode = Literal["ro", "rw", "rwc"]
Change = tuple[str, Sequence[Any]]
"""A statement and its values."""

_SCHEMA = """
CREATE TABLE IF NOT EXISTS batches (
    task TEXT NOT NULL, start INTEGER NOT NULL, stop INTEGER NOT NULL, host TEXT NOT NULL,
    computed_by TEXT NOT NULL, failed INTEGER NOT NULL, columns BLOB NOT NULL, checksum INTEGER NOT NULL);
CREATE UNIQUE INDEX IF NOT EXISTS batches_in_order ON batches (task, stop, start);
CREATE TABLE IF NOT EXISTS failures (
    task TEXT NOT NULL, unit INTEGER NOT NULL, reason TEXT NOT NULL, checksum INTEGER NOT NULL,
    PRIMARY KEY (task, unit));
CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, value BLOB NOT NULL, checksum INTEGER NOT NULL);
"""
# Views in memory, which give the tables of format 1 today's columns.
_FORMAT_1 = """
PRAGMA temp_store = MEMORY;
CREATE TEMP VIEW batches (rowid, task, start, stop, host, computed_by, failed, columns, checksum)
    AS SELECT rowid, task, start, stop, host, '', NULL, columns, NULL FROM main.batches;
CREATE TEMP VIEW failures (rowid, task, unit, reason, checksum)
    AS SELECT rowid, task, unit, reason, NULL FROM main.failures;
CREATE TEMP VIEW notes (rowid, key, value, checksum) AS SELECT rowid, key, value, NULL FROM main.notes;
"""
_FORMAT_1_BATCH_COLUMNS = 5
FIELDS = {
    "batches": "task, start, stop, host, computed_by, failed, columns, checksum",
    "failures": "task, unit, reason, checksum",
    "notes": "key, value, checksum",
}
"""Of a whole record of each table."""

_PATIENCE_SECONDS = 30
_MOST_PATH_BYTES = 512 - len("-journal")
_SIGNS_OF_DAMAGE = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_ERROR,  # As when a table or a column is not there.
    sqlite3.SQLITE_TOOBIG,
)


class Damaged(BadInput):
    """The file does not hold what was written to it."""

    def __init__(self, path: Path, what: str) -> None:
        super().__init__(
            f"Cannot read {path}: it is damaged ({what}). Restore it from a copy, or use `farm resume`, "
            "which keeps the undamaged rows and computes the rest again."
        )


class Database:
    """A connection whose every error is one of farm's.

    Cluster home folders are on NFS, so there is a rollback journal and no WAL.
    """

    def __init__(self, path: Path, mode: Mode) -> None:
        require_short(path)
        self.path = path
        self._open = contextlib.ExitStack()
        self._mode = mode
        self._format_1: bool | None = None
        self._has_views = False
        with self._saving() if mode == "rwc" else self._reading():
            self._connect(path, mode)
            if mode == "rwc":
                self._connection.executescript(f"BEGIN; {_SCHEMA} COMMIT;")

    @property
    def is_format_1(self) -> bool:
        if self._format_1 is None:
            columns = list(self._fetch("PRAGMA main.table_info(batches)"))
            self._format_1 = len(columns) == _FORMAT_1_BATCH_COLUMNS
        return self._format_1

    def scan(self, query: str, values: Any = ()) -> Iterator[Any]:
        """No writer can commit until the last record has been taken."""
        if self.is_format_1 and not self._has_views:
            with self._reading():
                self._connection.executescript(_FORMAT_1)
            self._has_views = True
        return self._fetch(query, values)

    def select(self, query: str, values: Any = ()) -> list[Any]:
        return list(self.scan(query, values))

    def records(self, table: str, condition: str, values: Any) -> list[Any]:
        """Whole records, each of which matches its checksum."""
        records = self.select(f"SELECT {FIELDS[table]} FROM {table} WHERE {condition}", values)
        for record in records:
            if not self.is_sound(record):
                raise Damaged(self.path, name_record(table, record))
        return records

    def is_sound(self, record: Sequence[Any]) -> bool:
        return self.is_format_1 or record[-1] == _checksum(record[:-1])

    def apply(self, changes: Iterable[Change]) -> None:
        """All of them, durably, or none."""
        with self._saving(), self._connection:
            for statement, values in changes:
                self._connection.execute(statement, values)

    def allow_truncated(self) -> None:
        """Otherwise SQLite reads nothing of a file that is shorter than its header says."""
        with contextlib.suppress(Damaged), self._reading():
            self._connection.execute("PRAGMA writable_schema = ON")

    def close(self) -> None:
        self._open.close()

    def _connect(self, path: Path, mode: Mode) -> None:
        uri = f"{path.absolute().as_uri()}?mode={mode}"
        self._connection = sqlite3.connect(uri, uri=True, timeout=_PATIENCE_SECONDS, check_same_thread=False)
        self._open.callback(self._connection.close)
        # Damaged text then fails its checksum, and does not end a scan.
        self._connection.text_factory = lambda text: text.decode(errors="replace")
        self._has_views = False

    def _fetch(self, query: str, values: Any = ()) -> Iterator[Any]:
        with self._reading():
            try:
                cursor = self._connection.execute(query, values)
            except sqlite3.OperationalError as error:
                if self._mode != "ro" or _code(error) != sqlite3.SQLITE_READONLY_ROLLBACK:
                    raise
                self._switch_to_copy()
                cursor = self.scan(query, values)  # type: ignore[assignment]
            yield from cursor

    def _switch_to_copy(self) -> None:
        """A commit was cut short, and must be rolled back. Only the run's writer may do that in place."""
        folder = self._open.enter_context(tempfile.TemporaryDirectory(prefix="farm-"))
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(f"{self.path}-journal", Path(folder, "copy-journal"))
        self._connect(shutil.copyfile(self.path, Path(folder, "copy")), "rw")
        self._mode = "rw"

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError as error:
            raise Damaged(self.path, "its list of tables") from error
        except (sqlite3.DatabaseError, OSError) as error:
            if _code(error) & 0xFF in _SIGNS_OF_DAMAGE:
                raise Damaged(self.path, str(error)) from error
            raise BadInput(
                f"Cannot read {self.path}: {error}. Restore it from a copy, or start a new run."
            ) from error

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if not self.path.parent.exists() or _code(error) == sqlite3.SQLITE_READONLY_DBMOVED:
                raise moved(self.path.parent) from error
            advice = {
                sqlite3.SQLITE_FULL: "Free some space.",
                sqlite3.SQLITE_IOERR: "If the disk is full, free some space.",
                sqlite3.SQLITE_BUSY: "Close the program that has it open.",
                sqlite3.SQLITE_CORRUPT: "A resume repairs it.",
            }.get(_code(error) & 0xFF, "Check that it and its folder can be written to.")
            raise RunStopped(
                f"Cannot save to {self.path}: {error}. {advice} Rows saved so far are safe."
            ) from error


def insert(table: str, *values: Any) -> Change:
    """The change that stores a record, with its checksum."""
    on_conflict = "REPLACE" if table == "notes" else "IGNORE"
    places = ", ".join("?" * (len(values) + 1))
    return f"INSERT OR {on_conflict} INTO {table} VALUES ({places})", (*values, _checksum(values))


def name_record(table: str, record: Sequence[Any]) -> str:
    """From its first fields, which may themselves be damaged."""
    if table == "notes":
        return f"the note {record[0]!r:.80}"
    if table == "failures":
        return f"the failure of row {record[1]!r:.20} of {record[0]!r:.80}"
    return f"the rows from {record[1]!r:.20} up to {record[2]!r:.20} of {record[0]!r:.80}"


def moved(folder: Path) -> RunStopped:
    return RunStopped(
        f"{folder} was moved or deleted while the run was writing to it. If it was moved, the rows saved "
        "so far are safe: give `farm resume` its new name."
    )


def require_short(path: Path, spare: int = 0) -> None:
    excess = len(os.fsencode(os.path.realpath(path))) + spare - _MOST_PATH_BYTES
    if excess > 0:
        raise BadInput(
            f"The full path of {path.parent} is too long for SQLite, by {excess:,} bytes. "
            "Use a shorter one for the run folder."
        )


def _checksum(values: Sequence[Any]) -> int:
    return zlib.crc32(msgspec.msgpack.encode(values))


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0)
