"""Which workers may run each task, and whether a task that has none should wait for one or stop the run."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from farm.cluster.head.roster import HostRecord, HostSession, Roster
from farm.cluster.messages import CPU, CUDA, SPARE
from farm.cluster.options import LOCAL, Address
from farm.cluster.scheduler.core import Scheduler
from farm.cluster.scheduler.state import Slot, Work
from farm.errors import BadInput, FarmError, RunStopped
from farm.work import Task

MOST_FAULTS = 4
"""A worker whose machine fails it this many times in a row is left out of the run."""


class Refusal(NamedTuple):
    """Why a host was turned away."""

    reason: str
    bad_input: bool = False
    particular: bool = True
    """Another host may well do better."""


class Shortage(NamedTuple):
    """What a task that has no worker lacks."""

    needs_gpu: bool = False
    verdict: str = ""
    """For when no host can come, if there is more to say than the hosts' own troubles."""


def assess_availability(
    roster: Roster, listening: Address | None, refusals: dict[str, Refusal], shortage: Shortage
) -> FarmError | str:
    """The error that ends the run, or what the run is waiting for."""
    usable = [session for session in roster.present if session.host.slots and not session.barred]
    awaited = [f"{session.name} to answer again" for session in usable if not session.host.reachable]
    awaited += [
        f"{record.name} to start{_hold_up(record)}"
        for record in roster.records.values()
        if record.expected and (not record.session or (record.launcher and record.launcher.is_outdated))
    ]
    if listening and all(refusal.particular for refusal in refusals.values()):
        awaited.append(f"a host {'with --device cuda ' if shortage.needs_gpu else ''}to join at {listening}")
    if not awaited:
        return _error(roster, refusals, shortage)
    if len(awaited) > 3:
        awaited[3:] = [f"{len(awaited) - 3} more"]
    lack = "has a GPU" if shortage.needs_gpu else "is available"
    return f"No worker {lack}. Waiting for {', or '.join(awaited)}."


def _hold_up(record: HostRecord) -> str:
    text = (record.launcher and record.launcher.progress) or next(reversed(record.troubles), "")
    return f" ({text})" if text else ""


def _error(roster: Roster, refusals: dict[str, Refusal], shortage: Shortage) -> FarmError:
    reasons = {
        name: next(reversed(record.troubles)) for name, record in roster.records.items() if record.troubles
    }
    reasons |= {name: refusal.reason for name, refusal in refusals.items()}
    hosts: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        hosts.setdefault(reason, []).append(name)
    lines = [f"{', '.join(names)}: {reason}" for reason, names in hosts.items()]
    if shortage.verdict and not refusals:
        return RunStopped("\n".join([shortage.verdict, *lines]))
    kind = BadInput if refusals and all(refusal.bad_input for refusal in refusals.values()) else RunStopped
    if list(reasons) == list(refusals) == [LOCAL]:
        return kind(reasons[LOCAL])
    return kind("\n".join(["No host can do this run's work.", *lines]))


class _Needs(NamedTuple):
    """Tasks with equal needs have the same workers, which are then worked out once."""

    uses_gpu: bool | None
    workers_per_host: int | None
    worker_memory: int
    matched: frozenset[HostSession] = frozenset()


