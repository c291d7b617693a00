"""Supervisors as Slurm jobs, submitted through submitit."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from farm.cluster.events import Mailbox
from farm.cluster.keys import Endpoints, Ticket, write_private
from farm.cluster.launchers.base import (
    JOB_PATIENCE_SECONDS,
    SUPERVISOR,
    Ended,
    JobSettings,
    Launcher,
    shell_path,
)
from farm.cluster.options import Address, ClusterOptions
from farm.errors import BadInput, import_extra
from farm.files import cache_folder, expand_home
from farm.process.python import python_command

_SBATCH_KEYS = (
    *("partition", "account", "time", "qos", "constraint", "gres", "reservation"),
    *("nodelist", "exclude", "mem_per_cpu", "comment"),
)
_RENAMED = {"memory": "mem", "gpus": "gpus_per_node"}
_TIME = re.compile(r"(\d+-)?\d+(:\d+){0,2}|(?i:infinite|unlimited)")
_RELEASE = 'read -r _; scancel --name="$1"; rm -rf "$2"'
"""It waits for a line or for the end of its input, so jobs are released even if the collector is killed."""


class SlurmQueue:
    """What this farm's jobs share: their settings, a folder, and one look at the queue for all."""

    def __init__(self, options: ClusterOptions) -> None:
        self.settings = settings = JobSettings.parse(options, (*_SBATCH_KEYS, "folder"))
        self._parameters = _sbatch_parameters(settings)
        self._submitit = import_extra("submitit", "slurm")
        if missing := [tool for tool in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(tool)]:
            raise BadInput(f"There is no {missing[0]} here. Run --launcher slurm on a cluster's login node.")
        parent = expand_home(settings.values.get("folder") or cache_folder("slurm")).absolute()
        try:
            parent.mkdir(parents=True, exist_ok=True)
            self.folder = Path(tempfile.mkdtemp(prefix="jobs-", dir=parent))
        except OSError as error:
            raise BadInput(
                f"Cannot write in {parent}: {error.strerror}. Set --launcher-arg folder=DIR."
            ) from error
        self._name = f"farm-{self.folder.name.removeprefix('jobs-')}"
        self._lock = threading.Lock()
        self._states: dict[str, str] = {}
        self._began = self._looked = time.monotonic()
        self._closed = False
        self._janitor = subprocess.Popen(
            ["sh", "-c", _RELEASE, "farm", self._name, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def submit(self, ticket: Ticket) -> str:
        python = self.settings.values.get("python")
        # submitit makes its own folder readable as the umask says, so that one is inside the private one.
        executor = self._submitit.SlurmExecutor(self.folder / "logs", python=python and shell_path(python))
        executor.update_parameters(job_name=self._name, **self._parameters)
        with self._lock:
            if self._closed:
                raise OSError("the farm has closed")
            path = self.folder / f"ticket-{os.urandom(6).hex()}"
            write_private(path, ticket.line())
            job = str(executor.submit(become_supervisor, str(path)).job_id)
            self._states[job] = "SUBMITTED"
        return job

    def state(self, job: str) -> str | None:
        """None once it has left the queue. The controller is asked less often as the run goes on."""
        with self._lock:
            now = time.monotonic()
            if now - self._looked > min(1 + (now - self._began) / 30, 10):
                self._looked = now
                if listing := _run("squeue", "--noheader", f"--name={self._name}", "--format=%i %T (%r)"):
                    lines = (line.removesuffix(" (None)") for line in listing.stdout.splitlines())
                    self._states = dict(line.partition(" ")[::2] for line in lines)
            state = self._states.get(job)
        return None if state is None or state.startswith("COMPLETING") else state

    def last_words(self, job: str) -> str:
        with contextlib.suppress(OSError), (self.folder / "logs" / f"{job}_0_log.err").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 4000))
            lines = log.read().decode(errors="replace").splitlines()
            return next((line for line in reversed(lines) if line and not line.startswith("srun: ")), "")
        return f"it left no log in {self.folder}, which the nodes must share (--launcher-arg folder=DIR)"

    def close(self) -> None:
        with self._lock:
            self._closed = True
        # A slow controller does not hold up the exit: the janitor finishes by itself.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._janitor.communicate(b"\n", timeout=0.5)


class SlurmLauncher(Launcher):
    most_failures = 2

    def __init__(self, name: str, mailbox: Mailbox, secret: bytes, queue: SlurmQueue, head: Address) -> None:
        super().__init__(name, mailbox)
        self._queue = queue
        route = Endpoints.of(
            Address(queue.settings.values.get("head", head.from_elsewhere().host), head.port)
        )
        self._ticket = Ticket(name, secret, route, queue.settings.device, JOB_PATIENCE_SECONDS, talks=True)

    def _attempt(self) -> Ended:
        try:
            job = self._queue.submit(self._ticket)
        except RuntimeError as error:
            said = [
                line for line in f"{error.__cause__}\n{error}".splitlines() if line.startswith("sbatch: ")
            ]
            return Ended(" ".join(dict.fromkeys(said)) or str(error))
        while not self._stopping.wait(0.25):
            if self.present:
                self.progress = ""
            elif state := self._queue.state(job):
                self.progress = f"job {job} is {state}"
                if self.absent_for() > JOB_PATIENCE_SECONDS * 1.5:
                    _run("scancel", job)
                    return Ended(f"job {job} stopped answering")
            else:
                return Ended(f"job {job} ended: {self._queue.last_words(job) or 'it gave no reason'}")
        return Ended("")


def become_supervisor(ticket: str) -> None:
    """Runs in the job. Replacing the process also drops submitit's handlers, which would ignore SIGTERM."""
    os.dup2(os.open(ticket, os.O_RDONLY), 0)
    Path(ticket).unlink()
    # submitit asks for this signal ahead of the time limit, but a supervisor can work to the end.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    command = python_command(*SUPERVISOR)
    os.execv(command[0], command)


def _sbatch_parameters(settings: JobSettings) -> dict[str, object]:
    values = {"time": "60"} | settings.values
    if not _TIME.fullmatch(values["time"]):
        raise BadInput(f"--launcher-arg time must be minutes or [DAYS-]HH:MM:SS, not {values['time']!r}.")
    flags = {
        _RENAMED.get(key, key): value for key, value in values.items() if key in (*_SBATCH_KEYS, *_RENAMED)
    }
    cpus = settings.count("cpus", default=1, least=1)
    return {
        "cpus_per_task": cpus,
        # Some versions of srun do not take this from the job.
        "srun_args": [f"--cpus-per-task={cpus}"],
        "setup": settings.setup,
        "additional_parameters": {**flags, "no_requeue": True},
    }


def _run(*command: str) -> "subprocess.CompletedProcess[str] | None":
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=30, process_group=0
        )
    return None
