"""One Gymnasium environment from its spec, or the reason that there is none."""

import contextlib
import dataclasses
import importlib
import importlib.util
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id

from farm.envs.conditions import arguments_at
from farm.envs.mixture import Mixture
from farm.envs.multi_agent import GameInstance, RandomPlay, is_game, open_game, stock_game
from farm.envs.old_gym import make_old, modernized, old_registration
from farm.envs.spec import EnvSpec
from farm.envs.vector_interfaces import is_vector_env
from farm.envs.vector_slots import VectorSlots
from farm.envs.wrappers import apply_wrappers, wrap
from farm.errors import BadInput, did_you_mean, install_hint
from farm.inputs.references import import_module, is_reference, resolve_reference

_REGISTERING_PACKAGES = (
    "farm.domains.moderation",
    "ale_py",
    "mo_gymnasium",
    "minigrid",
    "nle",
    "highway_env",
    "gymnasium_robotics",
    "panda_gym",
)
_NEARER_THAN_NEWEST = {
    "Ant": "farm.envs.retired:ant",
    "Humanoid": "farm.envs.retired:humanoid",
    "InvertedDoublePendulum": "InvertedDoublePendulum-v4",
    "Reacher": "Reacher-v4",
    "Walker2d": "Walker2d-v4",
}
_EXTRAS = {
    "box2d": "box2d",
    "mujoco": "mujoco",
    "ale/": "atari",
    "noframeskip": "atari",
    "nethack": "nethack",
    "mo-": "mo",
    "deep-sea-treasure": "mo",
}


def make_env(spec: EnvSpec, factory: Path | None, **overrides: Any) -> tuple[Any, Any]:
    """The user's stack of wrappers, and the layer of it whose steps make up the return and the length.

    That layer is None where the outermost one will do. For a `Mixture` there is a list, one for each member.
    """
    for module in spec.imports:
        import_module(module)
    arguments = {**spec.arguments, **arguments_at(spec.conditions, 0), **overrides}
    env = _make_bare(spec, factory, arguments)
    if is_game(env):
        return RandomPlay(_wrap_game(env, spec)), None
    if is_vector_env(env):
        return _vector_slots(env, spec, lambda: _make_bare(spec, factory, arguments)), None
    if isinstance(env, Mixture):
        members, scored = zip(*(apply_wrappers(member, spec) for member in env.members), strict=True)
        return Mixture(members, env.first_seed), list(scored)
    return apply_wrappers(env, spec)


def make_game(spec: EnvSpec, factory: Path | None, drawing: bool = False) -> GameInstance:
    """A PettingZoo game, which for a video is `drawing`."""
    if drawing:
        with contextlib.suppress(BadInput):
            return make_env(spec, factory, render_mode="rgb_array")[0].game
    game = make_env(spec, factory)[0].game
    if drawing:
        # For a factory that takes no arguments. Most games look at this only when they draw.
        game.env.unwrapped.render_mode = "rgb_array"
    return game


def _wrap_game(env: Any, spec: EnvSpec) -> GameInstance:
    if spec.conditions or spec.vec_wrappers:
        raise BadInput(
            f"{spec.id} is a PettingZoo game, which takes no conditions and no VecEnv wrappers. "
            "Change it with --env-arg and --wrapper."
        )
    for wrapper in spec.wrappers:
        env = wrap(env, wrapper)
    return open_game(env, spec.id)


def _vector_slots(env: Any, spec: EnvSpec, make: Callable[[], Any]) -> VectorSlots:
    try:
        if spec.wrappers or spec.vec_wrappers or spec.conditions:
            raise BadInput(
                f"{spec.id} is a vector environment, to which farm can add no wrappers or conditions. "
                "Build them into it, or give a function that makes one environment."
            )
        return VectorSlots(env, make, fresh=spec.fresh)
    except BadInput:
        env.close()
        raise