class Placement:
    """One run's. It tells the scheduler each task's workers, whenever they change."""

    def __init__(self, scheduler: Scheduler, roster: Roster, wants_gpu: bool, known_device: str) -> None:
        self.device = known_device or (CUDA if wants_gpu else "")
        """What computes the tasks that can use a GPU. If nothing else says, the first host decides."""
        self._scheduler = scheduler
        self._roster = roster
        self._known_device = known_device
        self._awaits_gpu = wants_gpu and self.device == CUDA
        self._needs: dict[Work, _Needs] = {}
        self._chosen: dict[_Needs, frozenset[Slot] | None] = {}
        self._faults: Counter[Slot] = Counter()

    def add(self, work: Work, task: Task) -> None:
        if work not in self._needs:
            self._needs[work] = _Needs(task.uses_gpu, task.workers_per_host, task.worker_memory)
            self._place(work)

    def refresh(self) -> None:
        """After a host has come, gone or been turned away."""
        hosts = [session for session in self._roster.present if session.host.slots and not session.barred]
        if self._awaits_gpu and any(CUDA in session.hello.devices for session in hosts):
            self._awaits_gpu = False
        if not self.device and (first := self._roster.first_host()):
            self.device = CUDA if CUDA in first.hello.devices else CPU
        self._chosen.clear()
        for work in self._needs:
            self._place(work)

    def admit(self, work: Work, session: HostSession) -> None:
        """This host's workers of the other kind of device give the same bits for this task."""
        needs = self._needs[work]
        self._needs[work] = needs._replace(matched=needs.matched | {session})
        self._place(work)

    def note_success(self, slot: Slot) -> None:
        if not self._is_broken(slot):
            self._faults.pop(slot, None)

    def note_fault(self, slot: Slot) -> bool:
        """True if that was one too many."""
        self._faults[slot] += 1
        return self._faults[slot] == MOST_FAULTS

    def own_kind(self, session: HostSession) -> list[Slot]:
        """This host's workers whose device is the run's."""
        return self._slots(session, {CPU: (CPU, SPARE), CUDA: (CUDA,)}.get(self.device, ()))

    def other_kind(self, session: HostSession) -> list[Slot]:
        """The workers that were asked for on this host, and whose device is not the run's."""
        return self._slots(session, {CPU: (CUDA,), CUDA: (CPU,)}.get(self.device, ()))

    def shortage(self, works: Collection[Work]) -> Shortage | None:
        """Why one of these tasks has no worker, if one has none."""
        everyone = [
            slot for session in self._roster.present if not session.barred for slot in session.host.slots
        ]
        for needs, work in {self._needs[work]: work for work in works}.items():
            if not any(slot.host.reachable and work.allows(slot) for slot in everyone):
                return self._explain(needs, everyone)
        return None

    def _explain(self, needs: _Needs, everyone: list[Slot]) -> Shortage:
        needs_gpu = self._awaits_gpu if needs.uses_gpu is None else needs.uses_gpu and self.device == CUDA
        verdict = ""
        if any(map(self._is_broken, everyone)):
            verdict = (
                f"No worker is left, since the machine failed each {MOST_FAULTS} times in a row. Nothing was "
                "stored as failed. If memory ran out, use fewer workers or ask for more of it. A GPU that "
                "is busy may be in exclusive mode, and so have room for one process."
            )
        elif needs.uses_gpu and self._known_device and everyone:
            verdict = (
                f"The earlier rows were computed on {self.device}, and no worker has that kind of device. "
                f"A CPU and a GPU give different bits, so resume with --device {self.device}."
            )
        elif needs_gpu:
            verdict = "No host has the GPU asked for. Add one, or use --device cpu."
        return Shortage(needs_gpu, verdict)

    def _place(self, work: Work) -> None:
        needs = self._needs[work]
        if needs not in self._chosen:
            self._chosen[needs] = self._choose(needs)
        self._scheduler.restrict(work, self._chosen[needs])

    def _choose(self, needs: _Needs) -> frozenset[Slot] | None:
        """None if every worker will do."""
        chosen: list[Slot] = []
        taken: Counter[str] = Counter()
        sessions = [session for session in self._roster.present if not session.barred]
        for session in sessions:
            slots = self._suitable(session, needs)
            if needs.worker_memory:
                slots = slots[: max(1, session.hello.memory // needs.worker_memory)]
            if needs.workers_per_host is not None:
                # By the machine's own name, since two Slurm jobs may share a node.
                slots = slots[: needs.workers_per_host - taken[session.hello.name]]
                taken[session.hello.name] += len(slots)
            chosen += slots
        if chosen and len(chosen) == sum(len(session.host.slots) for session in sessions):
            return None
        return frozenset(chosen)

    def _suitable(self, session: HostSession, needs: _Needs) -> list[Slot]:
        if needs.uses_gpu is None:
            return [] if self._awaits_gpu else self._slots(session, (CPU, CUDA))
        if not needs.uses_gpu:
            # The run's own kind comes first, so that tasks with the same limit get the same workers.
            return list(dict.fromkeys(self.own_kind(session) + self._slots(session, (CPU, CUDA, SPARE))))
        if session in needs.matched:
            return self.own_kind(session) + self.other_kind(session)
        return self.own_kind(session)

    def _slots(self, session: HostSession, devices: Collection[str]) -> list[Slot]:
        pairs = zip(session.host.slots, session.hello.devices, strict=True)
        return [slot for slot, device in pairs if device in devices and not self._is_broken(slot)]

    def _is_broken(self, slot: Slot) -> bool:
        return self._faults[slot] >= MOST_FAULTS
