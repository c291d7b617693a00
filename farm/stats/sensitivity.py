"""Which of several independently drawn settings a score depends on most."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from farm.stats.moments import LEVEL, Interval, Moments

_MOST_BINS = 10
_FEWEST_IN_BIN = 15
_RESAMPLES = 200
_MOST_RESAMPLED = 20_000


@dataclass(frozen=True)
class Effect:
    name: str
    share: float
    """Of the variance of the changes, what this setting explains alone: its first-order Sobol index."""
    ci: Interval
    leads: bool
    """Its share is the largest, and significantly above 0 and every other's."""
    centres: list[float]
    """The mean value in each bin. Bins hold about as many episodes each."""
    scores: list[Moments]


def effects(values: Mapping[str, np.ndarray], scores: np.ndarray, changes: np.ndarray) -> list[Effect]:
    """The largest share first. `changes` is each score less that of the same seed with nothing changed.

    Shares are of the changes, since the luck of the seed, which no setting explains, mostly cancels in them.
    """
    known = np.isfinite(changes)
    scores, changes = scores[known], changes[known]
    count = min(_MOST_BINS, len(changes) // _FEWEST_IN_BIN)
    if count < 2 or not values:
        return []
    values = {name: each[known] for name, each in values.items()}
    bins = [_bins(each, count) for each in values.values()]
    shares = np.array([_share(each, changes) for each in bins])
    errors = _resampled_errors(bins, changes)
    tails = [(1 - LEVEL) / 2, (1 + LEVEL) / 2]
    lows, highs = np.clip(shares - np.quantile(errors, tails[::-1], axis=0), 0, 1)
    top = int(shares.argmax())
    # The top was picked from all the pairs, and from a comparison of each with 0.
    strict = 1 - (1 - LEVEL) / (len(bins) * (len(bins) + 1))
    margins = shares[top] - shares - np.quantile(errors[:, [top]] - errors, strict, axis=0)
    leads = bool(lows[top] > 0 and (np.delete(margins, top) > 0).all())
    found = [
        Effect(
            name,
            max(0.0, float(shares[index])),
            (float(lows[index]), float(highs[index])),
            leads and index == top,
            [float(each[bins[index] == number].mean()) for number in range(bins[index].max() + 1)],
            [Moments.of(scores[bins[index] == number]) for number in range(bins[index].max() + 1)],
        )
        for index, (name, each) in enumerate(values.items())
    ]
    return [found[index] for index in np.argsort(-shares, kind="stable")]


def _bins(values: np.ndarray, count: int) -> np.ndarray:
    """Each value's bin. Equal values share one, and none is empty."""
    distinct, places = np.unique(values, return_inverse=True)
    if len(distinct) <= count:
        return places
    edges = np.quantile(values, np.arange(1, count) / count)
    return np.unique(np.searchsorted(edges, values), return_inverse=True)[1]


def _share(bins: np.ndarray, changes: np.ndarray) -> float:
    """Adjusted for what bins explain by chance, so it may be a little below 0."""
    sizes = np.bincount(bins)
    means = np.bincount(bins, changes) / np.maximum(sizes, 1)
    within = np.square(changes - means[bins]).sum() / (len(bins) - np.count_nonzero(sizes))
    total = changes.var(ddof=1)
    return float(1 - within / total) if total > 0 else 0.0


def _resampled_errors(bins: list[np.ndarray], changes: np.ndarray) -> np.ndarray:
    """The shares of bootstrap samples, less their mean. Smaller samples stand in for very large ones."""
    generator = np.random.default_rng(0)
    size = min(len(changes), _MOST_RESAMPLED)
    samples = (generator.integers(len(changes), size=size) for _ in range(_RESAMPLES))
    shares = np.array([[_share(each[rows], changes[rows]) for each in bins] for rows in samples])
    return (shares - shares.mean(axis=0)) * np.sqrt(size / len(changes))
