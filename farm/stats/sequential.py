"""A sequential test of whether a mean lies beyond a bar.

It looks at fixed counts of episodes, so timing cannot change it. The looks share the 5% of error that one
interval would have, so all their intervals hold at once and the test may stop at any of them.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from farm.stats.moments import LEVEL, Interval, Moments
from farm.stats.repeats import Counted, counted_in_pair, is_exhausted
from farm.stats.summary import is_rate, rate_interval

Verdict = Literal["pass", "fail", "undecided"]

FIRST_LOOK = 25
# Look k, from 0, spends 5 / ((k + 5)(k + 6)) of the error. These add up to 1, however many looks there are.
_SPENDING = 5


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    episodes: int
    """That it rests on, or that the next look needs."""
    over: bool
    mean: float = math.nan
    ci: Interval | None = None
    """Of the last look that was taken."""
    counted: int | None = None
    """How many episodes that interval counts, if the others only repeat them."""


def looks(most: int) -> Iterator[tuple[int, float]]:
    """The episodes of each look, and the level of its interval. Each doubles the last, up to `most`."""
    for index in itertools.count():
        share = _SPENDING / ((index + _SPENDING) * (index + _SPENDING + 1))
        episodes = min(FIRST_LOOK * 2**index, most)
        yield episodes, 1 - share * (1 - LEVEL)
        if episodes == most:
            return


def decide(
    new: np.ndarray,
    old: np.ndarray | None,
    bar: float,
    most: int,
    *,
    rate: bool = False,
    known: np.ndarray | None = None,
    below: bool = False,
    counters: Sequence[Counted] = (),
) -> Decision:
    """Whether the mean of `new - old`, or of `new` alone, lies above the bar, or else `below` it.

    The arrays hold episodes 0, 1, 2... as far as they have been played. NaN in them ends the test undecided,
    since the episodes that are left might favour a policy. With `rate`, scores that are all 0 or 1 are taken
    to have no other values. `known` holds other scores that the environment has given. If episodes can
    repeat each other, `counters` has an entry for each array.
    """
    last = Decision("undecided", 0, False)
    for episodes, level in looks(most):
        samples = [each[:episodes] for each in (new, old) if each is not None]
        if min(map(len, samples)) < episodes:
            return replace(last, episodes=episodes)
        seen = np.concatenate(samples)
        if not np.isfinite(seen).all():
            return Decision("undecided", episodes, True)
        values = samples[0] if old is None else samples[0] - samples[1]
        counted = counted_in_pair(counter(episodes) for counter in counters)
        if counted == 1:
            ci = None
        elif counted or not (rate and is_rate(seen)):
            ci = _interval(values, _reach(seen, known), level, counted=counted)
        elif old is None:
            ci = rate_interval(values.sum(), episodes, level)
        else:
            ci = _interval(values, 1.0, level, centre=0.0)
        last = Decision("undecided", episodes, False, float(values.mean()), ci, counted)
        if ci and (ci[0] > bar or ci[1] < bar):
            return replace(last, verdict="pass" if (ci[1] < bar) == below else "fail", over=True)
        if is_exhausted(counted, episodes):
            break
    return replace(last, over=True)


def _reach(seen: np.ndarray, known: np.ndarray | None) -> float:
    """How far off an outcome that has not appeared is taken to lie: the scores' range, or as zero is."""
    scores = seen if known is None else np.concatenate([seen, known])
    return max(float(np.ptp(scores)), abs(float(seen.mean()))) or 1.0


def _interval(
    values: np.ndarray, reach: float, level: float, centre: float | None = None, counted: int | None = None
) -> Interval:
    """Each end is that of a sample with one more episode, which lies `reach` to that side of the centre.

    A rare crash is absent from most small samples, whose own spread would then pass the policy at once.
    """
    centre = float(values.mean()) if centre is None else centre
    count = (counted or len(values)) + 1
    below = replace(Moments.of(np.append(values, centre - reach)), count=count).interval(level)
    above = replace(Moments.of(np.append(values, centre + reach)), count=count).interval(level)
    assert below and above
    return below[0], above[1]
