"""Everything that decides a member and its scores. A run stores it, and each worker builds from it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
import numpy as np

from farm.envs.backends.classic import CATALOGUE
from farm.envs.outcomes import SUMMED
from farm.errors import BadInput, did_you_mean
from farm.inputs.references import is_reference
from farm.jobs.evolve.architecture import Architecture
from farm.rollout.spec import RolloutSpec

MOST_GOALS = 32
_DIRECTIONS = {"maximize": "maximize", "maximise": "maximize", "minimize": "minimize", "minimise": "minimize"}
_FORM = "Write `maximize: SCORE` or `minimize: SCORE`, or a list of those in order of priority."


class Goal(msgspec.Struct, frozen=True):
    direction: Literal["maximize", "minimize"]
    score: str

    @property
    def sign(self) -> float:
        """What turns the score into a cost, of which less is better."""
        return -1.0 if self.direction == "maximize" else 1.0

    def __str__(self) -> str:
        return f"{self.direction} {self.score}"


class Objectives(msgspec.Struct, frozen=True):
    goals: list[list[Goal]]
    """For each objective, its goals in order of priority."""
    epsilon: float = 0.0

    @property
    def names(self) -> list[str]:
        """The scores, each once. A table of scores has a column for each."""
        return list(dict.fromkeys(goal.score for objective in self.goals for goal in objective))

    @property
    def leading(self) -> list[Goal]:
        return [objective[0] for objective in self.goals]

    def costs(self, scores: np.ndarray) -> list[np.ndarray]:
        """The objectives, as `farm.stats.pareto` takes them."""
        return [self.costs_of(objective, scores) for objective in self.goals]

    def costs_of(self, goals: Sequence[Goal], scores: np.ndarray) -> np.ndarray:
        names = self.names
        return scores[:, [names.index(goal.score) for goal in goals]] * [goal.sign for goal in goals]

    def __str__(self) -> str:
        text = "; ".join(", then ".join(map(str, objective)) for objective in self.goals)
        return f"{text} (epsilon {self.epsilon:g})" if self.epsilon else text


def parse_objectives(given: Any) -> list[list[Goal]]:
    entries = given if isinstance(given, list) else [given]
    goals = [[_goal(each) for each in (entry if isinstance(entry, list) else [entry])] for entry in entries]
    if not goals or not all(goals):
        raise BadInput(f"objectives has an empty list. {_FORM}")
    if sum(map(len, goals)) > MOST_GOALS:
        raise BadInput(f"objectives may hold at most {MOST_GOALS} entries. Drop or combine some.")
    return goals


def unknown_score(name: str, owner: str, known: Sequence[str]) -> BadInput:
    listed = f" Its scores are: {', '.join(known[:20])}." if known else ""
    return BadInput(f"{owner} has no score {name!r}.{did_you_mean(name, known)}{listed}")


def _goal(entry: Any) -> Goal:
    if not isinstance(entry, Mapping) or len(entry) != 1:
        raise BadInput(f"objectives: {entry!r:.80} is not one objective. {_FORM}")
    ((word, score),) = entry.items()
    direction: Any = _DIRECTIONS.get(str(word).strip().lower())
    if direction is None:
        hint = did_you_mean(str(word), ["maximize", "minimize"])
        raise BadInput(f"objectives: {word!r} is not a direction.{hint} {_FORM}")
    if not isinstance(score, str) or not score.strip():
        raise BadInput(f"objectives: {word} needs the name of one score, not {score!r:.80}. {_FORM}")
    return Goal(direction, score.strip())


BUILT_IN_SCORES = ("return", "length", "action_cost")


def names_a_function(score: str) -> bool:
    return is_reference(score) and not score.startswith(SUMMED)


class PolicyProblem(msgspec.Struct, frozen=True, kw_only=True, tag="policy"):
    spec: RolloutSpec
    """Its metrics are the info keys that the scores need."""
    architecture: Architecture = msgspec.field(name="blueprint")
    """Runs store it under this name."""

    @property
    def idle_action(self) -> int:
        """The choice that has no action cost, or -1 if all have."""
        entry = CATALOGUE.get(self.spec.env.id)
        idle = entry.idle_action if entry else 0
        return -1 if idle is None else idle


class VectorProblem(msgspec.Struct, frozen=True, kw_only=True, tag="vector"):
    function: str
    bounds: list[tuple[float, float]]
    imports: list[str] = []
    timeout: float | None = None
    noisy: bool = False
    repeats: bool = True
    """The same vector and seed give the same scores."""


class Search(msgspec.Struct, frozen=True, kw_only=True):
    """Members are numbered in order of birth, from 0. Generation 1 is the first population."""

    problem: PolicyProblem | VectorProblem
    objectives: Objectives
    population: int
    offspring: int
    episodes: int
    seed: int

    @property
    def noisy(self) -> bool:
        """Whether a member's scores depend on the seeds, so that it must be scored again."""
        return isinstance(self.problem, PolicyProblem) or self.problem.noisy

    def born_in(self, generation: int) -> range:
        stop = self.population + (generation - 1) * self.offspring
        return range(0 if generation == 1 else stop - self.offspring, stop)

    def generation_of(self, member: int) -> int:
        return 1 if member < self.population else 2 + (member - self.population) // self.offspring

    def episodes_of(self, generation: int) -> range:
        return range((generation - 1) * self.episodes, generation * self.episodes)
