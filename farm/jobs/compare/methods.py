"""Methods across training runs and environments. Each run counts once, however many episodes it played."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from farm.inputs.experiments import grouped
from farm.jobs.compare.contest import Contest
from farm.jobs.episodes.checkpoints import checkpoint_series
from farm.jobs.episodes.result import PolicyResult
from farm.jobs.episodes.score import Score
from farm.report.numbers import listed
from farm.stats import across_runs
from farm.stats.across_runs import Estimate, Profile, Scores
from farm.stats.ranking import corrected_level

Runs = dict[str, dict[str, list[PolicyResult]]]
"""For each method and environment, one model of each training run."""

AGGREGATES = {"iqm": across_runs.interquartile_mean, "mean": across_runs.mean, "median": across_runs.median}
_THRESHOLDS = 101


@dataclass(frozen=True)
class MethodPair:
    a: str
    b: str
    improvement: Estimate
    p_value: float
    significant: bool


@dataclass(frozen=True, eq=False)
class Curve:
    """A method's learning curve: the mean and the standard deviation across its training runs."""

    method: str
    env: str
    runs: int
    steps: np.ndarray
    mean: np.ndarray
    std: np.ndarray


def compare_methods(contests: Sequence[Contest]) -> "Methods | None":
    """Not after a race, whose scores depend on when each policy left, nor on scores that are incomplete."""
    if any(contest.raced or contest.unscored or not contest.finished for contest in contests):
        return None
    runs = training_runs({contest.env: contest.results for contest in contests if contest.leads})
    # To pick is to ask for the table, even of one method.
    grid = runs if contests[0].picked and len(runs) == 1 else largest_grid(runs)
    return Methods(grid, runs, contests) if _size(grid) > len(grid) else None


