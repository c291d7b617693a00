"""A small environment for every pairing of spaces. Workers import this, so it needs no torch."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def _vector(size=3):
    return spaces.Box(-3, 3, (size,), np.float32)


def _image():
    return spaces.Box(0, 255, (36, 36, 1), np.uint8)


OBSERVATIONS = {
    "vector": lambda: _vector(5),
    "grid": lambda: spaces.Box(-3, 3, (2, 3), np.float64),
    "discrete": lambda: spaces.Discrete(7),
    "multi_discrete": lambda: spaces.MultiDiscrete([3, 4]),
    "bits": lambda: spaces.MultiBinary(6),
    "image": _image,
    "dict": lambda: spaces.Dict(
        [("z", _vector()), ("room", spaces.Discrete(4)), ("a", spaces.MultiBinary(2))]
    ),
    "dict_with_image": lambda: spaces.Dict(image=_image(), vector=_vector()),
    "goal": lambda: spaces.Dict(observation=_vector(), achieved_goal=_vector(2), desired_goal=_vector(2)),
}
ACTIONS = {
    "discrete": lambda: spaces.Discrete(4),
    "multi_discrete": lambda: spaces.MultiDiscrete([3, 2, 4]),
    "bits": lambda: spaces.MultiBinary(3),
    "box": lambda: spaces.Box(np.float32([-2, 0]), np.float32([2, 3])),
}


class Toy(gym.Env):
    """Observations are random. The reward changes with every part of the action, so a wrong one shows."""

    def __init__(self, observations="vector", actions="discrete"):
        self.observation_space, self.action_space = OBSERVATIONS[observations](), ACTIONS[actions]()
        self._choices = {"discrete": [4], "multi_discrete": [3, 2, 4], "bits": [2, 2, 2], "box": []}[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self._steps_left = self.np_random.integers(3, 9)
        return self._observe(), {}

    def step(self, action):
        action = np.ravel(action)
        reward = float(self.np_random.uniform(1, 2, len(action)) @ action)
        self._steps_left -= 1
        return self._observe(), reward, bool(self._steps_left == 0), False, {}

    def action_masks(self):
        return self._mask

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired).sum(axis=-1)

    def _observe(self):
        parts = [np.arange(size) != self.np_random.integers(size + 1) for size in self._choices]
        self._mask = np.concatenate(parts) if parts else None
        return self.observation_space.sample()


class Unmasked(gym.Env):
    """The same with no `action_masks`."""

    def __init__(self, **options):
        toy = Toy(**options)
        self.observation_space, self.action_space = toy.observation_space, toy.action_space
        self.reset, self.step = toy.reset, toy.step
