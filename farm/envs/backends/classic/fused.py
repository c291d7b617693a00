"""Whole episodes of a policy network in a classic-control environment, without returning to Python."""

import math
from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from farm.envs.backends.classic import CATALOGUE, setting
from farm.envs.backends.classic.physics import PHYSICS, SOURCES, Physics
from farm.envs.backends.classic.tile import Tile, checked_seeds
from farm.envs.outcomes import FAILED, TERMINATED, TRUNCATED, UNUSABLE_OUTPUT, Outcomes
from farm.kernels.codegen.cpu import LANES
from farm.kernels.codegen.flow import Variable, loop, repeat_while, when
from farm.kernels.codegen.kernel import Kernel
from farm.kernels.codegen.memory import Array, Pointer, Record, local_array
from farm.kernels.codegen.values import Value, clip, lane_numbers, where
from farm.kernels.dense import TILE
from farm.kernels.network import Network, ObservationNormalizer
from farm.kernels.policy import POLICY, PackedPolicy, decide, move_state

_RUNNING = 3

_RULES = Record(
    setting=float,
    max_steps=int,
    idle_action=int,
    is_scaled=int,
    mean=Array(float),
    deviation=Array(float),
    clip=float,
)
_UNSCALED = ObservationNormalizer(np.zeros(1), np.ones(1), math.inf)


