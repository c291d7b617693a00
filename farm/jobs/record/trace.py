"""Every step of an episode: the observer that gathers them, and their form in a row."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from farm.rollout.observers import UNCOUNTED, Episodes, Observer, Step
from farm.spaces import Observations
from farm.store.columns import decode_columns, encode_columns

OBSERVATIONS, ACTIONS, REWARDS = "observations", "actions", "rewards"


@dataclass(frozen=True)
class Trace:
    """An episode of n steps has n + 1 observations. The parts of a Dict or Tuple are named `a/b`."""

    observations: dict[str, np.ndarray]
    actions: dict[str, np.ndarray]
    rewards: np.ndarray

    def encode(self) -> bytes:
        """For a row of the store."""
        return zlib.compress(encode_columns({**self.observations, **self.actions, REWARDS: self.rewards}), 1)

    @classmethod
    def decode(cls, data: bytes) -> "Trace":
        """The inverse of `encode`."""
        arrays = {name: np.asarray(column) for name, column in decode_columns(zlib.decompress(data)).items()}
        observations = {name: array for name, array in arrays.items() if name.startswith(OBSERVATIONS)}
        actions = {name: array for name, array in arrays.items() if name.startswith(ACTIONS)}
        return cls(observations, actions, arrays[REWARDS])


@dataclass
class _Steps:
    observations: list[Any]
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    total: float = 0.0


class Tracer(Observer):
    """Keeps, encoded, the trace of each episode that ends and whose seed is `wanted`."""

    sees_steps = True

    def __init__(self) -> None:
        self.wanted: set[int] = set()
        self.traces: dict[int, bytes] = {}
        """By seed."""
        self._open: dict[int, _Steps] = {}

    def on_reset(self, episodes: Episodes, slots: np.ndarray, observations: Observations) -> None:
        for place, _, seed in self._watched(episodes, slots):
            self._open[seed] = _Steps([_parts_at(OBSERVATIONS, observations, place)])

    def on_step(self, episodes: Episodes, step: Step) -> None:
        for place, slot, seed in self._watched(episodes, step.slots):
            steps = self._open[seed]
            reward = float(step.rewards[place])
            # Where wrappers clip or scale rewards, the return is made of those beneath them.
            total = (episodes.env.true_score(slot) or [steps.total + reward])[0]
            steps.rewards.append(reward if steps.total + reward == total else total - steps.total)
            steps.total = total
            steps.actions.append(_parts_at(ACTIONS, step.actions, place))
            steps.observations.append(_parts_at(OBSERVATIONS, step.observations, place))

    def on_end(self, episodes: Episodes, row: int, info: dict[str, Any]) -> None:
        seed = int(episodes.seeds[row])
        if steps := self._open.pop(seed, None):
            trace = Trace(_stacked(steps.observations), _stacked(steps.actions), np.array(steps.rewards))
            self.traces[seed] = trace.encode()

    def watch(self, seeds: np.ndarray) -> None:
        """Forgets all other episodes."""
        self.wanted = set(seeds.tolist())
        self.traces = {}
        self._open = {}

    def _watched(self, episodes: Episodes, slots: np.ndarray) -> Iterator[tuple[int, int, int]]:
        """The place among the slots, the slot and the seed."""
        for place, slot in enumerate(slots.tolist()):
            if episodes.rows[slot] != UNCOUNTED and slot not in episodes.env.failures:
                seed = int(episodes.seeds[episodes.rows[slot]])
                if seed in self.wanted:
                    yield place, slot, seed


def _parts_at(name: str, batch: Any, place: int) -> dict[str, np.ndarray]:
    if isinstance(batch, dict):
        return {f"{name}/{key}": np.array(part[place]) for key, part in batch.items()}
    return dict(_parts(name, batch[place]))


def _parts(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, Mapping | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _parts(f"{name}/{key}", part)
    else:
        yield name, np.array(value)


def _stacked(steps: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.stack([step[name] for step in steps]) for name in steps[0]}
