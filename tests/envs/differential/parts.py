"""Environments and wrappers as users write them. Workers import this, so it needs no torch."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

OBSERVATIONS = {
    "float32": lambda: spaces.Box(-3, 3, (4,), np.float32),
    "float64": lambda: spaces.Box(-3, 3, (2, 3), np.float64),
    "int16": lambda: spaces.Box(-3, 3, (3,), np.int16),
    "image": lambda: spaces.Box(0, 255, (6, 6, 3), np.uint8),
    "discrete": lambda: spaces.Discrete(7),
    "multi_discrete": lambda: spaces.MultiDiscrete([3, 4]),
    "bits": lambda: spaces.MultiBinary(5),
    "boxes": lambda: spaces.Dict(b=spaces.Box(-3, 3, (2,)), a=spaces.Box(0, 9, (3,), np.float64)),
    "dict": lambda: spaces.Dict([("z", spaces.Box(-3, 3, (3,))), ("room", spaces.Discrete(4))]),
}
ACTIONS = {
    "discrete": lambda: spaces.Discrete(4),
    "multi_discrete": lambda: spaces.MultiDiscrete([3, 2, 4]),
    "multi_uint8": lambda: spaces.MultiDiscrete([3, 3], np.uint8),
    "bits": lambda: spaces.MultiBinary(3),
    "float16": lambda: spaces.Box(-2, 2, (2,), np.float16),
    "float32": lambda: spaces.Box(np.float32([-2, 0]), np.float32([2, 3])),
    "float64": lambda: spaces.Box(-1, 2, (2, 2), np.float64),
    "int32": lambda: spaces.Box(-2, 10, (2,), np.int32),
    "uint8": lambda: spaces.Box(0, 5, (1,), np.uint8),
}


class Probe(gym.Env):
    """Observations are random. The reward tells every part of the action, and its type."""

    def __init__(self, observations="float32", actions="discrete", bonus=0.0):
        self.observation_space = OBSERVATIONS[observations]()
        self.action_space = ACTIONS[actions]()
        self.bonus = bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps_left = int(self.np_random.integers(3, 12))
        return self.observation_space.sample(), {}

    def step(self, action):
        values = np.ravel(action)
        reward = self.np_random.uniform(1, 2, len(values)) @ (values - 1) + self.bonus
        reward += values.dtype.itemsize + 10 * (values.dtype.kind == "f")
        self.steps_left -= 1
        return self.observation_space.sample(), float(reward), self.steps_left == 0, False, {}

    def action_masks(self):
        space = self.action_space
        sizes = [2] * space.n if isinstance(space, spaces.MultiBinary) else np.ravel(_choices(space))
        return np.concatenate([np.arange(size) != self.steps_left % (size + 1) for size in sizes])


def _choices(space):
    return space.n if isinstance(space, spaces.Discrete) else space.nvec


class Scale(gym.RewardWrapper):
    def reward(self, reward):
        return reward / 10


class Penalty(gym.Wrapper):
    """It reaches into the environment."""

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward - self.env.get_wrapper_attr("steps_left"), *rest


class Repeat(gym.Wrapper):
    def step(self, action):
        observation, first, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            return observation, first, terminated, truncated, info
        observation, second, *rest = self.env.step(action)
        return observation, first + second, *rest


class TwoDecisions(gym.Wrapper):
    """Only every second action is taken."""

    def reset(self, **options):
        self.observation, info = self.env.reset(**options)
        self.is_waiting = True
        return self.observation, info

    def step(self, action):
        self.is_waiting = not self.is_waiting
        if not self.is_waiting:
            return self.observation, 0.0, False, False, {}
        self.observation, *rest = self.env.step(action)
        return self.observation, *rest


class WarmUp(gym.Wrapper):
    """Its reset takes a step, as Atari's no-ops do."""

    def reset(self, **options):
        self.env.reset(**options)
        action = np.ones(self.action_space.shape, self.action_space.dtype)
        observation, *_, info = self.env.step(action)
        return observation, info


class Monitor(gym.RewardWrapper):
    """Not SB3's."""

    def reward(self, reward):
        return reward + 1


class ClipReward(gym.RewardWrapper):
    """Not Gymnasium's, and part of the task."""

    def reward(self, reward):
        return min(reward, 9.0)
