"""Which machines and devices a farm uses, checked from flags, config files or Python."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from farm.cluster.settings import LAUNCHERS, ClusterSettings
from farm.errors import BadInput, did_you_mean
from farm.files import expand_home
from farm.inputs.numbers import whole_number
from farm.inputs.options import options_of

DEFAULT_PORT = 5655
MOST_WORKERS = 4096
LOCAL = "local"
"""The name of the collector's own machine among its hosts."""

_HOST_KEYS = ("host", "workers", "device", "python")
_MACHINE = r"\[[0-9A-Fa-f:.%\w]+\]|\w[\w.-]*"
_SSH_HOST = re.compile(rf"(?P<user>\w[\w.@\\-]*@)?(?P<machine>{_MACHINE})(:(?P<workers>[^:]+))?")
_ADDRESS = re.compile(rf"(?P<machine>{_MACHINE}|\*|)(:(?P<port>\d+))?")


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, value: object, what: str) -> "Address":
        found = _ADDRESS.fullmatch(str(value).strip().removeprefix("tcp://"))
        if not found or not found[0] or found["machine"].isdigit() or isinstance(value, bool):
            raise BadInput(f"{what} must be HOST or HOST:PORT, such as head:{DEFAULT_PORT}, not {value!r}.")
        port = int(found["port"] or DEFAULT_PORT)
        if not 1 <= port <= 65_000:
            raise BadInput(f"{what} needs a port from 1 to 65000, since the next ones are used too: {value}")
        return cls(found["machine"].strip("[]*") or "0.0.0.0", port)

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("0.0.0.0", "::")

    def from_elsewhere(self) -> "Address":
        return Address(os.uname().nodename, self.port) if self.is_wildcard else self

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Share:
    """What one machine is asked to give."""

    workers: int | None = None
    """None is one for each core, or `workers_per_gpu` for each GPU if the device is CUDA."""
    device: str = "cpu"
    workers_per_gpu: int = 1

    @classmethod
    def parse(cls, workers: object = None, device: object = "cpu", workers_per_gpu: object = 1) -> "Share":
        return cls(
            None if workers is None else _count(workers, "--workers", least=0),
            _device(device),
            _count(workers_per_gpu, "--workers-per-gpu", least=1),
        )

    @property
    def wants_gpu(self) -> bool:
        return self.device != "cpu"


@dataclass(frozen=True)
class SshHost:
    destination: str
    share: Share
    python: str | None = None


@dataclass(frozen=True)
class ClusterOptions:
    local: Share = Share()
    hosts: tuple[SshHost, ...] = ()
    ssh_config: Path | None = None
    listen: Address | None = None
    key_file: Path | None = None
    launcher: str | None = None
    jobs: int = 1
    launcher_args: Mapping[str, Any] = field(default_factory=dict)
    strict: bool = False

    @classmethod
    def parse(cls, **settings: Any) -> "ClusterOptions":
        """The keywords are the fields of `ClusterSettings`."""
        given = ClusterSettings(**settings)
        local = Share.parse(given.workers, given.device, given.workers_per_gpu)
        listed = [given.hosts] if isinstance(given.hosts, str | Mapping) else given.hosts
        options = cls(
            local=local,
            hosts=tuple(_ssh_host(host, local, given.remote_python) for host in listed),
            ssh_config=existing_file(given.ssh_config, "--ssh-config"),
            listen=None if given.listen is None else Address.parse(given.listen, "--listen"),
            key_file=existing_file(given.key_file, "--key-file", "Make one with: farm key FILE"),
            launcher=_launcher(given.launcher),
            jobs=_count(given.jobs, "--jobs", least=1),
            launcher_args=_launcher_args(given.launcher_args),
            strict=bool(given.strict),
        )
        if local.workers == 0 and options.local_only:
            raise BadInput("--workers 0 leaves nobody to do the work. Add --host, --listen or --launcher.")
        if not options.launcher and (options.launcher_args or options.jobs != 1):
            raise BadInput("--jobs and --launcher-arg need --launcher. For local processes, use --workers.")
        if options.launcher == "srun" and options.jobs != 1:
            raise BadInput("--launcher srun uses each node of the allocation once, so it takes no --jobs.")
        return options

    @property
    def local_only(self) -> bool:
        return not (self.hosts or self.listen or self.launcher)

    @property
    def wants_gpu(self) -> bool:
        return self.local.wants_gpu or any(host.share.wants_gpu for host in self.hosts)

    def describe_other_machines(self) -> list[str]:
        """For the plan."""
        parts = []
        if self.hosts:
            parts.append(", ".join(map(_describe_host, self.hosts)) + " through SSH")
        if self.launcher == "srun":
            parts.append("the nodes of this Slurm job")
        elif self.launcher:
            parts.append(counted(self.jobs, f"{self.launcher.title()} job"))
        if self.listen:
            parts.append(f"any that join at {self.listen}")
        return parts


