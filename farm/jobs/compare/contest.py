"""The policies of one environment: their order, every pair of them, and whether one wins."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from farm.jobs.episodes.result import PolicyResult
from farm.stats.racing import Race
from farm.stats.ranking import Pair, all_pairs, best_first, rivals, widest_gaps


@dataclass(frozen=True)
class Raced:
    race: Race
    most: int
    """The episodes of a policy that runs to the end."""
    fresh: PolicyResult | None
    """The pick on seeds that took no part in the race, once the race is over."""


@dataclass(frozen=True)
class Gap:
    """One episode of a pair."""

    episode: int
    seed: int
    a: float
    b: float


class Contest:
    """Places are those in `shared`, which holds each policy's results on the episodes that all play."""

    def __init__(self, env: str, shared: Sequence[PolicyResult], level: float, raced: Raced | None = None):
        self.env, self.shared, self.level, self.raced = env, list(shared), level, raced
        self.fresh = raced.fresh if raced else None
        self.played = [*shared, *([self.fresh] if self.fresh else [])]
        self._returns = [_by_episode(result) for result in shared]
        steps = [result.spec.policy.training_steps or 0 for result in shared]
        self.order = best_first(self._returns, steps)
        if raced:
            race = raced.race
            left = sorted((p for p in self.order if p in race.exits), key=lambda p: -race.episodes_of(p))
            self.order = (race.running if race.over else [p for p in self.order if p in race.running]) + left

    def name(self, place: int) -> str:
        return self.shared[place].policy

    def scored(self, place: int) -> PolicyResult:
        """The result to report. The score that chose a race's pick flatters it."""
        return self.fresh if self.fresh and place == self.order[0] else self.shared[place]

    @property
    def results(self) -> list[PolicyResult]:
        return [self.scored(place) for place in self.order]

    @property
    def leader(self) -> PolicyResult:
        return self.scored(self.order[0])

    @property
    def finished(self) -> bool:
        return all(result.finished for result in self.played)

    @property
    def unscored(self) -> int:
        return sum(result.unscored for result in self.played)

    @cached_property
    def pairs(self) -> list[Pair]:
        """The leader's come first."""
        return all_pairs(self._returns, self.order, self.level)

    @property
    def leads(self) -> list[Pair]:
        return self.pairs[: len(self.order) - 1]

    @cached_property
    def rivals(self) -> list[Pair]:
        """The leader's pairs with those that may yet be the best. One that fell behind in a race is not."""
        exits = self.raced.race.exits if self.raced else {}
        behind = {place for place, left in exits.items() if left.reason == "behind"}
        return [pair for pair in rivals(self.order[0], self.leads) if pair.b not in behind]

    @property
    def pick(self) -> str | None:
        """Leaving out failed episodes flatters a policy that crashes, so then there is none."""
        return self.leader.policy if self.finished and not self.unscored and self.leads else None

    @property
    def winner(self) -> str | None:
        return None if self.rivals else self.pick

    def widest_gaps(self, pair: Pair, most: int) -> list[Gap]:
        a, b, rows = self._returns[pair.a], self._returns[pair.b], self.shared[pair.a].rows
        episodes = widest_gaps(a, b, most)
        seeds = rows.seeds(np.searchsorted(rows.numbers, episodes)).tolist()
        return [Gap(n, seed, float(a[n]), float(b[n])) for n, seed in zip(episodes, seeds, strict=True)]


def _by_episode(result: PolicyResult) -> np.ndarray:
    """An unfinished run has holes, which must not shift one policy's episodes against another's."""
    if result.finished:
        return result.returns
    returns = np.full(result.rows.wanted, np.nan)
    returns[result.rows.numbers] = result.returns
    return returns
