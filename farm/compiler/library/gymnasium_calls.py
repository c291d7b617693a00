"""The parts of Gymnasium that are not compiled from their own source."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from farm.compiler.library.registry import models, require


@models(gym.wrappers.PassiveEnvChecker.step)
def _step_unchecked(self: Any, action: Any) -> Any:
    """The checker only warns or raises, on an instance's first steps, and the proof plays those in Python."""
    return self.env.step(action)


@models(gym.wrappers.PassiveEnvChecker.reset)
def _reset_unchecked(self: Any, *, seed: Any = None, options: Any = None) -> Any:
    return self.env.reset(seed=seed, options=options)


@models(spaces.flatten)
def _flatten(space: Any, x: Any) -> Any:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return np.asarray(x, space.dtype).flatten()
    if isinstance(space, spaces.Discrete):
        hot = np.zeros(space.n, space.dtype)
        hot[x - space.start] = 1
        return hot
    if isinstance(space, spaces.MultiDiscrete):
        hot = np.zeros(space.nvec.sum(), space.dtype)
        hot[np.cumsum(space.nvec) - space.nvec.ravel() + (x - space.start).ravel()] = 1
        return hot
    if isinstance(space, spaces.Tuple):
        return np.concatenate(
            [spaces.flatten(part, item) for part, item in zip(space.spaces, x, strict=True)]
        )
    require(isinstance(space, spaces.Dict), "flatten of this kind of space")
    return np.concatenate([np.array(spaces.flatten(part, x[key])) for key, part in space.spaces.items()])
