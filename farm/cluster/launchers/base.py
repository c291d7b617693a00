"""What launchers share: keeping a supervisor going, and the --launcher-arg settings."""

import math
import shlex
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from farm.cluster.events import LaunchEnded, Mailbox
from farm.cluster.options import ClusterOptions, Share
from farm.errors import BadInput, did_you_mean
from farm.inputs.numbers import whole_number

SUPERVISOR = ("farm.cluster.host.launched", "serve")
_FIRST_TRIES = 2
_BENEFIT_OF_DOUBT = 10
"""Settings that have worked get this many times the tries, to outlast a restart of the cluster."""
_LONGEST_PAUSE_SECONDS = 30.0
JOB_PATIENCE_SECONDS = 60.0
"""A job may have queued for hours, so it rides out a longer outage than an SSH session does."""
_COMMON = ("cpus", "gpus", "memory", "setup", "python", "head")
_ALIASES = {"mem": "memory", "cpus_per_task": "cpus", "gpus_per_node": "gpus"}


class Ended(NamedTuple):
    reason: str
    final: bool = False
    """Trying again cannot help, or may get the user locked out."""


class Launcher(ABC):
    """Keeps one supervisor going, from a thread of its own."""

    lane_socket: str | None = None
    """The Unix socket that its lane must be on, if it does not come by TCP."""
    local = False
    most_failures = math.inf
    """How many supervisors in a row may end without joining."""

    def __init__(self, name: str, mailbox: Mailbox) -> None:
        self.name = name
        self.joined = self.present = False
        self.progress = ""
        """What it is waiting for, if it knows."""
        self._left_at = 0.0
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
        self._left_at = time.monotonic()
        self.present = present
        self.joined |= present

    def absent_for(self) -> float:
        """Seconds since the present supervisor was last in the farm, or 0 if it is or never was."""
        return time.monotonic() - self._left_at if self.joined and not self.present else 0.0

    def abort(self) -> None:  # noqa: B027
        """Ends the present supervisor by force, if starting another is cheap."""

    @abstractmethod
    def _attempt(self) -> Ended:
        """Starts a supervisor, and returns when it has ended."""

    def _keep_going(self) -> None:
        failures, ever_joined = 0, False
        while not self._stopping.is_set():
            self.joined = False
            self.progress = ""
            try:
                ended = self._attempt()
            except Exception as error:
                ended = Ended(str(error), final=not ever_joined)
            if self._stopping.is_set():
                return
            ever_joined |= self.joined
            failures = 0 if self.joined else failures + 1
            final = ended.final or failures >= self.most_failures * (_BENEFIT_OF_DOUBT if ever_joined else 1)
            expected = not final and (ever_joined or failures < _FIRST_TRIES)
            self._mailbox.request(LaunchEnded(self.name, ended.reason, self.joined, expected))
            if final:
                return
            self._stopping.wait(min(0.25 * 2 ** min(failures, 10), _LONGEST_PAUSE_SECONDS))


@dataclass(frozen=True)
class JobSettings:
    """The --launcher-arg settings of Slurm and Ray."""

    values: dict[str, str]
    setup: list[str]
    """Shell commands, which are the user's to write."""
    device: Share

    @classmethod
    def parse(cls, options: ClusterOptions, own_keys: Collection[str]) -> "JobSettings":
        known = [*_COMMON, *own_keys]
        given = {_ALIASES.get(key, key): value for key, value in options.launcher_args.items()}
        for key in given:
            if key not in known:
                hint = did_you_mean(key, known) or f" It takes {', '.join(known)}."
                raise BadInput(f"--launcher {options.launcher} has no setting {key!r}.{hint}")
        setup = given.pop("setup", [])
        values = {key: _one_line(key, value) for key, value in given.items()}
        if options.local.wants_gpu:
            values.setdefault("gpus", "1")
        device = Share(None, options.local.device, options.local.workers_per_gpu)
        return cls(values, [str(line) for line in (setup if isinstance(setup, list) else [setup])], device)

    def count(self, key: str, default: int, least: int) -> int:
        number = whole_number(self.values.get(key, default), f"--launcher-arg {key}")
        if number < least:
            raise BadInput(f"--launcher-arg {key} must be at least {least}, not {number}.")
        return number


def shell_path(path: str) -> str:
    """Quoted for a shell on another machine, where a leading ~/ is that machine's home."""
    return f'"$HOME"/{shlex.quote(path[2:])}' if path.startswith("~/") else shlex.quote(path)


def _one_line(key: str, value: Any) -> str:
    if isinstance(value, list | Mapping) or not str(value).isprintable() or value in ("", None):
        raise BadInput(f"--launcher-arg {key} takes one value on one line, not {value!r}.")
    return str(value)
