"""Tries conditions on the environment before any work, so that one that does nothing is caught.

`check_conditions` runs in the helper process.
"""

import contextlib
import copy
import hashlib
import inspect
import pickle
import time
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from msgspec.structs import replace

from farm.envs.conditions import (
    ARGUMENT,
    DISTURBANCES,
    Checked,
    Conditions,
    describe_conditions,
    draws_arguments,
    has_draws,
    with_conditions,
    with_prefix,
)
from farm.envs.conditions.wrappers import Attribute, Condition, unknown_part
from farm.envs.instance import Instance
from farm.envs.layers import layers, time_limit_of
from farm.envs.spec import EnvSpec
from farm.errors import BadInput
from farm.inputs.references import is_reference, resolve_reference
from farm.spaces import Space

_SEEDS = (1_000_003, 1_000_033, 1_000_037, 1_000_039, 1_000_081)
_MOST_STEPS = 200
_SECONDS_EACH = 0.1
_MOST_TRIED = 64
_SECONDS_FOR_VALUES = 2.0
_TAKEN_BY_MAKE = ("max_episode_steps", "disable_env_checker")


def check_conditions(env: EnvSpec, cells: Sequence[Conditions], is_sweep: bool) -> Checked:
    """Each cell is added to the environment's own conditions. A sweep's must keep its spaces."""
    checked = Checked()
    parameters = _parameters(env)
    for cell in cells:
        _check_arguments(env, cell, parameters)
    arguments = with_prefix(dict.fromkeys(name for cell in cells for name in cell), ARGUMENT)
    usual = {key: each.default for key, each in (parameters or {}).items()} | env.arguments
    checked.whole += [ARGUMENT + key for key in arguments if type(usual.get(key)) is int]
    checked.whole += [ARGUMENT + _TAKEN_BY_MAKE[0]]
    outlines = {}
    deadline = time.monotonic() + _SECONDS_FOR_VALUES
    ends, others = _covering(cells)
    for cell in [*[{}] * is_sweep, *ends, *others]:
        if cell in ends or not cell or time.monotonic() < deadline:
            outlines[describe_conditions(cell)] = _try_reset(env, cell, checked)
    _require_same_spaces(env, outlines)
    limits = {limit for *_, limit in outlines.values()}
    checked.moves_time_limit = len(limits) > 1 or any(map(draws_arguments, ends))
    checked.leaks = any(_remembers(env, cell) for cell in ends if has_draws(cell)) and not _remembers(env, {})
    for name in dict.fromkeys(name for cell in cells for name in cell):
        if name not in (*DISTURBANCES, *checked.overwritten):
            effects = (_has_effect(env, cell, name) for cell in ends if name in cell)
            checked.inert += [] if any(effects) else [name]
    return checked


def _covering(cells: Sequence[Conditions]) -> tuple[list[Conditions], list[Conditions]]:
    """The first and last cell of each name, and then cells that bring a new value."""
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    by_value: dict[tuple[str, str], int] = {}
    for place, cell in enumerate(cells):
        for name, value in cell.items():
            first.setdefault(name, place)
            last[name] = place
            by_value.setdefault((name, repr(value)), place)
    ends = {*first.values(), *last.values()}
    others = sorted(set(by_value.values()) - ends)[:_MOST_TRIED]
    return [cells[place] for place in sorted(ends)], [cells[place] for place in others]


def _parameters(env: EnvSpec) -> dict[str, inspect.Parameter] | None:
    """Of whatever makes the environment. None if they cannot be known."""
    with contextlib.suppress(Exception):
        if env.local_factory:
            make = pickle.loads(env.local_factory.read_bytes())
        else:
            for module in env.imports:
                __import__(module)
            make = resolve_reference(env.id) if is_reference(env.id) else gym.spec(env.id).entry_point
        return dict(inspect.signature(load_env_creator(make) if isinstance(make, str) else make).parameters)
    return None


def _check_arguments(env: EnvSpec, cell: Conditions, parameters: dict[str, inspect.Parameter] | None) -> None:
    if parameters is None or any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return
    for key in with_prefix(cell, ARGUMENT):
        if key not in (*parameters, *_TAKEN_BY_MAKE):
            raise unknown_part(ARGUMENT + key, f"{env.id} takes no argument {key!r}", key, list(parameters))


