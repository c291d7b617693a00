"""VecNormalize files: which one goes with a model, and what it holds. None of a file's code is run."""

import contextlib
import io
import os
import pickle
import re
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from farm.errors import BadInput
from farm.files import expand_home
from farm.inputs.digests import read_file_ref, read_unchanged
from farm.inputs.experiments import run_folder
from farm.kernels.network import ObservationNormalizer
from farm.policies.artifact import FoundPolicy, ModelFile, PolicyArtifact, StatisticsChoice
from farm.policies.zoo.config import ZooRun
from farm.spaces import Space
from farm.work import FileRef

MOST_BYTES = 2**29
_USUAL_NAMES = ("vecnormalize.pkl", "vec_normalize.pkl")
_STATISTICS_FOLDER = re.compile(r"norm|^stat(istic)?s$", re.IGNORECASE)
_STOCK_CLASS = "stable_baselines3.common.vec_env.vec_normalize.VecNormalize"
_ARRAY_PARTS = ("ndarray", "dtype", "_reconstruct", "_frombuffer", "scalar")


@dataclass(frozen=True)
class Statistics:
    scalings: dict[str, ObservationNormalizer]
    """Empty if only rewards were normalised."""
    observations_seen: float
    num_envs: int
    warnings: list[str]

    def saved_at(self, steps: int | None) -> bool:
        """Each step adds one observation to the count, and so does each environment's first reset."""
        return steps is not None and 0 <= self.observations_seen - steps <= 2 * self.num_envs + 1


class _Fields:
    """Takes the place of any pickled object, and keeps only its attributes."""

    origin = ""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


class _FieldsUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _ARRAY_PARTS:
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return type("Fields", (_Fields,), {"origin": f"{module}.{name}"})


def read_statistics(content: bytes, shown: Path) -> Statistics:
    try:
        saved = _FieldsUnpickler(io.BytesIO(content)).load()
        moments = saved.obs_rms if saved.norm_obs else {}
        if not isinstance(moments, dict):
            moments = {"": moments}
        elif (keys := getattr(saved, "norm_obs_keys", None)) is not None and moments:
            moments = {key: moments[key] for key in keys}
        scalings = {key: _scaling(each, saved) for key, each in moments.items()}
        seen = max((float(each.count) for each in moments.values()), default=0.0)
        statistics = Statistics(scalings, seen, int(saved.num_envs), _subclass_warning(saved.origin, shown))
    except Exception as error:
        raise BadInput(
            f"{shown} does not hold VecNormalize statistics ({type(error).__name__}: {error}). "
            "Give the file that VecNormalize.save() wrote."
        ) from error
    if not all(np.isfinite(each.mean).all() and (each.deviation > 0).all() for each in scalings.values()):
        raise BadInput(f"The statistics in {shown} are not finite. Use those of an earlier checkpoint.")
    return statistics


def _scaling(moments: Any, saved: Any) -> ObservationNormalizer:
    mean, variance = (np.asarray(each, np.float64) for each in (moments.mean, moments.var))
    with np.errstate(invalid="ignore"):
        return ObservationNormalizer(
            mean, np.sqrt(variance + saved.epsilon).reshape(mean.shape), float(saved.clip_obs)
        )


def _subclass_warning(origin: str, shown: Path) -> list[str]:
    if origin == _STOCK_CLASS:
        return []
    return [f"{shown.name} was saved by {origin}. It is applied as VecNormalize would apply it."]


def check_fit(
    statistics: Statistics, observations: Space, frame_stack: int, shown: Path, policy: str
) -> None:
    parts = observations.parts if observations.kind == "Dict" else {"": observations}
    for key, scaling in statistics.scalings.items():
        part = parts.get(key)
        # They may have been taken before frames were stacked, or after.
        shapes = _stacked_shapes(scaling.mean.shape, frame_stack) + _stacked_shapes(scaling.mean.shape, 1)
        if part and part.kind == "Box" and part.shape in shapes:
            continue
        held = ", ".join(f"{name} {each.mean.shape}".strip() for name, each in statistics.scalings.items())
        remedy = "Give the statistics that were saved with this model."
        if part and scaling.mean.size and np.prod(part.shape) % scaling.mean.size == 0:
            remedy += " If it was trained on stacked frames, say how many with --frame-stack."
        stacked = f" in stacks of {frame_stack}" if frame_stack > 1 else ""
        raise BadInput(
            f"{shown} holds statistics for observations of shape {held}{stacked}, "
            f"but {policy} sees {observations}. {remedy}"
        )


def _stacked_shapes(shape: tuple[int, ...], frames: int) -> list[tuple[int, ...]]:
    """What a policy may see of such observations. An image's channels may be first, last or moved."""
    if not shape:
        return [shape]
    last = (*shape[:-1], shape[-1] * frames)
    if len(shape) != 3:
        return [last]
    return [last, (last[-1], *last[:-1]), (shape[0] * frames, *shape[1:])]


