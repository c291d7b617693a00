"""What launchers share: keeping a supervisor going, and the --launcher-arg settings."""

import contextlib
import math
import shlex
import socket
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from farm.cluster.events import LaunchEnded, Mailbox
from farm.cluster.keys import Endpoints, Ticket
from farm.cluster.options import Address, ClusterOptions, Share
from farm.errors import BadInput, did_you_mean
from farm.inputs.numbers import whole_number
from farm.process.python import python_command

SUPERVISOR = ("farm.cluster.host.launched", "serve")
_FIRST_TRIES = 2
_TRIES_FACTOR_ONCE_JOINED = 10
"""Settings that have worked get this many times the tries, to outlast a restart of the cluster."""
_LONGEST_PAUSE_SECONDS = 30.0
_SHORT_STAY_SECONDS = 30.0
_TASKS_SECONDS = 0.5
JOB_PATIENCE_SECONDS = 60.0
"""A job may have queued for hours, so it rides out a longer outage than an SSH session does."""
_COMMON = ("cpus", "gpus", "memory", "setup", "python", "head")
_ALIASES = {"mem": "memory", "cpus_per_task": "cpus", "gpus_per_node": "gpus"}


class Ended(NamedTuple):
    reason: str
    final: bool = False
    """Trying again cannot help, or may get the user locked out."""
    blameless: bool = False
    """As when it was preempted: it says nothing about how the next will fare."""


class Launcher(ABC):
    """Keeps one supervisor going, from a thread of its own."""

    lane_socket: str | None = None
    """The Unix socket that its lane must be on, if it does not come by TCP."""
    local = False
    most_failures = math.inf
    """How many supervisors in a row may end without joining. One more may join and then finish nothing."""

    def __init__(self, name: str, mailbox: Mailbox) -> None:
        self.name = name
        self.joined = self.present = False
        self.given_work = self.productive = False
        """Whether the present supervisor has been given a batch, and has finished one."""
        self.progress = ""
        """What it is waiting for, if it knows."""
        self._joined_at = self._left_at = 0.0
        self._mailbox = mailbox
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> bool:
        """Does nothing, and returns False, if it is still trying."""
        if self._thread and self._thread.is_alive():
            return False
        self._thread = threading.Thread(target=self._keep_going, name=f"farm {self.name}", daemon=True)
        self._thread.start()
        return True

    def stop(self) -> None:
        self._stopping.set()

    def wait(self, deadline: float) -> None:
        if self._thread:
            self._thread.join(max(0.0, deadline - time.monotonic()))

    def note_presence(self, present: bool) -> None:
        self.restart_patience()
        if present and not self.joined:
            self._joined_at = time.monotonic()
        self.present = present
        self.joined |= present

    def restart_patience(self) -> None:
        self._left_at = time.monotonic()

    def note_task(self, on_gpu: bool) -> None:  # noqa: B027
        """The run has been given a task."""

    @property
    def is_outdated(self) -> bool:
        """Its supervisor lacks what the run now needs, and will be replaced."""
        return False

    def relay(self, line: str) -> None:
        """Shows what the user's code printed on that host."""
        with contextlib.suppress(OSError, ValueError):
            print(f"[{self.name}] {line}", file=sys.stderr)

    def absent_for(self) -> float:
        """Seconds since the present supervisor was last in the farm, or 0 if it is or never was."""
        return time.monotonic() - self._left_at if self.joined and not self.present else 0.0

    def abort(self) -> None:  # noqa: B027
        """Ends the present supervisor by force, if starting another is cheap."""

    @abstractmethod
    def _attempt(self) -> Ended:
        """Starts a supervisor, and returns when it has ended."""

    def _keep_going(self) -> None:
        failures = 0
        fruitless = 0
        ever_joined = False
        while not self._stopping.is_set():
            self.joined = self.given_work = self.productive = False
            self.progress = ""
            try:
                ended = self._attempt()
            except Exception as error:
                ended = Ended(str(error), final=not ever_joined)
            if self._stopping.is_set():
                return
            ever_joined |= self.joined
            if self.joined:
                failures = 0
            elif not ended.blameless:
                failures += 1
            if self.productive:
                fruitless = 0
            elif self.joined and not ended.blameless and self._ended_in_vain():
                fruitless += 1
            tries = self.most_failures * (_TRIES_FACTOR_ONCE_JOINED if ever_joined else 1)
            final = ended.final or failures >= tries or fruitless > self.most_failures
            expected = not final and (ever_joined or failures < _FIRST_TRIES)
            self._mailbox.request(LaunchEnded(self.name, ended.reason, self.joined, expected))
            if final:
                return
            self._stopping.wait(min(0.25 * 2 ** min(failures, 10), _LONGEST_PAUSE_SECONDS))

    def _ended_in_vain(self) -> bool:
        """One that sat idle until its time was up has not failed."""
        return self.given_work or time.monotonic() - self._joined_at < _SHORT_STAY_SECONDS


