"""Copies of a live model that training can no longer change."""

import contextlib
import hashlib
import io
import json
import os
import pickle
import platform
import types
import zipfile
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from msgspec.structs import replace
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, unwrap_vec_wrapper

from farm.errors import BadInput
from farm.files import write_whole
from farm.policies.artifact import FoundPolicy, PolicyArtifact, TrainingConfig
from farm.policies.cache import POLICY_CACHE, cache_key, runtime_files
from farm.policies.sb3 import archive
from farm.policies.sb3.loading import SYSTEM, is_stock, load_model
from farm.policies.sb3.reader import prepare_model
from farm.policies.vec_normalize import StatisticsChoice, given_statistics, missing_statistics
from farm.work import FileRef


class _PolicyPickler(cloudpickle.Pickler):
    """Leaves out optimisers and the last batch's distributions."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, torch.optim.Optimizer | torch.distributions.Distribution):
            return tuple, ()
        return super().reducer_override(obj)


def snapshot_model(model: Any, folder: Path, name: str, vec_normalize: Any = None) -> FoundPolicy:
    """Saves a live model or policy in `folder`, as it is now, and leaves it undisturbed.

    The whole policy is pickled, not just its weights, since it may have been altered by hand.
    `vec_normalize` is a VecNormalize, a file that one saved, "none", or None for the model's own.
    """
    policy = _policy_of(model)
    statistics = _save_statistics(model, folder, vec_normalize)
    content = pack_model(model, policy)
    path = _save(content, folder, ".snapshot")
    with torch.random.fork_rng(devices=[]):
        prepared = prepare_model(load_model(content, Path(name)), content, Path(name), "all")
    POLICY_CACHE.put(cache_key(FileRef.of(path), "all"), prepared)
    training = TrainingConfig(frame_stack=_frame_stack(model))
    return FoundPolicy(name, "sb3", path, statistics=StatisticsChoice(statistics), training=training)


def fit_live(model: Any, asked: PolicyArtifact) -> tuple[PolicyArtifact, dict[str, FileRef]]:
    """For a model or policy that the user's code gave in the helper, by `module:name` or from a loader."""
    is_normalised = isinstance(model, BaseAlgorithm) and model._last_original_obs is not None
    warnings = list(asked.warnings)
    if is_normalised and not archive.is_off_policy(vars(model)) and not asked.statistics:
        warnings.append(
            "It was trained behind VecNormalize, and its score is wrong without the statistics, unless only "
            "rewards were normalised. Give them with --normalize FILE."
        )
    content, shown = pack_model(model, _policy_of(model)), Path(asked.name)
    loaded = prepare_model(load_model(content, shown), content, shown, asked.kernel)
    own = ("runtime", "algorithm", "observations", "actions", "uses_masks", "recurrent", "why_not_kernel")
    policy = replace(asked, output="", warnings=warnings, **{name: getattr(loaded[0], name) for name in own})
    return policy, runtime_files(loaded)


def _policy_of(model: Any) -> BasePolicy:
    policy = model.policy if isinstance(model, BaseAlgorithm) else model
    policy = getattr(policy, "_orig_mod", policy)  # torch.compile
    if not isinstance(policy, BasePolicy):
        raise BadInput(
            f"A {type(policy).__name__} is not a Stable-Baselines3 model or policy. "
            "Give one of those, a path, or a class with batched_step."
        )
    if isinstance(model, BaseAlgorithm) and not is_stock(model.predict):
        raise BadInput(
            f"This {type(model).__name__} has its own predict, which workers cannot call. Move it into the "
            "policy class, or give model.policy to evaluate without it."
        )
    return policy


def pack_model(model: Any, policy: BasePolicy) -> bytes:
    pickled, packed = io.BytesIO(), io.BytesIO()
    pickler: Any = types.SimpleNamespace(__name__="pickle", Pickler=_PolicyPickler)
    try:
        torch.save(policy, pickled, pickle_module=pickler, pickle_protocol=4)
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise BadInput(f"The policy cannot be copied ({error}). Save the model and give its path.") from error
    with zipfile.ZipFile(packed, "w") as file:
        file.writestr(zipfile.ZipInfo(archive.DATA), json.dumps(_settings(model)))
        file.writestr(zipfile.ZipInfo(archive.LIVE_POLICY), pickled.getvalue())
        file.writestr(zipfile.ZipInfo(SYSTEM), f"Python: {platform.python_version()}")
    return packed.getvalue()


def _settings(model: Any) -> dict[str, Any]:
    if not isinstance(model, BaseAlgorithm):
        return {}
    settings = {key: value for key, value in vars(model).items() if type(value) in (int, float, bool)}
    settings.pop("start_time", None)
    with contextlib.suppress(AttributeError):
        settings["exploration_rate"] = float(model.exploration_rate)  # type: ignore[attr-defined]
    return {**settings, "replay_buffer_class": str(getattr(model, "replay_buffer_class", None))}


def _save_statistics(model: Any, folder: Path, given: Any) -> Path | None:
    if isinstance(given, str | os.PathLike):
        return given_statistics(os.fspath(given))
    if given is None and isinstance(model, BaseAlgorithm):
        given = model.get_vec_normalize_env()
        if given is None and model._last_original_obs is not None and not archive.is_off_policy(vars(model)):
            raise missing_statistics("The model", "it has no VecNormalize environment now")
    if given is None:
        return None
    if not isinstance(given, VecNormalize):
        raise BadInput(f"normalize must be a VecNormalize, its file or 'none', not a {type(given).__name__}.")
    return _save(pickle.dumps(given), folder, ".pkl")


def _frame_stack(model: Any) -> int:
    env = model.get_env() if isinstance(model, BaseAlgorithm) else None
    stack = env and unwrap_vec_wrapper(env, VecFrameStack)
    return int(stack.stacked_obs.n_stack) if isinstance(stack, VecFrameStack) else 1


def _save(content: bytes, folder: Path, suffix: str) -> Path:
    """Named by content, so that several snapshots can share a folder."""
    path = folder.absolute() / f"{hashlib.sha256(content).hexdigest()[:16]}{suffix}"
    write_whole(path, content)
    return path
