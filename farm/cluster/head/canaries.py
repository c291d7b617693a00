"""Checks that every host, and each kind of device, gets the same rows for a task's first few units."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from farm.cluster.columns import pack_rows
from farm.cluster.events import Canary
from farm.cluster.head.placement import Placement
from farm.cluster.head.roster import HostSession
from farm.cluster.host.devices import describe_differences
from farm.cluster.messages import CPU
from farm.cluster.scheduler.core import Scheduler
from farm.cluster.scheduler.state import Order, Slot, Work
from farm.work import RAW_OUTPUTS, Rows, Task


@dataclass
class _Check:
    devices: dict[int, str]
    """Of the worker that runs each order."""
    digests: dict[int, dict[str, str]] = field(default_factory=dict)
    sets_reference: bool = False


class Canaries:
    """Holds each host to the first host's rows, for one task."""

    def __init__(
        self, scheduler: Scheduler, task: Task, work: Work, known: Canary | None, always: bool
    ) -> None:
        self._always = always
        self.task = task
        self.reference = known if known and known.task == task.name else None
        self._scheduler = scheduler
        self._work = work
        self._units = self.reference.units if self.reference else _canary_units(task)
        self._checks: dict[HostSession, _Check] = {}
        self._passed: set[HostSession] = set()

    def clears(self, session: HostSession) -> bool:
        """The first host cannot disagree with itself, so it need not wait."""
        check = self._checks.get(session)
        skipped = self.reference is not None and not self.reference.digests and not self._always
        if skipped or not self.serves(session):
            return True
        return session in self._passed or bool(check and check.sets_reference)

    def serves(self, session: HostSession) -> bool:
        return any(map(self._work.allows, session.host.slots))

    def begin(self, session: HostSession, may_be_first: bool) -> None:
        if self.clears(session):
            return
        first = (
            may_be_first and not self.reference and not any(c.sets_reference for c in self._checks.values())
        )
        if session in self._checks and not first:
            return
        # One worker for each kind of device. The first host runs twice, to see whether it agrees with itself.
        alike: dict[str, list[Slot]] = {}
        for slot in filter(self._work.allows, session.host.slots):
            device = CPU if self.task.uses_gpu is False else session.model_of(slot)
            alike.setdefault(device, []).append(slot)
        chosen = [slots[0] for slots in alike.values()]
        if first:
            chosen.insert(1, next(iter(alike.values()))[:2][-1])
        devices = {self._probe(slot): session.model_of(slot) for slot in chosen}
        self._checks[session] = _Check(devices, sets_reference=first)

    def forget(self, session: HostSession) -> None:
        self._checks.pop(session, None)
        self._passed.discard(session)

    def take(self, session: HostSession, order: int, rows: Rows, announce: Callable[[Canary], None]) -> None:
        check = self._checks.get(session)
        if check is None or order not in check.devices:
            return
        check.digests[order] = digest_columns(rows)
        if check.sets_reference and len(check.digests) == len(check.devices):
            once, again = (check.digests[order] for order in list(check.devices)[:2])
            digests = once if once == again else {}
            self.reference = Canary(self.task.name, self._units, session.name, session.hello.kind, digests)
            announce(self.reference)

    def verdicts(self) -> list[tuple[HostSession, str]]:
        """Hosts whose checks are complete, each with how it differs, if it does."""
        if self.reference is None:
            return []
        complete = [host for host, check in self._checks.items() if len(check.digests) == len(check.devices)]
        self._passed.update(complete)
        return [
            (session, _difference(self.reference, session, self._checks.pop(session))) for session in complete
        ]

    def _probe(self, slot: Slot) -> int:
        return self._scheduler.probe(self._work, self._units, slot).id


