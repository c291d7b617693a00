"""A run's tasks, the inputs of its orders, and the only files that its hosts may fetch."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from farm.cluster import messages as wire
from farm.cluster.columns import pack_rows
from farm.cluster.head.roster import Session
from farm.cluster.mailbox import Submit
from farm.cluster.scheduler.state import Lease, Work
from farm.work import FileRef, Rows, Task, slice_columns


@dataclass(eq=False)
class Entry:
    number: int
    first: Submit
    work: Work

    @property
    def task(self) -> Task:
        return self.first.task


class Catalogue:
    def __init__(self, run: int, numbers: Iterator[int]) -> None:
        self.by_work: dict[Work, Entry] = {}
        self.inputs: dict[int, Submit] = {}
        self._run, self._numbers = run, numbers
        self._by_name: dict[str, Entry] = {}
        self._paths: dict[str, str] = {}

    def enter(self, submit: Submit) -> Entry:
        task = submit.task
        entry = self._by_name.get(task.name)
        if entry is None or (entry.task is not task and entry.task.fingerprint != task.fingerprint):
            most = max(task.most_batch, task.grain)
            work = Work(task.grain, min(task.least_batch, most), most, task.batch_seconds)
            entry = Entry(next(self._numbers), submit._replace(inputs=None), work)
            self._by_name[task.name] = self.by_work[work] = entry
            self._paths |= {file.sha256: file.path for file in (*task.files.values(), *task.shipped.values())}
        return entry

    def send(self, session: Session, lease: Lease, compares_devices: bool) -> None:
        entry = self.by_work[lease.order.work]
        if entry.number not in session.defined:
            session.lane.send(self._define(entry, session))
        session.defined[entry.number] = None
        session.defined.move_to_end(entry.number)
        if len(session.defined) > wire.TASKS_KEPT:
            session.defined.popitem(last=False)
        session.last_lease = lease.id
        where = (lease.id, lease.order.id, entry.number, lease.slot.index, lease.start, lease.stop)
        session.lane.send(wire.Assign(*where, self._pack_inputs(lease), lease.trial, compares_devices))

    def read(self, fetch: wire.Fetch) -> wire.Chunk:
        data = None
        if fetch.sha256 in self._paths:
            data = b""
            with contextlib.suppress(OSError), Path(self._paths[fetch.sha256]).open("rb") as file:
                file.seek(fetch.offset)
                data = file.read(wire.CHUNK_BYTES)
        return wire.Chunk(fetch.sha256, fetch.offset, data)

    def _define(self, entry: Entry, session: Session) -> wire.Define:
        task = entry.task
        workers = sum(map(entry.work.allows, session.host.slots))
        return wire.Define(
            *(self._run, entry.number, task.fingerprint, task.entry, task.payload),
            *(_files(task.files), _files(task.shipped), list(task.packages), task.stall_seconds),
            folder=entry.first.folder if session.local else "",
            search_path=entry.first.search_path if session.local else [],
            memory=session.hello.memory // max(1, workers),
        )

    def _pack_inputs(self, lease: Lease) -> bytes:
        submit = self.inputs.get(lease.order.id)
        if submit is None or submit.inputs is None:
            return b""
        columns = slice_columns(submit.inputs, lease.start - submit.start, lease.stop - submit.start)
        return pack_rows(Rows(lease.start, lease.stop, columns))


def _files(files: Mapping[str, FileRef]) -> dict[str, wire.File]:
    return {key: wire.File(file.path, file.sha256, file.size) for key, file in files.items()}
