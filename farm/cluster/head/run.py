"""One run: it turns submissions into leases, and hosts' answers into events."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from farm.cluster import messages as wire
from farm.cluster.columns import count_bytes, pack_rows, trim_rows, unpack_rows
from farm.cluster.events import (
    BeginRun,
    Canary,
    CanaryDiffers,
    CanarySet,
    DeviceUsed,
    Event,
    Finished,
    HostJoined,
    Mailbox,
    Submit,
)
from farm.cluster.head.canaries import Canaries, DeviceChecks
from farm.cluster.head.placement import MOST_FAULTS, Placement, Refusal, assess_availability
from farm.cluster.head.roster import HostSession, Roster
from farm.cluster.options import ClusterOptions
from farm.cluster.scheduler.core import HOPELESS_UNITS, STRIKES, Scheduler
from farm.cluster.scheduler.state import Command, GiveUp, Grant, Lease, Order, Unfit, Work
from farm.cluster.transport.connections import ServerSockets
from farm.errors import BadInput, FarmError
from farm.work import FileRef, Rows, Task, slice_columns

_ERRORS_TOLERATED = 2
_FIRST_REMINDER_SECONDS = 3.0
_REMINDER_SECONDS = 60.0


@dataclass(eq=False)
class Entry:
    number: int
    first: Submit
    work: Work

    @property
    def task(self) -> Task:
        return self.first.task


class Catalogue:
    """A run's tasks, the inputs of its orders, and the only files that its hosts may fetch."""

    def __init__(self, run: int, numbers: Iterator[int]) -> None:
        self.by_work: dict[Work, Entry] = {}
        self.inputs: dict[int, Submit] = {}
        self._run = run
        self._numbers = numbers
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

    def send(self, session: HostSession, lease: Lease, compares_devices: bool) -> None:
        entry = self.by_work[lease.order.work]
        if entry.number not in session.defined:
            session.lane.send(self._define(entry, session))
        session.defined[entry.number] = None
        session.defined.move_to_end(entry.number)
        if len(session.defined) > wire.TASKS_KEPT:
            session.defined.popitem(last=False)
        session.last_lease = lease.id
        if session.launcher:
            session.launcher.given_work = True
        where = (lease.id, lease.order.id, entry.number, lease.slot.index, lease.start, lease.stop)
        session.lane.send(wire.Assign(*where, self._pack_inputs(lease), lease.isolated, compares_devices))

    def read(self, fetch: wire.Fetch) -> wire.Chunk:
        data = None
        if fetch.sha256 in self._paths:
            data = b""
            with contextlib.suppress(OSError), Path(self._paths[fetch.sha256]).open("rb") as file:
                file.seek(fetch.offset)
                data = file.read(wire.CHUNK_BYTES)
        return wire.Chunk(fetch.sha256, fetch.offset, data)

    def _define(self, entry: Entry, session: HostSession) -> wire.Define:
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


