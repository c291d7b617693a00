"""A host's hardware: how its workers are spread over its GPUs, and what in it can change a result."""

import contextlib
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from farm.cluster.messages import CPU, CUDA, SPARE
from farm.cluster.options import ClusterOptions, Share, counted
from farm.inputs.versions import installed_versions
from farm.process.resources import usable_cores

_GPU_LINE = re.compile(r"GPU (\d+): (.*) \(UUID: (\S+)\)")
_MIG_LINE = re.compile(r"\s+MIG (\S+) +Device +\d+: \(UUID: (\S+)\)")
_NO_DEVICES_STATUS = 6
_REPEATABLE = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "NVIDIA_TF32_OVERRIDE": "0"}
"""CUDA's libraries read these as they load, whoever loads them."""


class Gpu(NamedTuple):
    """A whole GPU, or a MIG slice of one."""

    name: str
    """As CUDA_VISIBLE_DEVICES gives it."""
    model: str = "unknown model"
    number: str = ""
    uuid: str = ""


@dataclass(frozen=True)
class Allotment:
    """A host's workers."""

    gpus: tuple[str | None, ...]
    """For each worker that was asked for, the name of its GPU."""
    models: tuple[str, ...] = ()
    """For each worker that has a GPU. Those come first."""
    spares: int = 0
    """Cores that are left over, for tasks that use no GPU."""
    trouble: str = ""

    @property
    def devices(self) -> list[str]:
        return [CPU if gpu is None else CUDA for gpu in self.gpus] + [SPARE] * self.spares

    def environments(self) -> list[dict[str, str]]:
        # nvidia-smi numbers GPUs by bus, and CUDA by speed. Numbers that we were given keep their meaning.
        order = {} if "CUDA_VISIBLE_DEVICES" in os.environ else {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        on_cpu = {"FARM_DEVICE": CPU, "CUDA_VISIBLE_DEVICES": ""}
        return [
            {"FARM_DEVICE": CUDA, "CUDA_VISIBLE_DEVICES": gpu, **order, **_REPEATABLE} if gpu else on_cpu
            for gpu in (*self.gpus, *[None] * self.spares)
        ]


def allot(share: Share) -> Allotment:
    """What this machine can give of that share."""
    if not share.wants_gpu:
        return Allotment((None,) * (usable_cores() if share.workers is None else share.workers))
    granted = _granted_gpus(_installed_gpus())
    places = [int(place) for place in share.device.partition(":")[2].split(",") if place]
    assigned: list[Gpu] = []
    trouble = ""
    if max(places, default=0) < len(granted):
        assigned = ([granted[place] for place in places] or granted) * share.workers_per_gpu
        assigned = assigned[: share.workers]
    else:
        found = counted(len(granted), "GPU") + ", numbered from 0" if granted else "no GPU"
        limit = os.environ.get("CUDA_VISIBLE_DEVICES")
        source = "nvidia-smi shows" if limit is None else f"CUDA_VISIBLE_DEVICES={limit!r} grants"
        trouble = f"{share.device} was asked for, but {source} {found}"
    names = tuple(gpu.name for gpu in assigned)
    models = tuple(gpu.model for gpu in assigned)
    if share.workers is None:
        return Allotment(names, models, max(0, usable_cores() - len(assigned)), trouble)
    return Allotment(names + (None,) * (share.workers - len(assigned)), models, 0, trouble)


def describe_workers(options: ClusterOptions, on_gpu: bool) -> str:
    """For the plan, such as "8 local workers; gpu1 (16 workers) through SSH"."""
    local = allot(options.local)
    on_cpu = local.gpus.count(None)
    parts = []
    if on_gpu and local.models:
        parts.append(f"{counted(len(local.models), 'local worker')} on {options.local.device}")
    if on_gpu and on_cpu:
        parts.append(
            f"{counted(on_cpu, 'local worker')} on the CPU, used only if their results are identical"
        )
    if local.devices and not on_gpu:
        parts.append(counted(len(local.devices), "local worker"))
    return "; ".join([*parts, *options.describe_other_machines()])


def first_gpu_environment(share: Share) -> dict[str, str]:
    """The variables that give a process this machine's first GPU of that share. Empty if it has none."""
    allotment = allot(Share(1, share.device))
    return allotment.environments()[0] if allotment.models else {}


def _granted_gpus(installed: list[Gpu] | None) -> list[Gpu]:
    """Reads CUDA_VISIBLE_DEVICES as CUDA does: up to the first entry that names no GPU, such as -1."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return installed or []
    names = [name.strip() for name in listed.split(",")]
    granted: list[Gpu] = []
    for place, name in enumerate(names):
        if name in names[:place]:
            return []
        if name.startswith(("GPU-", "MIG-")):
            granted += [gpu for gpu in installed or () if gpu.uuid.startswith(name)] or [Gpu(name)]
        elif name.isdecimal() and installed is None:
            granted.append(Gpu(name))
        elif found := [gpu for gpu in installed or () if gpu.number == name]:
            granted += found
        else:
            break
    return granted


def _installed_gpus() -> list[Gpu] | None:
    """Found without initialising CUDA. None if nvidia-smi cannot tell."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return None
    whole: list[Gpu] = []
    slices: dict[Gpu, list[Gpu]] = {}
    # With one GPU lost it still lists the others, and exits with an error.
    for line in listing.stdout.splitlines():
        if found := _GPU_LINE.match(line):
            whole.append(Gpu(found[1], found[2], found[1], found[3]))
        elif whole and (found := _MIG_LINE.match(line)):
            parent = whole[-1]
            part = Gpu(found[2], f"{parent.model} MIG {found[1]}", parent.number, found[2])
            slices.setdefault(parent, []).append(part)
    if not whole and listing.returncode not in (0, _NO_DEVICES_STATUS):
        return None
    if slices or listing.returncode:
        # CUDA's numbers are then not those of nvidia-smi.
        return [part for gpu in whole for part in slices.get(gpu, [gpu._replace(name=gpu.uuid)])]
    return whole


def host_kind(gpu_models: str = "") -> dict[str, str]:
    kind = {"cpu": _cpu_model(), "gpu": gpu_models, **installed_versions()}
    return {name: value[:200] for name, value in kind.items() if value}


def describe_differences(first: dict[str, str], second: dict[str, str]) -> list[str]:
    return [
        f"{name} {second.get(name, 'none')} against {first.get(name, 'none')}"
        for name in first | second
        if first.get(name) != second.get(name)
    ]


def _cpu_model() -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
    return os.uname().machine