@contextlib.contextmanager
def _opened(env: EnvSpec, cell: Conditions) -> Iterator[Instance]:
    with contextlib.closing(
        Instance(with_conditions(env, cell, env.max_steps), env.local_factory)
    ) as instance:
        yield instance


def _try_reset(env: EnvSpec, cell: Conditions, checked: Checked) -> tuple[str, str, int | None]:
    """Returns the observation space, the action space and the time limit."""
    with _opened(env, cell) as instance:
        if draws_arguments(cell) and not isinstance(instance.env, gym.Env):
            raise BadInput(
                f"{env.id} is made once for many episodes, so no argument can be drawn. List values."
            )
        stack = list(layers(instance.env))
        conditions = [layer for layer in stack if isinstance(layer, Condition)]
        checked.whole += [each.name for each in conditions if isinstance(each, Attribute) and each.is_whole]
        if any(name.startswith("mujoco.") for name in cell):
            _require_own_model(env, cell, instance)
        if conditions:
            # A value that breaks the environment is a finding of the run: its episodes fail.
            with contextlib.suppress(Exception):
                instance.reset(_SEEDS[0])
                undone = [name for each in conditions for name in each.overwritten() if name in cell]
                checked.overwritten += [name for name in undone if name not in checked.overwritten]
        spaces = (
            str(Space.of(space)) for space in (instance.env.observation_space, instance.env.action_space)
        )
        return next(spaces), next(spaces), time_limit_of(stack)


def _require_own_model(env: EnvSpec, cell: Conditions, instance: Instance) -> None:
    from farm.envs.conditions.mujoco import ModelFactors, find_simulation

    for layer in layers(instance.env):
        if isinstance(layer, ModelFactors):
            with _opened(env, cell) as other:
                if find_simulation(other.env, layer.name)[0] is layer.model:
                    raise BadInput(
                        f"All instances of {env.id} share one MjModel, so {layer.name} would leak into "
                        "other episodes. Load a model for each instance, or copy it with copy.copy."
                    )


def _require_same_spaces(env: EnvSpec, outlines: dict[str, tuple[str, str, int | None]]) -> None:
    usual = next(iter(outlines.values()))
    for described, outline in outlines.items():
        for what, before, after in zip(("observations", "actions"), usual, outline, strict=False):
            if before != after:
                raise BadInput(
                    f"With {described}, the {what} of {env.id} are {after}, not {before}. A sweep needs the "
                    "same spaces in every cell. Evaluate that environment in a run of its own."
                )


def _has_effect(env: EnvSpec, cell: Conditions, name: str) -> bool:
    """True also where it cannot be told, as when the environment raises."""
    without = {key: value for key, value in cell.items() if key != name}
    with contextlib.suppress(Exception), _opened(env, cell) as changed, _opened(env, without) as usual:
        return not isinstance(usual.env, gym.Env) or any(_differ(changed, usual, seed) for seed in _SEEDS)
    return True


def _remembers(env: EnvSpec, cell: Conditions) -> bool:
    """Whether an episode comes out otherwise after another than on a new instance."""
    env = replace(env, seed_globals=True)
    with contextlib.suppress(Exception), _opened(env, cell) as used:
        for seed in _SEEDS[:3]:
            with _opened(env, cell) as new:
                if _differ(used, new, seed):
                    return True
    return False


def _differ(one: Instance, other: Instance, seed: int) -> bool:
    """Whether the same random actions give different episodes."""
    steps = list(_play(one, seed, time.process_time() + _SECONDS_EACH))
    return any(mine != theirs for mine, theirs in zip(steps, _play(other, seed, np.inf), strict=False))


def _play(instance: Instance, seed: int, deadline: float) -> Iterator[bytes]:
    space = copy.deepcopy(instance.env.action_space)
    space.seed(seed)
    observation, info = instance.reset(seed)
    yield _digest(observation, info)
    for _ in range(_MOST_STEPS):
        mask = instance.mask(info) if isinstance(space, gym.spaces.Discrete) else None
        action = space.sample(None if mask is None else np.asarray(mask, np.int8))
        observation, reward, terminated, truncated, info = instance.step(action)
        yield _digest((observation, reward, terminated, truncated), info)
        if terminated or truncated or time.process_time() > deadline:
            return


def _digest(outcome: Any, info: dict[str, Any]) -> bytes:
    numbers = [value for value in info.values() if isinstance(value, int | float | np.number | np.bool_)]
    return hashlib.sha256(pickle.dumps((outcome, numbers))).digest()
