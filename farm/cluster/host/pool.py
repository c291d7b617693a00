"""A host's workers: starting them, and replacing those that die, hang or are stopped."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
from dataclasses import dataclass

import msgspec

from farm.cluster import messages as wire
from farm.cluster.host.devices import Allotment
from farm.cluster.scratch import Scratch
from farm.cluster.transport.sockets import Network
from farm.process.cleanup import CLOSE_SECONDS, RESPONSE_SECONDS, Janitor
from farm.process.python import HASH_SEED, ONE_THREAD, describe_exit, python_command
from farm.process.resources import CoreClaims, oom_kills
from farm.process.watchdog import HANG_SECONDS, IDLE, RUNNING, STARTING, AwakeClock, Watchdog

STOPPED_SECONDS = 3.0
CANCELLED_SECONDS = 3.0
"""An unwanted batch may run on this long, and as long again as a new worker would take to start."""
SLOW_SECONDS = 60.0
_LONGEST_STEP_SECONDS = 0.25
"""A busy supervisor looks ten times a second. A longer gap means that the job was suspended."""
_FAULT_PAUSES = (0.0, 1.0, 4.0)
"""Before the successors of workers that the machine failed, since a shortage of memory may pass."""


@dataclass(eq=False)
class WorkerPlace:
    """What a worker hands on to its successors."""

    core: int | None
    environment: dict[str, str]
    faults: int = 0
    """Of the machine, in a row."""
    free_at: float = 0.0


@dataclass(frozen=True, eq=False)
class ReadyTask:
    """A task that this host is ready to run."""

    setup: bytes
    stall_seconds: float | None


class WorkerProcess:
    """It takes batches from the first, and they wait in its socket until `start`."""

    def __init__(self, network: Network, scratch: Scratch, janitor: Janitor, name: str) -> None:
        self.leases: dict[int, ReadyTask] = {}
        self.used = False
        self._scratch = scratch
        self._janitor = janitor
        self._name = name
        self._inbox = network.open("PUSH").bind(scratch.endpoint(name))
        self._shared_memory = Watchdog.new_descriptor()
        self.watchdog = Watchdog(self._shared_memory)
        self._process: subprocess.Popen[bytes] | None = None
        self._latest: ReadyTask | None = None
        self._cancelled: dict[int, float] = {}
        self._reading = (0, 0, IDLE)
        self._changed_at = 0.0
        self._starting_seconds = 0.0
        self._called_slow = False
        self._stopped_at: float | None = None
        self._dismissed_at = 0.0
        self._oom_kills = 0

    @property
    def has_started(self) -> bool:
        return self._process is not None

    def start(self, place: WorkerPlace) -> None:
        self._oom_kills = oom_kills()
        reader, self._parent_pipe = os.pipe()
        environment = {
            **os.environ,
            **ONE_THREAD,
            "PYGAME_HIDE_SUPPORT_PROMPT": "1",
            "PYTHONHASHSEED": HASH_SEED,
            **place.environment,
        }
        environment |= self._janitor.environment(self._name)
        # Simulators leave temporary files behind, most of all when they are killed.
        if self._scratch.is_where_asked:
            with contextlib.suppress(OSError):
                (self._scratch.path / f"{self._name}.tmp").mkdir()
                environment["TMPDIR"] = f"{self._scratch.path / self._name}.tmp"
        *python, code = python_command("farm.cluster.host.worker", "serve")
        endpoints = [self._scratch.endpoint(self._name), self._scratch.endpoint("rows")]
        # Imports make no garbage, and collecting during them costs a tenth of the start-up time.
        self._process = subprocess.Popen(
            [*python, f"import gc; gc.disable(); {code}", *endpoints, str(self._shared_memory), str(reader)],
            stdin=subprocess.DEVNULL,
            stdout=2,
            pass_fds=(self._shared_memory, reader),
            process_group=0,
            env=environment,
        )
        os.close(reader)
        if place.core is not None:
            with contextlib.suppress(OSError):
                os.sched_setaffinity(self._process.pid, {place.core})

    def send(self, message: wire.Message) -> None:
        self._inbox.send(message)

    def assign(self, assign: wire.Assign, ready: ReadyTask) -> None:
        if ready is not self._latest:
            self._inbox.send(ready.setup)
        self._inbox.send(assign)
        self.leases[assign.lease] = self._latest = ready
        self.used = True

    def cancel(self, lease: int, now: float) -> None:
        if lease not in self._cancelled:
            self._cancelled[lease] = now
            self._inbox.send(wire.Cancel([lease]))

    def forget(self, lease: int) -> None:
        self.leases.pop(lease, None)
        self._cancelled.pop(lease, None)

    def examine(self, now: float) -> wire.Crashed | wire.Slow | None:
        """Says why this worker must be replaced, if it must."""
        status = self._reap(now)
        beats, unit, lease, phase = self.watchdog.read()
        if (beats, lease, phase) != self._reading or self._stopped_at is not None:
            if self._reading[2] == STARTING:
                self._starting_seconds += now - self._changed_at
            self._reading = (beats, lease, phase)
            self._changed_at = now
        if status == -signal.SIGKILL and oom_kills() > self._oom_kills:
            return self._verdict("was killed for lack of memory", lease, phase, unit, machine_fault=True)
        if status is not None:
            return self._verdict(describe_exit(status), lease, phase, unit)
        if self._stopped_at is not None and now - self._stopped_at > STOPPED_SECONDS:
            return wire.Crashed("was stopped by a signal", None, None, list(self.leases))
        unwanted_for = now - self._cancelled.get(lease, now)
        if phase == RUNNING and unwanted_for > CANCELLED_SECONDS + self._starting_seconds:
            return wire.Crashed("", None, None, list(self.leases))
        return self._check_silence(now - self._changed_at, lease, phase, unit)

    def dismiss(self, now: float) -> None:
        """Asks it to close its runners and end."""
        self._dismissed_at = now
        if self._process is None or self._reap(now) is not None:
            return
        self._inbox.send(wire.Goodbye(finished=True))
        can_close = self.used and self._stopped_at is None
        os.kill(self._process.pid, signal.SIGTERM if can_close else signal.SIGKILL)

    def has_left(self, now: float) -> bool:
        """It was dismissed, and has ended or has had its time."""
        if self._process is None or self._reap(now) is not None:
            return True
        return now - self._dismissed_at > (CLOSE_SECONDS if self.watchdog.is_closing else RESPONSE_SECONDS)

    def close(self, sweep: bool = True) -> None:
        """Kills its process group and, with `sweep`, whatever it started that has left the group."""
        if self._process:
            if sweep:
                self._janitor.kill(self._name)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            # A process stuck in a driver or on NFS must not take the supervisor with it.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(0.5)
            os.close(self._parent_pipe)
        os.close(self._shared_memory)
        self._inbox.close()
        (self._scratch.path / self._name).unlink(missing_ok=True)
        shutil.rmtree(self._scratch.path / f"{self._name}.tmp", ignore_errors=True)

    def _check_silence(
        self, seconds: float, lease: int, phase: int, unit: int
    ) -> wire.Crashed | wire.Slow | None:
        limit = self.leases[lease].stall_seconds if lease in self.leases and phase != IDLE else None
        if limit is None:
            return None
        if phase == STARTING:
            limit += HANG_SECONDS
        elif self.watchdog.is_closing:
            limit += CLOSE_SECONDS
        if seconds > limit:
            return self._verdict(f"hung: it made no progress for {limit:g} s", lease, phase, unit)
        if seconds > SLOW_SECONDS and not self._called_slow:
            self._called_slow = True
            doing = "starting" if phase == STARTING else "in one step"
            return wire.Slow(f"has been {doing} for {SLOW_SECONDS:g} s, and is given {limit:.0f} s")
        return None

    def _verdict(
        self, reason: str, lease: int, phase: int, unit: int, machine_fault: bool = False
    ) -> wire.Crashed:
        # With a batch at hand and none begun, it died while starting.
        blamed = next((held for held in self.leases if phase == IDLE or held == lease), None)
        others = [other for other in self.leases if other != blamed]
        return wire.Crashed(reason, blamed, unit if phase == RUNNING else None, others, machine_fault)

    def _reap(self, now: float) -> int | None:
        if self._process is None:
            return None
        if self._process.returncode is None:
            pid, status = os.waitpid(self._process.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if pid and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
                self._process.returncode = os.waitstatus_to_exitcode(status)
            elif pid:
                self._stopped_at = now if os.WIFSTOPPED(status) else None
        return self._process.returncode


class WorkerPool:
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
        self._places = [WorkerPlace(None, environment) for environment in allotment.environments()]
        self._workers: dict[int, WorkerProcess] = {}
        self._leaving: dict[int, WorkerProcess] = {}
        self._holders: dict[int, int] = {}
        for index in range(len(allotment.gpus)):
            self._add(index)

    def __len__(self) -> int:
        return len(self._places)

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

    def assign(self, assign: wire.Assign, ready: ReadyTask) -> list[int]:
        """Returns the leases that were given up to make room for a new process."""
        index = assign.worker
        dropped = []
        if index in self._workers and assign.isolated and self._workers[index].used:
            dropped = self._retire(index)
        if index not in self._workers:
            self._add(index)
        self._holders[assign.lease] = index
        self._workers[index].watchdog.set_clock(self._now)
        self._workers[index].assign(assign, ready)
        return dropped

    def cancel(self, lease: int) -> None:
        if lease in self._holders:
            self._workers[self._holders[lease]].cancel(lease, self._now)

    def forget(self, lease: int, finished: bool = False) -> None:
        if lease in self._holders:
            index = self._holders.pop(lease)
            self._workers[index].forget(lease)
            if finished:
                self._places[index].faults = 0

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
        place = self._places[index]
        if self._workers[index].has_started or index in self._leaving or self._now < place.free_at:
            return
        if place.core is None:
            place.core = self._claims.claim()
        self._workers[index].start(place)

    def _replace(self, index: int, machine_fault: bool) -> list[int]:
        used = self._workers[index].used
        dropped = self._retire(index)
        if machine_fault:
            place = self._places[index]
            place.free_at = self._now + _FAULT_PAUSES[min(place.faults, len(_FAULT_PAUSES) - 1)]
            place.faults += 1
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
