"""Policies on the same episodes, pair by pair. NaN marks an episode with no score, and drops its pair."""

import math
from dataclasses import dataclass, replace

import numpy as np

from farm.stats.distributions import t_critical
from farm.stats.moments import LEVEL, Interval, Moments


@dataclass(frozen=True)
class PairedDifference:
    count: int
    """Episodes that both have a score for."""
    difference: float
    """The mean of a - b."""
    std: float
    ci: Interval | None
    significant: bool
    """Whether the interval leaves out zero."""
    caveat: str | None
    improvement: float
    """The share of seeds on which a beats b, with ties counting half."""

    def counted_as(self, count: int, level: float) -> "PairedDifference":
        """With the interval of so many episodes, where the others only repeat those."""
        moments = Moments(count, self.difference, self.std if count > 1 else math.nan, 0.0)
        ci = moments.interval(level)
        significant = ci is not None and (ci[0] > 0 or ci[1] < 0)
        return replace(self, ci=ci, significant=significant, caveat=moments.caveat("difference"))


def paired_difference(
    a: np.ndarray, b: np.ndarray, level: float = LEVEL, rate: bool = False
) -> PairedDifference:
    """`a[i]` and `b[i]` come from the same seed. The scores of a `rate` are all 0 or 1."""
    return paired_differences(np.subtract(a, b, dtype=np.float64)[None], level, rate)[0]


def paired_differences(differences: np.ndarray, level: float, rate: bool = False) -> list[PairedDifference]:
    """Many pairs at once. Each row holds a pair's a - b on every episode."""
    wins = np.count_nonzero(differences > 0, axis=1)
    losses = np.count_nonzero(differences < 0, axis=1)
    with np.errstate(all="ignore"):
        count, mean, std, skew = _moments(differences)
        t = np.array([t_critical(level, n - 1) if n > 1 else math.nan for n in count.tolist()])
        if rate:
            low, high = _rate_intervals(wins, losses, count, t)
        else:
            low, high = _mean_intervals(count, mean, std, skew, t)
        improvement = 0.5 + 0.5 * (wins - losses) / count
    # Equal policies win each untied episode by the toss of a coin, and a short streak proves nothing.
    short = np.ldexp(2.0, -(wins + losses)) > 1 - level
    low = np.where(short, np.minimum(low, 0.0), low)
    high = np.where(short, np.maximum(high, 0.0), high)
    moments = map(Moments, count.tolist(), mean.tolist(), std.tolist(), skew.tolist())
    return [
        PairedDifference(
            count=each.count,
            difference=each.mean,
            std=each.std,
            ci=None if math.isnan(each.std) else (lower, upper),
            significant=lower > 0 or upper < 0,
            caveat=None if rate and each.count > 1 else each.caveat("difference"),
            improvement=share,
        )
        for each, lower, upper, share in zip(
            moments, low.tolist(), high.tolist(), improvement.tolist(), strict=True
        )
    ]


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The figures of `Moments.of`, for each row."""
    unscored = np.isnan(values)
    count = values.shape[1] - np.count_nonzero(unscored, axis=1)
    lowest = np.fmin.reduce(values, axis=1, initial=math.inf)
    span = np.fmax.reduce(values, axis=1, initial=-math.inf) - lowest
    mean = np.where(span == 0, lowest, np.nansum(values, axis=1) / count)
    # In units of the span, no power overflows or vanishes.
    deviations = values - mean[:, None]
    deviations /= np.where(span == 0, 1, span)[:, None]
    deviations[unscored] = 0
    powers = deviations * deviations
    squares = powers.sum(axis=1)
    powers *= deviations
    skew = np.where(span == 0, 0, powers.sum(axis=1) / count / (squares / count) ** 1.5)
    std = np.where(count > 1, span * np.sqrt(squares / (count - 1)), math.nan)
    return count, mean, std, skew


def _mean_intervals(
    count: np.ndarray, mean: np.ndarray, std: np.ndarray, skew: np.ndarray, t: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The interval of `Moments`, for each pair."""
    lean = t * np.abs(skew) / (2 * np.sqrt(count))
    near = t * (std / np.sqrt(count))
    far = near * (lean + np.hypot(lean, 1))
    return mean - np.where(skew > 0, near, far), mean + np.where(skew > 0, far, near)


def _rate_intervals(
    wins: np.ndarray, losses: np.ndarray, count: np.ndarray, t: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bonett and Price's. It adds a win and a loss, so it has a width even where the two never differ."""
    centre = (wins - losses) / (count + 2)
    untied = (wins + losses + 2) / (count + 2)
    half_width = t * np.sqrt((untied - centre**2) / (count + 2))
    return np.maximum(centre - half_width, -1), np.minimum(centre + half_width, 1)
