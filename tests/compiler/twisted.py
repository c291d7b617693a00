"""Environments for which the compiler is given a wrong model, as a fault of its own would be."""

import sys

import gymnasium as gym

from farm.compiler.library.registry import models


def bonus():
    return 1000.0


@models(bonus)
def _wrong_bonus():
    return 999.0


class AlwaysWrong(gym.Env):
    action_space = observation_space = gym.spaces.Discrete(2)
    chance = 1.0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, bonus() if self.np_random.random() < self.chance else float(action), True, False, {}


class SeldomWrong(AlwaysWrong):
    chance = 0.003


class WrongInWorkers(AlwaysWrong):
    """It passes the collector's trial, as on a host that differs. In Python, both branches give 1000."""

    def __init__(self):
        self.is_in_worker = "farm.cluster.host.worker" in sys.modules

    def step(self, action):
        return 0, bonus() if self.is_in_worker else 1000.0, True, False, {}
