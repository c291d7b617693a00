"""Finding damage in results.sqlite, and rebuilding the file from what is sound.

Checksums find a record that has changed. SQLite's own check finds one that has gone, since every record is
also in an index.
"""

import contextlib
import itertools
import shutil
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from farm.errors import RunStopped
from farm.files import replacing
from farm.store.columns import decode_columns
from farm.store.database import FIELDS, Change, Damaged, Database, insert, name_record
from farm.store.results import ACTIVITY

_KEYS = {"batches": "task, start, stop", "failures": "task, unit", "notes": "key"}
_INDEXES = {
    "batches": "batches_in_order",
    "failures": "sqlite_autoindex_failures_1",
    "notes": "sqlite_autoindex_notes_1",
}
_FORMAT_1_RECORDS = {
    "batches": tuple[str, int, int, str, str, None, bytes, None],
    "failures": tuple[str, int, str, None],
    "notes": tuple[str, bytes, None],
}
_MOST_NAMED = 3
_LAST_ROWID = 2**40
_TRIES_AT_EACH_STRIDE = 64

Key = tuple[Any, ...]


def require_sound(database: Database) -> None:
    """Reads the whole file, and raises `Damaged` with the names of the records that are."""
    with contextlib.suppress(Damaged):
        records = ((table, record) for table in FIELDS for record in database.scan(_select_all(table)))
        verified = all(_verifies(database, table, record) for table, record in records)
        records.close()
        if verified and database.select("PRAGMA main.integrity_check(1)") == [("ok",)]:
            return
    raise Damaged(database.path, _DamageScan(database).describe())


def make_writable(path: Path) -> str:
    """Rebuilds a file that is damaged or of format 1. Returns what was damaged, if anything.

    The new file takes the old one's place in one step, so a crash leaves one or the other.
    """
    with contextlib.closing(Database(path, "rw")) as old:
        try:
            require_sound(old)
            if not old.is_format_1:
                return ""
            damaged = False
        except Damaged:
            damaged = True
        scan = _DamageScan(old)
        try:
            with replacing(path) as partial:
                with contextlib.closing(Database(partial, "rwc")) as new:
                    new.apply(scan.inserts())
                shutil.copymode(path, partial)
                if damaged:
                    _keep_original(path)
        except OSError as error:
            raise RunStopped(f"Cannot rebuild {path}: {error.strerror}. It is as it was.") from error
    return scan.describe() if damaged else ""


class _DamageScan:
    """Which records of a file are lost, and which can be kept."""

    def __init__(self, database: Database) -> None:
        self._database = database
        database.allow_truncated()
        self._sound: dict[str, set[Key]] = {}
        self._lost: dict[str, set[Key]] = {}
        self._broken: set[str] = set()
        """Tables that cannot be scanned to their end."""
        self._uncounted: set[str] = set()
        """Tables that may have lost more than is known."""
        for table in FIELDS:
            self._examine(table)

    def describe(self) -> str:
        names = sorted(name_record(table, key) for table, keys in self._lost.items() for key in keys)
        if len(names) > _MOST_NAMED:
            names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED:,} more records"]
        if self._uncounted:
            names.append(f"pages of the {' and '.join(sorted(self._uncounted))}")
        return "; ".join(names) or "SQLite's own bookkeeping"

    def inserts(self) -> Iterator[Change]:
        restarted = self._restarted()
        for key, value, _ in self._verified("notes"):
            if key not in restarted:
                yield insert("notes", key, value)
        reasons: dict[str, dict[int, str]] = defaultdict(dict)
        for task, unit, reason, _ in self._verified("failures"):
            reasons[task][unit] = reason
        units = {task: sorted(found) for task, found in reasons.items()}
        failures_whole = not self._lost["failures"] and "failures" not in self._uncounted
        for task, start, stop, host, way, failed, columns, _ in self._verified("batches"):
            known = units.get(task, [])
            own = known[bisect_left(known, start) : bisect_left(known, stop)]
            # Without the record of its failure, a unit would pass for a success. Format 1 has no count.
            has_failures = failures_whole if failed is None else failed == len(own)
            if has_failures and task not in restarted:
                yield insert("batches", task, start, stop, host, way, len(own), columns)
                yield from (insert("failures", task, unit, reasons[task][unit]) for unit in own)

    def _restarted(self) -> set[str]:
        """The notes, and the tasks of the same names, that a job must make again from the beginning.

        A note named for a task sums up that task's rows. A job's other notes are of use only together.
        """
        tasks = {key[0] for key in self._sound["batches"] | self._lost["batches"]}
        notes = {key[0] for key in self._sound["notes"] | self._lost["notes"]} - {ACTIVITY}
        if self._uncounted:
            return notes
        lost = {key[0] for keys in self._lost.values() for key in keys} & notes
        if lost - tasks:
            return lost | (notes - tasks)
        return lost

    def _examine(self, table: str) -> None:
        width = len(_KEYS[table].split())
        listed: set[Key] = set()
        seen: set[Key] = set()
        sound: set[Key] = set()
        whole_index = False
        with contextlib.suppress(Damaged):
            index = f"main.{table} INDEXED BY {_INDEXES[table]}"
            listed.update(self._database.scan(f"SELECT {_KEYS[table]} FROM {index}"))
            whole_index = True
        for record in self._readable(table):
            seen.add(record[:width])
            if _verifies(self._database, table, record):
                sound.add(record[:width])
        self._sound[table] = sound
        self._lost[table] = (listed if whole_index else listed | seen) - sound
        if not whole_index and table in self._broken:
            self._uncounted.add(table)

    def _verified(self, table: str) -> Iterator[Any]:
        return (record for record in self._readable(table) if _verifies(self._database, table, record))

    def _readable(self, table: str) -> Iterator[Any]:
        """Every record that SQLite can reach, some of them twice."""
        with contextlib.suppress(Damaged):
            yield from self._database.scan(_select_all(table))
            return
        self._broken.add(table)
        # A scan ends at the first bad page, but a search by rowid may reach the pages behind it.
        search = f"SELECT rowid, {FIELDS[table]} FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT 1"
        rowid = misses = 0
        while rowid < _LAST_ROWID:
            try:
                found = self._database.select(search, [rowid])
            except Damaged:
                rowid += 2 ** (misses // _TRIES_AT_EACH_STRIDE)
                misses += 1
                continue
            if not found:
                return
            yield found[0][1:]
            rowid = max(rowid, found[0][0]) + 1
            misses = 0


def _select_all(table: str) -> str:
    return f"SELECT {FIELDS[table]} FROM {table}"


def _verifies(database: Database, table: str, record: Any) -> bool:
    if not database.is_format_1:
        return database.is_sound(record)
    # With no checksum, only a record's form can be checked.
    try:
        msgspec.convert(record, _FORMAT_1_RECORDS[table], builtin_types=[bytes])
        columns = decode_columns(record[-2]).values() if table == "batches" else ()
        return all(len(column) == record[2] - record[1] for column in columns)
    except (msgspec.MsgspecError, ValueError, TypeError, SyntaxError):
        return False


def _keep_original(path: Path) -> None:
    """In case its owner can get more out of it. The name is free, so no earlier one is lost."""
    names = (path.with_name(f"damaged-{number}.sqlite") for number in itertools.count(1))
    shutil.copyfile(path, next(name for name in names if not name.exists()))
