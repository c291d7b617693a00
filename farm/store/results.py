"""What a run has stored: its rows, its job's notes, and how it went."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from farm.store.columns import Table, decode_columns, encode_columns
from farm.store.database import Change, Database, Mode, insert
from farm.work import RangeSet, Rows, slice_columns

ACTIVITY = "activity"
"""The key of the one note that is not a job's."""
_ALL_UNITS = range(2**62)
_NEXT_PAGE = """
task = :task AND stop > :start
    AND stop <= COALESCE((SELECT MIN(stop) FROM batches WHERE task = :task AND stop >= :stop), :stop)
ORDER BY stop LIMIT 16
"""


class Results:
    """Holds each unit once. Changes wait in memory for `commit`, which makes all of them durable or none.

    A reader blocks the writer, which is why reads go a page at a time.
    """

    def __init__(self, path: Path, mode: Mode = "ro") -> None:
        self.database = Database(path, mode)
        self._spans: dict[str, RangeSet] = {}
        self._changes: list[Change] = []

    def add(self, task: str, rows: Rows, host: str) -> None:
        """Keep those of the rows that are new."""
        for gap in self.missing(task, rows.start, rows.stop):
            start, stop = map(int, gap)
            columns = encode_columns(slice_columns(rows.columns, start - rows.start, stop - rows.start))
            changes = [
                insert("failures", task, int(unit), reason)
                for unit, reason in rows.failures.items()
                if start <= unit < stop
            ]
            batch = insert("batches", task, start, stop, host, rows.computed_by, len(changes), columns)
            self._changes += [*changes, batch]
            self._spans[task].add(start, stop)

    def discard(self, task: str, computed_by: str | None = None, units: range = _ALL_UNITS) -> None:
        """Drop a task's rows: all of them, or those that were computed in one way, or those in a range."""
        if computed_by is None and units == _ALL_UNITS:
            for table in ("batches", "failures"):
                self._changes.append((f"DELETE FROM {table} WHERE task = ?", (task,)))
            self._spans[task] = RangeSet()
            return
        query = "SELECT start, stop, host, computed_by FROM batches WHERE task = ? AND stop > ? AND start < ?"
        found = self._select(query, (task, units.start, units.stop))
        dropped = [(start, stop, host) for start, stop, host, way in found if computed_by in (None, way)]
        # A read commits, so all reading comes before the first change.
        remains = [
            (self._part(task, low, high), host)
            for start, stop, host in dropped
            for low, high in RangeSet(units.start, units.stop).gaps(start, stop)
        ]
        for start, stop, _ in dropped:
            self._changes += [
                ("DELETE FROM batches WHERE task = ? AND stop = ?", (task, stop)),
                ("DELETE FROM failures WHERE task = ? AND unit >= ? AND unit < ?", (task, start, stop)),
            ]
            self._spans_of(task).remove(start, stop)
        for rows, host in remains:
            self.add(task, rows, host)

    def clear(self) -> None:
        """Drop all rows and the job's notes, for a run that begins again."""
        self._changes += [(f"DELETE FROM {table}", ()) for table in ("batches", "failures")]
        self._changes.append(("DELETE FROM notes WHERE key != ?", (ACTIVITY,)))
        self.commit()
        self._spans = {}

    def set_note(self, key: str, value: bytes | None) -> None:
        """Keep a job's own state beside its rows. None removes it."""
        if value is None:
            self._changes.append(("DELETE FROM notes WHERE key = ?", (key,)))
        else:
            self._changes.append(insert("notes", key, value))

    def commit(self) -> None:
        if self._changes:
            self.database.apply(self._changes)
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
            page = self._records("batches", _NEXT_PAGE, {"task": task, "start": start, "stop": stop})
            for _, low, high, _, computed_by, _, columns, _ in page:
                if low >= stop:
                    return
                yield Rows(low, high, decode_columns(columns), computed_by=computed_by)
            start = page[-1][2] if page else stop

    def failures(self, task: str, start: int, stop: int) -> dict[int, str]:
        condition = "task = ? AND unit >= ? AND unit < ? ORDER BY unit"
        records = self._records("failures", condition, (task, start, stop))
        return {unit: reason for _, unit, reason, _ in records}

    def failure_counts(self) -> list[tuple[str, str, int, int]]:
        """Task, reason, the number of units and the first of them, commonest first."""
        return self._select(
            "SELECT task, reason, COUNT(*), MIN(unit) FROM failures "
            "GROUP BY task, reason ORDER BY 3 DESC, 1, 4"
        )

    def units_by_host(self) -> dict[str, int]:
        return dict(self._select("SELECT host, SUM(stop - start) FROM batches GROUP BY host ORDER BY host"))

    def units_by_way(self, task: str | None = None) -> dict[str, int]:
        """How many units, of one task or of all, were computed in each way. "" stands for an unnamed one."""
        query = "SELECT computed_by, SUM(stop - start) FROM batches WHERE task = COALESCE(?, task) GROUP BY 1"
        return dict(self._select(query, [task]))

    def note(self, key: str) -> bytes | None:
        found = self._records("notes", "key = ?", (key,))
        return found[0][1] if found else None

    def close(self) -> None:
        self.database.close()

    def _part(self, task: str, start: int, stop: int) -> Rows:
        """Of one batch, with its failures."""
        (batch,) = self.batches(task, start, stop)
        columns = slice_columns(batch.columns, start - batch.start, stop - batch.start)
        return Rows(start, stop, columns, self.failures(task, start, stop), batch.computed_by)

    def _spans_of(self, task: str) -> RangeSet:
        if task not in self._spans:
            spans = RangeSet()
            for start, stop in self.database.select("SELECT start, stop FROM batches WHERE task = ?", [task]):
                spans.add(start, stop)
            self._spans[task] = spans
        return self._spans[task]

    def _select(self, query: str, values: Any = ()) -> list[Any]:
        self.commit()
        return self.database.select(query, values)

    def _records(self, table: str, condition: str, values: Any) -> list[Any]:
        self.commit()
        return self.database.records(table, condition, values)


