"""What a user asks of a sweep, beyond what `farm eval` takes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from farm.errors import BadInput
from farm.inputs.options import option

if TYPE_CHECKING:
    from farm.jobs.sweep.cells import Cells

_sweep = partial(option, group="sweep")


@dataclass(frozen=True, kw_only=True)
class SweepSettings:
    """From Python, `scenarios` may also be what such a file would hold."""

    vary: Mapping[str, Any] = _sweep(
        {},
        "settings",
        "A condition and its values: a list (0.5,1,2), a range with a count (0:2:9), or a draw for each "
        "episode (uniform(0,2)). If repeated, every combination is played.",
        metavar="NAME=VALUES",
    )
    scenarios: Any = _sweep(
        None, "path", "In place of --vary, a CSV or YAML file with one set of conditions in each row."
    )
    breaking_point: float | None = _sweep(
        None,
        "real",
        "Search the one range of --vary for the value at which the mean score crosses this.",
        metavar="SCORE",
    )

    def cells(self) -> "Cells":
        """Read and checked, as far as they can be without the environment."""
        from farm.jobs.sweep.cells import read_grid, read_range, read_scenarios

        if bool(self.vary) == (self.scenarios is not None):
            raise BadInput("Give either --vary, such as --vary obs-noise=0:0.5:6, or --scenarios FILE.")
        if self.breaking_point is None:
            return read_grid(self.vary) if self.vary else read_scenarios(self.scenarios)
        if not math.isfinite(self.breaking_point):
            raise BadInput(f"--breaking-point must be a finite score, not {self.breaking_point}.")
        return read_range(self.vary)
