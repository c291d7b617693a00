"""What making an environment shows, and playing it with random actions. This runs in the helper process."""

import contextlib
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from msgspec.structs import replace

from farm.envs.backends.classic import implements
from farm.envs.determinism import SEEDS, find_flaw, moves_on_reset, random_baseline, random_scripts
from farm.envs.gymnasium_slots import is_array_env, open_slots
from farm.envs.instance import Instance
from farm.envs.layers import MONITOR, full_name, layers, may_outlast_time_limit, time_limit_of
from farm.envs.mixture import members_of
from farm.envs.multi_agent import RandomPlay
from farm.envs.scoring import counted_reward_wrappers, uncounted_wrappers
from farm.envs.slots import Slots
from farm.envs.spec import EnvInfo, EnvSpec
from farm.envs.vector_slots import VectorSlots
from farm.errors import BadInput
from farm.helper import Helper
from farm.inputs.recording import Recording
from farm.inputs.references import is_reference
from farm.inputs.user_code import imported_code
from farm.process.resources import held_memory, usable_memory
from farm.seeds import global_generators_state, seed_global_generators
from farm.spaces import Space
from farm.work import FileRef

_STOCK = ("gymnasium", "ale_py")
_TRUSTED = (*_STOCK, "farm", "stable_baselines3", "sb3_contrib")
_ADDED_BY_MAKE = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing)
_SIMULATORS = ("Box2D", "mujoco", "ale_py", "nle")
_TRANSPARENT = (*map(full_name, (*_ADDED_BY_MAKE, gym.wrappers.PassiveEnvChecker)), MONITOR)
_NOT_PHYSICS = ("spec", "render_mode", "_np_random", "_np_random_seed")
_SLOWEST_PAIR_SECONDS = 10.0
_MANY_STEPS = 1000
"""An episode that was stopped sooner, for being slow, says nothing of whether episodes end."""
_unchecked: list[tuple[Instance, Recording]] = []
"""What `inspect_env` keeps for `check_env`, since a constructor may be slow."""


def inspect_env(spec: EnvSpec, keep: bool = False) -> EnvInfo:
    """With `keep`, the next call is to be `check_env` or `drop_instance`."""
    recording = Recording()
    for argument in spec.arguments.values():
        recording.add(argument)  # Native code may be what opens it.
    generators = global_generators_state()
    held = held_memory()
    began = time.perf_counter()
    with recording.active():
        instance = Instance(spec, spec.local_factory)
    build_seconds = time.perf_counter() - began
    env = instance.env
    stacks = [list(layers(member)) for member in members_of(env)]
    stack = [layer for each in stacks for layer in each]
    game = env.describe() if isinstance(env, RandomPlay) else None
    if game:
        stack += [env.game.env, env.game.env.unwrapped]
    limits = [time_limit_of(each) or 0 for each in stacks]
    time_limit = max(limits) if all(limits) else None
    named = [*spec.imports, *(wrapper.reference for wrapper in spec.wrappers + spec.vec_wrappers)]
    named += ["pettingzoo"] if game else []
    vector = None
    if isinstance(env, VectorSlots):
        vector = env.describe()
        named += [type(part).__module__ for part in env.parts()]
    stock, modules, code = _origins(spec, stack, named)
    registered = gym.registry.get(spec.id)
    arguments = registered.kwargs if registered else {}
    info = EnvInfo(
        observations=Space.of(env.observation_space),
        actions=Space.of(env.action_space),
        time_limit=time_limit,
        may_outlast_limit=any(map(may_outlast_time_limit, stacks)),
        reward_wrappers=counted_reward_wrappers(stack[0], instance.score and instance.score.layer),
        uncounted_wrappers=uncounted_wrappers(stack[0], instance.score.layer) if instance.score else [],
        stock=stock,
        bare=bool(registered) and all(type(layer) in _ADDED_BY_MAKE for layer in stack[:-1]),
        registered_arguments={key: repr(value) for key, value in arguments.items()},
        stock_match=stock_match(env, time_limit) if spec.factory else None,
        array=is_array_env(env),
        vector=vector,
        game=game,
        has_masks=any(hasattr(layer, "action_masks") for layer in stack),
        versions={name: str(getattr(sys.modules[name], "__version__", "")) for name in modules},
        modules=modules,
        uses_gpu=not stock and _may_use_gpu(),
        code=code,
        data={} if stock else recording.data(filter(None, [spec.local_factory])),
        spares_globals=global_generators_state() == generators,
        learning_wrapper=next((type(layer).__name__ for layer in stack if _is_learning(layer)), ""),
        # These include its imports, until `check_env` has made a second one.
        build_seconds=round(build_seconds, 3),
        instance_bytes=max(0, held_memory() - held),
    )
    _unchecked.append((instance, recording))
    if not keep:
        drop_instance()
    return info


