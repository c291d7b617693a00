"""What the rows of a game hold besides returns: which games were identical, and who broke the rules."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from farm.report.numbers import count, listed
from farm.rollout.spec import RolloutSpec
from farm.stats.ratings import counted_games

MORE_VARIETY = "For more evidence, sample actions with --stochastic, or add random --openings N."


@dataclass(frozen=True, eq=False)
class Games:
    """The arrays are `GAME_COLUMNS`, with an entry for each stored episode."""

    spec: RolloutSpec
    digests: np.ndarray
    openings: np.ndarray
    illegal: np.ndarray
    charged: np.ndarray

    def counted(self, rows: np.ndarray) -> int:
        """How many of the games in these rows are evidence."""
        assert self.spec.info.game
        if self.spec.info.game.has_chance:
            return len(rows)
        return counted_games(self.digests[rows], self.openings[rows])

    def illegal_moves(self) -> Counter[str]:
        """By policy."""
        totals: Counter[str] = Counter()
        for policy, moves in zip(seats_of(self.spec).values(), self.illegal.sum(axis=0), strict=True):
            totals[policy] += int(moves)
        return +totals

    def forfeits(self) -> Counter[str]:
        """By policy, the games that its error or its illegal move ended."""
        policies = list(seats_of(self.spec).values())
        return Counter(policies[agent - 1] for agent in self.charged[self.charged > 0].tolist())

    def to_json(self, scores: np.ndarray) -> dict[str, Any]:
        return {
            "seats": seats_of(self.spec),
            "score_is": describe_score(self.spec),
            "counted": self.counted(np.flatnonzero(~np.isnan(scores))),
            "illegal_moves": dict(self.illegal_moves()),
            "forfeits": dict(self.forfeits()),
        }

    def warnings(self, scores: np.ndarray) -> Iterator[str]:
        scored = np.flatnonzero(~np.isnan(scores))
        played = len(scored)
        counted = self.counted(scored)
        if counted == 1 < played:
            yield (
                f"{self.spec.name} played one game {played:,} times. Its result is exact, but it counts as "
                f"one game, and has no interval. {MORE_VARIETY}"
            )
        elif counted < played:
            yield (
                f"{self.spec.name} played only {counted:,} different games in {played:,}, and its intervals "
                "count each once. More --openings give more."
            )
        is_alone = all(seat.scored for seat in self.spec.seats) and len(seats_of(self.spec)) > 1
        if is_alone and played and not scores[scored].any():
            yield (
                f"{self.spec.name} plays every agent and their returns add up to 0, so its score says "
                "nothing. Give it an opponent with --seat, or use farm tournament."
            )
        yield from charges(self.illegal_moves(), self.forfeits())


def charges(illegal: Counter[str], forfeits: Counter[str]) -> Iterator[str]:
    """A sentence for each policy that broke the rules."""
    for policy in illegal | forfeits:
        deeds = [f"made {count(illegal[policy], 'illegal move')}"] if illegal[policy] else []
        if forfeits[policy]:
            deeds.append(f"ended {count(forfeits[policy], 'game')} by an illegal move or an error")
        yield f"{policy} {', and '.join(deeds)}."


def seats_of(spec: RolloutSpec) -> dict[str, str]:
    """Each agent's policy, in the game's order."""
    assert spec.info.game
    policies = {agent: seat.spec.name for seat in spec.seats for agent in seat.agents}
    return {agent: policies[agent] for agent in spec.info.game.agents}


def describe_seats(spec: RolloutSpec) -> str:
    """`the scored policy as player_0; random as player_1`"""
    agents: dict[str, list[str]] = {}
    for seat in spec.seats:
        agents.setdefault("the scored policy" if seat.scored else seat.spec.name, []).extend(seat.agents)
    text = "; ".join(f"{policy} as {listed(played)}" for policy, played in agents.items())
    return text + (f"; {count(spec.openings, 'random opening move')}" if spec.openings else "")


def describe_score(spec: RolloutSpec) -> str:
    """What `return` is."""
    agents = [agent for seat in spec.seats if seat.scored for agent in seat.agents]
    if len(agents) == 1:
        return f"the return of {agents[0]}"
    return f"the mean of the returns of {listed(agents)}"
