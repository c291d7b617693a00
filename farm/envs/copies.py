"""Pickled copies of a caller's live environments and VecEnvs, with all that they carry."""

import contextlib
import copy
import functools
import hashlib
import inspect
import operator
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from farm.envs.layers import (
    MONITOR,
    SUBPROC_VEC_ENV,
    VEC_NORMALIZE,
    VEC_WRAPPER,
    full_name,
    is_a,
)
from farm.envs.mixture import Mixture
from farm.envs.shared_settings import SettingsPickler, WithSettings
from farm.errors import BadInput
from farm.inputs.user_code import pickled

_LOG_WRITER = "stable_baselines3.common.monitor.ResultsWriter"
_VIDEO_RECORDER = "stable_baselines3.common.vec_env.vec_video_recorder.VecVideoRecorder"
_LIBRARIES = ("gymnasium.", "stable_baselines3.", "ale_py.")
_SEEDED = ("_np_random", "_np_random_seed")
_MONITOR_HISTORY = ("episode_returns", "episode_lengths", "episode_times")
_OF_AN_EPISODE = (
    *("state", "steps_beyond_terminated", "last_u", "s", "lastaction"),
    *("_elapsed_steps", "_has_reset", "checked_reset", "checked_step", "_cached_spec"),
    *("_previous_data", "checked_data_reuse", "lives", "was_real_done", "_obs_buffer"),
    *("t_start", "rewards", "needs_reset", "total_steps"),
    *_MONITOR_HISTORY,
)
"""Attributes of Gymnasium's and SB3's own classes that tell only of episodes already played."""
_SET_BY_TASKS = ("_", "site_", "cam_", "light_", "mat_", "tex_", "bvh_", "geom_rgba", "signature")
"""Fields of a MuJoCo model that are no physics, and that a task may itself change in each reset."""
_IN_SUBPROCESS = "_farm_copy"


class CannotCopy(BadInput):
    """Workers could not play this object as it is."""


@dataclass(frozen=True)
class Copy:
    """One environment, as it was when this was made."""

    name: str
    pickled: bytes
    fingerprint: bytes
    """Equal for environments that differ only in their generators and in what they have played."""

    @classmethod
    def of(cls, env: Any) -> "Copy":
        return cls(name_of(env), pickle_env(env), hashlib.sha256(_dump(env, _Fingerprinter)).digest())


def name_of(env: Any) -> str:
    """Its id, or else its class."""
    bare = getattr(env, "unwrapped", env)
    return getattr(getattr(bare, "spec", None), "id", type(bare).__name__)


def pickle_env(env: Any) -> bytes:
    """Of any kind of environment. A VecNormalize in it stops learning, and a Monitor writes no file."""
    return _dump(env, _EnvPickler)


class FrozenFactory:
    """A function that makes an environment, with what it refers to as that is now."""

    def __init__(self, make: Callable[..., Any]) -> None:
        self.__name__ = getattr(make, "__name__", "environment")
        self._pickled = pickled(make, "The environment's factory")

    def __call__(self, **arguments: Any) -> Any:
        return pickle.loads(self._pickled)(**arguments)


def copy_statistics(normalizer: Any) -> Any:
    """A VecNormalize that training no longer changes. It serves only to be saved."""
    copied = _blank(type(normalizer))
    vars(copied).update(vars(normalizer))
    for name in vars(normalizer).keys() & {"obs_rms", "ret_rms"}:
        setattr(copied, name, copy.deepcopy(getattr(normalizer, name)))
    return copied


def copies_of_members(vec_env: Any) -> list[Copy]:
    """Of the environments in a DummyVecEnv or a SubprocVecEnv."""
    if not is_a(vec_env, SUBPROC_VEC_ENV):
        return [Copy.of(env) for env in vec_env.envs]
    if vec_env.closed or vec_env.waiting:
        raise CannotCopy("The SubprocVecEnv is closed, or in the middle of a step. Give one that is idle.")
    vec_env.set_attr(_IN_SUBPROCESS, _copy_in_subprocess)
    copies = vec_env.env_method(_IN_SUBPROCESS)
    for refusal in (each for each in copies if isinstance(each, str)):
        raise CannotCopy(refusal)
    return copies


def _copy_in_subprocess() -> Copy | str:
    """A SubprocVecEnv has no command that hands over its environment, and dies of any exception."""
    env = sys._getframe(1).f_locals["env"]
    delattr(env, _IN_SUBPROCESS)
    try:
        return Copy.of(env)
    except CannotCopy as error:
        return str(error)


def load_mixture(members: Sequence[bytes], first_seed: int) -> Mixture:
    """Stored runs name this function, as they do the loaders below."""
    return Mixture([pickle.loads(each) for each in members], first_seed)


def _dump(env: Any, pickler: "type[_EnvPickler]") -> bytes:
    try:
        data, settings = pickler.pickle(env)
    except CannotCopy:
        raise
    except Exception as error:
        raise CannotCopy(
            f"The environment cannot be pickled ({type(error).__name__}: {error}). Give a function that "
            "makes it from nothing, so that each worker builds its own."
        ) from error
    return pickle.dumps(WithSettings(settings, data)) if settings else data