class Methods:
    """Scores are in the score's own units on one environment, and scaled on several, where 1 is the best."""

    def __init__(self, grid: Runs, found: Runs, contests: Sequence[Contest]) -> None:
        self.runs = grid
        self.envs = list(next(iter(grid.values())))
        self.scaled = len(self.envs) > 1
        self.score = contests[0].score
        self.picked = contests[0].picked
        self.bootstrapped = not self.picked and self.score == Score()
        """Whether intervals are rliable's, which are too narrow on a few runs."""
        self._contests = {contest.env: contest for contest in contests}
        self._left_out = [
            f"{method} on {env}"
            for method, cells in found.items()
            for env in cells
            if env not in grid.get(method, ())
        ]
        self.scores = {method: [self._scores(method, env) for env in self.envs] for method in grid}
        sign = 1 if self.scaled else self.score.sign
        self._oriented = {method: [sign * runs for runs in each] for method, each in self.scores.items()}
        self.order = sorted(grid, key=lambda method: -across_runs.interquartile_mean(self._oriented[method]))

    @cached_property
    def aggregates(self) -> dict[str, dict[str, Estimate]]:
        return {
            method: {name: self._aggregate(method, how) for name, how in AGGREGATES.items()}
            for method in self.order
        }

    @cached_property
    def by_environment(self) -> dict[str, dict[str, Estimate]]:
        """Each method's mean over its training runs on each environment, in the score's own units."""
        return {method: {env: self._mean_on(method, env) for env in self.envs} for method in self.order}

    @cached_property
    def curves(self) -> list[Curve]:
        """One for each method and environment, where its runs have checkpoints."""
        curves = []
        for env in self.envs:
            contest = self._contests[env]
            series = checkpoint_series(contest.candidates or contest.shared, least=2)
            by_method = grouped(series, lambda each: each.origin.method)
            for method in filter(by_method.__contains__, self.order):
                runs = by_method[method]
                points = across_runs.mean_curve([each.steps for each in runs], [each.means for each in runs])
                if len(points[0]):
                    curves.append(Curve(method, env, len(runs), *points))
        return curves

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
            x, y = self._oriented[a], self._oriented[b]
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
        return self.order[0] if self.pairs and not self.rivals else None

    @property
    def can_be_significant(self) -> bool:
        """Whether the leader has enough runs to beat a rival, were all its runs ahead of all the rival's."""
        chance = 1 - corrected_level(math.comb(len(self.order), 2))
        for rival in self.rivals:
            sides = zip(self.scores[self.order[0]], self.scores[rival], strict=True)
            if 2 / math.prod(math.comb(len(a) + len(b), len(a)) for a, b in sides) <= chance:
                return True
        return False

    def run_count(self, method: str) -> int:
        return sum(map(len, self.scores[method]))

    def warnings(self) -> Iterator[str]:
        if single := [method for method in self.order if min(map(len, self.scores[method])) < 2]:
            yield (
                f"With one training run on an environment, nothing shows how {listed(single)} would vary "
                "from run to run, so there is no interval across runs. More episodes cannot stand in for "
                "more training seeds."
            )
        few = any(across_runs.too_few_runs(self.scores[m]) for m in self.order if m not in single)
        if few and self.bootstrapped:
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
            "by_env": {
                env: {"mean": estimate.value, "ci": estimate.ci or (None, None)}
                for env, estimate in self.by_environment[method].items()
            },
            "curves": [
                {
                    "env": each.env,
                    "runs": each.runs,
                    "training_steps": each.steps.tolist(),
                    "mean": each.mean.tolist(),
                    "std": each.std.tolist(),
                }
                for each in self.curves
                if each.method == method
            ],
            "profile": {
                "score": self.thresholds.tolist(),
                "share": profile.shares.tolist(),
                "low": low,
                "high": high,
            },
        }

    def _aggregate(self, method: str, statistic: Callable[[Scores], np.ndarray]) -> Estimate:
        if self.bootstrapped:
            return across_runs.aggregate(statistic, self.scores[method])
        errors = np.array([self._episode_errors(method, env) for env in self.envs])
        below, above = np.sqrt((errors**2).sum(axis=0)) / len(self.envs)
        found = across_runs.small_sample_aggregate(statistic, self.scores[method], (below, above))
        return found if self.scaled else self._within_range(found, self.envs[0])

    def _mean_on(self, method: str, env: str) -> Estimate:
        if not self.scaled:
            return self.aggregates[method]["mean"]
        models = self.runs[method][env]
        errors = across_runs.episode_errors(np.array([model.scores for model in models]), self.is_rate(env))
        means = np.array([model.mean for model in models])
        return self._within_range(across_runs.small_sample_aggregate(across_runs.mean, [means], errors), env)

    def _within_range(self, found: Estimate, env: str) -> Estimate:
        if found.ci and self.is_rate(env):
            return Estimate(found.value, (max(found.ci[0], 0.0), min(found.ci[1], 1.0)))
        return found

    def _episode_errors(self, method: str, env: str) -> tuple[float, float]:
        scores = np.array([model.scores for model in self.runs[method][env]])
        below, above = across_runs.episode_errors(scores, self.is_rate(env))
        if not self.scaled:
            return below, above
        span = np.ptp(self._means(env)) or 1.0
        return (above / span, below / span) if self.score.minimize else (below / span, above / span)

    def is_rate(self, env: str) -> bool:
        return self.score.is_rate([result.scores for result in self._contests[env].shared])

    def _means(self, env: str) -> np.ndarray:
        return np.array([model.mean for cells in self.runs.values() for model in cells[env]])

    def _scores(self, method: str, env: str) -> np.ndarray:
        means = np.array([model.mean for model in self.runs[method][env]])
        if not self.scaled:
            return means
        everyone = self.score.oriented(self._means(env))
        if not (span := np.ptp(everyone)):
            return np.ones(len(means))
        return (self.score.oriented(means) - everyone.min()) / span


def training_runs(by_environment: Mapping[str, Sequence[PolicyResult]]) -> Runs:
    """The last model of each run, since the best of them was picked for its score."""
    runs: Runs = defaultdict(dict)
    for env, results in by_environment.items():
        for models in grouped(results, lambda result: result.origin and result.origin.run).values():
            last = max(models, key=_lateness)
            if last.origin:
                runs[last.origin.method].setdefault(env, []).append(last)
        for cells in runs.values():
            cells.get(env, []).sort(key=lambda model: model.policy)
    return dict(sorted(runs.items()))


def _lateness(model: PolicyResult) -> tuple[bool, int, str]:
    path = model.spec.policy.source.path if model.spec.policy.source else ""
    return not (model.origin and model.origin.chosen), model.training_steps or 0, path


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
