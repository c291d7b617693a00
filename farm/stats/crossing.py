"""Where a mean score crosses a level, as one setting moves along a line.

The search assumes no shape for the curve. It scans a few places, and then bisects between those that lie on
opposite sides. A place gets more episodes only while its side is in doubt, so most go near the crossing.

The interval inverts a test. Its ends are the nearest places whose own 95% intervals leave out the level, so
it misses the crossing only if one of those is wrong. Looks before a place's last are much stricter, which
keeps that chance near 2.5% for each end.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from farm.stats.moments import LEVEL, Moments

_STRICT = 0.999
_FEWEST = 25
_GROWTH = 3
_LOOKS = 4
_SLACK = 0.25
"""Bisection ends when the untried gap at each end of the interval is no more than this share of it."""
_MOST_BISECTIONS = 60

Scores = Callable[[int, int], np.ndarray | None]
"""A place's scores in its first so many episodes, NaN for failed ones. None until all are played."""


@dataclass(frozen=True)
class Crossing:
    low: int
    high: int
    """The places at the ends of its 95% interval."""
    estimate: float
    falls: bool
    """The score is above the level at `low`."""


@dataclass(frozen=True)
class Search:
    episodes: dict[int, int]
    """How many each place needs, as far as the scores so far decide it."""
    over: bool = False
    crossings: list[Crossing] = field(default_factory=list)
    sides: dict[int, int] = field(default_factory=dict)
    """For each place, 1 if it is shown to be above the level, -1 if below, and otherwise 0."""


def search(scan: Sequence[int], level: float, most: int, scores: Scores) -> Search:
    """Goes as far as the played episodes allow. Places are whole numbers, and `most` is for each place."""
    looks = sorted({min(most, max(_FEWEST, most // _GROWTH**power)) for power in range(_LOOKS)})
    episodes = dict.fromkeys(scan, looks[0])
    samples: dict[int, _Sample] = {}
    while True:
        for place, count in episodes.items():
            if place not in samples or samples[place].played != count:
                if (played := scores(place, count)) is None:
                    return Search(episodes)
                samples[place] = _Sample.of(played)
        curve = _Curve(dict(sorted(samples.items())), level, most)
        if doubtful := [place for place in curve.doubtful() if episodes[place] < most]:
            episodes |= {place: looks[looks.index(episodes[place]) + 1] for place in doubtful}
        elif (middles := curve.middles()) and len(episodes) < len(scan) + _MOST_BISECTIONS:
            episodes |= dict.fromkeys(middles, looks[0])
        else:
            return Search(episodes, True, curve.crossings, curve.sides)


@dataclass(frozen=True)
class _Sample:
    played: int
    moments: Moments
    lowest: float
    highest: float

    @classmethod
    def of(cls, scores: np.ndarray) -> "_Sample":
        known = scores[np.isfinite(scores)]
        return cls(len(scores), Moments.of(known), known.min(initial=np.inf), known.max(initial=-np.inf))


class _Curve:
    """What the samples so far show."""

    def __init__(self, samples: dict[int, _Sample], level: float, most: int) -> None:
        self._samples = samples
        self._level = level
        varied = [each for each in samples.values() if each.highest > each.lowest]
        self._lowest = min((each.lowest for each in varied), default=level)
        self._highest = max((each.highest for each in varied), default=level)
        self._sure = {place: self._side(each, _STRICT, most) for place, each in samples.items()}
        self.sides = {
            place: self._side(each, LEVEL, most) if each.played == most else self._sure[place]
            for place, each in samples.items()
        }
        self.crossings = list(self._find_crossings())

    def doubtful(self) -> list[int]:
        """The places that more episodes might settle."""
        places = [place for place, side in self._sure.items() if not side]
        if not places and not self.crossings:
            # Before saying that there is none, look hardest where a rare outcome would most likely be.
            distances = {place: abs(each.moments.mean - self._level) for place, each in self._samples.items()}
            nearest = [place for place, distance in distances.items() if distance == min(distances.values())]
            return [nearest[0], nearest[-1]]
        return places

    def middles(self) -> list[int]:
        """The new places that would narrow an interval."""
        middles = []
        for crossing in self.crossings:
            places = [place for place in self._samples if crossing.low <= place <= crossing.high]
            for low, high in {(places[0], places[1]), (places[-2], places[-1])}:
                if high - low > max(1, _SLACK * (crossing.high - crossing.low)):
                    middles.append((low + high) // 2)
        return sorted(middles)

    def _side(self, sample: _Sample, confidence: float, most: int) -> int:
        moments = sample.moments
        if not (interval := moments.interval(confidence)):
            return 0
        # A sample may have missed this share of episodes, whose scores could be as extreme as any elsewhere.
        missed = 1 - ((1 - (LEVEL if sample.played == most else confidence)) / 2) ** (1 / moments.count)
        low, high = interval
        if sample.played < most or not moments.std:
            low = min(low, moments.mean + missed * (self._lowest - moments.mean))
            high = max(high, moments.mean + missed * (self._highest - moments.mean))
        return int(low > self._level) - int(high < self._level)

    def _find_crossings(self) -> Iterator[Crossing]:
        """One between each two sure places on opposite sides. Chance alone seldom makes a second."""
        for first, last in itertools.pairwise(place for place, side in self._sure.items() if side):
            side = self._sure[first]
            if side == self._sure[last]:
                continue
            between = [place for place in self._samples if first <= place <= last]
            sides = np.array([self.sides[place] for place in between])
            low = between[np.flatnonzero(sides != side)[0] - 1]
            high = between[np.flatnonzero(sides != -side)[-1] + 1]
            yield Crossing(low, high, self._estimate(low, high, side), side > 0)

    def _estimate(self, low: int, high: int, side: int) -> float:
        """The low end, plus the length along which the means, joined by lines, are still on its side."""
        margins = {
            place: side * (each.moments.mean - self._level)
            for place, each in self._samples.items()
            if low <= place <= high and not math.isnan(each.moments.mean)
        }
        estimate = float(low)
        for (start, before), (stop, after) in itertools.pairwise(margins.items()):
            whole = abs(before) + abs(after)
            estimate += (stop - start) * ((max(before, 0) + max(after, 0)) / whole if whole else 0.5)
        return estimate
