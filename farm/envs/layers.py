"""What a stack of wrappers is made of, judged by type and without importing SB3."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym

MONITOR = "stable_baselines3.common.monitor.Monitor"
VEC_ENV = "stable_baselines3.common.vec_env.base_vec_env.VecEnv"
VEC_WRAPPER = "stable_baselines3.common.vec_env.base_vec_env.VecEnvWrapper"
DUMMY_VEC_ENV = "stable_baselines3.common.vec_env.dummy_vec_env.DummyVecEnv"
SUBPROC_VEC_ENV = "stable_baselines3.common.vec_env.subproc_vec_env.SubprocVecEnv"
VEC_CHECK_NAN = "stable_baselines3.common.vec_env.vec_check_nan.VecCheckNan"
VEC_FRAME_STACK = "stable_baselines3.common.vec_env.vec_frame_stack.VecFrameStack"
VEC_MONITOR = "stable_baselines3.common.vec_env.vec_monitor.VecMonitor"
VEC_NORMALIZE = "stable_baselines3.common.vec_env.vec_normalize.VecNormalize"
VEC_TRANSPOSE = "stable_baselines3.common.vec_env.vec_transpose.VecTransposeImage"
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


def vec_layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper of an SB3 VecEnv or a Gymnasium VectorEnv to what holds the environments."""
    yield env
    while is_a(env, VEC_WRAPPER) or isinstance(env, gym.vector.VectorWrapper):
        env = env.venv if is_a(env, VEC_WRAPPER) else env.env
        yield env


def full_name(kind: type) -> str:
    """With its module, so that a user's class of the same name is not taken for a library's."""
    return f"{kind.__module__}.{kind.__qualname__}"


def is_a(thing: object, *names: str) -> bool:
    """`isinstance`, by the full names of classes."""
    return any(full_name(kind) in names for kind in type(thing).__mro__)


def is_array_env(env: Any) -> bool:
    """Whether it is an `ArrayEnv`. A Gymnasium environment may have `num_slots` for reasons of its own."""
    if not (hasattr(env, "num_slots") and hasattr(env, "step")):
        return False
    try:
        inspect.signature(env.step).bind("action")
    except TypeError:
        return True
    except ValueError:  # A compiled extension may not say.
        pass
    return not isinstance(env, gym.Env)


def is_monitored(env: Any) -> bool:
    """Whether an environment or a VecEnv has a Monitor or a VecMonitor."""
    if not is_a(env, VEC_ENV):
        return any(is_a(layer, MONITOR) for layer in layers(env))
    from stable_baselines3.common.monitor import Monitor

    return any(is_a(layer, VEC_MONITOR) for layer in vec_layers(env)) or bool(env.env_is_wrapped(Monitor)[0])


def passes_rewards_on(wrapper: Any) -> bool:
    """Whether each of its steps is one step within, with the same reward, and its reset takes no step."""
    return all(kind in _PASSING_ON for kind in _authors(wrapper))


def time_limit_of(stack: Sequence[Any]) -> int | None:
    """Of the `layers` of an environment."""
    if is_array_env(stack[0]):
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
