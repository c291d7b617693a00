"""A sample's mean, spread and skew, and the interval for the mean that follows from them."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from farm.stats.distributions import t_critical

Interval = tuple[float, float]

LEVEL = 0.95
FEWEST_TRUSTED = 100
# A sample whose tail holds k episodes has a squared skew of about count / k.
_FEWEST_IN_TAIL = 10
_CHUNK = 65_536


@dataclass(frozen=True)
class Moments:
    count: int
    mean: float
    std: float
    """Of the sample, with count - 1 degrees of freedom."""
    skew: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        count = len(values)
        if count < 2:
            return cls(count, float(values[0]) if count else math.nan, math.nan, math.nan)
        lowest, highest = float(values.min()), float(values.max())
        if not math.isfinite(span := highest - lowest):
            return cls(count, lowest + highest, math.nan, math.nan)
        if span == 0:
            return cls(count, lowest, 0.0, 0.0)
        mean = float(values.mean(dtype=np.float64))
        squares = cubes = 0.0
        for start in range(0, count, _CHUNK):
            # In units of the span, no power overflows or vanishes.
            deviations = (np.asarray(values[start : start + _CHUNK], np.float64) - mean) / span
            squared = deviations * deviations
            squares += float(squared.sum())
            cubes += float((squared * deviations).sum())
        skew = cubes / count / (squares / count) ** 1.5
        return cls(count, mean, span * math.sqrt(squares / (count - 1)), skew)

    @classmethod
    def of_counts(cls, values: np.ndarray, times: np.ndarray) -> "Moments":
        """Of whole numbers, each of which occurred so many times, and at least once."""
        count = int(times.sum())
        if count < 2:
            return cls.of(values)
        offsets = (values - values[0]).astype(np.float64)
        centre = math.fsum(offsets * times) / count
        squares, cubes = (math.fsum((offsets - centre) ** power * times) for power in (2, 3))
        skew = cubes / count / (squares / count) ** 1.5 if squares else 0.0
        return cls(count, int(values[0]) + centre, math.sqrt(squares / (count - 1)), skew)

    def interval(self, level: float = LEVEL) -> Interval | None:
        """Student's interval, stretched on the side of the long tail.

        A sample that missed its share of the tail has both a wrong mean and too small a spread, which is
        why Student's interval fails on skewed returns. The far end therefore uses the variance that the
        returns would have if their mean lay there, as Wilson's interval does for a rate.
        """
        if math.isnan(self.std):
            return None
        t = t_critical(level, self.count - 1)
        error = self.std / math.sqrt(self.count)
        lean = t * abs(self.skew) / (2 * math.sqrt(self.count))
        near = t * error
        far = near * (lean + math.hypot(lean, 1))
        below, above = (near, far) if self.skew > 0 else (far, near)
        return self.mean - below, self.mean + above

    def caveat(self, noun: str = "result") -> str | None:
        """Why the interval may cover less often than it claims, if it may."""
        if self.count < 2:
            return "An interval needs at least two episodes."
        if math.isnan(self.std):
            return f"Some {noun}s are not finite numbers, so there is no interval."
        unseen = _unseen_share(self.count)
        if self.std == 0:
            return (
                f"All {self.count:,} episodes gave the same {noun}, but up to {unseen} of episodes "
                "could still give another, which the interval does not allow for."
            )
        if self.count < FEWEST_TRUSTED:
            return (
                f"The interval may be too narrow: {self.count} episodes can miss an outcome that occurs in "
                f"up to {unseen} of all episodes."
            )
        if self.count < _FEWEST_IN_TAIL * self.skew**2:
            return (
                f"A few extreme episodes dominate the spread of the {noun}s, so the interval may be too "
                "narrow: run several times as many."
            )
        return None


@lru_cache
def _unseen_share(count: int) -> str:
    """The most that an outcome can occur and yet be absent from so many episodes, as a percentage."""
    share = 1 - (1 - LEVEL) ** (1 / count)
    return np.format_float_positional(100 * share, precision=2, fractional=False, trim="-") + "%"
