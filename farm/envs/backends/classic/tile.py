"""Traced: a tile of episodes, with each part of the state in a row of its own."""

from collections.abc import Sequence

import numpy as np

from farm.envs.backends.classic.physics import Outcome, Physics
from farm.envs.backends.classic.seeding import Generator
from farm.kernels.codegen.memory import local_array
from farm.kernels.codegen.values import Operand, Value
from farm.kernels.dense import TILE


class Tile:
    """`start` works on one lane. The other methods work on the vector of lanes from `first`."""

    def __init__(self, physics: Physics, setting: Value) -> None:
        self._physics, self._setting = physics, setting
        self.state = [local_array(float, TILE) for _ in range(physics.state_size)]

    def start(self, lane: Value, seed: Value) -> None:
        for row, value in zip(self.state, self._physics.start(Generator(seed)), strict=True):
            row[lane] = value

    def observe(self, first: Operand) -> Sequence[Value]:
        observation = self._physics.observe([row.load(first) for row in self.state])
        return [value.astype(np.float32) for value in observation]

    def step(self, first: Operand, action: Value) -> Outcome:
        outcome = self._physics.step([row.load(first) for row in self.state], action, self._setting)
        for row, value in zip(self.state, outcome.state, strict=True):
            row.store(first, value)
        return outcome


def checked_seeds(seeds: np.ndarray) -> np.ndarray:
    seeds = np.ascontiguousarray(seeds, np.int64)
    if seeds.ndim != 1 or seeds.min(initial=0) < 0:
        raise ValueError("Seeds must be a flat array of integers that are not negative.")
    return seeds
