"""Supervisors on Slurm: as jobs submitted through submitit, or as steps of the job that farm runs in."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from farm.cluster.events import Mailbox
from farm.cluster.keys import Ticket, write_private
from farm.cluster.launchers.base import SUPERVISOR, Ended, JobLauncher, JobSettings, Launcher, shell_path
from farm.cluster.options import Address, ClusterOptions
from farm.cluster.ssh import RemoteShell
from farm.errors import BadInput, import_extra
from farm.files import cache_folder, expand_home
from farm.process.python import python_command

_SBATCH_KEYS = (
    *("partition", "account", "time", "qos", "constraint", "gres", "reservation"),
    *("nodelist", "exclude", "mem_per_cpu", "comment", "wckey"),
)
_RENAMED = {"memory": "mem", "gpus": "gpus_per_node"}
_TIME = re.compile(r"(\d+-)?\d+(:\d+){0,2}|(?i:infinite|unlimited)")

_SLURM_VARIABLE = re.compile(r"(SLURMD?|SBATCH|SRUN|SQUEUE|SCANCEL|SUBMITIT)_|CUDA_VISIBLE_DEVICES$")
_FOR_REACHING_SLURM = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")
_SITE_DEFAULTS = {
    "SBATCH_PARTITION": {"partition"},
    "SBATCH_ACCOUNT": {"account"},
    "SBATCH_QOS": {"qos"},
    "SBATCH_CONSTRAINT": {"constraint"},
    "SBATCH_RESERVATION": {"reservation"},
    "SBATCH_WCKEY": {"wckey"},
    "SBATCH_TIMELIMIT": {"time"},
    "SBATCH_MEM_PER_NODE": {"memory", "mem_per_cpu"},
    "SBATCH_MEM_PER_CPU": {"memory", "mem_per_cpu"},
}
"""Variables that sbatch may read, unless one of these settings was given."""

_FIRST_POLL_SECONDS = 2.0
_LONGEST_POLL_SECONDS = 60.0
_NOT_ITS_FAULT = re.compile(r"PREEMPT|NODE[_ ]FAIL")
_ENDED = re.compile(r"COMPLET|CANCELLED|FAILED|TIMEOUT|OUT_OF_MEMORY|PREEMPTED|NODE_FAIL|BOOT_FAIL|DEADLINE")
_OUT_OF_MEMORY = re.compile(r"(?i)oom.kill|out.of.memory|memory limit")
_RELEASE = 'read -r _; scancel --name="$1"; rm -rf "$2"'
"""It waits for a line or for the end of its input, so jobs are released even if the collector is killed."""


class SlurmQueue:
    """What this farm's jobs share: their settings, a folder, and one look at the queue for all."""

    def __init__(self, options: ClusterOptions) -> None:
        self.settings = settings = JobSettings.parse(options, (*_SBATCH_KEYS, "folder"))
        _check(settings)
        self._executor = _executor_class(import_extra("submitit", "slurm"), settings.values)
        _require("slurm", "sbatch", "srun", "squeue", "scancel")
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
        self._polled_at = time.monotonic()
        self._poll_seconds = _FIRST_POLL_SECONDS
        self._closed = False
        self._releaser = subprocess.Popen(
            [*_without_job_variables(), "sh", "-c", _RELEASE, "farm", self._name, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def submit(self, ticket: Ticket) -> str:
        """Returns the job's id."""
        python = self.settings.values.get("python")
        # submitit makes its own folder readable as the umask says, so that one is inside the private one.
        executor = self._executor(self.folder / "logs", python=python and shell_path(python))
        parameters = _sbatch_parameters(self.settings, ticket.share.wants_gpu)
        executor.update_parameters(job_name=self._name, **parameters)
        with self._lock:
            if self._closed:
                raise OSError("the farm has closed")
            path = self.folder / f"ticket-{os.urandom(6).hex()}"
            write_private(path, ticket.line())
            job = str(executor.submit(become_supervisor, str(path)).job_id)
            self._states[job] = "SUBMITTED"
            self.poll_soon()
        return job

    def poll_soon(self) -> None:
        """After news of a job. Without any, the controller is asked half as often each time."""
        self._poll_seconds = _FIRST_POLL_SECONDS

    def state(self, job: str) -> str:
        """Such as `PENDING (Priority)`. Empty once Slurm has forgotten it."""
        with self._lock:
            if time.monotonic() - self._polled_at > self._poll_seconds:
                self._poll()
            return self._states.get(job, "")

    def last_words(self, job: str) -> str:
        try:
            with self._log(job).open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 4000))
                text = log.read().decode(errors="replace")
        except OSError:
            return f"it left no log in {self.folder}, which the nodes must share (--launcher-arg folder=DIR)"
        since_joining = re.split(r"Joined with .*\n", text)[-1]
        return " ".join(list(filter(None, since_joining.splitlines()))[-5:])[-1000:]

    def keep_log(self, job: str) -> Path | None:
        """Copies it to where it outlasts the run."""
        kept = cache_folder("slurm-logs") / f"{job}.log"
        try:
            kept.parent.mkdir(parents=True, exist_ok=True)
            return shutil.copyfile(self._log(job), kept)
        except OSError:
            return None

    def close(self) -> None:
        with self._lock:
            self._closed = True
        # A slow controller does not hold up the exit: the releaser finishes by itself.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._releaser.communicate(b"\n", timeout=0.5)

    def _log(self, job: str) -> Path:
        return self.folder / "logs" / f"{job}_0_log.err"

    def _poll(self) -> None:
        # Without --user the controller would send every job. --all shows hidden partitions.
        ours = [f"--user={os.getuid()}", f"--name={self._name}", "--all", "--states=all"]
        listing = _run("squeue", "--noheader", *ours, "--format=%i %T (%r)")
        if listing is not None:
            lines = (line.removesuffix(" (None)") for line in listing.splitlines())
            self._states = dict(line.partition(" ")[::2] for line in lines)
        self._polled_at = time.monotonic()
        self._poll_seconds = min(2 * self._poll_seconds, _LONGEST_POLL_SECONDS)


