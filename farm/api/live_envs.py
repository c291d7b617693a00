"""An environment of the caller's process, as something that a worker can make."""

import functools
import json
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from farm.envs.shared_settings import with_settings
from farm.envs.spec import EnvSpec
from farm.errors import BadInput
from farm.inputs.user_code import save_pickled
from farm.jobs.session import Session
from farm.seeds import episode_seeds
from farm.work import FileRef


@dataclass(frozen=True)
class LiveEnv:
    """What stands for the caller's `env` in the settings of a run."""

    id: str | None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    factory: FileRef | None = None
    vec_normalize: Any = None
    """A VecNormalize whose statistics farm applies, or "none" if the copy applies its own."""
    frame_stack: int | None = None
    """1 if the copy stacks frames by itself."""


def is_live(env: Any) -> bool:
    """Whether this is an environment that is already made."""
    return hasattr(env, "step") and not isinstance(env, type)


def moves_channels(policy: Any) -> bool:
    """Whether it is a file or an SB3 model, for which farm does what VecTransposeImage does."""
    homes = {kind.__module__.partition(".")[0] for kind in type(policy).__mro__}
    return isinstance(policy, str | os.PathLike) or "stable_baselines3" in homes


def capture_env(
    env: Any, options: Mapping[str, Any], scratch: Path, session: Session, *, for_sb3: bool = True
) -> LiveEnv:
    """`options` are those of the call. `for_sb3` says that the policies move an image's channels."""
    arguments = options.get("env_args", {})
    if env is None or (isinstance(env, str) and _is_plain(arguments) and _is_known(env, session)):
        return LiveEnv(env, arguments)
    if isinstance(env, str):
        import gymnasium

        make = functools.partial(gymnasium.make, gymnasium.registry.get(env, env), disable_env_checker=True)
        return _from_factory(env, make, arguments, scratch)
    if callable(env) and not is_live(env):
        return _from_factory(getattr(env, "__name__", "environment").strip("<>"), env, arguments, scratch)
    from farm.envs.snapshots import EnvSnapshot

    if not (is_live(env) or isinstance(env, EnvSnapshot)):
        raise BadInput(f"env must be an id, an environment or a function that makes one, not {env!r:.60}.")
    if arguments:
        raise BadInput("env_args cannot change an environment that is already made. Give its id instead.")
    snapshot = env if isinstance(env, EnvSnapshot) else EnvSnapshot.of(env, for_sb3=for_sb3)
    snapshot.refuse_conflicts(options.get("normalize"), options.get("frame_stack"))
    first_seed = int(episode_seeds(options.get("seed", 0), 0, 1)[0])
    factory = save_pickled(snapshot.factory(first_seed), scratch, "The environment")
    return LiveEnv(snapshot.name, {}, factory, snapshot.vec_normalize, snapshot.frame_stack)


def copier(env: Any) -> Callable[[], Any]:
    """A factory of copies of an environment, as it is now."""
    from farm.envs.copies import pickle_env

    return functools.partial(pickle.loads, pickle_env(env))


def _from_factory(
    name: str, make: Callable[..., Any], arguments: Mapping[str, Any], scratch: Path
) -> LiveEnv:
    if not _is_plain(arguments):
        make, arguments = functools.partial(make, **arguments), {}
    return LiveEnv(name, arguments, save_pickled(with_settings(make), scratch, "The environment's factory"))


def _is_plain(arguments: Mapping[str, Any]) -> bool:
    """Whether JSON, in which the run stores them, would give them back unchanged."""
    try:
        return bool(json.loads(json.dumps(arguments, allow_nan=False)) == arguments)
    except (TypeError, ValueError):
        return False


def _is_known(env_id: str, session: Session) -> bool:
    """False for an id that only this process has registered, or has registered differently."""
    spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(env_id)
    if spec is None:
        return True
    if callable(spec.entry_point):
        # Gymnasium keeps a retired id, as a function that raises. By id, farm names the nearest one left.
        return getattr(spec.entry_point, "__module__", "") == "gymnasium.envs"
    if spec.additional_wrappers or not spec.entry_point.startswith(("gymnasium.envs.", "ale_py.")):
        return False
    try:
        info = session.planner.infos.get(EnvSpec(id=env_id))
    except BadInput:
        return False
    registered = {key: repr(value) for key, value in spec.kwargs.items()}
    return (info.time_limit, info.registered_arguments) == (spec.max_episode_steps, registered)
