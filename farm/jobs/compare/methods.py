"""Methods across training runs and environments. Each run counts once, however many episodes it played."""

import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from farm.jobs.compare.contest import Contest
from farm.jobs.episodes.checkpoints import checkpoint_series
from farm.jobs.episodes.result import PolicyResult
from farm.report.numbers import listed
from farm.stats import across_runs
from farm.stats.across_runs import Estimate, Profile
from farm.stats.ranking import corrected_level

Runs = dict[str, dict[str, list[PolicyResult]]]
"""For each method and environment, one model of each training run."""

AGGREGATES = {"iqm": across_runs.interquartile_mean, "mean": across_runs.mean, "median": across_runs.median}
_THRESHOLDS = 101
_RUN_NUMBER = re.compile(r"(?:^|[-_. ,])(?:seed|run|s)[-_= ]?\d+(?=$|[-_. ,])", re.IGNORECASE)
_SNAPSHOT = re.compile(r".*_\d+_steps|best_model")


@dataclass(frozen=True)
class MethodPair:
    a: str
    b: str
    improvement: Estimate
    p_value: float
    significant: bool


def compare_methods(contests: Sequence[Contest]) -> "Methods | None":
    """Not after a race, whose scores depend on when each policy left, nor on scores that are incomplete."""
    if any(contest.raced or contest.unscored or not contest.finished for contest in contests):
        return None
    runs = training_runs({contest.env: contest.results for contest in contests if contest.leads})
    grid = largest_grid(runs)
    return Methods(grid, runs) if grid else None


class Methods:
    def __init__(self, grid: Runs, found: Runs) -> None:
        self.runs = grid
        self.envs = list(next(iter(grid.values())))
        self.scaled = len(self.envs) > 1
        self._left_out = [
            f"{method} on {env}"
            for method, cells in found.items()
            for env in cells
            if env not in grid.get(method, ())
        ]
        self.scores = {method: [self._scores(method, env) for env in self.envs] for method in grid}
        self.order = sorted(grid, key=lambda method: -across_runs.interquartile_mean(self.scores[method]))

    @cached_property
    def aggregates(self) -> dict[str, dict[str, Estimate]]:
        return {
            method: {
                name: across_runs.aggregate(how, self.scores[method]) for name, how in AGGREGATES.items()
            }
            for method in self.order
        }

    @cached_property
    def thresholds(self) -> np.ndarray:
        scores = np.concatenate([runs for each in self.scores.values() for runs in each])
        margin = 0.02 * (np.ptp(scores) or 1)
        return np.linspace(scores.min() - margin, scores.max() + margin, _THRESHOLDS)

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        return {m: across_runs.performance_profile(self.scores[m], self.thresholds) for m in self.order}

    @cached_property
    def pairs(self) -> list[MethodPair]:
        chance = 1 - corrected_level(math.comb(len(self.order), 2))
        pairs = []
        for a, b in itertools.combinations(self.order, 2):
            x, y = self.scores[a], self.scores[b]
            p_value = across_runs.improvement_p_value(x, y)
            pairs.append(
                MethodPair(a, b, across_runs.probability_of_improvement(x, y), p_value, p_value <= chance)
            )
        return pairs

    @property
    def rivals(self) -> list[str]:
        leads = self.pairs[: len(self.order) - 1]
        return [pair.b for pair in leads if not (pair.significant and pair.improvement.value > 0.5)]

    @property
    def winner(self) -> str | None:
        return None if self.rivals else self.order[0]

    def run_count(self, method: str) -> int:
        return sum(map(len, self.scores[method]))

    def warnings(self) -> Iterator[str]:
        if single := [method for method in self.order if min(map(len, self.scores[method])) < 2]:
            yield (
                f"With one training run on an environment, nothing shows how {listed(single)} would vary "
                "from run to run, so there is no interval across runs. More episodes cannot stand in for "
                "more training seeds."
            )
        if any(across_runs.too_few_runs(self.scores[m]) for m in self.order if m not in single):
            yield (
                "With so few training runs, the intervals across runs are likely to be too narrow. The "
                "verdict on methods comes from a permutation test, which holds with any number."
            )
        if self._left_out:
            yield (
                "Methods are compared only on environments that they all have, which leaves out "
                f"{listed(self._left_out)}."
            )

    def to_json(self) -> dict[str, Any]:
        return {
            "envs": self.envs,
            "results": [self._method_json(method) for method in self.order],
            "pairs": [
                {
                    "a": pair.a,
                    "b": pair.b,
                    "probability_of_improvement": pair.improvement.value,
                    "ci": pair.improvement.ci or (None, None),
                    "p_value": pair.p_value,
                    "significant": pair.significant,
                }
                for pair in self.pairs
            ],
            "winner": self.winner,
        }

    def _method_json(self, method: str) -> dict[str, Any]:
        profile = self.profiles[method]
        low, high = (None, None) if profile.band is None else profile.band.tolist()
        return {
            "method": method,
            "policies": [model.policy for models in self.runs[method].values() for model in models],
            **{
                name: {"value": estimate.value, "ci": estimate.ci or (None, None)}
                for name, estimate in self.aggregates[method].items()
            },
            "profile": {
                "score": self.thresholds.tolist(),
                "share": profile.shares.tolist(),
                "low": low,
                "high": high,
            },
        }

    def _scores(self, method: str, env: str) -> np.ndarray:
        means = np.array([model.mean for model in self.runs[method][env]])
        if not self.scaled:
            return means
        everyone = [model.mean for cells in self.runs.values() for model in cells[env]]
        return (means - min(everyone)) / span if (span := np.ptp(everyone)) else np.ones(len(means))


