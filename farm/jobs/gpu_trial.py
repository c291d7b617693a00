"""Untrained policies and a synthetic environment, on which a changed bit of a network changes the return."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

ENV = f"{__name__}:Noise"
_SHORTEST, _LONGEST = 5, 20


class Noise(gym.Env[np.ndarray, np.ndarray]):
    """Random images. The reward is the sum of the action, and episodes differ in length."""

    def __init__(self, side: int = 36, channels: int = 1) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (channels, side, side), np.uint8)
        self.action_space = gym.spaces.Box(-100, 100, (4,), np.float32)
        self._steps_left = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps_left = int(self.np_random.integers(_SHORTEST, _LONGEST))
        return self._image(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._steps_left -= 1
        return self._image(), float(action.sum(dtype=np.float64)), not self._steps_left, False, {}

    def _image(self) -> np.ndarray:
        return self.np_random.integers(0, 256, self.observation_space.shape, np.uint8)


def save_policies(folder: Path, side: int = 36, channels: int = 1) -> list[str]:
    """A CNN, an LSTM and a dense network that is large enough for a GPU. It imports torch."""
    from sb3_contrib import RecurrentPPO
    from stable_baselines3 import PPO

    env = Noise(side, channels)
    small: dict[str, Any] = {"n_steps": 2, "batch_size": 2, "seed": 0, "device": "cpu"}
    wide = {"net_arch": {"pi": [1024, 1024], "vf": []}, "ortho_init": False}
    models = {
        "cnn": PPO("CnnPolicy", env, policy_kwargs={"ortho_init": False}, **small),
        "lstm": RecurrentPPO("MlpLstmPolicy", env, policy_kwargs={"enable_critic_lstm": False}, **small),
        "dense": PPO("MlpPolicy", env, policy_kwargs=wide, **small),
    }
    for name, model in models.items():
        model.save(folder / f"{name}.zip")
    return [str(folder / f"{name}.zip") for name in models]