class Activity(msgspec.Struct, kw_only=True):
    """How a run went, as opposed to what it found. None of this is in an export."""

    seconds: float = 0.0
    """Summed over the first command and every resume."""
    finished: bool = False
    stopped_by: str = ""
    done: int = 0
    total: int = 0
    noun: str = ""
    host_kinds: dict[str, dict[str, str]] = {}
    """Processor and versions, for each name that batches are filed under."""
    hosts: list[dict[str, Any]] = []
    """The state, rate and troubles of each host, when last seen."""
    canary: dict[str, Any] | None = None
    gpu_asked: bool = False
    device: str | None = None
    """`cpu` or `cuda`: what computed the rows that could use a GPU. Empty if there are none."""
    verified: dict[str, int] = {}
    """For each task, how many rows came out the same when played again."""
    cautions: list[str] = []
    """Reasons why some rows might differ from those of a run on one machine."""
    ways: dict[str, int] = {}
    """How many units were computed in each way. It is read from the batches, and not saved."""

    @classmethod
    def load(cls, results: Results) -> "Activity":
        stored = results.note(ACTIVITY)
        activity = msgspec.json.decode(stored, type=cls) if stored else cls()
        activity.ways = results.units_by_way()
        if activity.device is None:
            # The first release noted only what each host had.
            kinds = {"cuda" if "gpu" in kind else "cpu" for kind in activity.host_kinds.values()}
            activity.device = max(kinds, default="")
        return activity

    def save(self, results: Results) -> None:
        results.set_note(ACTIVITY, msgspec.json.encode(msgspec.structs.replace(self, ways={})))

    def caution(self, text: str) -> None:
        if text not in self.cautions:
            self.cautions.append(text)