class DeviceChecks:
    """Lets workers of the other kind of device into each task for which they give the very same bits.

    A host is checked on one task at a time, and on no more once it has differed.
    """

    def __init__(self, scheduler: Scheduler, placement: Placement) -> None:
        self._scheduler = scheduler
        self._placement = placement
        self._tasks: dict[Work, Task] = {}
        self._references: dict[Work, Order] = {}
        self._pending: dict[HostSession, Order] = {}
        self._digests: dict[Order, dict[str, str] | None] = {}
        self._matched: set[tuple[Work, HostSession]] = set()
        self._differed: set[HostSession] = set()

    def __contains__(self, order: Order) -> bool:
        return order in self._digests

    def add(self, work: Work, task: Task) -> None:
        # A second worker must not open a simulator of which the machine may have only so many.
        if task.uses_gpu and task.canary and task.workers_per_host is None:
            self._tasks[work] = task

    def take(self, order: Order, rows: Rows | None) -> None:
        """`rows` is None if the batch raised an error."""
        self._digests[order] = digest_columns(rows) if rows else {}
        self._scheduler.withdraw(order)

    def advance(self, hosts: list[HostSession]) -> list[tuple[HostSession, bool]]:
        """Starts the checks that are due. Returns the hosts whose check has ended, and whether it matched."""
        ended = []
        for session in hosts if self._tasks else ():
            slots = self._placement.other_kind(session)
            if session in self._differed or not slots:
                continue
            if (matched := self._conclude(session)) is not None:
                ended.append((session, matched))
            if matched is not False:
                self._begin(session, slots[0], hosts)
        return ended

    def _conclude(self, session: HostSession) -> bool | None:
        pending = self._pending.get(session)
        if pending is None:
            return None
        found = self._digests[pending]
        wanted = self._digests[self._references[pending.work]]
        if found is None or wanted is None:
            return None
        del self._pending[session]
        if RAW_OUTPUTS in wanted and found == wanted:
            self._matched.add((pending.work, session))
            self._placement.admit(pending.work, session)
            return True
        self._differed.add(session)
        return False

    def _begin(self, session: HostSession, slot: Slot, hosts: list[HostSession]) -> None:
        pending = self._pending.get(session)
        due = (work for work in self._tasks if work.queue and (work, session) not in self._matched)
        work = pending.work if pending else next(due, None)
        if work is None:
            return
        if self._is_lacking(self._references.get(work)):
            own = (slot for host in hosts for slot in self._placement.own_kind(host))
            if (reference := next(filter(work.allows, own), None)) is None:
                return
            self._references[work] = self._probe(work, reference)
        if self._is_lacking(pending):
            self._pending[session] = self._probe(work, slot)

    def _is_lacking(self, order: Order | None) -> bool:
        """It was never given out, or its worker has gone."""
        return order is None or (self._digests[order] is None and order.id not in self._scheduler.orders)

    def _probe(self, work: Work, slot: Slot) -> Order:
        order = self._scheduler.probe(work, _canary_units(self._tasks[work]), slot)
        self._digests[order] = None
        return order


def _canary_units(task: Task) -> int:
    return -(-task.canary // task.grain) * task.grain


def digest_columns(rows: Rows) -> dict[str, str]:
    """Reasons for failures are left out, since they hold paths that differ between hosts."""
    parts = {name: Rows(rows.start, rows.stop, {name: column}) for name, column in rows.columns.items()}
    parts["failures"] = Rows(rows.start, rows.stop, {}, dict.fromkeys(sorted(rows.failures), ""))
    return {name: hashlib.sha256(pack_rows(_one_nan(part))).hexdigest()[:16] for name, part in parts.items()}


def _one_nan(rows: Rows) -> Rows:
    """CPUs differ in the sign and payload that they give a NaN."""
    columns = {
        name: np.where(np.isnan(column), np.nan, column) if _is_float(column) else column
        for name, column in rows.columns.items()
    }
    return Rows(rows.start, rows.stop, columns, rows.failures)


def _is_float(column: object) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind == "f"


def _difference(reference: Canary, session: HostSession, check: _Check) -> str:
    for order, digests in check.digests.items():
        names = [
            name for name in reference.digests | digests if reference.digests.get(name) != digests.get(name)
        ]
        if names and reference.digests:
            mixed = len(set(check.devices.values())) > 1
            where = f"on its {check.devices[order]} workers " if mixed else ""
            causes = describe_differences(reference.kind, session.hello.kind)
            cause = (
                f"it has {', '.join(causes)}" if causes else "the CPU model and library versions are the same"
            )
            columns = ", ".join(names)
            return f"{where}the canary episodes gave a different {columns} than on {reference.host}; {cause}"
    return ""