FARM_OPTIONS = tuple(options_of(ClusterSettings))
"""The names of the farm's flags, config keys and Python keywords."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def existing_file(
    value: str | os.PathLike[str] | None, what: str, remedy: str = "Check the path."
) -> Path | None:
    if value is None:
        return None
    path = expand_home(value)
    if not os.path.exists(path) or path.is_dir():  # noqa: PTH110 (Path.exists raises in a closed folder)
        raise BadInput(f"{what}: there is no file at {path}. {remedy}")
    return path.absolute()


def ssh_destination(text: str, what: str) -> str:
    found = _SSH_HOST.fullmatch(text.strip())
    if not found or found["workers"]:
        raise BadInput(f"{what} must be [USER@]HOST, not {text!r}. Set an SSH port in ~/.ssh/config.")
    return (found["user"] or "") + found["machine"].strip("[]")


def _describe_host(host: SshHost) -> str:
    workers = host.share.workers
    return f"{host.destination} ({counted(workers, 'worker')})" if workers else host.destination


def _count(value: object, what: str, least: int) -> int:
    number = whole_number(value, what)
    if not least <= number <= MOST_WORKERS:
        raise BadInput(f"{what} must be from {least} to {MOST_WORKERS}, not {number}.")
    return number


def _device(value: object) -> str:
    text = re.sub(r"\s", "", str(value)).lower()
    gpus = text.partition(":")[2].split(",")
    if not re.fullmatch(r"cpu|cuda(:\d{1,3}(,\d{1,3})*)?", text) or len(set(gpus)) < len(gpus):
        raise BadInput(f"--device must be cpu, cuda, or a list of GPUs such as cuda:0,2, not {value!r}.")
    return text


def _ssh_host(value: object, local: Share, python: str | None) -> SshHost:
    given: dict[Any, Any] = dict(value) if isinstance(value, Mapping) else {"host": value}
    for key in given:
        if key not in _HOST_KEYS:
            hint = did_you_mean(str(key), _HOST_KEYS) or f" Its keys are {', '.join(_HOST_KEYS)}."
            raise BadInput(f"A host has no key {key!r}.{hint}")
    found = _SSH_HOST.fullmatch(given["host"].strip()) if isinstance(given.get("host"), str) else None
    if not found:
        raise BadInput(f"A host must be [USER@]HOST[:WORKERS], such as me@gpu1:16, not {value!r}.")
    workers = given.get("workers", found["workers"])
    destination = ssh_destination(found[0].removesuffix(f":{found['workers']}"), "--host")
    share = Share(
        None if workers is None else _count(workers, f"The number of workers on {destination}", least=1),
        _device(given.get("device") or local.device),
        local.workers_per_gpu,
    )
    python = given.get("python") or python
    return SshHost(destination, share, str(python) if python else None)


def _launcher(name: str | None) -> str | None:
    if name is not None and name not in LAUNCHERS:
        hint = did_you_mean(str(name), LAUNCHERS)
        raise BadInput(f"--launcher must be slurm, srun or ray, not {name!r}.{hint}")
    return name


def _launcher_args(given: Iterable[str] | Mapping[str, Any]) -> dict[str, Any]:
    """A key given more than once, as `setup` often is, collects its values in a list."""
    if isinstance(given, Mapping):
        return {str(key).replace("-", "_"): value for key, value in given.items()}
    values: dict[str, list[str]] = {}
    for pair in [given] if isinstance(given, str) else given:
        key, equals, value = str(pair).partition("=")
        if not equals or not key.strip():
            raise BadInput(f"--launcher-arg must be KEY=VALUE, such as partition=gpu, not {pair!r}.")
        values.setdefault(key.strip().replace("-", "_"), []).append(value.strip())
    return {key: listed if len(listed) > 1 else listed[0] for key, listed in values.items()}
