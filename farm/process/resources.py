"""The cores and memory that a process may use, within the limits of its machine, cgroup and Slurm job."""

import contextlib
import errno
import math
import os
import socket
from collections.abc import Iterator
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_USABLE_SHARE = 0.8
"""Of the memory that is free. The rest is for the collector, for caches and for growth."""

_allowance: int | None = None


def usable_cores() -> int:
    # Slurm grants a number of cores whether or not the cluster confines jobs to them.
    limits = (len(allowed_cores()), cgroup_limit(), _slurm_number("CPUS_ON_NODE"))
    return min(filter(None, limits))


def allowed_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def cgroup_limit(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int | None:
    """The tightest CPU quota on this process's cgroup or one above it, in whole cores."""
    limits = []
    for folder in _cgroup_folders(root, membership):
        quota = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        words = (_read(folder / "cpu.max") or quota).split()
        if len(words) == 2 and words[0].isdigit():
            limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits, default=None)


class CoreClaims:
    """Claims on cores, which every farm on the machine sees and which end with this process.

    A claim is an abstract Unix socket's name, so it needs no shared folder and works between users.
    """

    def __init__(self, prefix: str = "farm-core") -> None:
        self._prefix = prefix
        self._held: list[socket.socket] = []
        cores = allowed_cores()
        if usable_cores() < len(cores):
            # Under a quota the cores are shared with containers whose claims cannot be seen from here.
            first = int.from_bytes(os.urandom(4)) % len(cores)
            cores = cores[first:] + cores[:first]
        self._untried = iter(_whole_cores_first(cores))

    def claim(self) -> int | None:
        """A core that no farm has, or None, in which case the kernel places the worker best."""
        if not hasattr(os, "sched_setaffinity"):
            return None
        for core in self._untried:
            claim = socket.socket(socket.AF_UNIX)
            try:
                claim.bind(f"\0{self._prefix}-{core}")
            except OSError as error:
                claim.close()
                if error.errno != errno.EADDRINUSE:
                    return None
            else:
                self._held.append(claim)
                return core
        return None

    def release(self) -> None:
        while self._held:
            self._held.pop().close()


def _whole_cores_first(cores: list[int]) -> list[int]:
    """Puts second hardware threads last, so that a few workers do not share one core's units."""
    seen: dict[str, int] = {}
    rank = {}
    for core in cores:
        siblings = _read(Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")) or str(
            core
        )
        rank[core] = seen[siblings] = seen.get(siblings, -1) + 1
    return sorted(cores, key=rank.__getitem__)


def spare_memory() -> int:
    """How many more bytes this process and its children may take.

    In a worker, that is what is left of its share of the host, among the workers that run the present task.
    """
    if _allowance is None:
        return usable_memory()
    return max(0, min(_allowance - held_memory(), usable_memory()))


def held_memory() -> int:
    """The bytes that this process and its children hold."""
    import psutil

    held = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            held += process.memory_info().rss
    return held


def set_memory_allowance(allowance: int) -> None:
    global _allowance
    _allowance = allowance


def usable_memory() -> int:
    """The bytes that new processes here may take between them, as of now."""
    # macOS does not say how much is available.
    half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    limits = [_counters(Path("/proc/meminfo")).get("MemAvailable:", half // 1024) * 1024]
    if (room := cgroup_memory()) is not None:
        limits.append(room)
    by_cpu = _slurm_number("MEM_PER_CPU") * _slurm_number("CPUS_ON_NODE")
    if megabytes := _slurm_number("MEM_PER_NODE") or by_cpu:
        limits.append(megabytes * 2**20)
    return int(min(limits) * _USABLE_SHARE)


def cgroup_memory(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int | None:
    """The least room in this process's cgroup or one above it. Cached files give way, so do not count."""
    rooms = []
    for folder in _cgroup_folders(root, membership):
        limit = _read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")
        if limit.isdigit():
            counters = _counters(folder / "memory.stat")
            names = ("anon", "shmem") if "anon" in counters else ("total_rss", "total_shmem")
            rooms.append(max(0, int(limit) - sum(counters.get(name, 0) for name in names)))
    return min(rooms, default=None)


def oom_kills() -> int:
    """How many processes Linux has killed for lack of memory, in any cgroup."""
    return _counters(Path("/proc/vmstat")).get("oom_kill", 0)


def _cgroup_folders(root: Path, membership: Path) -> Iterator[Path]:
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        for level in (Path(group), *Path(group).parents):
            yield root / controllers / str(level).lstrip("/")


def _slurm_number(name: str) -> int:
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


def _counters(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, _read(path).splitlines())}


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text().strip()
    return ""