class SlurmLauncher(JobLauncher):
    """Keeps one job in the queue."""

    def __init__(self, name: str, mailbox: Mailbox, secret: bytes, queue: SlurmQueue, head: Address) -> None:
        super().__init__(name, mailbox, secret, queue.settings)
        self._queue = queue
        self._head = head

    def note_presence(self, present: bool) -> None:
        super().note_presence(present)
        if not present:
            self._queue.poll_soon()

    def _run_job(self, on_gpu: bool) -> Ended:
        ticket = self._settings.ticket(self.name, self._secret, self._head, on_gpu)
        try:
            job = self._queue.submit(ticket)
        except RuntimeError as error:
            lines = f"{error.__cause__}\n{error}".splitlines()
            said = dict.fromkeys(line for line in lines if line.startswith("sbatch: "))
            return Ended(" ".join(said) or str(error))
        ended = self._follow(job)
        if not self._stopping.is_set():
            # Whatever the reason for giving it up, it must not run beside its successor.
            _run("scancel", job)
        return ended

    def _follow(self, job: str) -> Ended:
        while not self._stopping.wait(0.25):
            if self.is_outdated:
                return Ended(f"job {job} has no GPU, which the run now needs", blameless=True)
            if self.present:
                self.progress = ""
                continue
            state = self._queue.state(job)
            if not state or _ENDED.match(state):
                return self._explain(job, state)
            self.progress = f"job {job} is {state}"
            if state.startswith(("SUSPENDED", "STOPPED")):
                self.restart_patience()
            elif self.has_been_away_too_long():
                return Ended(f"job {job} stopped answering")
        return Ended("")

    def _explain(self, job: str, state: str) -> Ended:
        said = self._queue.last_words(job)
        reason = f"job {job} ended: {said or state or 'it gave no reason'}"
        if _NOT_ITS_FAULT.search(f"{state} {said}"):
            return Ended(reason, blameless=True)
        if _OUT_OF_MEMORY.search(f"{state} {said}"):
            reason += " It ran out of memory: ask for more with --launcher-arg memory=SIZE."
        if not self.productive and (log := self._queue.keep_log(job)):
            reason += f" Its log is {log}"
        return Ended(reason)


class StepLauncher(Launcher):
    """A supervisor on one node of the allocation that the collector runs in, started with srun."""

    most_failures = 2

    def __init__(self, node: str, mailbox: Mailbox, ticket: Ticket, settings: JobSettings) -> None:
        super().__init__(ticket.launch, mailbox)
        self._node = node
        self._ticket = ticket
        self._settings = settings
        self._srun: RemoteShell | None = None

    def stop(self) -> None:
        """A supervisor that has joined leaves when the collector says goodbye."""
        super().stop()
        if not self.present:
            self.abort()

    def abort(self) -> None:
        if self._srun and self.joined and self._stopping.is_set():
            # The supervisor then leaves, with time to close its simulators.
            self._srun.end_input()
        elif self._srun:
            # On this signal srun kills its step.
            self._srun.kill(signal.SIGTERM)

    def _attempt(self) -> Ended:
        one_task = ["--nodes=1", "--ntasks=1", f"--nodelist={self._node}", "--job-name=farm"]
        whole_node = ["--overlap", "--whole", "--cpu-bind=none", "--mpi=none"]
        script = self._settings.script(shlex.quote(python_command(*SUPERVISOR)[0]))
        command = [
            "srun",
            f"--jobid={os.environ['SLURM_JOB_ID']}",
            *one_task,
            *whole_node,
            "bash",
            "-c",
            script,
        ]
        self._srun = srun = RemoteShell([*_without_job_variables(), *command], self._ticket.line(), "srun")
        if self._stopping.is_set():
            self.abort()
        for line in srun.lines():
            if self.joined and not line.startswith(("srun: ", "slurmstepd: ")):
                srun.forget_output()
                self.relay(line)
        return Ended(srun.last_words()[0], final=srun.status == 2)


