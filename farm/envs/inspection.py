"""What making an environment shows. This runs in the helper process."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from farm.envs.backends.classic import implements
from farm.envs.gymnasium_slots import is_array_env
from farm.envs.instance import Instance
from farm.envs.layers import MONITOR, full_name, layers, may_outlast_time_limit, time_limit_of
from farm.envs.mixture import members_of
from farm.envs.multi_agent import RandomPlay
from farm.envs.scoring import uncounted_wrappers
from farm.envs.spec import EnvInfo, EnvSpec
from farm.inputs.references import is_reference
from farm.inputs.user_code import imported_modules, own_code
from farm.spaces import Space

_STOCK = ("gymnasium", "ale_py")
_TRUSTED = (*_STOCK, "farm", "stable_baselines3", "sb3_contrib")
_ADDED_BY_MAKE = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing)
_SIMULATORS = ("Box2D", "mujoco", "ale_py", "nle")
_TRANSPARENT = (*map(full_name, (*_ADDED_BY_MAKE, gym.wrappers.PassiveEnvChecker)), MONITOR)
_NOT_PHYSICS = ("spec", "render_mode", "_np_random", "_np_random_seed")


def inspect_env(spec: EnvSpec) -> EnvInfo:
    instance = Instance(spec, spec.local_factory)
    env = instance.env
    stacks = [list(layers(member)) for member in members_of(env)]
    stack = [layer for each in stacks for layer in each]
    game = env.describe() if isinstance(env, RandomPlay) else None
    if game:
        stack += [env.game.env, env.game.env.unwrapped]
    limits = [time_limit_of(each) or 0 for each in stacks]
    time_limit = max(limits) if all(limits) else None
    homes = [_top_level(type(layer).__module__) for layer in stack]
    named = [*spec.imports, *(wrapper.reference for wrapper in spec.wrappers + spec.vec_wrappers)]
    named += ["pettingzoo"] if game else []
    needed = {*homes, *map(_top_level, named), *_simulators_of(stack)} - {"farm", "__main__", "builtins"}
    stock = homes[-1] in _STOCK and {*homes, *needed} <= {*_TRUSTED, *_SIMULATORS}
    stock = stock and not (spec.factory or is_reference(spec.id))
    code = {} if stock else own_code(imported_modules())
    own = {Path(path).parts[0].removesuffix(".py") for path in code}
    modules = sorted(name for name in needed - own if name in sys.modules)
    registered = gym.registry.get(spec.id)
    info = EnvInfo(
        observations=Space.of(env.observation_space),
        actions=Space.of(env.action_space),
        time_limit=time_limit,
        may_outlast_limit=any(map(may_outlast_time_limit, stacks)),
        uncounted_wrappers=uncounted_wrappers(stack[0], instance.score.layer) if instance.score else [],
        stock=stock,
        bare=bool(registered) and all(type(layer) in _ADDED_BY_MAKE for layer in stack[:-1]),
        registered_arguments={key: repr(value) for key, value in registered.kwargs.items()}
        if registered
        else {},
        stock_match=stock_match(env, time_limit) if spec.factory else None,
        array=is_array_env(env),
        game=game,
        has_masks=any(hasattr(layer, "action_masks") for layer in stack),
        versions={name: str(getattr(sys.modules[name], "__version__", "")) for name in modules},
        modules=modules,
        code=code,
    )
    instance.close()
    return info


def _top_level(reference: str) -> str:
    return reference.replace(":", ".").partition(".")[0]


def _simulators_of(stack: Sequence[object]) -> list[str]:
    home = type(stack[-1]).__module__.lower()
    return [name for name in _SIMULATORS if name.lower() in home]


def stock_match(env: Any, time_limit: int | None) -> EnvSpec | None:
    """An id and arguments that make the same environment, unless it was wrapped or altered."""
    *wrappers, bare = layers(env)
    spec = getattr(bare, "spec", None)
    if not (spec and time_limit and spec.id in gym.registry and all(map(_is_transparent, wrappers))):
        return None
    arguments = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    if not implements(spec.id, arguments) or not _is_unaltered(
        bare, gym.make(spec.id, **arguments).unwrapped
    ):
        return None
    if time_limit != gym.spec(spec.id).max_episode_steps:
        arguments["max_episode_steps"] = time_limit
    return EnvSpec(id=spec.id, arguments=arguments)


def _is_transparent(wrapper: Any) -> bool:
    patched = {"step", "reset"} & vars(wrapper).keys()
    return full_name(type(wrapper)) in _TRANSPARENT and not patched


def _is_unaltered(env: Any, fresh: Any) -> bool:
    constants = {
        key: value for key, value in vars(fresh).items() if value is not None and key not in _NOT_PHYSICS
    }
    fresh.reset(seed=0)
    stock_code = all(
        getattr(type(env), name).__module__.startswith("gymnasium.") for name in ("step", "reset")
    )
    return (
        type(env) is type(fresh)
        and stock_code
        and vars(env).keys() <= {*vars(fresh), *_NOT_PHYSICS}
        and all(np.array_equal(vars(env).get(key), value) for key, value in constants.items())
    )
