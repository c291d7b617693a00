"""The policies of one environment: their order, every pair of them, and whether one wins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from farm.jobs.episodes.result import PolicyResult
from farm.seeds import HELD_OUT, seeds_of
from farm.stats.racing import Race
from farm.stats.ranking import Pair, best_first, pairs_of, rivals, widest_gaps
from farm.stats.repeats import counted_in_pair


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

    def __init__(
        self,
        env: str,
        shared: Sequence[PolicyResult],
        level: float,
        raced: Raced | None = None,
        candidates: Sequence[PolicyResult] | None = None,
    ) -> None:
        self.env = env
        self.shared = list(shared)
        self.level = level
        self.raced = raced
        self.picked = candidates is not None
        self.candidates = list(candidates or ())
        """With `--pick`, every checkpoint on the episodes that chose among them."""
        for result in shared:
            if self.picked and len(shared) > 1 and result.origin:
                result.label = result.origin.run
        self.score = shared[0].rows.score
        self.fresh = raced.fresh if raced else None
        self.played = [*self.candidates, *shared, *([self.fresh] if self.fresh else [])]
        self._seeds: dict[int, int] = {}
        self._first = HELD_OUT if self.picked else 0
        self._rate = self.score.is_rate([result.scores for result in shared])
        self._scores = [self.score.oriented(_by_episode(result, self._first)) for result in shared]
        self._counted = [result.rows.counted(result.scores) for result in shared]
        self.order = best_first(self._scores, [result.training_steps or 0 for result in shared])
        if raced:
            race = raced.race
            left = sorted((p for p in self.order if p in race.exits), key=lambda p: -race.episodes_of(p))
            self.order = (race.running if race.over else [p for p in self.order if p in race.running]) + left

    def name(self, place: int) -> str:
        return self.shared[place].policy

    def label(self, place: int) -> str:
        return self.shared[place].label

    def scored(self, place: int) -> PolicyResult:
        """The result to report. The score that chose a race's pick flatters it."""
        return self.fresh if self.fresh and place == self.order[0] else self.shared[place]

    @property
    def results(self) -> list[PolicyResult]:
        return [self.scored(place) for place in self.order]

    @property
    def leader(self) -> PolicyResult:
        return self.scored(self.order[0])

    @cached_property
    def finished(self) -> bool:
        return all(result.finished for result in self.played)

    @cached_property
    def unscored(self) -> int:
        """Not counting checkpoints that were passed over."""
        return sum(result.unscored for result in self.played[len(self.candidates) :])

    def pairs(self) -> Iterator[Pair]:
        """Every pair, the leader's first. They may be far too many to keep."""
        yield from self.leads
        for rank in range(1, len(self.order)):
            yield from self._pairs_of(rank)

    @cached_property
    def leads(self) -> list[Pair]:
        """The leader against each other. A positive difference is a lead, also where lower is better."""
        return self._pairs_of(0)

    @cached_property
    def rivals(self) -> list[Pair]:
        """The leader's pairs with those that may yet be the best. One that fell behind in a race is not."""
        exits = self.raced.race.exits if self.raced else {}
        behind = {place for place, left in exits.items() if left.reason == "behind"}
        return [pair for pair in rivals(self.order[0], self.leads) if pair.b not in behind]

    @property
    def pick(self) -> str | None:
        """Leaving out failed episodes flatters a policy that crashes, so then there is none."""
        chosen = self.leads or self.candidates
        return self.leader.policy if self.finished and not self.unscored and chosen else None

    @property
    def winner(self) -> str | None:
        return self.pick if self.leads and not self.rivals else None

    def widest_gaps(self, pair: Pair, most: int | None = None) -> list[Gap]:
        a, b = self._scores[pair.a], self._scores[pair.b]
        sign = self.score.sign
        places = pair.widest if most is None else widest_gaps(a, b, most)
        return [Gap(self._first + n, self._seed(n), sign * float(a[n]), sign * float(b[n])) for n in places]

    def _seed(self, place: int) -> int:
        if place not in self._seeds:
            self._seeds[place] = int(
                seeds_of(self.shared[0].rows.run_seed, np.array([self._first + place]))[0]
            )
        return self._seeds[place]

    def _pairs_of(self, rank: int) -> list[Pair]:
        pairs = pairs_of(self.order[rank], self.order[rank + 1 :], self._scores, self.level, self._rate)
        for place, pair in enumerate(pairs):
            if counted := counted_in_pair([self._counted[pair.a], self._counted[pair.b]]):
                gap = pair.gap.counted_as(counted, self.level)
                pairs[place] = replace(pair, gap=gap, episodes_needed=None)
        return pairs


def _by_episode(result: PolicyResult, first: int) -> np.ndarray:
    """An unfinished run has holes, which must not shift one policy's episodes against another's."""
    if result.finished:
        return result.scores
    scores = np.full(result.rows.wanted, np.nan)
    scores[result.rows.numbers - first] = result.scores
    return scores
