"""The flags that every computing command shares."""

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from farm.cli.config import config_option, stacked
from farm.cli.values import FILE, FOLDER, TEXT, TEXT_OR_MAPPING, WHOLE, OneOf, flags_of
from farm.rollout.settings import Settings

if TYPE_CHECKING:
    from farm.cluster.options import ClusterOptions

json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")

farm_flags = stacked(
    click.option(
        "--workers", type=WHOLE, help="Local worker processes; 0 for remote ones only. [default: one a core]"
    ),
    click.option("--device", type=TEXT, metavar="cpu|cuda|cuda:0,2", help="Where torch runs. [default: cpu]"),
    click.option("--workers-per-gpu", type=WHOLE, help="Workers that share each GPU. [default: 1]"),
    click.option(
        "--host",
        "hosts",
        type=TEXT_OR_MAPPING,
        metavar="[USER@]HOST[:N]",
        multiple=True,
        help="Start N workers there through SSH. Repeats.",
    ),
    click.option("--ssh-config", type=FILE, help="The SSH config file to use."),
    click.option(
        "--remote-python", type=TEXT, metavar="PATH", help="The Python that has farm on those hosts."
    ),
    click.option(
        "--listen", type=TEXT, metavar="HOST[:PORT]", help="Accept workers that join by themselves."
    ),
    click.option("--key-file", type=FILE, help="The farm's secret, made by `farm key`."),
    click.option(
        "--launcher",
        type=OneOf("slurm", "srun", "ray"),
        help="Start workers on a cluster; srun is for inside a Slurm job.",
    ),
    click.option("--jobs", type=WHOLE, help="How many jobs the launcher keeps running. [default: 1]"),
    click.option(
        "--launcher-arg",
        "launcher_args",
        type=TEXT_OR_MAPPING,
        metavar="KEY=VALUE",
        multiple=True,
        help="Such as partition=gpu. Repeats.",
    ),
    click.option("--strict", is_flag=True, help="Turn away a host whose canary episodes differ."),
)

code_flags = stacked(*flags_of(Settings, "code"))
seed_flag = stacked(*flags_of(Settings, "seed"))

run_flags = stacked(
    click.option("--out", type=FOLDER, help="The run folder. [default: a new one under runs/]"),
    config_option,
    json_flag,
    farm_flags,
)
"""For a command that begins a run. Pass them on to `farm.cli.running.begin`."""

_SINGULAR = {"hosts": "host", "launcher_args": "launcher_arg"}


class FarmFlags:
    """Takes the farm's flags out of a command's keyword arguments."""

    def __init__(self, flags: dict[str, Any]) -> None:
        from farm.cluster.options import FARM_OPTIONS

        taken = {name: flags.pop(name) for name in FARM_OPTIONS}
        self._given = {
            name: value
            for name, value in taken.items()
            if value is not None and value is not False and value != ()
        }
        if "launcher_args" in self._given:
            self._given["launcher_args"] = [pair for each in taken["launcher_args"] for pair in _pairs(each)]

    def options(self) -> "ClusterOptions":
        from farm.cluster.options import ClusterOptions

        return ClusterOptions.parse(**self._given)

    def as_arguments(self) -> Iterator[str]:
        """The same flags again, for the command that resumes a run."""
        for name, given in self._given.items():
            for value in given if name in _SINGULAR else [given]:
                yield "--" + _SINGULAR.get(name, name).replace("_", "-")
                if value is not True:
                    yield json.dumps(value) if isinstance(value, Mapping) else str(value)


def _pairs(given: Any) -> list[str]:
    if not isinstance(given, Mapping):
        return [given]
    return [
        f"{key}={each}"
        for key, value in given.items()
        for each in (value if isinstance(value, list) else [value])
    ]
