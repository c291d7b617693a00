"""A host's workers: starting them, and replacing those that die, hang or are stopped."""

import itertools

import msgspec

from farm.cluster import messages as wire
from farm.cluster.host.devices import Allotment
from farm.cluster.host.process import Prepared, Seat, WorkerProcess
from farm.cluster.scratch import Scratch
from farm.cluster.timing import AwakeClock
from farm.cluster.transport.sockets import Network
from farm.process.cleanup import Janitor
from farm.process.resources import CoreClaims

_LONGEST_STEP_SECONDS = 0.25
"""A busy supervisor looks ten times a second. A longer gap means that the job was suspended."""
_FAULT_PAUSES = (0.0, 1.0, 4.0)
"""Before the successors of workers that the machine failed, since a shortage of memory may pass."""


class Crew:
    """A successor starts only when its predecessor has gone, since a simulator may be one to a machine."""

    def __init__(
        self, network: Network, scratch: Scratch, allotment: Allotment, preload: wire.Preload
    ) -> None:
        self.rows = network.open("PULL").bind(scratch.endpoint("rows"))
        self._network = network
        self._scratch = scratch
        self._preload = preload
        self._names = (f"w{number}" for number in itertools.count())
        self._clock = AwakeClock(_LONGEST_STEP_SECONDS)
        self._now = 0.0
        self._janitor = Janitor()
        self._claims = CoreClaims()
        self._seats = [Seat(None, environment) for environment in allotment.environments()]
        self._workers: dict[int, WorkerProcess] = {}
        self._leaving: dict[int, WorkerProcess] = {}
        self._holders: dict[int, int] = {}
        for index in range(len(allotment.gpus)):
            self._add(index)

    def __len__(self) -> int:
        return len(self._seats)

    @property
    def leases(self) -> list[int]:
        return list(self._holders)

    @property
    def is_busy(self) -> bool:
        return bool(self._holders or self._leaving)

    @property
    def is_renewing(self) -> bool:
        return bool(self._leaving)

    def keep_time(self) -> None:
        self._now = self._clock()

    def assign(self, assign: wire.Assign, prepared: Prepared) -> list[int]:
        """Returns the leases that were given up to make room for a new process."""
        index = assign.worker
        dropped = []
        if index in self._workers and assign.trial and self._workers[index].used:
            dropped = self._retire(index)
        if index not in self._workers:
            self._add(index)
        self._holders[assign.lease] = index
        self._workers[index].watchdog.set_clock(self._now)
        self._workers[index].assign(assign, prepared)
        return dropped

    def cancel(self, lease: int) -> None:
        if lease in self._holders:
            self._workers[self._holders[lease]].cancel(lease, self._now)

    def forget(self, lease: int, finished: bool = False) -> None:
        if lease in self._holders:
            index = self._holders.pop(lease)
            self._workers[index].forget(lease)
            if finished:
                self._seats[index].faults = 0

    def examine(self) -> list[wire.Crashed | wire.Slow]:
        """Replaces the workers that must be, and returns what the collector should hear."""
        for index, worker in list(self._leaving.items()):
            if worker.has_left(self._now):
                self._leaving.pop(index).close()
        reports = []
        for index, worker in list(self._workers.items()):
            self._start_if_free(index)
            worker.watchdog.set_clock(self._now)
            if report := worker.examine(self._now):
                reports.append(report)
            if isinstance(report, wire.Crashed):
                self._replace(index, report.machine_fault)
        return reports

    def replace_faulted(self, crash: wire.Crashed) -> wire.Crashed:
        """For a worker that reports a fault of the machine. The answer lists its other leases."""
        if crash.lease not in self._holders:
            return crash
        dropped = self._replace(self._holders[crash.lease], machine_fault=True)
        return msgspec.structs.replace(crash, dropped=[lease for lease in dropped if lease != crash.lease])

    def renew(self) -> list[int]:
        """Replaces every worker that has had a batch, and returns the leases that they held."""
        dropped = []
        for index in [index for index, worker in self._workers.items() if worker.used]:
            dropped += self._retire(index)
            self._add(index)
        return dropped

    def close(self) -> None:
        """Waits for the workers to close their runners."""
        everyone = [*self._leaving.values(), *self._workers.values()]
        try:
            self.keep_time()
            for worker in self._workers.values():
                worker.dismiss(self._now)
            self._await_exits(everyone)
        except (SystemExit, KeyboardInterrupt):
            # Slurm's SIGTERM follows hard on the collector's goodbye.
            self._await_exits(everyone)
            raise
        finally:
            self._janitor.close()
            for worker in everyone:
                worker.close(sweep=False)
            self._claims.release()
            self.rows.close()

    def _await_exits(self, workers: list[WorkerProcess]) -> None:
        while not all(worker.has_left(self._now) for worker in workers):
            self._network.wait([], 0.002)
            self.keep_time()

    def _add(self, index: int) -> None:
        self._workers[index] = WorkerProcess(self._network, self._scratch, self._janitor, next(self._names))
        self._workers[index].send(self._preload)
        self._start_if_free(index)

    def _start_if_free(self, index: int) -> None:
        seat = self._seats[index]
        if self._workers[index].has_started or index in self._leaving or self._now < seat.free_at:
            return
        if seat.core is None:
            seat.core = self._claims.claim()
        self._workers[index].start(seat)

    def _replace(self, index: int, machine_fault: bool) -> list[int]:
        used = self._workers[index].used
        dropped = self._retire(index)
        if machine_fault:
            seat = self._seats[index]
            seat.free_at = self._now + _FAULT_PAUSES[min(seat.faults, len(_FAULT_PAUSES) - 1)]
            seat.faults += 1
        # One that never had a batch is replaced when one comes, or a bad import would spin here.
        if used:
            self._add(index)
        return dropped

    def _retire(self, index: int) -> list[int]:
        worker = self._workers.pop(index)
        worker.dismiss(self._now)
        if worker.has_left(self._now):
            worker.close()
        else:
            self._leaving[index] = worker
        for lease in worker.leases:
            del self._holders[lease]
        return list(worker.leases)