class FusedLoop:
    """It gives the bits of the general loop with `KernelActor` and `ClassicEnv`. Not for two threads."""

    def __init__(
        self,
        env_id: str,
        arguments: Mapping[str, Any],
        network: Network,
        scaling: ObservationNormalizer | None,
        deterministic: bool,
        max_steps: int,
    ) -> None:
        value, physics = setting(env_id, arguments), PHYSICS[env_id]
        _check_fit(env_id, physics, network)
        if max_steps < 1:
            raise ValueError(f"max_steps must be at least 1, not {max_steps}.")
        self._policy = PackedPolicy.of(network, deterministic)
        self.set_weights = self._policy.set_weights
        self._kernel = _kernel(physics)
        idle_action, applied = CATALOGUE[env_id].idle_action, scaling or _UNSCALED
        mean, deviation = np.empty(physics.observation_size), np.empty(physics.observation_size)
        mean[:], deviation[:] = applied.mean, applied.deviation
        self._rules = _RULES.pack(
            setting=value,
            max_steps=min(max_steps, 2**62),
            idle_action=-1 if idle_action is None else idle_action,
            is_scaled=scaling is not None,
            mean=mean,
            deviation=deviation,
            clip=applied.clip,
        )

    def play(self, seeds: np.ndarray, heartbeat: Any, first_unit: int) -> Outcomes:
        outcomes = Outcomes(len(seeds))
        outcomes.returns, outcomes.lengths, outcomes.status, outcomes.action_costs = self.run(seeds)
        for index in np.flatnonzero(outcomes.status == FAILED).tolist():
            outcomes.fail(index, UNUSABLE_OUTPUT)
        return outcomes

    def run(self, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each episode's return, length, status and action cost. It releases the GIL.

        The cost sums the squares of real actions, or counts the discrete actions that apply a force. A failed
        episode has the figures of its steps before the failure.
        """
        seeds = checked_seeds(seeds)
        count = len(seeds)
        results = np.empty(count), np.empty(count, np.int64), np.empty(count, np.uint8), np.empty(count)
        self._kernel.call(self._policy.record, self._rules, seeds, count, *results)
        return results


def _check_fit(env_id: str, physics: Physics, network: Network) -> None:
    observations, actions = network.observations, network.head.actions
    if physics.choices:
        acts = (actions.sizes, actions.starts) == ((physics.choices,), (0,))
    else:
        acts = (
            actions.kind == "Box"
            and math.prod(actions.shape) == 1
            and actions.dtype in ("float32", "float64")
        )
    sees = observations.kind == "Box" and math.prod(observations.shape) == physics.observation_size
    if not (acts and (sees or network.head.kind == "uniform")):
        raise ValueError(f"A policy from {observations} to {actions} does not fit {env_id}.")


@cache
def _kernel(physics: Physics) -> Kernel:
    results = [Array(float), Array(np.int64), Array(np.uint8), Array(float)]
    return Kernel(_episodes, [POLICY, _RULES, Array(np.int64), int, *results], (physics,), SOURCES)


def _episodes(
    physics: Physics,
    policy: SimpleNamespace,
    rules: SimpleNamespace,
    seeds: Pointer,
    count: Value,
    *results: Pointer,
) -> None:
    lanes, started = _Lanes(physics, policy, rules), Variable(0)
    for _ in repeat_while(lambda: (started < count) | (lanes.live > 0)):
        for _ in repeat_while(lambda: (started < count) & (lanes.live < TILE)):
            lanes.admit(started, seeds[started])
            started.set(started + 1)
        lanes.choose_actions()
        with when(lanes.step()):
            lanes.retire(results)


class _Lanes:
    """Traced: the episodes in progress, which always fill the first `live` lanes."""

    def __init__(self, physics: Physics, policy: SimpleNamespace, rules: SimpleNamespace) -> None:
        self._physics = physics
        self._policy = policy
        self._rules = rules
        self._tile = Tile(physics, rules.setting)
        self._episodes, self._seeds, self._steps, self._status = (
            local_array(np.int64, TILE) for _ in range(4)
        )
        self._returns, self._costs = local_array(float, TILE), local_array(float, TILE)
        self._unusable = local_array(bool, TILE)
        self.live = Variable(0)

    def admit(self, episode: Value, seed: Value) -> None:
        lane = self.live
        self._tile.start(lane, seed)
        self._episodes[lane], self._seeds[lane] = episode, seed
        self._steps[lane] = self._returns[lane] = self._costs[lane] = 0
        self.live.set(lane + 1)

    def choose_actions(self) -> None:
        with when(self._policy.inputs > 0):
            for first in loop(self.live, LANES):
                for feature, values in enumerate(self._tile.observe(first)):
                    self._policy.memory.store(feature * TILE + first, self._scaled(feature, values))
        decide(self._policy, self._seeds, self._steps, self.live, self._unusable)

    def step(self) -> Value:
        """Whether any episode has ended."""
        any_ended = Variable(False, bool)
        for first in loop(self.live, LANES):
            action, failed = self._policy.actions.load(first), self._unusable.load(first)
            if self._physics.choices:
                cost = (action != self._rules.idle_action).astype(float)
            else:
                action = action.astype(np.float32).astype(float)
                cost = action * action
            outcome = self._tile.step(first, action)
            for totals, gain in ((self._returns, outcome.reward), (self._costs, cost), (self._steps, 1)):
                totals.store(first, totals.load(first) + where(failed, 0, gain))
            status = where(self._steps.load(first) >= self._rules.max_steps, TRUNCATED, _RUNNING)
            status = where(failed, FAILED, where(~failed & outcome.terminated, TERMINATED, status))
            self._status.store(first, status)
            any_ended.set(any_ended | ((status != _RUNNING) & (lane_numbers() < self.live - first)).any())
        return any_ended

    def retire(self, results: tuple[Pointer, ...]) -> None:
        """Records the episodes that ended, and moves the last live ones into their lanes."""
        lane = Variable(self.live)
        for _ in repeat_while(lambda: lane > 0):
            lane.set(lane - 1)
            with when(self._status[lane] != _RUNNING):
                figures = (self._returns, self._steps, self._status, self._costs)
                for column, row in zip(results, figures, strict=True):
                    column[self._episodes[lane]] = row[lane]
                self.live.set(self.live - 1)
                for row in (
                    *self._tile.state,
                    self._episodes,
                    self._seeds,
                    self._steps,
                    self._returns,
                    self._costs,
                ):
                    row[lane] = row[self.live]
                move_state(self._policy, lane, self.live)

    def _scaled(self, feature: int, values: Value) -> Value:
        rules, scaled = self._rules, Variable(values)
        with when(rules.is_scaled != 0):
            scaled.set(
                clip((values - rules.mean[feature]) / rules.deviation[feature], -rules.clip, rules.clip)
            )
        return scaled
