"""The tutorial's environment, which the other examples use."""

import gymnasium as gym
import numpy as np

MOVES = np.array([[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]])


class Delivery(gym.Env):
    """A drone must reach an address, through gusts of wind, before its battery runs out."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(4)

    def __init__(self, wind=0.5, battery=20):
        self.wind = wind
        self.battery = battery

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-8, 8, 2)  # The address is at (0, 0).
        self.charge = self.battery
        return self.position.astype(np.float32), {}

    def step(self, action):
        before = np.linalg.norm(self.position)
        self.position += MOVES[action] + self.np_random.normal(0, self.wind, 2)
        self.charge -= 1
        distance = np.linalg.norm(self.position)
        delivered = bool(distance < 1)
        reward = before - distance + (10 if delivered else -0.5)
        info = {"is_success": delivered, "charge": self.charge}
        return self.position.astype(np.float32), reward, delivered or self.charge <= 0, False, info
