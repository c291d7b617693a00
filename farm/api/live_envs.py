"""An environment of the caller's process, as something that a worker can make."""

import contextlib
import copy
import functools
import inspect
import json
import operator
import pickle
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from farm.envs.spec import EnvSpec
from farm.errors import BadInput
from farm.inputs.user_code import pickled, save_pickled
from farm.jobs.session import Session
from farm.work import FileRef

_HARMLESS_VEC_WRAPPERS = ("VecMonitor", "VecTransposeImage", "VecCheckNan")
_MUJOCO_PHYSICS = (
    *("model.opt.gravity", "model.opt.timestep", "model.opt.wind", "model.body_mass", "model.geom_size"),
    *("model.geom_friction", "model.dof_damping", "model.jnt_stiffness", "model.actuator_gear"),
)


@dataclass(frozen=True)
class LiveEnv:
    id: str | None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    factory: FileRef | None = None
    vec_normalize: Any = None
    frame_stack: int | None = None


def capture_env(
    env: Any, arguments: Mapping[str, Any], imports: list[str], scratch: Path, session: Session
) -> LiveEnv:
    if env is None or (isinstance(env, str) and _is_plain(arguments) and _is_known(env, imports, session)):
        return LiveEnv(env, arguments)
    if isinstance(env, str):
        import gymnasium

        make = functools.partial(gymnasium.make, gymnasium.registry.get(env, env), disable_env_checker=True)
        return _from_factory(env, make, arguments, scratch)
    if isinstance(env, type) or not hasattr(env, "step"):
        if not callable(env):
            raise BadInput(
                f"env must be an id, an environment or a function that makes one, not {env!r:.60}."
            )
        return _from_factory(getattr(env, "__name__", "environment").strip("<>"), env, arguments, scratch)
    if arguments:
        raise BadInput("env_args cannot change an environment that is already made. Give its id instead.")
    single, vec_normalize, frames = unwrap_vec_env(env)
    bare = getattr(single, "unwrapped", single)
    name = getattr(getattr(bare, "spec", None), "id", type(bare).__name__)
    return LiveEnv(name, {}, save_pickled(copier(single), scratch, "The environment"), vec_normalize, frames)


def unwrap_vec_env(env: Any) -> tuple[Any, Any, int | None]:
    """The first environment of an SB3 VecEnv, its VecNormalize, and how many frames it stacks."""
    vec_normalize, frames = None, None
    while hasattr(env, "venv"):
        name = type(env).__name__
        if name == "VecNormalize" and not vec_normalize:
            vec_normalize = env
        elif name == "VecFrameStack" and not (frames or vec_normalize):
            frames = int(env.stacked_obs.n_stack)
        elif name not in _HARMLESS_VEC_WRAPPERS:
            raise BadInput(
                f"farm cannot reproduce {name} where it stands in this VecEnv. "
                "Give a function that makes one environment, with the same behaviour as Gymnasium wrappers."
            )
        env = env.venv
    if type(env).__name__ == "DummyVecEnv":
        env = env.envs[0]
    elif hasattr(env, "num_envs") and not hasattr(env, "num_slots"):
        raise BadInput(
            f"A {type(env).__name__} cannot be copied. Give an id, or a function that makes one environment."
        )
    return env, vec_normalize, frames


def copier(env: Any) -> Callable[[], Any]:
    """A factory of copies of an environment, as it is now."""
    if changed := _lost_in_a_copy(getattr(env, "unwrapped", env)):
        raise BadInput(
            f"The environment's {changed} was changed after it was made, and a copy would not have that "
            "change. Give a function that makes the environment and changes it."
        )
    return functools.partial(pickle.loads, pickled(_without_logs(env), "The environment"))


def _lost_in_a_copy(bare: Any) -> str | None:
    """A Box2D, MuJoCo or Atari environment pickles only the arguments that it was made with."""
    if not hasattr(bare, "_ezpickle_kwargs"):
        return None
    arguments = inspect.signature(type(bare)).parameters.keys() - {"render_mode"}
    settings = [prefix + name for name in sorted(arguments) for prefix in ("", "_")]
    with contextlib.closing(copy.copy(bare)) as remade:
        for name in (*settings, *_MUJOCO_PHYSICS):
            with contextlib.suppress(AttributeError):
                now, then = map(operator.attrgetter(name), (bare, remade))
                if isinstance(then, int | float | str | np.ndarray) and not np.array_equal(now, then):
                    return name
    return None


def _without_logs(env: Any) -> Any:
    """Monitor's open file cannot travel, and copies must not write to it."""
    if "env" not in getattr(env, "__dict__", {}):
        return env
    layer = copy.copy(env)
    layer.env = _without_logs(env.env)
    if type(layer).__name__ == "Monitor":
        layer.results_writer, layer.allow_early_resets = None, True
    return layer


def _from_factory(
    name: str, make: Callable[..., Any], arguments: Mapping[str, Any], scratch: Path
) -> LiveEnv:
    if not _is_plain(arguments):
        make, arguments = functools.partial(make, **arguments), {}
    return LiveEnv(name, arguments, save_pickled(make, scratch, "The environment's factory"))


def _is_plain(arguments: Mapping[str, Any]) -> bool:
    """Whether JSON, in which the run stores them, would give them back unchanged."""
    try:
        return bool(json.loads(json.dumps(arguments, allow_nan=False)) == arguments)
    except (TypeError, ValueError):
        return False


def _is_known(env_id: str, imports: list[str], session: Session) -> bool:
    """False for an id that only this process has registered, or has registered differently."""
    spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(env_id)
    if spec is None:
        return True
    if not str(spec.entry_point).startswith(("gymnasium.envs.", "ale_py.")):
        return False
    try:
        return (
            session.planner.infos.get(EnvSpec(id=env_id, imports=imports)).time_limit
            == spec.max_episode_steps
        )
    except BadInput:
        return False
