"""What watches episodes and changes nothing: metrics, labels, and a group policy's feedback."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from farm.envs.outcomes import SUMMED, Outcomes
from farm.envs.slots import Slots
from farm.policies.actor import Actor, GroupActor
from farm.rollout.spec import RolloutSpec
from farm.spaces import Observations

UNCOUNTED = -1
"""The row of a spare episode, which only keeps a slot busy."""


@dataclass(frozen=True)
class Episodes:
    """The episodes of one batch, as they are played."""

    env: Slots
    seeds: np.ndarray
    outcomes: Outcomes
    rows: list[int]
    """For each slot, its episode's place in `seeds` and `outcomes`."""

    def counted_infos(self, slots: np.ndarray) -> Iterator[tuple[int, dict[str, Any]]]:
        """The row and the latest info of each of these slots that has a row."""
        for slot, info in zip(slots.tolist(), self.env.infos(slots), strict=True):
            if self.rows[slot] != UNCOUNTED:
                yield self.rows[slot], info


@dataclass(frozen=True)
class Step:
    """One entry for each live slot, as the environment took and gave them. The arrays may be used again."""

    slots: np.ndarray
    actions: np.ndarray
    observations: Observations
    rewards: np.ndarray
    terminated: np.ndarray
    over: np.ndarray
    """Terminated, truncated or at the step limit. A slot in `env.failures` has no meaningful entries."""


class Observer:
    """The loop calls these. If a call for many slots raises, their episodes start again, each alone."""

    sees_steps = False
    """Whether `on_step` is called, which keeps the loop from its quickest path."""

    def on_reset(self, episodes: Episodes, slots: np.ndarray, observations: Observations) -> None:
        pass

    def on_step(self, episodes: Episodes, step: Step) -> None:
        pass

    def on_end(self, episodes: Episodes, row: int, info: dict[str, Any]) -> None:
        """Only for an episode that did not fail."""


class FinalMetrics(Observer):
    """`--metric KEY`, and `is_success`, from the last info."""

    def on_end(self, episodes: Episodes, row: int, info: dict[str, Any]) -> None:
        if info:
            episodes.outcomes.note_end(row, info)


class SummedMetrics(Observer):
    """`--metric sum:KEY`."""

    sees_steps = True

    def on_step(self, episodes: Episodes, step: Step) -> None:
        for row, info in episodes.counted_infos(step.slots):
            episodes.outcomes.note_step(row, info)


class Labels(Observer):
    """`--by KEY`, from the last info or else the first."""

    def on_reset(self, episodes: Episodes, slots: np.ndarray, observations: Observations) -> None:
        for row, info in episodes.counted_infos(slots):
            episodes.outcomes.note_slices(row, info)

    def on_end(self, episodes: Episodes, row: int, info: dict[str, Any]) -> None:
        episodes.outcomes.note_slices(row, info)


class Feedback(Observer):
    """Tells a group policy what each step gave."""

    sees_steps = True

    def __init__(self, actor: GroupActor) -> None:
        self._actor = actor

    def on_step(self, episodes: Episodes, step: Step) -> None:
        broken = np.isin(step.slots, list(episodes.env.failures))
        rewards = np.where(broken, 0.0, step.rewards)
        self._actor.observe(rewards, step.over | broken, episodes.env.infos(step.slots))


def observers_for(spec: RolloutSpec, actor: Actor) -> list[Observer]:
    """All the observers that a spec asks for."""
    observers: list[Observer] = [FinalMetrics()]
    if any(key.startswith(SUMMED) for key in spec.metrics):
        observers.append(SummedMetrics())
    if spec.slices:
        observers.append(Labels())
    if spec.policy.group_slots:
        observers.append(Feedback(cast(GroupActor, actor)))
    return observers
