"""Environments whose returns show exactly what a condition did."""

import os
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Drift(gym.Env):
    """A point that the wind moves. It reuses its observation's array, and all instances share `config`."""

    config: ClassVar = {"drag": 0.0, "gusts": [0.0, 0.0]}

    def __init__(self, bonus=0.0, size=2, steps=12):
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = spaces.Box(-1, 1, (1,))
        self.bonus = bonus
        self.steps = steps
        self.wind = 0.0
        self.unused = 1.0
        self.fuel = 1.0
        self.offset = np.zeros(2)
        self._seen = np.zeros(size, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.fuel = 1.0
        self.time = 0
        self.x = self.np_random.normal() + (options or {}).get("start", 0)
        return self._observe(), {}

    def step(self, action):
        if self.wind > 100:
            raise ValueError("blown away")
        self.time += 1
        self.x += float(action[0]) * (1 - self.config["drag"]) + self.wind + self.config["gusts"][1]
        self.x += 0.1 * self.np_random.normal() + self.offset[0]
        over = self.time == self.steps
        return self._observe(), self.bonus - abs(self.x), False, over, {"is_success": abs(self.x) < 0.5}

    def _observe(self):
        self._seen[:2] = self.x, self.time
        return self._seen


class Echo(gym.Env):
    """Keeps the actions that it is given."""

    def __init__(self, actions, observations=None, mask=None):
        self.action_space = actions
        self.observation_space = observations or spaces.Discrete(1)
        self.observation_space.seed(0)
        self.seen = self.observation_space.sample()
        self.given = []
        if mask is not None:
            self.action_masks = lambda: np.array(mask, bool)

    def reset(self, *, seed=None, options=None):
        return self.seen, {}

    def step(self, action):
        self.given.append(action)
        return self.seen, 0.0, False, False, {}


class Ramp(gym.Env):
    """One step, whose mean reward is 10 - |load|."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)
    load = 0.0
    tilt = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        reward = 10 - abs(self.load) + self.np_random.normal() + self.tilt * action
        return 0, reward, True, False, {"is_success": reward > 5, "cost": -reward}


class Lazy(Ramp):
    def reset(self, *, seed=None, options=None):
        self.load = self.__dict__.setdefault("first_load", self.load)
        return super().reset(seed=seed)


class Gusty(Ramp):
    def step(self, action):
        return 0, self.load and self.load * np.random.normal(), True, False, {}


class Left:
    def __init__(self, num_envs, num_actions):
        self.count = num_envs

    def batched_step(self, observations, rewards, dones, infos):
        return [int(isinstance(self, Right))] * self.count


class Right(Left):
    pass


class Rooms(gym.Env):
    """Its reward is read from a file, so that a test can change it."""

    observation_space = gym.spaces.Dict(
        image=gym.spaces.Box(0, 255, (32, 32, 3), np.uint8), room=gym.spaces.Discrete(9)
    )
    action_space = gym.spaces.Discrete(2)

    def __init__(self, switch=""):
        self.switch = switch

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room, self.odd = 0, seed % 2
        return self.look(), {}

    def step(self, action):
        self.room += 1
        return self.look(), 5.0 + (self.odd and os.path.exists(self.switch)), self.room == 3, False, {}  # noqa: PTH110

    def look(self):
        return {"image": self.np_random.integers(256, size=(32, 32, 3), dtype=np.uint8), "room": self.room}


class Many:
    """As much of an array environment as making one looks at."""

    num_slots = 2
    observation_space = action_space = spaces.Discrete(2)
    reset = step = None

    def __init__(self, size=1):
        self.size = size


def steer(observation):
    return np.clip(-0.5 * observation[:1], -1, 1)
