"""SB3's and Gymnasium's vector interfaces, as one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from farm.envs.layers import (
    MONITOR,
    VEC_ENV,
    VEC_FRAME_STACK,
    VEC_MONITOR,
    VEC_NORMALIZE,
    is_a,
    is_monitored,
    layers,
    vec_layers,
)
from farm.errors import BadInput

_LIFE_FLAG = "was_real_done"
_ONE_LIFE = (
    "This vector environment ends an episode with each life, so farm cannot tell a whole game's score. "
    "Give a function that makes one environment."
)


def is_vector_env(env: Any) -> bool:
    return isinstance(env, gym.vector.VectorEnv) or is_a(env, VEC_ENV)


@dataclass(frozen=True)
class VectorStep:
    """One entry for each slot."""

    observations: Any
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    finals: Mapping[int, Any]
    """The last observations of slots that have ended and were reset at once."""


class Vector:
    """What `VectorSlots` asks of either kind."""

    observation_space: Any
    action_space: Any
    """Of one slot."""
    has_masks: bool
    is_monitored = False
    """Only an end that comes with a Monitor's report is one."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.count = int(env.num_envs)
        self.wrappers = list(vec_layers(env))
        self.members = list(getattr(self.wrappers[-1], "envs", ()))
        """The environments within, if they are in this process."""
        self.normalizers = [each for each in self.wrappers if is_a(each, VEC_NORMALIZE)]
        self.stacks_frames = any(is_a(each, VEC_FRAME_STACK) for each in self.wrappers)
        for member in self.members:
            for layer in layers(member):
                if is_a(layer, MONITOR):
                    layer.allow_early_resets = True

    def reset(self, seeds: Sequence[int], first: int) -> Any:
        """With a seed for each slot, or else with `first` for them all."""
        raise NotImplementedError

    def step(self, actions: np.ndarray) -> VectorStep:
        raise NotImplementedError

    def info(self, slot: int) -> dict[str, Any]:
        """Of the last reset or step. For a slot that has just ended, that of its last step."""
        raise NotImplementedError

    def masks(self) -> Sequence[Any]:
        raise NotImplementedError

    def render(self, slot: int) -> Any:
        raise NotImplementedError

    def start_drawing(self) -> None:
        """Most environments look at their mode only when they draw."""
        for member in self.members:
            member.unwrapped.render_mode = "rgb_array"


class Sb3Vector(Vector):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.has_masks = self._has("action_masks")
        self.is_monitored = is_monitored(env)
        self._has_lives = self._has(_LIFE_FLAG)
        self._infos: Sequence[dict[str, Any]] = []
        vec_monitored = any(is_a(each, VEC_MONITOR) for each in self.wrappers)
        if self._has_lives and (vec_monitored or not self.is_monitored):
            raise BadInput(_ONE_LIFE)
        for normalizer in self.normalizers:
            normalizer.training = False
            normalizer.norm_reward = normalizer.norm_reward and vec_monitored

    def reset(self, seeds: Sequence[int], first: int) -> Any:
        if self._has_lives:
            # Otherwise EpisodicLifeEnv carries on with its game.
            self.env.env_method("set_wrapper_attr", _LIFE_FLAG, True)
        base = self.wrappers[-1]
        self.env.seed(first)
        base._seeds = list(seeds)  # SB3 has no public way to give each its own.
        observations = self.env.reset()
        self._infos = getattr(base, "reset_infos", [{}] * self.count)
        return observations

    def step(self, actions: np.ndarray) -> VectorStep:
        observations, rewards, dones, self._infos = self.env.step(actions)
        dones = np.asarray(dones, bool)
        truncated = np.zeros(self.count, bool)
        finals = {}
        for slot in np.flatnonzero(dones).tolist():
            info = self._infos[slot]
            truncated[slot] = info.get("TimeLimit.truncated", False)
            if "terminal_observation" in info:
                finals[slot] = info["terminal_observation"]
        return VectorStep(observations, np.asarray(rewards), dones & ~truncated, truncated, finals)

    def info(self, slot: int) -> dict[str, Any]:
        return self._infos[slot]

    def masks(self) -> Sequence[Any]:
        return self.env.env_method("action_masks")

    def render(self, slot: int) -> Any:
        return self.env.env_method("render", indices=slot)[0]

    def _has(self, name: str) -> bool:
        try:
            return bool(self.env.has_attr(name))
        except NotImplementedError:
            return False


class GymnasiumVector(Vector):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        base = self.wrappers[-1]
        self._own_masks = next((each for each in self.wrappers if hasattr(each, "action_masks")), None)
        self.has_masks = self._own_masks is not None or self._has("action_masks")
        if self._has(_LIFE_FLAG):
            raise BadInput(_ONE_LIFE)
        mode = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._is_reset_by_caller = getattr(mode, "value", mode) == "Disabled"
        self._takes_seeds = True
        self._ended = np.zeros(self.count, bool)
        self._infos: Any = {}

    def reset(self, seeds: Sequence[int], first: int) -> Any:
        self._ended[:] = False
        if self._takes_seeds:
            try:
                observations, self._infos = self.env.reset(seed=list(seeds))
            except (TypeError, ValueError, AssertionError, gym.error.Error):
                if isinstance(self.wrappers[-1], gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
                    raise
                self._takes_seeds = False
        if not self._takes_seeds:
            observations, self._infos = self.env.reset(seed=first)
        return observations

    def step(self, actions: np.ndarray) -> VectorStep:
        if self._is_reset_by_caller and self._ended.any():
            self.env.reset(options={"reset_mask": self._ended})
        observations, rewards, terminated, truncated, self._infos = self.env.step(actions)
        terminated = np.asarray(terminated, bool)
        truncated = np.asarray(truncated, bool)
        self._ended = terminated | truncated
        infos = {slot: _info_of(self._infos, slot) for slot in np.flatnonzero(self._ended).tolist()}
        finals = {slot: info["final_obs"] for slot, info in infos.items() if "final_obs" in info}
        return VectorStep(observations, np.asarray(rewards), terminated, truncated, finals)

    def info(self, slot: int) -> dict[str, Any]:
        info = _info_of(self._infos, slot)
        if "final_info" not in info:
            return info
        # The rest is of the next episode, but for what a wrapper of the whole vector reports.
        return info["final_info"] | {key: info[key] for key in info.keys() & {"episode"}}

    def masks(self) -> Sequence[Any]:
        if self._own_masks is not None:
            return self._own_masks.action_masks()
        return self.wrappers[-1].call("action_masks")

    def render(self, slot: int) -> Any:
        pictures = self.env.render()
        return pictures and pictures[slot]

    def _has(self, name: str) -> bool:
        base = self.wrappers[-1]
        return hasattr(base, "call") and any(base.call("has_wrapper_attr", name))


def _info_of(infos: Any, slot: int) -> dict[str, Any]:
    """Gymnasium gives an array for each key, and under `_key` whether each slot has it."""
    if not isinstance(infos, Mapping):
        return infos[slot]
    info = {}
    for key, column in infos.items():
        is_flag = isinstance(key, str) and key.startswith("_") and key[1:] in infos
        if is_flag or (f"_{key}" in infos and not infos[f"_{key}"][slot]):
            continue
        if isinstance(column, Mapping):
            info[key] = _info_of(column, slot)
        elif isinstance(column, list | tuple) or np.ndim(column):
            info[key] = column[slot]
    return info


def vector_of(env: Any) -> Vector:
    return Sb3Vector(env) if is_a(env, VEC_ENV) else GymnasiumVector(env)
