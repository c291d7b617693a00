"""The wrappers that a training run or the user names, and farm's own."""

from functools import partial, reduce
from typing import Any

import gymnasium as gym
import numpy as np

from farm.envs.conditions.order import apply_conditions
from farm.envs.old_gym import OldGymEnv, is_from_old_gym
from farm.envs.scoring import ends_on_each_life, scored_layer
from farm.envs.spec import EnvSpec
from farm.errors import BadInput
from farm.inputs.references import resolve_reference
from farm.inputs.wrappers import WrapperSpec


def apply_wrappers(env: Any, spec: EnvSpec) -> tuple[Any, Any]:
    """The user's wrappers, then the conditions, then what wraps a VecEnv. Also gives the scored layer."""
    if (spec.wrappers or spec.vec_wrappers) and not isinstance(env, gym.Env):
        raise BadInput("Wrappers need a Gymnasium environment. Drop them, or build them into the array one.")
    base = env
    for wrapper in spec.wrappers:
        env = _wrap_either_interface(env, wrapper)
    scored = scored_layer(env, base, monitored=spec.monitored)
    if has_vector_rewards(env):
        env = VectorRewards(env)
    unconditioned = env
    env = apply_conditions(env, spec.conditions, spec.max_steps)
    if not spec.vec_wrappers:
        return env, scored
    from farm.envs.vec_wrappers import ThroughVecWrappers

    env = ThroughVecWrappers(env, partial(reduce, wrap, spec.vec_wrappers))
    if env.monitor and not ends_on_each_life(env):
        return env, env
    return env, unconditioned if scored is None else scored


def _wrap_either_interface(env: Any, wrapper: WrapperSpec) -> Any:
    """One of old Gym's wrappers gets the old environment itself."""
    if isinstance(env, OldGymEnv) and is_from_old_gym(resolve_reference(wrapper.reference)):
        return OldGymEnv(wrap(env.old, wrapper))
    return wrap(env, wrapper)


def wrap(env: Any, wrapper: WrapperSpec) -> Any:
    reference = wrapper.reference
    stock_time_feature = reference.startswith("sb3_contrib.") and reference.endswith("TimeFeatureWrapper")
    if stock_time_feature and isinstance(env.observation_space, gym.spaces.Box):
        make = TimeFeature
    else:
        make = resolve_reference(reference)
    try:
        return make(env, **wrapper.arguments)
    except Exception as error:
        raise BadInput(
            f"The wrapper {reference} raised {type(error).__name__}: {error}. "
            "Check that it suits this environment."
        ) from error


class TimeFeature(gym.Wrapper):
    """Appends the share of time left, as sb3-contrib's wrapper does, without the import of torch."""

    def __init__(self, env: gym.Env, max_steps: int = 1000, test_mode: bool = False) -> None:
        super().__init__(env)
        space: Any = env.observation_space
        if len(space.shape) != 1:
            raise ValueError("it needs flat observations")
        low, high = (
            np.append(bound, end).astype(space.dtype) for bound, end in ((space.low, 0), (space.high, 1))
        )
        self.observation_space = gym.spaces.Box(low, high, dtype=space.dtype)
        self._limit = (env.spec and env.spec.max_episode_steps) or max_steps
        self._frozen = test_mode
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._steps = 0
        observation, info = self.env.reset(seed=seed, options=options)
        return self._with_time(observation), info

    def step(self, action: Any) -> Any:
        self._steps += 1
        observation, *rest = self.env.step(action)
        return self._with_time(observation), *rest

    def _with_time(self, observation: np.ndarray) -> np.ndarray:
        left = 1.0 if self._frozen else 1 - self._steps / self._limit
        return np.concatenate((observation, np.array([left], self.observation_space.dtype)))


def has_vector_rewards(env: Any) -> bool:
    return isinstance(env, gym.Env) and bool(
        getattr(getattr(env.unwrapped, "reward_space", None), "shape", ())
    )


class VectorRewards(gym.Wrapper):
    """The reward is the sum of the parts, and `info["reward[i]"]` is part i's total so far."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._totals: Any = 0.0
        self._keys = [
            f"reward[{part}]" for part in range(np.prod(env.get_wrapper_attr("reward_space").shape))
        ]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._totals = 0.0
        return self.env.reset(seed=seed, **({} if options is None else {"options": options}))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Any]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        parts = np.asarray(reward, np.float64)
        # A wrapper of the user's may already have made one number of them.
        if parts.size == len(self._keys):
            self._totals = self._totals + parts.ravel()
            info = {**info, **dict(zip(self._keys, self._totals.tolist(), strict=True))}
        return observation, float(parts.sum()), terminated, truncated, info