@dataclass(frozen=True)
class JobSettings:
    """The --launcher-arg settings of Slurm and Ray."""

    values: dict[str, str]
    setup: list[str]
    """Shell commands, which are the user's to write."""
    device: Share

    @classmethod
    def parse(
        cls, options: ClusterOptions, own_keys: Collection[str], common_keys: Collection[str] = _COMMON
    ) -> "JobSettings":
        known = [*common_keys, *own_keys]
        given = {_ALIASES.get(key, key): value for key, value in options.launcher_args.items()}
        for key in given:
            if key not in known:
                hint = did_you_mean(key, known) or f" It takes {', '.join(known)}."
                raise BadInput(f"--launcher {options.launcher} has no setting {key!r}.{hint}")
        setup = given.pop("setup", [])
        values = {key: _one_line(key, value) for key, value in given.items()}
        device = Share(None, options.local.device, options.local.workers_per_gpu)
        return cls(values, [str(line) for line in (setup if isinstance(setup, list) else [setup])], device)

    def count(self, key: str, default: int, least: int) -> int:
        number = whole_number(self.values.get(key, default), f"--launcher-arg {key}")
        if number < least:
            raise BadInput(f"--launcher-arg {key} must be at least {least}, not {number}.")
        return number

    def cpus(self, on_gpu: bool) -> int:
        """For each job. By default, one for each of a GPU's workers."""
        return self.count("cpus", default=self.device.workers_per_gpu if on_gpu else 1, least=1)

    def script(self, default_python: str) -> str:
        """For bash: the set-up, and then a supervisor."""
        python = shell_path(self.values["python"]) if "python" in self.values else default_python
        return "\n".join([*self.setup, f"exec {python} {shlex.join(python_command(*SUPERVISOR)[1:])}"])

    def ticket(self, name: str, secret: bytes, head: Address, on_gpu: bool, is_job: bool = True) -> Ticket:
        """For a supervisor that comes by TCP to a collector which listens at `head`."""
        hosts = [self.values["head"]] if "head" in self.values else _own_names(head)
        first, *others = (Endpoints.of(Address(host, head.port)) for host in hosts)
        share = self.device if on_gpu else Share()
        return Ticket(name, secret, first, share, JOB_PATIENCE_SECONDS, is_job, other_routes=others)


class JobLauncher(Launcher):
    """Asks a cluster for one job at a time, and for GPUs only if the run computes on them."""

    most_failures = 2

    def __init__(self, name: str, mailbox: Mailbox, secret: bytes, settings: JobSettings) -> None:
        super().__init__(name, mailbox)
        self._secret = secret
        self._settings = settings
        self._has_work = threading.Event()
        self._needs_gpu = False
        self._asked_for_gpu: bool | None = None

    def note_task(self, on_gpu: bool) -> None:
        self._needs_gpu |= on_gpu and self._settings.device.wants_gpu
        self._has_work.set()

    @property
    def is_outdated(self) -> bool:
        return self._needs_gpu and self._asked_for_gpu is False

    def stop(self) -> None:
        super().stop()
        self._has_work.set()

    def has_been_away_too_long(self) -> bool:
        """Its supervisor has had time to join again, and has not."""
        return self.absent_for() > JOB_PATIENCE_SECONDS * 1.5

    @abstractmethod
    def _run_job(self, on_gpu: bool) -> Ended:
        """Submits a job, and returns when it has ended or been cancelled."""

    def _attempt(self) -> Ended:
        if self._settings.device.wants_gpu:
            self._has_work.wait()
            # A job's tasks come one after another, and any of them may need the GPU.
            if self._stopping.wait(0 if self._needs_gpu else _TASKS_SECONDS):
                return Ended("")
        self._asked_for_gpu = self._needs_gpu
        return self._run_job(self._asked_for_gpu)


def _own_names(head: Address) -> list[str]:
    """A login node's name is often unknown to the other nodes, or is that of its outer network."""
    if not head.is_wildcard:
        return [head.host]
    import psutil

    addresses = [each for interface in psutil.net_if_addrs().values() for each in interface]
    numbers = [each.address for each in addresses if each.family == socket.AF_INET]
    return [head.from_elsewhere().host, *(number for number in numbers if not number.startswith("127."))]


def shell_path(path: str) -> str:
    """Quoted for a shell on another machine, where a leading ~/ is that machine's home."""
    return f'"$HOME"/{shlex.quote(path[2:])}' if path.startswith("~/") else shlex.quote(path)


def _one_line(key: str, value: Any) -> str:
    if isinstance(value, list | Mapping) or not str(value).isprintable() or value in ("", None):
        raise BadInput(f"--launcher-arg {key} takes one value on one line, not {value!r}.")
    return str(value)
