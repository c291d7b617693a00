"""The figures that describe one policy's returns. Every evaluation imports this, so it stays light."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from farm.stats.distributions import beta_quantile
from farm.stats.moments import LEVEL, Interval, Moments

QUANTILES = (0.05, 0.25, 0.75, 0.95)


@dataclass(frozen=True)
class Summary:
    """A figure that too few values leave undefined is NaN."""

    count: int
    mean: float
    std: float
    median: float
    iqm: float
    minimum: float
    maximum: float
    quantiles: dict[float, float]
    ci: Interval | None
    """The 95% confidence interval of the mean."""
    caveat: str | None
    """One sentence, if the sample is too small or too skewed for the interval to be trusted."""


def summarize(values: np.ndarray, rate: bool = False, counted: int | None = None) -> Summary:
    """Takes the values of scored episodes only. Its extra memory is one copy of them.

    With `rate`, values that are all 0 or 1 get the exact interval of a rate. `counted` is how many
    values the interval takes there to be, if some only repeat others.
    """
    values = np.asarray(values)
    moments = Moments.of(values)
    ordered = values.astype(np.float64) if len(values) else np.array([math.nan])
    ordered.sort()
    exact = rate and counted is None and is_rate(values)
    evidence = moments if counted is None else replace(moments, count=counted)
    if evidence.count < 2:
        evidence = replace(evidence, std=math.nan)
    return Summary(
        count=moments.count,
        mean=moments.mean,
        std=moments.std,
        median=_quantile(ordered, 0.5),
        iqm=float(middle_half(ordered).mean()) if moments.std else moments.mean,
        minimum=float(ordered[0]),
        maximum=float(ordered[-1]),
        quantiles={share: _quantile(ordered, share) for share in QUANTILES},
        ci=rate_interval(values.sum(), len(values)) if exact else evidence.interval(),
        caveat=None if exact else evidence.caveat(),
    )


def middle_half(ordered: np.ndarray) -> np.ndarray:
    """What the interquartile mean averages, along a sorted last axis."""
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4]


def is_rate(values: np.ndarray) -> bool:
    """Whether these are successes and failures: all 0 or 1, apart from NaN."""
    unscored = np.isnan(values)
    return not unscored.all() and bool(((values == 0) | (values == 1) | unscored).all())


@lru_cache(maxsize=4096)
def rate_interval(successes: float, count: int, level: float = LEVEL) -> Interval:
    """Clopper and Pearson's interval, which keeps its coverage however near 0 or 1 the rate is."""
    tail = (1 - level) / 2
    successes = float(successes)
    failures = count - successes
    low = beta_quantile(tail, successes, failures + 1) if successes > 0 else 0.0
    high = beta_quantile(1 - tail, successes + 1, failures) if failures > 0 else 1.0
    return low, high


def _quantile(ordered: np.ndarray, share: float) -> float:
    position = share * (len(ordered) - 1)
    below, above = float(ordered[math.floor(position)]), float(ordered[math.ceil(position)])
    return below if below == above else below + (above - below) * (position % 1)