def _make_bare(spec: EnvSpec, factory: Path | None, arguments: dict[str, Any]) -> Any:
    if factory:
        make = pickle.loads(factory.read_bytes())
    elif is_reference(spec.id) and not _is_registered_by_import(spec.id):
        make = resolve_reference(spec.id)
    elif not (make := stock_game(spec.id)):
        return _make_registered(spec, arguments)
    try:
        env = modernized(make(**arguments))
    except Exception as error:
        raise _cannot_make(spec.id, error) from error
    if not all(hasattr(env, name) for name in ("reset", "step", "observation_space", "action_space")):
        raise BadInput(f"{spec.id} gave a {type(env).__name__}. It must return a Gymnasium environment.")
    if hasattr(env, "num_envs") and not (isinstance(env, gym.Env) or is_vector_env(env)):
        raise BadInput(
            f"{spec.id} gave a {type(env).__name__}, which has num_envs but is neither Gymnasium's VectorEnv "
            "nor SB3's VecEnv. Derive it from one of them, or return a single environment."
        )
    return env


def _is_registered_by_import(text: str) -> bool:
    """Gymnasium reads `module:Name` as "import this, then make that id"."""
    module, _, name = text.partition(":")
    return not hasattr(import_module(module), name) and bool(name in gym.registry or old_registration(name))


def _make_registered(spec: EnvSpec, arguments: dict[str, Any]) -> Any:
    module, _, name = spec.id.rpartition(":")
    if module:
        import_module(module)
    old = old_registration(name) if module or spec.imports else None
    env_id = name if old else registered_id(spec.id)
    try:
        if old:
            return make_old(old, arguments)
        if spec.wrappers and not spec.monitored:
            # They may reach through as many layers as `make` puts there.
            return modernized(gym.make(env_id, **arguments))
        # farm always resets first, and a wrapper that checks it costs 2% of a cheap step.
        unchecked = dataclasses.replace(gym.registry[env_id], order_enforce=False)
        return modernized(gym.make(unchecked, **{"disable_env_checker": True, **arguments}))
    except Exception as error:
        if isinstance(error, ImportError) and (newer := _newest_id(env_id)) not in (None, env_id):
            raise _retired(env_id, str(newer)) from error
        raise _cannot_make(env_id, error) from error


def registered_id(text: str) -> str:
    module, _, env_id = text.rpartition(":")
    if module:
        import_module(module)
    for package in _REGISTERING_PACKAGES:
        if env_id not in gym.registry and not _newest_id(env_id) and importlib.util.find_spec(package):
            with contextlib.suppress(Exception):
                importlib.import_module(package)
    if env_id in gym.registry:
        return env_id
    if newest := _newest_id(env_id):
        version = parse_env_id(env_id)[2]
        if version is not None and version < (parse_env_id(newest)[2] or 0):
            raise _retired(env_id, newest)
        raise BadInput(f"There is no environment {env_id!r}. Did you mean --env {newest}?")
    remedy = _extra_hint(env_id) or "If it is your own, name the module that registers it with --import."
    raise BadInput(f"There is no environment {env_id!r}.{did_you_mean(env_id, gym.registry)} {remedy}")


def _newest_id(env_id: str) -> str | None:
    try:
        namespace, name, _ = parse_env_id(env_id)
    except gym.error.Error:
        return None
    version = find_highest_version(namespace, name)
    return None if version is None else get_env_id(namespace, name, version)


def _retired(env_id: str, newest: str) -> BadInput:
    if nearest := _NEARER_THAN_NEWEST.get(parse_env_id(env_id)[1]):
        return BadInput(
            f"{env_id} is retired in Gymnasium {gym.__version__}, and {newest} has other observations or "
            f"physics. To use the nearest that is left, on which scores may differ, pass --env {nearest}"
        )
    return BadInput(
        f"{env_id} is retired in Gymnasium {gym.__version__}. To use the current version, on which scores "
        f"may differ, pass --env {newest}"
    )


def _cannot_make(name: str, error: Exception) -> BadInput:
    remedy = "Check that it can be made in plain Python."
    if isinstance(error, ImportError) and "v2 and v3 based environments have been moved" in str(error):
        remedy = "Give that id alone as the environment, and farm names the nearest one that is left."
    elif isinstance(error, gym.error.DependencyNotInstalled | ImportError):
        remedy = _extra_hint(str(error)) or "Install what it needs."
    elif isinstance(error, TypeError):
        remedy = "Check --env-arg."
    cause = str(error).partition(" was raised from the environment creator")[0].rstrip(".")
    return BadInput(f"Cannot make the environment {name}: {type(error).__name__}: {cause}. {remedy}")


def _extra_hint(text: str) -> str:
    extras = [extra for word, extra in _EXTRAS.items() if word in text.lower()]
    return f"It needs the {extras[0]!r} extra. {install_hint(extras[0])}" if extras else ""
