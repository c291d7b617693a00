"""Several policies on the same episodes: their order, every pair of them, and whether one wins.

Each policy has an array of returns in episode order, with NaN for an episode that has no score. Arrays may
differ in length, and a pair is judged on the episodes that both have.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import NormalDist

import numpy as np

from farm.stats.moments import LEVEL, Moments
from farm.stats.paired import PairedDifference, paired_differences

POWER = 0.8
_NORMAL = NormalDist()
_WIDEST = 3
_MOST_CELLS = 2**17


@dataclass(frozen=True)
class Pair:
    a: int
    b: int
    """Places in the list of returns."""
    gap: PairedDifference
    episodes_needed: int | None
    """To tell them apart, if the gap seen is the true one. None if they are told apart, or show no gap."""
    widest: list[int]
    """The few episodes in which the two differ most, either way, widest first."""

    @property
    def improvement(self) -> float:
        return self.gap.improvement


def corrected_level(comparisons: int) -> float:
    """Bonferroni's level for each of so many intervals, if all are to hold at once."""
    return 1 - (1 - LEVEL) / max(comparisons, 1)


def mean_return(returns: np.ndarray) -> float:
    """For ordering. A policy with no score comes last."""
    scored = returns[~np.isnan(returns)]
    return Moments.of(scored).mean if len(scored) else -math.inf


def best_first(returns: Sequence[np.ndarray], training: Sequence[int] = ()) -> list[int]:
    """Among equal means, the one with the most `training` comes first."""
    keys = [(-mean_return(each), -training[place] if training else 0) for place, each in enumerate(returns)]
    return sorted(range(len(keys)), key=keys.__getitem__)


def all_pairs(
    returns: Sequence[np.ndarray], order: Sequence[int], level: float, rate: bool = False
) -> list[Pair]:
    """In each pair, a is the one that comes first in `order`."""
    return [
        pair for rank, a in enumerate(order) for pair in pairs_of(a, order[rank + 1 :], returns, level, rate)
    ]


def pairs_of(
    a: int, others: Sequence[int], returns: Sequence[np.ndarray], level: float, rate: bool = False
) -> list[Pair]:
    """One policy against each of the others. Those with equally many episodes are taken as one array."""
    pairs = []
    for count, alike in groupby(others, lambda b: min(len(returns[a]), len(returns[b]))):
        places = list(alike)
        rows = max(1, _MOST_CELLS // max(count, 1))
        for start in range(0, len(places), rows):
            block = places[start : start + rows]
            differences = np.array([returns[b][:count] for b in block], np.float64)
            np.subtract(returns[a][:count], differences, out=differences)
            gaps = paired_differences(differences, level, rate)
            for b, gap, widest in zip(block, gaps, _widest(differences, _WIDEST), strict=True):
                pairs.append(Pair(a, b, gap, episodes_to_tell_apart(gap, level), widest))
    return pairs


def rivals(leader: int, pairs: Sequence[Pair]) -> list[Pair]:
    """The pairs in which the leader has not been shown to be better. It wins if there are none."""
    return [p for p in pairs if p.a == leader and not (p.gap.significant and p.gap.difference > 0)]


def episodes_to_tell_apart(gap: PairedDifference, level: float) -> int | None:
    """Rounded up to two digits, since the gap that it rests on is itself uncertain."""
    if gap.significant or gap.ci is None or gap.difference == 0:
        return None
    z = -_NORMAL.inv_cdf((1 - level) / 2) + _NORMAL.inv_cdf(POWER)
    shortest_streak = 1 - math.log2(1 - level)
    needed = math.ceil(max((z * gap.std / gap.difference) ** 2, shortest_streak, 1.5 * gap.count))
    unit = 10 ** max(len(str(needed)) - 2, 0)
    return -(-needed // unit) * unit


def widest_gaps(a: np.ndarray, b: np.ndarray, count: int) -> list[int]:
    """The episodes in which the two differ most, either way, widest first. Ties are left out."""
    shared = min(len(a), len(b))
    return _widest((a[:shared] - b[:shared])[None], count)[0]


def _widest(differences: np.ndarray, count: int) -> list[list[int]]:
    sizes = np.fmax(np.abs(differences), 0)
    rows = np.arange(len(sizes))
    episodes = np.full((len(sizes), count), -1)
    for rank in range(min(count, sizes.shape[1])):
        widest = sizes.argmax(axis=1)
        episodes[:, rank] = np.where(sizes[rows, widest] > 0, widest, -1)
        sizes[rows, widest] = 0
    return [[episode for episode in row if episode >= 0] for row in episodes.tolist()]