def choose_statistics(
    model: ModelFile, run: ZooRun | None, normalize: str | None, several: bool = False
) -> StatisticsChoice:
    """`normalize` is the flag: a file, "none", or None to look for one. It may serve `several` models."""
    configured = run.normalizes_observations if run else None
    needed = model.trained_behind_normalization if configured is None else configured
    own = _own_statistics(model)
    if normalize is not None:
        return _as_asked(model, normalize, needed, own, several)
    if configured is False:
        return StatisticsChoice()
    if os.path.isfile(own):  # noqa: PTH113  (Path.is_file raises for a name that is too long.)
        return StatisticsChoice(own)
    folders = [run.settings, model.path.parent] if run else [model.path.parent]
    if not needed:
        return StatisticsChoice(warnings=_unused(model, folders))
    for shared in (folder / name for folder in folders for name in _USUAL_NAMES):
        if shared.is_file():
            return StatisticsChoice(shared, borrowed=not (run and model.is_final))
    hint = f"there is no {own if model.checkpoint else folders[0] / _USUAL_NAMES[0]}"
    if nearby := _any_statistics(folders):
        hint += f"; {os.path.relpath(nearby, model.path.parent)} is nearby"
    raise missing_statistics(str(model.path), hint)


def missing_statistics(model: str, hint: str) -> BadInput:
    return BadInput(
        f"{model} was trained behind VecNormalize, and its score is wrong without the statistics ({hint}). "
        "Give the file that VecNormalize.save() wrote with --normalize FILE, "
        "or pass --normalize none if only rewards were normalised."
    )


def _own_statistics(model: ModelFile) -> Path:
    """The name that ties a file to this model alone: CheckpointCallback's, or that of farm's callback."""
    if parts := model.checkpoint:
        return model.path.with_name(f"{parts['prefix']}_vecnormalize_{parts['steps']}_steps.pkl")
    return model.path.with_name(f"{model.stem}_vecnormalize.pkl")


def given_statistics(normalize: str) -> Path | None:
    if normalize.lower() == "none":
        return None
    path = expand_home(normalize)
    if not path.is_file():
        raise BadInput(f"--normalize: there is no file {path}. Give the one that VecNormalize.save() wrote.")
    return path.absolute()


def _as_asked(model: ModelFile, normalize: str, needed: bool, own: Path, several: bool) -> StatisticsChoice:
    path = given_statistics(normalize)
    if path is None:
        waived = "It was trained behind VecNormalize, and runs without the statistics as asked."
        return StatisticsChoice(warnings=(waived,) if needed else ())
    warning = f"It shows no sign of training behind VecNormalize, but {path.name} is applied as asked."
    unexpected = not needed and not model.hides_normalization and model.steps > 0
    borrowed = (several or not model.is_final) and path.name != own.name
    return StatisticsChoice(path, borrowed, (warning,) if unexpected else (), is_given=path.name != own.name)


def _unused(model: ModelFile, folders: list[Path]) -> tuple[str, ...]:
    """A trained on-policy model would show if it needed them."""
    if (not model.hides_normalization and model.steps > 0) or not (nearby := _any_statistics(folders)):
        return ()
    return (
        f"{nearby} is in its run's folders and is not used. If the model was trained with those "
        "statistics, this score is wrong: give them with --normalize FILE. Pass --normalize none if it was "
        "not.",
    )


def _any_statistics(folders: list[Path]) -> Path | None:
    """In these folders, or else in the other folders of their training run."""
    runs = [run_folder(folder) for folder in folders]
    parts = [inner for run in runs for inner in _parts_of(run)]
    for folder in dict.fromkeys((*folders, *runs, *parts)):
        files = [file for suffix in ("pkl", "pickle") for file in folder.glob(f"*.{suffix}")]
        files += folder.glob("*[Nn]orm*")
        files.sort(key=lambda file: (file.name not in _USUAL_NAMES, file.name))
        if found := next(filter(_is_statistics, files), None):
            return found
    return None


def _parts_of(run: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        inner = sorted(each for each in run.iterdir() if each.is_dir())
        return [each for each in inner if run_folder(each) == run or _STATISTICS_FOLDER.search(each.name)]
    return []


def _is_statistics(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(256)
        return start.startswith(pickle.PROTO) and b"VecNormalize" in start
    return False


def with_statistics(policy: PolicyArtifact, found: FoundPolicy, frames: int) -> PolicyArtifact:
    """The policy, behind the statistics that were chosen for it."""
    if not (path := found.statistics.path):
        return policy
    file = read_file_ref(path)
    statistics = load_statistics(file)
    if not statistics.scalings:
        return policy
    if policy.observations:
        check_fit(statistics, policy.observations, frames, path, policy.name)
    approximate = _is_from_another_moment(statistics, found.statistics, policy.training_steps)
    warnings = [*policy.warnings, *statistics.warnings]
    if approximate:
        warnings.append(
            f"Its score is approximate: {path.name} was saved at another point of training. "
            "CheckpointCallback(save_vecnormalize=True) keeps statistics for each checkpoint."
        )
    return msgspec.structs.replace(policy, statistics=file, approximate=approximate, warnings=warnings)


def _is_from_another_moment(statistics: Statistics, choice: StatisticsChoice, steps: int | None) -> bool:
    if steps is None or statistics.saved_at(steps):
        return False
    # A final model's own may be a little ahead, since each call of learn() counts its resets too.
    is_far = steps > 0 and abs(statistics.observations_seen - steps) > steps / 100
    return choice.borrowed or (choice.is_given and is_far)


def load_statistics(file: FileRef) -> Statistics:
    if file.size > MOST_BYTES:
        raise BadInput(f"{file.path} is over the limit of {MOST_BYTES >> 20} MB. Is it the right file?")
    return read_statistics(read_unchanged(file), Path(file.path))
