"""Methods across training runs and environments, after Agarwal et al. (2021) and their library, rliable.

A score is the mean return of one training run on one environment. A method's scores are one array for each
environment, and the arrays may differ in length. Only runs are resampled, never episodes, so a method that
has a single run on some environment gets no interval.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from farm.stats.distributions import t_critical
from farm.stats.moments import LEVEL, Interval, Moments
from farm.stats.summary import middle_half, rate_interval

Scores = Sequence[np.ndarray]
"""For each environment, the scores of its runs along the last axis."""

RESAMPLES = 10_000
_AT_ONCE = 500
# Below these the percentile bootstrap covers less than 93% on skewed scores.
_FEWEST_RUNS_EACH = 20
_FEWEST_RUNS_IN_ALL = 100
_FEWEST_OF_EACH_OUTCOME = 30


@dataclass(frozen=True)
class Estimate:
    value: float
    ci: Interval | None


@dataclass(frozen=True, eq=False)
class Profile:
    shares: np.ndarray
    """Of runs that score above each threshold, with every environment weighing the same."""
    band: np.ndarray | None
    """The low and high ends of a 95% interval at each threshold."""


def interquartile_mean(scores: Scores) -> np.ndarray:
    return middle_half(np.sort(np.concatenate(scores, axis=-1))).mean(axis=-1)


def mean(scores: Scores) -> np.ndarray:
    return np.mean([runs.mean(axis=-1) for runs in scores], axis=0)


def median(scores: Scores) -> np.ndarray:
    """Of the environments' means."""
    return np.median([runs.mean(axis=-1) for runs in scores], axis=0)


def aggregate(statistic: Callable[[Scores], np.ndarray], scores: Scores) -> Estimate:
    ends = _stratified_bootstrap(statistic, scores)
    return Estimate(float(statistic(scores)), None if ends is None else (float(ends[0]), float(ends[1])))


def small_sample_aggregate(
    statistic: Callable[[Scores], np.ndarray], scores: Scores, errors: Interval
) -> Estimate:
    """With an interval that holds for a few runs: Student's, on the bootstrap's standard error.

    Runs that played the same episodes share their luck, which the spread across runs does not show.
    `errors` allows for that: see `episode_errors`.
    """
    value = float(statistic(scores))
    runs = min(map(len, scores))
    if runs < 2:
        return Estimate(value, None)
    error = float(_resampled(statistic, scores, RESAMPLES // 5).std()) * math.sqrt(runs / (runs - 1))
    half_width = t_critical(LEVEL, runs - 1) * error
    below, above = (math.hypot(half_width, each) for each in errors)
    return Estimate(value, (value - below, value + above))


def episode_errors(scores: np.ndarray, rate: bool) -> Interval:
    """How far the luck of the episodes may move the mean of some runs, down and up. Each run has a row."""
    shared = scores.mean(axis=0)
    value = float(shared.mean())
    low, high = Moments.of(shared).interval() or (value, value)
    # Where few episodes fail, or few succeed, their spread says little.
    if rate and min(value, 1 - value) * len(shared) < _FEWEST_OF_EACH_OUTCOME:
        low, high = rate_interval(shared.sum(), len(shared))
    return value - low, high - value


def mean_curve(steps: Sequence[np.ndarray], scores: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Steps, and the mean and standard deviation across runs at each, over the span that all runs cover.

    A run with no checkpoint at one of the steps is interpolated there.
    """
    grid = np.unique(np.concatenate(steps))
    grid = grid[(grid >= max(each[0] for each in steps)) & (grid <= min(each[-1] for each in steps))]
    curves = np.array([np.interp(grid, x, y) for x, y in zip(steps, scores, strict=True)])
    spread = curves.std(axis=0, ddof=1) if len(curves) > 1 else np.full(len(grid), np.nan)
    return grid, curves.mean(axis=0), spread


def performance_profile(scores: Scores, thresholds: np.ndarray) -> Profile:
    def shares(sample: Scores) -> np.ndarray:
        return np.mean([(runs[..., None] > thresholds).mean(axis=-2) for runs in sample], axis=0)

    return Profile(shares(scores), _stratified_bootstrap(shares, scores, RESAMPLES // 5))


def probability_of_improvement(x: Scores, y: Scores) -> Estimate:
    """That a run of x beats a run of y on one of the environments, with ties counting half."""

    def chance(both: Scores) -> np.ndarray:
        sides = zip(both[: len(x)], both[len(x) :], strict=True)
        return np.mean([_beats(a, b).mean(axis=(-2, -1)) for a, b in sides], axis=0)

    return aggregate(chance, [*x, *y])


def improvement_p_value(x: Scores, y: Scores, shuffles: int = RESAMPLES) -> float:
    """How often the probability of improvement lies this far from a half if runs swap methods at random.

    Unlike the bootstrap, this keeps its error rate with however few runs, so verdicts rest on it.
    """
    rng = np.random.default_rng(0)
    seen, shuffled = 0.0, np.zeros(shuffles)
    for a, b in zip(x, y, strict=True):
        pooled = np.concatenate([a, b])
        leads = (_beats(pooled, pooled) - 0.5).sum(axis=-1) / (len(a) * len(b))
        seen += leads[: len(a)].sum()
        shuffled += rng.permuted(np.tile(leads, (shuffles, 1)), axis=1)[:, : len(a)].sum(axis=1)
    return (1 + int(np.count_nonzero(np.abs(shuffled) >= abs(seen) - 1e-9))) / (1 + shuffles)


def too_few_runs(scores: Scores) -> bool:
    """Whether bootstrap intervals on these are likely to be too narrow."""
    counts = [len(runs) for runs in scores]
    return min(counts) < _FEWEST_RUNS_EACH or sum(counts) < _FEWEST_RUNS_IN_ALL


def _beats(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.sign(a[..., :, None] - b[..., None, :])


def _stratified_bootstrap(
    statistic: Callable[[Scores], np.ndarray], scores: Scores, resamples: int = RESAMPLES
) -> np.ndarray | None:
    if any(len(runs) < 2 for runs in scores):
        return None
    return np.quantile(_resampled(statistic, scores, resamples), [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)


def _resampled(statistic: Callable[[Scores], np.ndarray], scores: Scores, resamples: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    draws = [
        statistic([rng.choice(runs, (_AT_ONCE, len(runs))) for runs in scores])
        for _ in range(resamples // _AT_ONCE)
    ]
    return np.concatenate(draws)
