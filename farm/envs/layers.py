"""What a stack of wrappers is made of, judged by type and without importing SB3."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym

MONITOR = "stable_baselines3.common.monitor.Monitor"
VEC_ENV = "stable_baselines3.common.vec_env.base_vec_env.VecEnv"
VEC_MONITOR = "stable_baselines3.common.vec_env.vec_monitor.VecMonitor"
_LIBRARIES = ("gymnasium", "stable_baselines3", "sb3_contrib", "farm")
_PASSING_ON = (
    gym.Wrapper,
    gym.ObservationWrapper,
    gym.ActionWrapper,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.TimeLimit,
)


def layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the bare environment."""
    yield env
    while isinstance(env, gym.Wrapper):
        env = env.env
        yield env


def full_name(kind: type) -> str:
    """With its module, so that a user's class of the same name is not taken for a library's."""
    return f"{kind.__module__}.{kind.__qualname__}"


def is_a(thing: object, *names: str) -> bool:
    """`isinstance`, by the full names of classes."""
    return any(full_name(kind) in names for kind in type(thing).__mro__)


def passes_rewards_on(wrapper: Any) -> bool:
    """Whether each of its steps is one step within, with the same reward, and its reset takes no step."""
    return all(kind in _PASSING_ON for kind in _authors(wrapper))


def time_limit_of(stack: Sequence[Any]) -> int | None:
    """Of the `layers` of an environment."""
    if hasattr(stack[0], "num_slots"):
        limits = [getattr(stack[0], "max_episode_steps", None)]
    else:
        limits = [layer._max_episode_steps for layer in stack if isinstance(layer, gym.wrappers.TimeLimit)]
        made_with = getattr(getattr(stack[-1], "spec", None), "kwargs", {})
        # Atari's emulator ends a game by itself. A step takes at least one frame, so none is cut short.
        limits.append(made_with.get("max_num_frames_per_episode"))
    return min((int(limit) for limit in limits if limit), default=None)


def may_outlast_time_limit(stack: Sequence[Any]) -> bool:
    """Whether the user's code lies outside a TimeLimit, where it may take several decisions for one step."""
    is_custom = False
    for layer in stack:
        is_custom |= any(kind.__module__.partition(".")[0] not in _LIBRARIES for kind in _authors(layer))
        if is_custom and isinstance(layer, gym.wrappers.TimeLimit):
            return True
    return False


def _authors(layer: Any) -> Iterator[type]:
    """The classes that define its `step` and its `reset`. For one that was patched in, the patch's."""
    for name in ("step", "reset"):
        if name in getattr(layer, "__dict__", {}):
            yield type(getattr(vars(layer)[name], "__self__", vars(layer)[name]))
        else:
            yield next((kind for kind in type(layer).__mro__ if name in vars(kind)), type(layer))
