"""Which sides a game has, and which policy takes each side in each match."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from farm.errors import BadInput
from farm.rollout.seats import agent_type, agents_named
from farm.rollout.spec import RolloutSpec

Seating = tuple[int, ...]
"""The number of each side's policy."""

_MOST_LISTED = 60
_CANDIDATES = 20


def choose_sides(agents: Sequence[str], first: Sequence[str]) -> list[list[str]]:
    """The agents that `--side` names against the rest, or two types against each other, or each alone."""
    if len(agents) < 2:
        raise BadInput(f"The game has one agent, {agents[0]}. Rank its policies with farm compare.")
    types = list(dict.fromkeys(map(agent_type, agents)))
    if not first and len(types) != 2:
        return [[agent] for agent in agents]
    named = {agent for name in first or types[:1] for agent in agents_named(name, agents, "--side")}
    if len(named) == len(agents):
        raise BadInput("--side names every agent. Leave some for the other side.")
    return [[agent for agent in agents if (agent in named) == is_first] for is_first in (True, False)]


def choose_seatings(policies: int, sides: int, seed: int) -> list[Seating]:
    """All of them if there are two sides or few seatings. Otherwise a sample in which every two policies
    meet, and each takes each side equally often.
    """
    if sides == 2 or 0 < math.perm(policies, sides) <= _MOST_LISTED:
        return list(itertools.permutations(range(policies), sides))
    rng = np.random.default_rng(seed)
    # Adding each number in turn to one seating puts every policy on every side once. Two policies meet in
    # one of those if the gap between their numbers occurs in it.
    unmet = set(range(1, policies))
    seatings = []
    while unmet:
        candidates = [_draw(policies, sides, rng) for _ in range(_CANDIDATES)]
        pattern = max(candidates, key=lambda each: len(unmet & _gaps(each, policies)))
        if gaps := unmet & _gaps(pattern, policies):
            unmet -= gaps
            # Backwards too, so that no policy always moves just after another.
            for order in (pattern, pattern[::-1]):
                seatings += [tuple(((order + shift) % policies).tolist()) for shift in range(policies)]
    return list(dict.fromkeys(seatings))


def _draw(policies: int, sides: int, rng: np.random.Generator) -> np.ndarray:
    """A policy takes several sides only if there are more sides than policies."""
    return rng.permutation(np.resize(rng.permutation(policies), sides))


def _gaps(pattern: np.ndarray, policies: int) -> set[int]:
    return set(((pattern[:, None] - pattern) % policies).ravel().tolist())


def meetings(seatings: Iterable[Seating]) -> set[tuple[int, int]]:
    """The pairs of policies that share a match, both ways round."""
    return {pair for seating in seatings for pair in itertools.permutations(seating, 2)}


def match_spec(
    entrants: Sequence[RolloutSpec], sides: Sequence[Sequence[str]], seating: Seating
) -> RolloutSpec:
    """From the specs in which each policy plays every agent. The first side is the one that is scored."""
    seats = []
    for number, (side, policy) in enumerate(zip(sides, seating, strict=True)):
        for seat in entrants[policy].seats:
            if agents := [agent for agent in seat.agents if agent in side]:
                seats.append(replace(seat, agents=agents, scored=number == 0))
    first = entrants[seating[0]]
    name = " vs ".join(entrants[policy].name for policy in seating)
    return replace(first, policy=replace(first.policy, name=name), seats=seats, warnings=[])
