"""Environments that do not repeat themselves, each in its own way. Most hide it from a short random check."""

import os
import random
import socket
import time
import types
from pathlib import Path

import gymnasium as gym
import numpy as np

from tests.sample_envs import Walk

WORLD = {}
TARIFF = types.SimpleNamespace(base=0.0)
RATES = [0.0]


class Late(gym.Env):
    """Its episodes outlast the check before a run, and only the last step has a reward."""

    observation_space = gym.spaces.Box(0, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        over = self.steps == 310
        return np.zeros(1, np.float32), self.payout() if over else 0.0, over, False, self.report(over)

    def payout(self):
        return self.np_random.random()

    def report(self, over):
        return {}


class Wears(Late):
    wear = 0

    def payout(self):
        self.wear += 1
        return super().payout() + self.wear


class DrawsLate(Late):
    def payout(self):
        return np.random.random()


class Hashes(Late):
    def payout(self):
        return super().payout() + int(next(iter({f"lane{number}" for number in range(40)}))[4:])


class Times(Late):
    def report(self, over):
        return {"clock": time.perf_counter()} if over else {}


class Curriculum(Walk):
    """Gets harder after more episodes than any check plays."""

    resets = 0

    def reset(self, *, seed=None, options=None):
        self.resets += 1
        return super().reset(seed=seed)

    def draw(self):
        return super().draw() - 50 * (self.resets > 60)


class Days(Walk):
    day = -1

    def reset(self, *, seed=None, options=None):
        self.day = (self.day + 1) % 10
        return super().reset(seed=seed)

    def draw(self):
        return float(self.day)


class CountsInClass(Walk):
    def reset(self, *, seed=None, options=None):
        WORLD["episodes"] = WORLD.get("episodes", 0) + 1
        return super().reset(seed=seed)

    def draw(self):
        return float(WORLD["episodes"])


class OneWorld(Walk):
    def reset(self, *, seed=None, options=None):
        WORLD["level"] = seed % 100
        return super().reset(seed=seed)

    def draw(self):
        return float(WORLD["level"])


class OnePerProcess(Walk):
    def __init__(self):
        super().__init__()
        if WORLD.get("open"):
            raise RuntimeError("the simulator is already running")
        WORLD["open"] = True

    def close(self):
        WORLD["open"] = False


class OnePerMachine(Walk):
    def __init__(self, port):
        super().__init__()
        self.server = socket.create_server(("127.0.0.1", port))

    def close(self):
        self.server.close()


class RandomMap(Walk):
    def __init__(self):
        super().__init__()
        self.bonus = np.random.default_rng().random()

    def draw(self):
        return self.bonus


class Heavy(Walk):
    """Notes in `log` each instance that is made and closed."""

    def __init__(self, log, megabytes=0):
        super().__init__()
        self.log = Path(log)
        self.world = np.ones(megabytes * 2**20, np.uint8)
        self.note("made")

    def close(self):
        self.note("closed")

    def note(self, word):
        with self.log.open("a") as file:
            print(os.getpid(), word, file=file)


def normalized(frozen=False):
    env = gym.wrappers.NormalizeObservation(Walk())
    if frozen:
        env.obs_rms.update(np.array([[0.0, 3.0], [9.0, 11.0]]))
        env.update_running_mean = False
    return env


class DrawsRarely(Walk):
    """In one episode, which is not the best, the worst or the longest."""

    def __init__(self, when):
        super().__init__()
        self.when = when

    def draw(self):
        return super().draw() + 1e-9 * random.random() if self.seed == self.when else super().draw()


class Tolls(Walk):
    toll = 1.0

    def draw(self):
        return self.toll + TARIFF.base + RATES[0]


class Tiring:
    def __init__(self):
        self.steps = 0

    def predict(self, observation):
        self.steps += 1
        return int(self.steps < 100)
