"""What self-play has come to."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from farm.games.folder import saved_tags
from farm.games.training import TrainingHistory
from farm.jobs.job import Export, RunResult
from farm.store.results import Activity

_MOST_AVERAGED = 50


@dataclass(frozen=True)
class SelfPlayResult(RunResult):
    path: Path
    types: list[str]
    episodes: int
    history: TrainingHistory
    activity: Activity

    @property
    def folder(self) -> Path:
        return self.path

    @property
    def clean(self) -> bool:
        return self.history.done == self.episodes

    def to_json(self) -> dict[str, Any]:
        last = self.means(slice(-self.averaged, None))
        return {
            "run": str(self.path),
            "seconds": self.activity.seconds,
            "episodes": self.history.done,
            "checkpoints": saved_tags(self.path),
            "rewards": {name: last.pop(f"{name}_reward", None) for name in self.types},
            "metrics": last,
        }

    def export(self) -> Export:
        curves = self.history.curves
        return Export(["update", *curves], iter([[np.arange(self.history.done), *curves.values()]]))

    @property
    def averaged(self) -> int:
        """How many updates the first and the last figures are means of."""
        return min(_MOST_AVERAGED, max(1, self.history.done // 10))

    def means(self, updates: slice) -> dict[str, float]:
        return {name: float(values[updates].mean()) for name, values in self.history.curves.items()}
