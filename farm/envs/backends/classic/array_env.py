"""Classic control for the general episode loop."""

from collections.abc import Mapping
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from farm.envs.backends.classic import setting
from farm.envs.backends.classic.physics import PHYSICS, SOURCES, Physics
from farm.envs.backends.classic.tile import Tile, checked_seeds
from farm.kernels.codegen.cpu import LANES
from farm.kernels.codegen.flow import loop
from farm.kernels.codegen.kernel import Kernel
from farm.kernels.codegen.memory import Array, Pointer, Record, local_array
from farm.kernels.codegen.values import Value, at_most

_ENV = Record(setting=float, state=Array(float))


class ClassicEnv:
    """An `ArrayEnv`. It never truncates: the loop applies the time limit."""

    def __init__(self, env_id: str, arguments: Mapping[str, Any], num_slots: int) -> None:
        self.num_slots = num_slots
        value = setting(env_id, arguments)
        self._env_id, self._physics = env_id, PHYSICS[env_id]
        self._record = _ENV.pack(setting=value, state=np.zeros((num_slots, self._physics.state_size)))
        self._reset, self._step = _kernels(self._physics)

    @cached_property
    def _spaces(self) -> tuple[Any, Any]:
        import gymnasium

        stock = gymnasium.make(gymnasium.spec(self._env_id))
        return stock.observation_space, stock.action_space

    @property
    def observation_space(self) -> Any:
        return self._spaces[0]

    @property
    def action_space(self) -> Any:
        return self._spaces[1]

    def reset(self, slots: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        seeds = checked_seeds(seeds)
        slots = self._checked(slots, seeds)
        observations = np.empty((slots.size, self._physics.observation_size), np.float32)
        self._reset.call(self._record, slots, slots.size, observations, seeds)
        return observations

    def step(
        self, slots: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        choices = self._physics.choices
        actions = np.ascontiguousarray(actions, np.float32)
        if choices and not (np.rint(actions).clip(0, choices - 1) == actions).all():
            raise ValueError(
                f"The actions of {self._env_id} are 0 to {choices - 1}, not {np.unique(actions)}."
            )
        slots = self._checked(slots, actions)
        count = slots.size
        observations = np.empty((count, self._physics.observation_size), np.float32)
        rewards, terminated = np.empty(count), np.empty(count, bool)
        self._step.call(self._record, slots, count, observations, actions, rewards, terminated)
        return observations, rewards, terminated, np.zeros(count, bool)

    def _checked(self, slots: np.ndarray, values: np.ndarray) -> np.ndarray:
        slots = np.ascontiguousarray(slots, np.int64)
        if slots.size != values.size or (slots.size and slots.view(np.uint64).max() >= self.num_slots):
            raise ValueError(f"Give indices from 0 to {self.num_slots - 1}, and one value for each.")
        return slots


@cache
def _kernels(physics: Physics) -> tuple[Kernel, Kernel]:
    shared: list[Any] = [_ENV, Array(np.int64), int, Array(np.float32)]
    return (
        Kernel(_reset, [*shared, Array(np.int64)], (physics,), SOURCES),
        Kernel(_step, [*shared, Array(np.float32), Array(float), Array(bool)], (physics,), SOURCES),
    )


def _reset(
    physics: Physics,
    env: SimpleNamespace,
    slots: Pointer,
    count: Value,
    observations: Pointer,
    seeds: Pointer,
) -> None:
    tile = Tile(physics, env.setting)
    for first in loop(count, LANES):
        live = at_most(count - first, LANES)
        for lane in loop(live):
            tile.start(lane, seeds[first + lane])
        _hand_back(tile, env, slots + first, live, observations + first * physics.observation_size)


def _step(
    physics: Physics,
    env: SimpleNamespace,
    slots: Pointer,
    count: Value,
    observations: Pointer,
    actions: Pointer,
    rewards: Pointer,
    terminated: Pointer,
) -> None:
    tile = Tile(physics, env.setting)
    lane_actions, lane_rewards, lane_ends = (local_array(kind, LANES) for kind in (float, float, bool))
    for first in loop(count, LANES):
        live = at_most(count - first, LANES)
        for lane in loop(live):
            lane_actions[lane] = actions[first + lane]
            for part, row in enumerate(tile.state):
                row[lane] = env.state[slots[first + lane] * physics.state_size + part]
        outcome = tile.step(0, lane_actions.load())
        lane_rewards.store(0, outcome.reward)
        lane_ends.store(0, outcome.terminated)
        for lane in loop(live):
            rewards[first + lane], terminated[first + lane] = lane_rewards[lane], lane_ends[lane]
        _hand_back(tile, env, slots + first, live, observations + first * physics.observation_size)


def _hand_back(tile: Tile, env: SimpleNamespace, slots: Pointer, live: Value, observations: Pointer) -> None:
    """Stores one vector's state in its slots, and writes its observations."""
    features = []
    for values in tile.observe(0):
        features.append(local_array(np.float32, LANES))
        features[-1].store(0, values)
    for lane in loop(live):
        for part, row in enumerate(tile.state):
            env.state[slots[lane] * len(tile.state) + part] = row[lane]
        for feature, row in enumerate(features):
            observations[lane * len(features) + feature] = row[lane]
