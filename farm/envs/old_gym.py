"""Environments that were written for OpenAI Gym, which Gymnasium replaced. Gym itself is never needed."""

import contextlib
import inspect
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator

from farm.envs.layers import is_array_env, layers


def is_from_old_gym(kind: Any) -> bool:
    """Whether a class derives from one of that package."""
    return any(base.__module__.partition(".")[0] == "gym" for base in getattr(kind, "__mro__", ()))


def modernized(env: Any) -> Any:
    """With Gymnasium's interface. Anything that already has it is returned as it is."""
    is_single = not (is_array_env(env) or hasattr(env, "num_envs") or hasattr(env, "possible_agents"))
    if not (is_single and all(hasattr(env, name) for name in ("reset", "observation_space", "action_space"))):
        return env
    *wrappers, bare = layers(env)
    if not (is_from_old_gym(type(bare)) or _has_old_reset(bare)):
        return env
    if wrappers and all(type(layer).__module__.startswith("gymnasium.") for layer in wrappers):
        # Gymnasium's own, as from `make`, work only on its interface.
        wrappers[-1].env = OldGymEnv(bare)
        return env
    return env if wrappers and not _has_old_reset(env) else OldGymEnv(env)


def _has_old_reset(env: Any) -> bool:
    return not _takes_seed(env) or "return_info" in _reset_parameters(env)


def _takes_seed(env: Any) -> bool:
    parameters = _reset_parameters(env)
    return "seed" in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def _reset_parameters(env: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(env.reset).parameters
    except (TypeError, ValueError):  # A compiled extension may not say.
        return inspect.signature(gym.Env.reset).parameters


class OldGymEnv(gym.Env):
    """Takes `seed()` before `reset()`, a reset with no info and a step of four values, in any mixture."""

    def __init__(self, old: Any) -> None:
        self.old = old
        self.observation_space = _converted(old.observation_space)
        self.action_space = _converted(old.action_space)
        metadata = getattr(old, "metadata", None) or {}
        self.metadata = {"render_modes": metadata.get("render.modes", []), **metadata}
        self.render_mode = getattr(old, "render_mode", None)
        chain = [old]
        while "env" in getattr(chain[-1], "__dict__", {}) and hasattr(chain[-1].env, "reset"):
            chain.append(chain[-1].env)
        self._takes_seed = all(map(_takes_seed, chain))
        self._bare = chain[-1]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "old":
            raise AttributeError(name)
        return getattr(self.old, name)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        keywords: dict[str, Any] = {} if options is None else {"options": options}
        if seed is not None and self._takes_seed:
            keywords["seed"] = seed
        elif seed is not None:
            self._seed(seed)
        start = self.old.reset(**keywords)
        return start if is_start(start) else (start, {})

    def step(self, action: Any) -> Any:
        return as_five(self.old.step(action))

    def render(self) -> Any:
        if "mode" in inspect.signature(self.old.render).parameters:
            return self.old.render(mode=self.render_mode)
        return self.old.render()

    def close(self) -> None:
        if hasattr(self.old, "close"):
            self.old.close()

    def _seed(self, seed: int) -> None:
        if callable(getattr(self.old, "seed", None)):
            self.old.seed(seed)
        elif isinstance(getattr(self._bare, "np_random", None), np.random.Generator):
            self._bare.np_random = np.random.default_rng(seed)


def as_five(outcome: Any) -> Any:
    """What a step gave, with `done` told apart into terminated and truncated."""
    if len(outcome) != 4:
        return outcome
    observation, reward, done, info = outcome
    truncated = bool(done and info and info.get("TimeLimit.truncated"))
    return observation, reward, bool(done) and not truncated, truncated, info or {}


def is_start(returned: Any) -> bool:
    """Whether a reset gave an observation and an info."""
    return isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], dict)


def _converted(space: Any) -> Any:
    if isinstance(space, gym.Space):
        return space
    kinds = {base.__name__ for base in type(space).__mro__ if is_from_old_gym(base)}
    if "Box" in kinds:
        return gym.spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in kinds:
        return gym.spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in kinds:
        return gym.spaces.MultiDiscrete(space.nvec)
    if "MultiBinary" in kinds:
        return gym.spaces.MultiBinary(space.n)
    if "Tuple" in kinds:
        return gym.spaces.Tuple(map(_converted, space.spaces))
    if "Dict" in kinds:
        return gym.spaces.Dict([(key, _converted(part)) for key, part in space.spaces.items()])
    raise TypeError(f"its space {space!r:.60} has no counterpart in Gymnasium")


def old_registration(env_id: str) -> Mapping[str, Any] | None:
    """What a module of the user's registered under this id with old Gym, unless also with Gymnasium."""
    registry = getattr(sys.modules.get("gym.envs.registration"), "registry", {})
    found = getattr(registry, "env_specs", registry).get(env_id)
    if found is None:
        return None
    registration = found if isinstance(found, Mapping) else vars(found)
    if str(registration["entry_point"]).startswith(("gym.envs.", "ale_py.")):
        return None
    with contextlib.suppress(KeyError):
        if not str(gym.registry[env_id].entry_point).startswith("gymnasium.envs."):
            return None
    return registration


def make_old(registration: Mapping[str, Any], arguments: Mapping[str, Any]) -> gym.Env:
    """As old Gym's `make` would: with the registered arguments and time limit."""
    registered = registration.get("kwargs") or registration.get("_kwargs") or {}
    arguments = {**registered, **arguments}
    limit = arguments.pop("max_episode_steps", registration.get("max_episode_steps"))
    entry = registration["entry_point"]
    make = entry if callable(entry) else load_env_creator(entry)
    env = modernized(make(**arguments))
    return gym.wrappers.TimeLimit(env, limit) if limit else env
