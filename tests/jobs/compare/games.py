"""Environments and agents whose true scores are known. Workers import this as a user's module."""

import gymnasium as gym
import numpy as np


class Bandit(gym.Env):
    """One step. Action a pays a + 1, plus luck that all actions share, plus noise of its own."""

    observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(8)

    def __init__(self, step=1.0, luck=0.0, noise=0.0, breaks=None):
        self.pay, self.luck, self.noise, self.breaks = step, luck, noise, breaks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seed = seed
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if action == self.breaks and self.seed % 10 == 3:
            raise ValueError("the lever came off")
        draws = self.np_random.normal(size=9)
        reward = 1 + self.pay * action + self.luck * draws[8] + self.noise * draws[action]
        return np.zeros(1, np.float32), float(reward), True, False, {}


class OtherBandit(Bandit):
    pass


def _pulling(lever):
    class Agent:
        def __init__(self, num_envs, num_actions):
            self.actions = [lever] * num_envs

        def batched_step(self, observations, rewards, dones, infos):
            return self.actions

    return Agent


A0, A1, A2, A3, A4, A5, A6, A7 = map(_pulling, range(8))
BANDIT = f"{__name__}:Bandit"


def agents(*levers):
    return [f"{__name__}:A{lever}" for lever in levers]


def plain_returns(lever, seeds, **arguments):
    """What plain Gymnasium gives."""
    env = Bandit(**arguments)
    return np.array([(env.reset(seed=int(seed)), env.step(lever))[1][1] for seed in seeds])


class Reach(Bandit):
    """Lever a succeeds a / 7 of the time, at a cost of a. It pays 7 - a, so the return prefers failure."""

    def __init__(self, silent=False, **arguments):
        super().__init__(**arguments)
        self.silent = silent

    def step(self, action):
        observation, *_ = super().step(action)
        luck, distance = self.np_random.random(2)
        info = {"is_success": bool(luck < action / 7), "cost": action + luck, "distance": 3 * distance}
        info |= {"name": f"n{self.seed}", "level": int(4 * distance)}
        if self.silent and not info["is_success"]:
            del info["is_success"]
        return observation, float(7 - action), True, False, info


REACH = f"{__name__}:Reach"


def plain_infos(lever, seeds, key):
    env = Reach()
    return np.array([(env.reset(seed=int(seed)), env.step(lever))[1][4][key] for seed in seeds], float)