class Run:
    """Lives on the collector's thread, from `begin_run` to `end_run`."""

    def __init__(
        self,
        begin: BeginRun,
        options: ClusterOptions,
        server: ServerSockets,
        mailbox: Mailbox,
        scheduler: Scheduler,
        roster: Roster,
        numbers: Iterator[int],
    ) -> None:
        self.catalogue = Catalogue(begin.run, numbers)
        self._number, self._known_canary, self._check_every_host, known_device = begin
        self._options = options
        self._server = server
        self._mailbox = mailbox
        self._scheduler = scheduler
        self._roster = roster
        self._placement = Placement(scheduler, roster, options.wants_gpu, known_device)
        self._device_checks = DeviceChecks(scheduler, self._placement)
        self._device_announced = False
        self._canaries: dict[bool, Canaries] = {}
        """For the first task that can use a GPU, and the first that cannot, since their hosts may differ."""
        self._refusals: dict[str, Refusal] = {}
        self._errors: Counter[HostSession] = Counter()
        self._announced: set[str] = set()
        self._remind_at: float | None = None
        self._now = 0.0
        self.stopped = False

    def submit(self, submit: Submit) -> None:
        if self.stopped:
            return
        task, start, stop, inputs = submit[:4]
        work = self.catalogue.enter(submit).work
        self._placement.add(work, task)
        on_gpu = task.uses_gpu is not False and self._placement.device == wire.CUDA
        for launcher in self._roster.launchers:
            launcher.note_task(on_gpu)
        comparing = self._known_canary or self._check_every_host or on_gpu or not self._options.local_only
        if comparing and task.canary and not inputs and bool(task.uses_gpu) not in self._canaries:
            canaries = Canaries(self._scheduler, task, work, self._known_canary, self._check_every_host)
            self._canaries[bool(task.uses_gpu)] = canaries
            self.review()
        if start < stop:
            input_bytes = count_bytes(inputs) / (stop - start) if inputs else 0.0
            order = self._scheduler.submit(work, start, stop, input_bytes)
            if inputs:
                self.catalogue.inputs[order.id] = submit
            elif task.uses_gpu:
                self._device_checks.add(work, task)
                self._compare_devices()

    def arrive(self, *sessions: HostSession) -> None:
        for session in sessions:
            if session.host.slots and session.name not in self._announced:
                self._announced.add(session.name)
                self._post(HostJoined(session.name, session.hello.kind))
            self._refusals.pop(session.name, None)
        self.review()

    def depart(self, session: HostSession) -> None:
        self._errors.pop(session, None)
        for canaries in self._canaries.values():
            canaries.forget(session)
        self.review()

    def review(self) -> None:
        """Starts the canaries that are due, and gives or withholds each host's share of the work."""
        self._placement.refresh()
        usable = self._usable_hosts()
        for canaries in self._canaries.values():
            first = self._roster.first_host(canaries.serves)
            for session in usable:
                canaries.begin(session, session is first)
        for session in usable:
            cleared = all(canaries.clears(session) for canaries in self._canaries.values())
            if cleared != session.host.trusted:
                self._scheduler.trust(session.host, cleared)
        self._compare_devices()

    def take_rows(self, session: HostSession, done: wire.Done, now: float) -> None:
        order = self._scheduler.orders.get(done.order)
        if order is None or not (session.host.trusted or order.only):
            self._scheduler.release(session.host, [done.lease], now)
            return
        lease = self._scheduler.lease(session.host, done.lease)
        rows = _read_rows(done, order, lease)
        if lease:
            self._placement.note_success(lease.slot)
        self._scheduler.measure(session.host, done.lease, done.seconds, done.build_seconds, len(done.rows))
        for span in self._scheduler.finish(session.host, done.lease, order.id, (done.start, done.stop), now):
            self._deliver(session, order, trim_rows(rows, *span), len(done.rows))

    def take_error(self, session: HostSession, broken: wire.Broken, now: float) -> None:
        lease = self._scheduler.lease(session.host, broken.lease)
        self._scheduler.release(session.host, [broken.lease], now)
        session.defined.clear()
        if lease is None or lease.cancelled:
            return
        if lease.order in self._device_checks:
            self._device_checks.take(lease.order, None)
            self._compare_devices()
            return
        self._errors[session] += 1
        if broken.changed_file:
            self._stop(BadInput(broken.reason))
        elif broken.final or self._errors[session] > _ERRORS_TOLERATED:
            self._refuse(session, Refusal(broken.reason, broken.bad_input, particular=broken.building))
        else:
            session.record.note(f"a batch raised {_last_line(broken.reason)}")

    def take_fault(self, session: HostSession, number: int, reason: str, now: float) -> None:
        """The machine failed the worker that held this lease."""
        lease = self._scheduler.lease(session.host, number)
        self._scheduler.fault(session.host, number, now)
        if lease is None or not self._placement.note_fault(lease.slot):
            return
        for order in list(self._scheduler.orders.values()):
            if order.only is lease.slot:
                self._scheduler.withdraw(order)
        self.depart(session)
        self.check_availability(now)
        if not self.stopped:
            text = f"A worker on {session.name} is left out, since {MOST_FAULTS} in a row {reason}."
            self._mailbox.notify(text, warning=True)

    def carry_out(self, command: Command) -> None:
        sessions = self._roster.by_host
        match command:
            case Grant(lease) if lease.slot.host in sessions:
                self.catalogue.send(sessions[lease.slot.host], lease, lease.order in self._device_checks)
            case GiveUp((order, start, stop), host, reason) if host in sessions:
                text = f"Run alone, this crashed or hung {STRIKES} new workers in a row. The last {reason}."
                failed = Rows(start, stop, {}, dict.fromkeys(range(start, stop), text))
                self._deliver(sessions[host], order, failed, 0)
            case Unfit(host, work, reason, at_start) if host in sessions:
                name = self.catalogue.by_work[work].task.name
                if at_start:
                    text = f"Every worker dies while it loads {name}. The last {reason}."
                else:
                    text = f"Nothing of {name} has finished, and {HOPELESS_UNITS} different episodes have"
                    text += f" each crashed or hung a worker. The last {reason}."
                text += " Try the policy and the environment in plain Python there."
                self._refuse(sessions[host], Refusal(text, particular=at_start))

    def check_availability(self, now: float) -> None:
        self._now = now
        listening = self._server.address if self._options.listen else None
        works = {order.work for order in self._scheduler.orders.values()}
        outlook = None
        if shortage := self._placement.shortage(works):
            outlook = assess_availability(self._roster, listening, self._refusals, shortage)
        if isinstance(outlook, FarmError):
            self._stop(outlook)
        elif outlook is None:
            self._remind_at = None
        elif self._remind_at is None:
            self._remind_at = now + _FIRST_REMINDER_SECONDS
        elif now >= self._remind_at:
            self._remind_at = now + _REMINDER_SECONDS
            self._mailbox.notify(outlook)

    def _deliver(self, session: HostSession, order: Order, rows: Rows, size: int) -> None:
        if not order.missing:
            self.catalogue.inputs.pop(order.id, None)
        task = self.catalogue.by_work[order.work].task
        if order.only is None:
            if task.uses_gpu and not self._device_announced:
                self._device_announced = True
                self._post(DeviceUsed(self._placement.device))
            if session.launcher:
                session.launcher.productive = True
            session.record.units += rows.stop - rows.start
            self._post(Finished(task, rows, session.name), size)
        elif order in self._device_checks:
            self._device_checks.take(order, rows)
            self._compare_devices()
        elif canaries := self._canaries.get(bool(task.uses_gpu)):
            canaries.take(session, order.id, rows, self._announce_canary)
            self._judge(canaries)

    def _compare_devices(self) -> None:
        device = self._placement.device
        other = wire.CPU if device == wire.CUDA else wire.CUDA
        ended = self._device_checks.advance(self._usable_hosts())
        for session in (session for session, matched in ended if not matched):
            self._mailbox.notify(
                f"The {other} workers on {session.name} are left out of what runs on {device}: "
                "a few test episodes did not show that they give identical results."
            )
        if ended:
            self.review()

    def _announce_canary(self, canary: Canary) -> None:
        # A run stores one canary.
        if canary.task == next(iter(self._canaries.values())).task.name:
            self._post(CanarySet(canary))
        if not canary.digests:
            text = f"{canary.task} gave two results for the same seeds, so hosts are not compared."
            self._mailbox.notify(text, warning=True)
            self.review()

    def _judge(self, canaries: Canaries) -> None:
        for session, difference in canaries.verdicts():
            if difference and self._options.strict:
                self._refuse(session, Refusal(f"With --strict hosts must agree, but {difference}."))
            elif difference:
                session.record.note(difference)
                self._post(CanaryDiffers(session.name, difference))
            self.review()

    def _usable_hosts(self) -> list[HostSession]:
        if self.stopped:
            return []
        return [session for session in self._roster.present if session.host.slots and not session.barred]

    def _refuse(self, session: HostSession, refusal: Refusal) -> None:
        if session.barred or self.stopped:
            return
        session.barred = True
        repeated = any(other.reason == refusal.reason for other in self._refusals.values())
        self._refusals[session.name] = refusal
        session.record.note(_last_line(refusal.reason))
        self._server.control.send(wire.Refused(refusal.reason), session.route)
        self._scheduler.dismiss(session.host)
        self.depart(session)
        self.check_availability(self._now)
        if not self.stopped:
            # If every host fails alike, the whole error is shown once, when the run stops.
            brief = repeated or not refusal.particular
            reason = _last_line(refusal.reason) if brief else refusal.reason
            self._mailbox.notify(f"{session.name} was turned away: {reason}", warning=True)

    def _stop(self, error: FarmError) -> None:
        self.stopped = True
        self._scheduler.abandon()
        self._mailbox.hosts = self._roster.statuses(self._now)
        self._mailbox.fail(self._number, error)

    def _post(self, event: Event, size: int = 0) -> None:
        self._mailbox.post(self._number, event, size)


def _read_rows(done: wire.Done, order: Order, lease: Lease | None) -> Rows:
    """The lease is gone if the rows are late, and they count all the same."""
    if lease and (lease.order, lease.start, lease.stop) != (order, done.start, done.stop):
        raise wire.Malformed("the rows are not those of their batch")
    rows = unpack_rows(done.rows, done.start, done.stop)
    if not rows.columns and len(rows.failures) < rows.stop - rows.start:
        raise wire.Malformed("a row has neither a result nor a failure")
    return dataclasses.replace(rows, computed_by=done.computed_by)


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:300]