def step_launchers(options: ClusterOptions, mailbox: Mailbox, secret: bytes, head: Address) -> list[Launcher]:
    """One for each node of this allocation, but the collector's own if that has workers already."""
    settings = JobSettings.parse(options, (), common_keys=("setup", "python", "head"))
    listed = os.environ.get("SLURM_JOB_NODELIST")
    if not (listed and os.environ.get("SLURM_JOB_ID")):
        raise BadInput(
            "--launcher srun uses the nodes of the Slurm job that farm runs in, and this is no job. "
            "Run it under sbatch or salloc, or use --launcher slurm to submit jobs."
        )
    _require("srun", "srun", "scontrol")
    nodes = (_run("scontrol", "show", "hostnames", listed) or "").split()
    if not nodes:
        raise BadInput(f"scontrol cannot list the nodes of SLURM_JOB_NODELIST={listed!r}.")
    own = os.environ.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]
    launchers: list[Launcher] = []
    for node in nodes:
        if node != own or options.local.workers == 0:
            ticket = settings.ticket(f"srun-{node}", secret, head, options.local.wants_gpu, is_job=False)
            launchers.append(StepLauncher(node, mailbox, ticket, settings))
    return launchers


def become_supervisor(ticket: str) -> None:
    """Runs in the job. Replacing the process also drops submitit's handlers, which would ignore SIGTERM."""
    os.dup2(os.open(ticket, os.O_RDONLY), 0)
    Path(ticket).unlink()
    # submitit asks for this signal ahead of the time limit, but a supervisor can work to the end.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    command = python_command(*SUPERVISOR)
    os.execv(command[0], command)


def _check(settings: JobSettings) -> None:
    values = settings.values
    if not _TIME.fullmatch(values.get("time", "60")):
        raise BadInput(f"--launcher-arg time must be minutes or [DAYS-]HH:MM:SS, not {values['time']!r}.")
    if "gpus" in values and "gpu" in values.get("gres", ""):
        raise BadInput("--launcher-arg gpus and gres both ask for GPUs, which sbatch refuses. Give only one.")
    settings.cpus(on_gpu=False)


def _sbatch_parameters(settings: JobSettings, on_gpu: bool) -> dict[str, object]:
    values = {"time": "60"} | settings.values
    if on_gpu and "gpu" not in values.get("gres", ""):
        values.setdefault("gpus", "1")
    known = (*_SBATCH_KEYS, *_RENAMED)
    flags = {_RENAMED.get(key, key): value for key, value in values.items() if key in known}
    cpus = settings.cpus(on_gpu)
    return {
        "cpus_per_task": cpus,
        # Some versions of srun do not take these from the job, and would start a task on every thread.
        "srun_args": ["--ntasks=1", f"--cpus-per-task={cpus}"],
        "setup": settings.setup,
        "wckey": None,
        "additional_parameters": {**flags, "ntasks": 1, "no_requeue": True},
    }


def _executor_class(submitit: Any, given: Collection[str]) -> Any:
    site_defaults = [name for name, keys in _SITE_DEFAULTS.items() if keys.isdisjoint(given)]

    # submitit's own clean_env changes this process's variables, under the user's other threads.
    class SlurmExecutor(submitit.SlurmExecutor):
        def _make_submission_command(self, script: Path) -> list[str]:
            return [*_without_job_variables(site_defaults), "sbatch", str(script)]

    return SlurmExecutor


def _without_job_variables(kept: Collection[str] = ()) -> list[str]:
    """The start of a command that sees nothing of the job that farm runs in, nor options in variables."""
    names = [name for name in os.environ if _SLURM_VARIABLE.match(name)]
    return ["env", *(f"-u{name}" for name in names if name not in (*_FOR_REACHING_SLURM, *kept))]


def _require(launcher: str, *tools: str) -> None:
    for tool in tools:
        if not shutil.which(tool):
            raise BadInput(f"There is no {tool} here. Run --launcher {launcher} on a Slurm cluster.")


def _run(*command: str) -> str | None:
    """What it printed, or None if it failed."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        cleaned = [*_without_job_variables(), *command]
        return subprocess.check_output(
            cleaned, stderr=subprocess.DEVNULL, text=True, timeout=30, process_group=0
        )
    return None