def _origins(spec: EnvSpec, stack: list[Any], named: list[str]) -> tuple[bool, list[str], dict[str, FileRef]]:
    """Whether all its code is that of known libraries, the installed modules it needs, and the user's own."""
    homes = [_top_level(type(layer).__module__) for layer in stack]
    needed = {*homes, *map(_top_level, named), *_simulators_of(stack)} - {"farm", "__main__", "builtins"}
    stock = homes[-1] in _STOCK and {*homes, *needed} <= {*_TRUSTED, *_SIMULATORS}
    stock = stock and not (spec.factory or is_reference(spec.id))
    code = {} if stock else imported_code()
    own = {Path(path).parts[0].removesuffix(".py") for path in code}
    modules = sorted(name for name in needed - own if name in sys.modules)
    return stock, modules, code


def drop_instance() -> None:
    _unchecked.pop()[0].close()


def check_env(spec: EnvSpec, info: EnvInfo, max_steps: int) -> EnvInfo:
    """The info, with what episodes of random actions show."""
    instance, recording = _unchecked.pop()

    def opener(env: EnvSpec, count: int) -> Slots:
        return open_slots(env, spec.local_factory, count)

    is_light = info.build_seconds < _SLOWEST_PAIR_SECONDS and 4 * info.instance_bytes < usable_memory()
    slots = open_slots(
        spec, spec.local_factory, 2 if is_light and not spec.seed_globals else 1, first=instance
    )
    with recording.active(), contextlib.closing(slots):
        seed_global_generators(1)
        generators = global_generators_state()
        first = random_scripts(slots, max_steps)
        is_spared_at_first = global_generators_state() == generators
        episodes, returns = random_baseline(slots, max_steps)
        is_spared = global_generators_state() == generators
        flaw = find_flaw(opener, spec, slots, first)
        if is_spared_at_first and not (is_spared or flaw or spec.seed_globals):
            flaw = "global generators"  # In a branch that the episodes which were played again missed.
        if flaw == "one per process" and _excludes_other_processes(spec):
            flaw = "one per machine"
        repeats_start = spec.fresh and not info.stock and moves_on_reset(opener, spec, first[0].script)
    info = replace(
        info,
        flaw=flaw,
        checked=True,
        random_returns=returns,
        endless=not any(episode.over or episode.steps < _MANY_STEPS for episode in episodes),
        info_keys=sorted(set().union(*(episode.info_keys for episode in episodes))),
        spares_globals=info.spares_globals and is_spared,
        fresh_repeats_start=repeats_start,
    )
    if cost := slots.instance_cost:
        info = replace(info, build_seconds=round(cost[0], 3), instance_bytes=cost[1])
    if info.stock:
        return info
    return replace(info, code=imported_code(), data=recording.data(filter(None, [spec.local_factory])))


def start_episode(spec: EnvSpec) -> None:
    with contextlib.closing(Instance(spec, spec.local_factory)) as instance:
        instance.reset(SEEDS[0])


def _excludes_other_processes(spec: EnvSpec) -> bool:
    with contextlib.closing(Instance(spec, spec.local_factory)) as instance, Helper() as other:
        instance.reset(SEEDS[0])
        try:
            other.call(f"{__name__}:start_episode", spec, timeout=2 * _SLOWEST_PAIR_SECONDS)
        except (BadInput, RuntimeError):
            return True
    return False


def _is_learning(layer: Any) -> bool:
    """As Gymnasium's NormalizeObservation is, and its copies in other libraries."""
    statistics = vars(layer).get("obs_rms")
    if statistics is None:
        return False
    return bool(getattr(layer, "update_running_mean", True) or getattr(statistics, "count", 1) < 1)


def _may_use_gpu() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_initialized()) or any(map(sys.modules.get, ("jax", "cupy", "warp")))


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
