"""Which workers may run each task: by their device, the task's limits for a machine, and their faults."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from farm.cluster.head.prospects import Shortage
from farm.cluster.head.roster import Roster, Session
from farm.cluster.messages import CPU, CUDA, SPARE
from farm.cluster.scheduler.core import Scheduler
from farm.cluster.scheduler.state import Slot, Work
from farm.work import Task

MOST_FAULTS = 4
"""A worker whose machine fails it this many times in a row is left out of the run."""


class _Needs(NamedTuple):
    """Tasks with equal needs have the same workers, which are then worked out once."""

    uses_gpu: bool | None
    workers_per_host: int | None
    worker_memory: int
    matched: frozenset[Session] = frozenset()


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

    def admit(self, work: Work, session: Session) -> None:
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

    def own_kind(self, session: Session) -> list[Slot]:
        """This host's workers whose device is the run's."""
        return self._slots(session, {CPU: (CPU, SPARE), CUDA: (CUDA,)}.get(self.device, ()))

    def other_kind(self, session: Session) -> list[Slot]:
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
                "stored as failed. If memory ran out, use fewer workers or ask for more of it."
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

    def _suitable(self, session: Session, needs: _Needs) -> list[Slot]:
        if needs.uses_gpu is None:
            return [] if self._awaits_gpu else self._slots(session, (CPU, CUDA))
        if not needs.uses_gpu:
            return self._slots(session, (CPU, CUDA, SPARE))
        if session in needs.matched:
            return self.own_kind(session) + self.other_kind(session)
        return self.own_kind(session)

    def _slots(self, session: Session, devices: Collection[str]) -> list[Slot]:
        pairs = zip(session.host.slots, session.hello.devices, strict=True)
        return [slot for slot, device in pairs if device in devices and not self._is_broken(slot)]

    def _is_broken(self, slot: Slot) -> bool:
        return self._faults[slot] >= MOST_FAULTS