class _EnvPickler(SettingsPickler):
    followed = (type,)

    def reducer_override(self, thing: Any) -> Any:
        if is_a(thing, _LOG_WRITER):
            return type(None), ()
        if is_a(thing, MONITOR):
            # Without its history, so that the copy is the same from one evaluation to the next.
            history: dict[str, Any] = {name: [] for name in _MONITOR_HISTORY}
            return _blank, (type(thing),), vars(thing) | history | {"total_steps": 0}
        if is_a(thing, _VIDEO_RECORDER):
            raise CannotCopy(
                "Workers cannot share a VecVideoRecorder. Leave it out, keep the run with out=DIR, "
                "and use `farm replay --video`."
            )
        if is_a(thing, VEC_WRAPPER):
            return _reduce_vec_wrapper(thing)
        if full_name(type(thing)) == SUBPROC_VEC_ENV:
            return _load_vec_env, ([each.pickled for each in copies_of_members(thing)],)
        if isinstance(thing, EzPickle) and hasattr(thing, "_ezpickle_kwargs"):
            return self.reduce_remade(thing)
        return super().reducer_override(thing)

    def reduce_remade(self, env: Any) -> Any:
        """A Box2D, MuJoCo or Atari environment pickles only the arguments that it was made with."""
        with contextlib.closing(copy.copy(env)) as remade:
            if changed := next(_lost_changes(env, remade), None):
                raise CannotCopy(
                    f"The environment's {changed} was changed after it was made, and a copy would not have "
                    "that change. Give a function that makes the environment and changes it."
                )
        return _reduce_with_own_attributes(env)


class _Fingerprinter(_EnvPickler):
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, EzPickle) or not isinstance(thing, gym.Env | gym.Space):
            return super().reducer_override(thing)
        ignored = _SEEDED + _OF_AN_EPISODE if _is_stock(thing) else _SEEDED
        kept = {key: value for key, value in vars(thing).items() if key not in ignored}
        return _blank, (type(thing),), kept

    def reduce_remade(self, env: Any) -> Any:
        return _reduce_with_own_attributes(env)


def _is_stock(thing: Any) -> bool:
    return str(type(thing).__module__).startswith(_LIBRARIES)


def _reduce_vec_wrapper(wrapper: Any) -> Any:
    """Its own `__getattr__` recurses for ever while it is unpickled, and VecNormalize drops its `venv`."""
    state = {key: value for key, value in vars(wrapper).items() if key != "class_attributes"}
    if is_a(wrapper, VEC_NORMALIZE):
        state["training"] = False
    return _blank, (type(wrapper),), state, None, None, _fill_vec_wrapper


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _fill_vec_wrapper(wrapper: Any, state: dict[str, Any]) -> None:
    vars(wrapper).update(state, class_attributes=dict(inspect.getmembers(type(wrapper))))


def _load_vec_env(members: Sequence[bytes]) -> Any:
    from stable_baselines3.common.vec_env import DummyVecEnv

    return DummyVecEnv([functools.partial(pickle.loads, each) for each in members])


def _reduce_with_own_attributes(env: Any) -> Any:
    """A user's subclass keeps its plain attributes, such as the level of a curriculum."""
    if _is_stock(env) or not isinstance(env, gym.Env):
        return NotImplemented
    own = {key: value for key, value in vars(env).items() if _is_plain(value) and key not in _SEEDED}
    return _blank, (type(env),), (env.__getstate__(), own), None, None, _remake


def _remake(env: Any, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    env.__setstate__(state[0])
    vars(env).update(state[1])


def _is_plain(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.base is None and value.dtype != object  # A view may be the simulator's own memory.
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | np.generic)


def _lost_changes(env: Any, remade: Any) -> Iterator[str]:
    """The names of settings that differ from those of a new environment with the same arguments."""
    yield from (name for name in vars(env) if callable(getattr(type(env), name, None)))
    names = list(_mujoco_physics(remade))
    if _is_stock(env) or not isinstance(env, gym.Env):
        arguments = inspect.signature(type(env)).parameters.keys() - {"render_mode"}
        names += [prefix + name for name in sorted(arguments) for prefix in ("", "_")]
        names += ["frame_skip", "init_qpos", "init_qvel"]
    for name in names:
        read: Callable[[Any], Any] = operator.attrgetter(name)
        with contextlib.suppress(AttributeError):
            then = read(remade)
            if isinstance(then, int | float | str | tuple | np.ndarray) and not _equal(read(env), then):
                yield name


def _equal(now: Any, then: Any) -> bool:
    return np.array_equal(now, then, equal_nan=np.asarray(then).dtype.kind == "f")


def _mujoco_physics(env: Any) -> Iterator[str]:
    """Every field of a MuJoCo model, and of its options."""
    model = getattr(env, "model", None)
    if type(model).__name__ == "MjModel":
        for path, holder in (("model.opt", model.opt), ("model", model)):  # type: ignore[union-attr]
            fields = (name for name in dir(holder) if not name.startswith(_SET_BY_TASKS))
            yield from (f"{path}.{name}" for name in fields)
