"""Which wrapper applies each condition, and in what order they go round the environment."""

from typing import Any

import gymnasium as gym

from farm.envs.conditions import ARGUMENT, ATTRIBUTE, FACTORS, OPTION, PUSH, Conditions, horizon_of
from farm.envs.conditions.wrappers import (
    ActionDelay,
    ActionNoise,
    Condition,
    ObservationDelay,
    ObservationNoise,
    RandomActions,
    ResetOption,
    attribute_wrapper,
    is_numeric,
)
from farm.envs.layers import layers, time_limit_of
from farm.errors import BadInput


def apply_conditions(env: Any, conditions: Conditions, max_steps: int | None) -> Any:
    """All but the arguments. The order in which they were given makes no difference."""
    names = sorted(name for name in conditions if not name.startswith(ARGUMENT))
    if names and not isinstance(env, gym.Env):
        raise BadInput(f"{names[0]} needs a single Gymnasium environment. This one takes only arg.KEY.")
    for name in names:
        if name.startswith(ATTRIBUTE):
            env = attribute_wrapper(env, name, conditions[name])
        elif name.startswith(OPTION):
            env = ResetOption(env, name, conditions[name])
    if any(name.startswith("mujoco.") for name in names):
        from farm.envs.conditions.mujoco import ModelFactors, Push

        if factors := {name: conditions[name] for name in names if name.startswith(FACTORS)}:
            env = ModelFactors(env, factors)
        if PUSH in conditions:
            env = Push(env, PUSH, conditions[PUSH], horizon_of(time_limit_of(list(layers(env))), max_steps))
    for name, wrapper in _FROM_THE_INSIDE.items():
        if name in conditions:
            env = wrapper(env, name, conditions[name])
    return env


def _action_noise(env: gym.Env, name: str, value: Any) -> Condition:
    space = env.action_space
    if is_numeric(space):
        return ActionNoise(env, name, value)
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete | gym.spaces.MultiBinary):
        return RandomActions(env, name, value)
    raise BadInput(f"{name} needs Box or discrete actions, not {space}. Drop it.")


_FROM_THE_INSIDE: dict[str, Any] = {
    "action-noise": _action_noise,
    "action-delay": ActionDelay,
    "obs-noise": ObservationNoise,
    "obs-delay": ObservationDelay,
}
