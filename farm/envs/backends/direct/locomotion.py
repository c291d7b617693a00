"""Gymnasium's planar MuJoCo runners, with the arithmetic around the simulator done for all slots at once.

That arithmetic is half of what their `step` costs. The simulators and resets are still Gymnasium's own.
"""

from typing import Any

import numpy as np

from farm.envs.gymnasium_slots import GymnasiumSlots
from farm.envs.instance import Instance
from farm.envs.spec import EnvSpec
from farm.errors import describe_failure
from farm.spaces import Observations

_FASTEST_SHOWN = 10


class LocomotionSlots(GymnasiumSlots):
    """Its steps give no infos, and leave the time limit to the episode loop."""

    def __init__(self, spec: EnvSpec, count: int) -> None:
        import mujoco

        first = Instance(spec, None)
        super().__init__(first, spec, None, count, None)
        self._advance, self._rules = mujoco.mj_step, first.env.unwrapped
        self._model = self._rules.model
        self._frames = self._rules.frame_skip
        self._seconds = self._rules.dt
        self._can_fall = hasattr(self._rules, "_healthy_z_range")
        self._simulators: list[Any] = [None] * count
        # A row holds the positions, then the velocities. The observation leaves out the first few.
        self._states = np.zeros((count, self._model.nq + self._model.nv))
        self._rows = [(state[: self._model.nq], state[self._model.nq :]) for state in self._states]
        self._hidden = self._states.shape[1] - self.observation_space.shape[0]

    def reset(self, slots: np.ndarray, seeds: np.ndarray) -> Observations:
        observations = super().reset(slots, seeds)
        for slot in slots.tolist():
            if instance := self._instances[slot]:
                data = instance.env.unwrapped.data
                self._simulators[slot] = data, data.ctrl, data.qpos, data.qvel
        return observations

    def step(
        self, slots: np.ndarray, actions: np.ndarray
    ) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray]:
        heartbeat = self._heartbeat
        rules = self._rules
        count = len(slots)
        speeds = [0.0] * count
        for row, slot in enumerate(slots.tolist()):
            heartbeat[1] = self._units[slot]
            data, controls, positions, velocities = self._simulators[slot]
            start, controls[:] = positions.item(0), actions[row]
            try:
                self._advance(self._model, data, self._frames)
            except Exception as error:
                self.failures[slot] = describe_failure(error)
            speeds[row] = rules._forward_reward_weight * ((positions.item(0) - start) / self._seconds)
            self._rows[row][0][:], self._rows[row][1][:] = positions, velocities
        heartbeat[1] = -1
        states, rewards = self._states[:count], np.array(speeds)
        fallen = truncated = np.zeros(count, bool)
        if self._can_fall:
            fallen = ~self._is_healthy(states)
            rewards += ~fallen * rules._healthy_reward
            shown = states[:, self._model.nq :]
            shown.clip(-_FASTEST_SHOWN, _FASTEST_SHOWN, out=shown)
        rewards -= rules._ctrl_cost_weight * np.add.reduce(actions * actions, axis=1)
        return states[:, self._hidden :], rewards, fallen, truncated

    def _is_healthy(self, states: np.ndarray) -> np.ndarray:
        rules = self._rules
        healthy = _within(states[:, 1], rules._healthy_z_range)
        healthy &= _within(states[:, 2], rules._healthy_angle_range)
        if hasattr(rules, "_healthy_state_range"):
            healthy &= _within(states[:, 2:], rules._healthy_state_range).all(axis=1)
        return healthy


def _within(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return (bounds[0] < values) & (values < bounds[1])
