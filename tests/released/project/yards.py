"""A user's environments and agent. Stored runs hold this file's hash, so it must never change.

Their numbers are small and whole, so that no processor rounds them differently.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Yard(gym.Env):
    def __init__(self, images=False, forces=False):
        self.observation_space = spaces.Box(-8, 8, (4,), np.float32)
        self.action_space = spaces.Discrete(3)
        if images:
            self.observation_space = spaces.Box(0, 255, (36, 36, 1), np.uint8)
        if forces:
            self.action_space = spaces.Box(-2, 2, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(6, 14))
        return self.observe(), {"side": ("north", "south")[self.left % 2]}

    def step(self, action):
        self.left -= 1
        reward = round(float(np.sum(action))) * int(self.np_random.integers(1, 100))
        return self.observe(), reward, self.left == 0, False, {"is_success": reward > 50, "cost": self.left}

    def action_masks(self):
        return np.arange(3) != self.left % 4

    def observe(self):
        space = self.observation_space
        return self.np_random.integers(space.low, space.high).astype(space.dtype)


class Yards:
    num_slots = 8
    max_episode_steps = 12
    observation_space = spaces.Box(-8, 8, (4,), np.float32)
    action_space = spaces.Discrete(3)

    def __init__(self):
        self.places = np.zeros((self.num_slots, 4), np.float32)

    def reset(self, slots, seeds):
        self.places[slots] = [np.random.default_rng(seed).integers(-8, 8, 4) for seed in seeds]
        return self.places[slots]

    def step(self, slots, actions):
        self.places[slots] = (self.places[slots] * 3 + actions[:, None]) % 17 - 8
        places = self.places[slots]
        return places, places.sum(axis=1).astype(float), places[:, 0] == 0, np.zeros(len(slots), bool)


class Counter:
    """Remembers every reward, across episodes."""

    def __init__(self, num_envs, num_actions):
        self.choices = num_actions
        self.total = 0

    def batched_step(self, observations, rewards, dones, infos):
        self.total += int(sum(rewards)) + np.random.randint(3)
        return [(self.total + int(observation[0])) % self.choices for observation in observations]


gym.register("Yard-v0", "yards:Yard")
