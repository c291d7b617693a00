"""The flags that every computing command shares."""

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from farm.cli.config import config_option, stacked
from farm.cli.values import FOLDER, flags_of
from farm.cluster.settings import ClusterSettings
from farm.inputs.options import options_of
from farm.rollout.settings import Settings

if TYPE_CHECKING:
    from farm.cluster.options import ClusterOptions

json_flag = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object, for scripts."
)

farm_flags = stacked(*flags_of(ClusterSettings, "farm", "machine"))
machine_flags = stacked(*flags_of(ClusterSettings, "machine"))
code_flags = stacked(*flags_of(Settings, "code"))
seed_flag = stacked(*flags_of(Settings, "seed"))

run_flags = stacked(
    click.option(
        "--out", type=FOLDER, help="The folder in which the run is stored. [default: a new one under runs/]"
    ),
    config_option,
    json_flag,
    farm_flags,
)
"""For a command that begins a run. Pass them on to `farm.cli.running.begin`."""


class FarmFlags:
    """Takes the farm's flags out of a command's keyword arguments."""

    def __init__(self, flags: dict[str, Any]) -> None:
        taken = {name: flags.pop(name) for name in options_of(ClusterSettings)}
        self._given = {
            name: value for name, value in taken.items() if value != getattr(ClusterSettings, name)
        }
        if "launcher_args" in self._given:
            self._given["launcher_args"] = [pair for each in taken["launcher_args"] for pair in _pairs(each)]

    def options(self) -> "ClusterOptions":
        from farm.cluster.options import ClusterOptions

        return ClusterOptions.parse(**self._given)

    def as_arguments(self) -> Iterator[str]:
        """The same flags again, for the command that resumes a run."""
        declared = options_of(ClusterSettings)
        for name, given in self._given.items():
            for value in given if declared[name].repeats else [given]:
                yield declared[name].flag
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
