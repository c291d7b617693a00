"""The rows of a run, in SQLite."""

import contextlib
import sqlite3
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from farm.errors import BadInput, RunStopped
from farm.store.columns import Table, decode_columns, encode_columns
from farm.work import RangeSet, Rows, slice_columns

_SCHEMA = """
CREATE TABLE IF NOT EXISTS batches (
    task TEXT NOT NULL, start INTEGER NOT NULL, stop INTEGER NOT NULL, host TEXT NOT NULL,
    columns BLOB NOT NULL);
CREATE UNIQUE INDEX IF NOT EXISTS batches_in_order ON batches (task, stop, start);
CREATE TABLE IF NOT EXISTS failures (
    task TEXT NOT NULL, unit INTEGER NOT NULL, reason TEXT NOT NULL, PRIMARY KEY (task, unit));
CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, value BLOB NOT NULL);
"""
_NEXT_PAGE = """
SELECT start, stop, columns FROM batches WHERE task = :task AND stop > :start
    AND stop <= COALESCE((SELECT MIN(stop) FROM batches WHERE task = :task AND stop >= :stop), :stop)
ORDER BY stop LIMIT 16
"""
_PATIENCE_SECONDS = 30


class Results:
    """Holds each unit once. Changes wait in memory for `commit`, which makes all of them durable or none.

    Cluster home folders are on NFS, so there is a rollback journal and no WAL. A reader then blocks the
    writer, which is why reads go a page at a time.
    """

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self._path = path
        self._spans: dict[str, RangeSet] = {}
        self._changes: list[tuple[str, tuple[Any, ...]]] = []
        with self._saving() if create else self._reading():
            self._database = sqlite3.connect(
                f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}",
                uri=True,
                timeout=_PATIENCE_SECONDS,
                check_same_thread=False,
            )
            if create:
                self._database.executescript(f"BEGIN; {_SCHEMA} COMMIT;")

    def add(self, task: str, rows: Rows, host: str) -> None:
        """Keep those of the rows that are new."""
        for start, stop in self.missing(task, rows.start, rows.stop):
            columns = encode_columns(slice_columns(rows.columns, start - rows.start, stop - rows.start))
            changes: list[tuple[str, tuple[Any, ...]]] = [
                ("INSERT OR IGNORE INTO failures VALUES (?, ?, ?)", (task, unit, reason))
                for unit, reason in rows.failures.items()
                if start <= unit < stop
            ]
            changes.append(
                ("INSERT OR IGNORE INTO batches VALUES (?, ?, ?, ?, ?)", (task, start, stop, host, columns))
            )
            self._changes += changes
            self._spans[task].add(start, stop)

    def discard(self, task: str) -> None:
        """Drop a task's rows, as a job may once a note holds all that it needs of them."""
        self._changes += [
            (f"DELETE FROM {table} WHERE task = ?", (task,)) for table in ("batches", "failures")
        ]
        self._spans[task] = RangeSet()

    def set_note(self, key: str, value: bytes | None) -> None:
        """Keep a job's own state beside its rows. None removes it."""
        if value is None:
            self._changes.append(("DELETE FROM notes WHERE key = ?", (key,)))
        else:
            self._changes.append(("INSERT OR REPLACE INTO notes VALUES (?, ?)", (key, value)))

    def commit(self) -> None:
        if self._changes:
            with self._saving(), self._database:
                for statement, values in self._changes:
                    self._database.execute(statement, values)
            self._changes = []

    def missing(self, task: str, start: int, stop: int) -> list[tuple[int, int]]:
        return self._spans_of(task).gaps(start, stop)

    def count(self, task: str, start: int, stop: int) -> int:
        return self._spans_of(task).count(start, stop)

    def read(self, task: str, start: int, stop: int, names: Collection[str] | None = None) -> Table:
        table = Table(start, np.zeros(stop - start, bool))
        for batch in self.batches(task, start, stop):
            table.fill(batch.start, batch.stop, batch.columns, names)
        failures = self.failures(task, start, stop)
        # A live run may have stored more between the two reads.
        table.failures = {unit: reason for unit, reason in failures.items() if table.stored[unit - start]}
        return table

    def batches(self, task: str, start: int, stop: int) -> Iterator[Rows]:
        """The batches that overlap a range, whole and in order, without their failures."""
        while start < stop:
            page = self._select(_NEXT_PAGE, {"task": task, "start": start, "stop": stop})
            for low, high, data in page:
                if low >= stop:
                    return
                yield Rows(low, high, decode_columns(data))
            start = page[-1][1] if page else stop

    def failures(self, task: str, start: int, stop: int) -> dict[int, str]:
        query = "SELECT unit, reason FROM failures WHERE task = ? AND unit >= ? AND unit < ? ORDER BY unit"
        return dict(self._select(query, (task, start, stop)))

    def failure_counts(self) -> list[tuple[str, str, int, int]]:
        """Task, reason, the number of units and the first of them, commonest first."""
        return self._select(
            "SELECT task, reason, COUNT(*), MIN(unit) FROM failures "
            "GROUP BY task, reason ORDER BY 3 DESC, 1, 4"
        )

    def units_by_host(self) -> dict[str, int]:
        return dict(self._select("SELECT host, SUM(stop - start) FROM batches GROUP BY host ORDER BY host"))

    def note(self, key: str) -> bytes | None:
        found = self._select("SELECT value FROM notes WHERE key = ?", (key,))
        return found[0][0] if found else None

    def close(self) -> None:
        self._database.close()

    def _spans_of(self, task: str) -> RangeSet:
        if task not in self._spans:
            spans = RangeSet()
            for start, stop in self._query("SELECT start, stop FROM batches WHERE task = ?", (task,)):
                spans.add(start, stop)
            self._spans[task] = spans
        return self._spans[task]

    def _select(self, query: str, values: Any = ()) -> list[Any]:
        self.commit()
        return self._query(query, values)

    def _query(self, query: str, values: Any) -> list[Any]:
        with self._reading():
            return self._database.execute(query, values).fetchall()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise BadInput(
                f"Cannot read {self._path}: {error}. Restore it from a copy, or start a new run."
            ) from error

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise RunStopped(
                f"Cannot save to {self._path}: {error}. If the disk is full, free some space. "
                "Rows saved so far are safe."
            ) from error
