"""The plots of an evaluation. Each takes results that have scores, on one environment."""

from collections.abc import Sequence

import numpy as np

from farm.jobs.episodes.checkpoints import Checkpoints
from farm.jobs.episodes.result import PolicyResult
from farm.report.document import Histogram, Intervals, Line, Lines, Values
from farm.stats.moments import Moments
from farm.stats.summary import Summary

_QUANTILES = np.linspace(0, 1, 401)
_LOOKS = 30
_FIRST_LOOK = 20
_MOST_SLICES = 30


def returns_histogram(name: str, results: Sequence[PolicyResult]) -> Histogram:
    return Histogram.of(name, {result.policy: result.rows.scores() for result in results}, "return")


def lengths_histogram(name: str, results: Sequence[PolicyResult]) -> Histogram:
    samples = {result.policy: result.lengths[~np.isnan(result.returns)] for result in results}
    return Histogram.of(name, samples, "steps")


def means(name: str, results: Sequence[PolicyResult]) -> Intervals:
    values = _means("", [result.summary for result in results])
    return Intervals(name, [r.policy for r in results], [values], "mean return, with its 95% interval")


def cumulative(name: str, results: Sequence[PolicyResult]) -> Lines:
    lines = [
        Line(r.policy, 100 * _QUANTILES, np.quantile(r.rows.scores(), _QUANTILES, method="inverted_cdf"))
        for r in results
    ]
    return Lines(name, lines, "percentile of episodes, worst to best", "return")


def running_mean(result: PolicyResult) -> Lines:
    scores = result.rows.scores()
    counts = np.linspace(
        max(min(_FIRST_LOOK, len(scores)), len(scores) / 50), len(scores), _LOOKS + 1
    ).astype(int)
    looks = [Moments.of(scores[:count]) for count in counts]
    low, high = np.array([look.interval() or (np.nan, np.nan) for look in looks]).T
    line = Line("", counts, [look.mean for look in looks], low, high)
    return Lines(
        "The mean as episodes are added", [line], "episodes", "mean return", "The band is the 95% interval."
    )


def learning_curves(name: str, series: Sequence[Checkpoints]) -> Lines:
    values = [_means(each.name, [result.summary for result in each.results]) for each in series]
    lines = [
        Line(v.label, each.steps, v.values, v.low, v.high) for each, v in zip(series, values, strict=True)
    ]
    note = "Bands are 95% intervals over episodes. They do not show how training would vary with its seed."
    return Lines(name, lines, "training steps", "mean return", note)


def slices(key: str, results: Sequence[PolicyResult]) -> Intervals:
    labels = list(dict.fromkeys(label for result in results for label in result.slices[key]))
    note = ""
    if len(labels) > _MOST_SLICES:
        note = f"The {_MOST_SLICES} lowest of {len(labels):,} values."
        labels.sort(
            key=lambda label: min(r.slices[key][label].mean for r in results if label in r.slices[key])
        )
        del labels[_MOST_SLICES:]
    series = [_means(r.policy, [r.slices[key].get(label) for label in labels]) for r in results]
    names = [label or "(none)" for label in labels]
    return Intervals(f"Mean return by {key}", names, series, "mean return, with its 95% interval", note=note)


def _means(label: str, summaries: Sequence[Summary | None]) -> Values:
    rows = [(s.mean, *(s.ci or (np.nan, np.nan))) if s else (np.nan,) * 3 for s in summaries]
    return Values(label, *np.array(rows).reshape(-1, 3).T)
