"""Which of a run's policies are checkpoints of one training run."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from farm.jobs.episodes.plan import describe_env
from farm.jobs.episodes.result import PolicyResult
from farm.stats.learning_curves import LEAST_POINTS

_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")


@dataclass(frozen=True, eq=False)
class Checkpoints:
    folder: Path
    prefix: str
    """What their file names share, if the folder holds several such series."""
    results: list[PolicyResult]
    """In order of training steps."""

    @property
    def name(self) -> str:
        return self.prefix or self.results[0].policy.rpartition("/")[0] or self.folder.name

    @property
    def steps(self) -> np.ndarray:
        return np.array([_steps(result) for result in self.results], float)


def checkpoint_series(results: Sequence[PolicyResult]) -> list[Checkpoints]:
    """Files of one folder whose names differ only in their last number, and the final model beside them.

    best_model.zip is left out. It was picked for its score, so it would flatter the curve.
    """
    folders: dict[tuple[Path, str, str], dict[str, list[PolicyResult]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for result in results:
        spec = result.spec
        if spec.policy.source and spec.policy.training_steps is not None:
            path = Path(spec.policy.source.path)
            if path.stem != "best_model":
                names = folders[path.parent, spec.policy.algorithm, describe_env(spec)]
                names[_LAST_NUMBER.sub("N", path.stem)].append(result)
    return [series for (folder, _, _), names in folders.items() for series in _series_in(folder, names)]


def _series_in(folder: Path, names: dict[str, list[PolicyResult]]) -> list[Checkpoints]:
    series = {
        name: sorted(group, key=_steps)
        for name, group in names.items()
        if len(group) > 1 and len(set(map(_steps, group))) == len(group)
    }
    others = [result for name, group in names.items() if name not in series for result in group]
    if len(series) == len(others) == 1:
        (group,) = series.values()
        group += others if _steps(others[0]) > _steps(group[-1]) else []
    return [
        Checkpoints(folder, name if len(series) > 1 else "", group)
        for name, group in series.items()
        if len(group) >= LEAST_POINTS
    ]


def _steps(result: PolicyResult) -> int:
    return result.spec.policy.training_steps or 0
