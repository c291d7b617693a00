"""A back end in one module. It plays `Coin` with arrays, unless a file named `declines` is on the host."""

from pathlib import Path

import gymnasium as gym
import numpy as np

from farm.envs.backends import BACKENDS, Backend
from farm.envs.slots import Slots


class Coin(gym.Env):
    """One step, worth the action plus the seed's last digit."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.digit = seed % 10
        return 0, {}

    def step(self, action):
        return 0, float(action + self.digit), True, False, {}


class Coins:
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, count):
        self.num_slots = count
        self.digits = np.zeros(count)

    def reset(self, slots, seeds):
        self.digits[slots] = seeds % 10
        return 0 * slots

    def step(self, slots, actions):
        return 0 * slots, actions + self.digits[slots], slots >= 0, slots < 0


class CoinBackend(Backend):
    title = "coin arrays"

    def obstacle(self, spec):
        return None if spec.env.id.endswith(":Coin") else "It plays only Coin."

    def open(self, spec, factory, count):
        return None if Path("declines").exists() else Slots(Coins(count))


BACKENDS.register(f"{__name__}:CoinBackend")
