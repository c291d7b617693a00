"""One worker process, as its supervisor sees it."""

import contextlib
import os
import shutil
import signal
import subprocess
from dataclasses import dataclass

from farm.cluster import messages as wire
from farm.cluster.scratch import Scratch
from farm.cluster.transport.sockets import Network
from farm.process.cleanup import CLOSE_SECONDS, RESPONSE_SECONDS, Janitor
from farm.process.python import ONE_THREAD, describe_exit, python_command
from farm.process.resources import oom_kills
from farm.process.watchdog import HANG_SECONDS, IDLE, RUNNING, STARTING, Watchdog

STOPPED_SECONDS = 3.0
CANCELLED_SECONDS = 3.0
"""An unwanted batch may run on this long, and as long again as a new worker would take to start."""
SLOW_SECONDS = 60.0


@dataclass(eq=False)
class Seat:
    """What a worker hands on to its successors."""

    core: int | None
    environment: dict[str, str]
    faults: int = 0
    """Of the machine, in a row."""
    free_at: float = 0.0


@dataclass(frozen=True, eq=False)
class Prepared:
    """A task that this host is ready to run."""

    setup: bytes
    stall_seconds: float | None


class WorkerProcess:
    """It takes batches from the first, and they wait in its socket until `start`."""

    def __init__(self, network: Network, scratch: Scratch, janitor: Janitor, name: str) -> None:
        self.leases: dict[int, Prepared] = {}
        self.used = False
        self._scratch = scratch
        self._janitor = janitor
        self._name = name
        self._inbox = network.open("PUSH").bind(scratch.endpoint(name))
        self._shared_memory = Watchdog.new_descriptor()
        self.watchdog = Watchdog(self._shared_memory)
        self._process: subprocess.Popen[bytes] | None = None
        self._latest: Prepared | None = None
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

    def start(self, seat: Seat) -> None:
        self._oom_kills = oom_kills()
        reader, self._parent_pipe = os.pipe()
        environment = {**os.environ, **ONE_THREAD, "PYGAME_HIDE_SUPPORT_PROMPT": "1", **seat.environment}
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
        if seat.core is not None:
            with contextlib.suppress(OSError):
                os.sched_setaffinity(self._process.pid, {seat.core})

    def send(self, message: wire.Message) -> None:
        self._inbox.send(message)

    def assign(self, assign: wire.Assign, prepared: Prepared) -> None:
        if prepared is not self._latest:
            self._inbox.send(prepared.setup)
        self._inbox.send(assign)
        self.leases[assign.lease] = self._latest = prepared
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
            return self._verdict(f"hung: it showed no life for {limit:g} s", lease, phase, unit)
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
