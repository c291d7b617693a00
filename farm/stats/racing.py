"""A race: policies run the same episodes in rounds, and those that fall behind stop early.

Every decision is a function of the first so many returns of each policy, so timing cannot change it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from farm.stats.paired import paired_difference
from farm.stats.ranking import corrected_level, mean_return
from farm.stats.repeats import Counted, counted_in_pair
from farm.stats.summary import is_rate

_MOST_ROUNDS = 6
_SHORTEST_ROUND = 10
_BUDGET_SHARE = 0.25
# In full evaluations. Up to four policies therefore never leave for want of episodes.
_LEAST_BUDGET = 5


@dataclass(frozen=True)
class Exit:
    episodes: int
    reason: Literal["behind", "budget"]
    """Shown to be worse than the leader, or only ranked too low for the episodes that were left."""
    leader: int


@dataclass(frozen=True)
class Race:
    running: list[int]
    """Places in the list of returns. Once the race is over, best first."""
    episodes: int
    """What each of those must have for the next decision, or had at the last."""
    over: bool
    exits: dict[int, Exit] = field(default_factory=dict)

    def episodes_of(self, place: int) -> int:
        return self.exits[place].episodes if place in self.exits else self.episodes


def race_looks(most: int) -> list[int]:
    """Each round doubles the episodes, and the last ends at `most`."""
    earlier = (math.ceil(most / 2**halvings) for halvings in range(_MOST_ROUNDS - 1, 0, -1))
    return [look for look in earlier if look >= _SHORTEST_ROUND] + [most]


def race_level(comparisons: int, most: int) -> float:
    """At this level the intervals of all pairs at all looks hold at once, so any of them may be acted on."""
    return corrected_level(comparisons * len(race_looks(most)))


def run_race(
    returns: Sequence[np.ndarray],
    most: int,
    level: float,
    rate: bool = False,
    counters: Sequence[Counted] = (),
) -> Race:
    """Takes every decision that the returns so far allow. NaN marks an episode with no score.

    The budget is a quarter of a full evaluation, and keeps `most` episodes back to score the pick afresh.
    `rate` is as for `summarize`. If episodes can repeat each other, `counters` has an entry for each policy.
    """
    looks = race_looks(most)
    budget = (max(_BUDGET_SHARE * len(returns), _LEAST_BUDGET) - 1) * most
    running = list(range(len(returns)))
    exits: dict[int, Exit] = {}
    for index, look in enumerate(looks):
        if any(len(returns[place]) < look for place in running):
            return Race(running, look, False, exits)
        seen = {place: returns[place][:look] for place in running}
        # Among equals the later one leads, since checkpoints come in order of training.
        leader, *others = sorted(running, key=lambda place: (mean_return(seen[place]), place), reverse=True)
        counts = {place: counters[place](look) if counters else None for place in running}
        close = []
        for place in others:
            counted = counted_in_pair([counts[leader], counts[place]])
            if not _is_behind(seen[place], seen[leader], level, rate, counted):
                close.append(place)
        spent = look * len(running) + sum(left.episodes for left in exits.values())
        running = [leader, *close][: _room(budget - spent, looks[index:], 1 + len(close))]
        for place in others:
            if place not in running:
                exits[place] = Exit(look, "budget" if place in close else "behind", leader)
        if len(running) == 1:
            break
    return Race(running, look, True, exits)


def _is_behind(
    returns: np.ndarray, leader: np.ndarray, level: float, rate: bool, counted: int | None
) -> bool:
    both = np.concatenate([leader, returns])
    # Where lower is better, the scores come negated.
    rate = rate and (is_rate(both) or is_rate(-both))
    gap = paired_difference(leader, returns, level, rate)
    if counted:
        gap = gap.counted_as(counted, level)
    return gap.significant and gap.difference > 0


def _room(budget: float, looks: Sequence[int], candidates: int) -> int:
    """How many may run on from `looks[0]`. Two always finish, and the rounds share what that leaves."""
    to_finish = looks[-1] - looks[0]
    if to_finish == 0 or candidates * to_finish <= budget:
        return candidates
    spare = max(budget - 2 * to_finish, 0) / (len(looks) - 1)
    return 2 + int(spare / (looks[1] - looks[0]))
