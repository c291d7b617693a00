"""Where a user asks work to run. Each option is declared here alone, for flags, config files and Python."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from farm.inputs.options import option

LAUNCHERS = ("slurm", "srun", "ray")

_farm = partial(option, group="farm")
# `farm worker` has these too.
_machine = partial(option, group="machine")


@dataclass(frozen=True, kw_only=True)
class ClusterSettings:
    """The values as they were given. `ClusterOptions.parse` checks them."""

    workers: object = _farm(
        None,
        "whole",
        "Worker processes on this machine. With 0, only other hosts work. [default: one for each core]",
    )
    device: object = _machine(
        "cpu", "text", "The device on which torch policies run. [default: cpu]", metavar="cpu|cuda|cuda:0,2"
    )
    workers_per_gpu: object = _machine(1, "whole", "How many workers share each GPU. [default: 1]")
    hosts: Iterable[Any] | str = _farm(
        (),
        "text or mapping",
        "Also start workers on this host through SSH: N of them, or one for each core. Can be repeated.",
        flag="--host",
        metavar="[USER@]HOST[:N]",
        repeats=True,
    )
    ssh_config: str | os.PathLike[str] | None = _machine(None, "path", "The SSH config file to use.")
    remote_python: str | None = _farm(
        None, "text", "The path of a Python that has farm installed, on the SSH hosts.", metavar="PATH"
    )
    listen: object = _farm(
        None, "text", "Accept machines that join at this address with `farm worker`.", metavar="HOST[:PORT]"
    )
    key_file: str | os.PathLike[str] | None = _farm(
        None, "path", "The secret that a machine needs to join, made by `farm key`."
    )
    launcher: str | None = _farm(
        None, "text", "Start workers on a cluster. Use srun from inside a Slurm job.", words=LAUNCHERS
    )
    jobs: object = _farm(1, "whole", "How many cluster jobs the launcher keeps running. [default: 1]")
    launcher_args: Iterable[str] | Mapping[str, Any] = _farm(
        (),
        "text or mapping",
        "A setting for the launcher, such as partition=gpu. Can be repeated.",
        flag="--launcher-arg",
        metavar="KEY=VALUE",
        repeats=True,
    )
    strict: bool = _farm(
        False, "switch", "Refuse a host that gets other results than the first host on a few test episodes."
    )