def training_runs(by_environment: Mapping[str, Sequence[PolicyResult]]) -> Runs:
    runs: Runs = defaultdict(dict)
    for env, results in by_environment.items():
        for method, models in _by_method([r for r in results if r.spec.policy.source]).items():
            runs[method][env] = _one_of_each_run(models)
    return dict(sorted(runs.items()))


def largest_grid(runs: Runs) -> Runs:
    """The most runs that fill a table of two or more methods by environments. It may be empty."""
    shared = {frozenset(a.keys() & b.keys()) for a, b in itertools.combinations(runs.values(), 2)}
    grids = [
        {
            method: {env: cells[env] for env in envs}
            for method, cells in runs.items()
            if cells.keys() >= set(envs)
        }
        for envs in sorted(map(sorted, filter(None, shared)))
    ]
    # One run of each method on one environment is only a comparison of policies.
    return max((grid for grid in grids if _size(grid) > len(grid)), key=_size, default={})


def _size(runs: Runs) -> int:
    return sum(len(models) for cells in runs.values() for models in cells.values())


def _path(result: PolicyResult) -> Path:
    source = result.spec.policy.source
    assert source
    return Path(source.path)


def _by_method(results: Sequence[PolicyResult]) -> dict[str, list[PolicyResult]]:
    """A method is named by the first part of the path that differs, less any seed and the environment."""
    paths = [
        [name for part in _path(r).parts if (name := _without_run(part, r.spec.env.id))] for r in results
    ]
    depth = len(os.path.commonprefix(paths))  # noqa: RUF071 (of lists of parts, not of characters)
    methods = defaultdict(list)
    for result, parts in zip(results, paths, strict=True):
        methods[parts[min(depth, len(parts) - 1)]].append(result)
    return methods


def _without_run(part: str, env_id: str) -> str:
    """The Zoo numbers its runs as in `CartPole-v1_2`."""
    part = re.sub(rf"{re.escape(env_id)}(_\d+(_[-\da-f]{{36}})?$)?", "", part.removesuffix(".zip"))
    return _RUN_NUMBER.sub("", part).strip("-_. ,")


def _one_of_each_run(models: Sequence[PolicyResult]) -> list[PolicyResult]:
    """The last model of each, since the best of them was picked for its score."""
    series = {id(r): index for index, each in enumerate(checkpoint_series(models)) for r in each.results}
    kept: list[PolicyResult] = []
    for model in sorted(models, key=_lateness, reverse=True):
        own = series.get(id(model), -1)
        if not any(_same_run(model, other, own == series.get(id(other))) for other in kept):
            kept.append(model)
    return sorted(kept, key=lambda model: model.policy)


def _lateness(model: PolicyResult) -> tuple[bool, int, str]:
    return (
        _path(model).stem != "best_model",
        model.spec.policy.training_steps or 0,
        str(_path(model)),
    )


def _same_run(a: PolicyResult, b: PolicyResult, in_series: bool) -> bool:
    first, second = a.spec.policy, b.spec.policy
    if first.source and second.source and first.source.sha256 == second.source.sha256:
        return True
    if first.training_seed is not None and second.training_seed is not None:
        return first.training_seed == second.training_seed
    one, other = _path(a), _path(b)
    together = one.parent.is_relative_to(other.parent) or other.parent.is_relative_to(one.parent)
    return in_series or (together and any(_SNAPSHOT.fullmatch(path.stem) for path in (one, other)))
