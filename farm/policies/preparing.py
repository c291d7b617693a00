"""From a model on disk to its description and the files that workers need. Imports no torch."""

import hashlib
import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from farm.errors import BadInput
from farm.helper import Helper
from farm.kernels.network import encode_scalings
from farm.policies import cache
from farm.policies.artifact import PolicyArtifact
from farm.policies.checkpoints import FoundPolicy
from farm.policies.vec_normalize import MOST_BYTES, Statistics, check_fit, read_statistics
from farm.work import FileRef

_RESTORE = "Put the original back, or start a new run."
_latest: dict[str, cache.Prepared] = {}
"""Each model's last load, by hash. One that runs the user's code is not cached, but loads once a run."""


def prepare_policy(found: FoundPolicy, helper: Helper, imports: Sequence[str] = ()) -> PolicyArtifact:
    source = _reference(found.path)
    saved = _prepared(source, helper, imports).spec
    spec = replace(
        saved,
        name=found.name,
        source=source,
        training_seed=saved.training_seed if found.training_seed is None else found.training_seed,
        warnings=[*found.warnings, *found.statistics.warnings, *saved.warnings],
    )
    return _with_statistics(spec, found, found.statistics.path) if found.statistics.path else spec


def policy_files(spec: PolicyArtifact, helper: Helper, imports: Sequence[str] = ()) -> dict[str, FileRef]:
    """The files for `build_actor`: "network" or "model", and "scalings" if observations are normalised."""
    if spec.source is None:
        return {}
    _require_unchanged(spec.source)
    prepared = _latest.get(spec.source.sha256)
    if not (prepared and cache.is_intact(prepared.file)):
        prepared = _prepared(spec.source, helper, imports)
    if prepared.spec.kind != spec.kind:
        raise BadInput(
            f"{spec.name} took the {spec.kind} path when the run began and takes the {prepared.spec.kind} "
            "path now, so its code or a library has changed. Go back to that version, or start a new run."
        )
    files = {"network" if spec.kind == "lowered" else "model": prepared.file}
    if spec.statistics:
        file, statistics = _read_statistics(Path(spec.statistics.path), missing=_RESTORE)
        _require_same(spec.statistics, file)
        files["scalings"] = cache.keep_file(encode_scalings(statistics.scalings), ".scalings")
    return files


def snapshot_model(model: Any, folder: Path, name: str, vec_normalize: Any = None) -> FoundPolicy:
    """Saves a live SB3 model or policy in `folder`, as it is now, and leaves it undisturbed.

    `vec_normalize` is a VecNormalize, a file that one saved, "none", or None for the model's own.
    """
    # By name, since only a caller that holds a live model has torch loaded.
    snapshots = importlib.import_module("farm.policies.sb3.snapshots")
    found: FoundPolicy = snapshots.take_snapshot(model, folder, name, vec_normalize)
    return found


def _prepared(source: FileRef, helper: Helper, imports: Sequence[str]) -> cache.Prepared:
    if recalled := cache.recall(source):
        return recalled
    _latest[source.sha256] = helper.call("farm.policies.sb3.reader:prepare_file", source, [*imports])
    return _latest[source.sha256]


def _with_statistics(spec: PolicyArtifact, found: FoundPolicy, path: Path) -> PolicyArtifact:
    file, statistics = _read_statistics(path)
    if not statistics.scalings:
        return spec
    assert spec.observations
    check_fit(statistics, spec.observations, found.training.frame_stack, path, spec.name)
    approximate = found.statistics.borrowed and not statistics.saved_at(spec.training_steps)
    warnings = [*spec.warnings, *statistics.warnings]
    if approximate:
        warnings.append(
            f"Its score is approximate: {path.name} was saved at another point of training. "
            "CheckpointCallback(save_vecnormalize=True) keeps statistics for each checkpoint."
        )
    return replace(spec, statistics=file, approximate=approximate, warnings=warnings)


def _read_statistics(path: Path, missing: str = "Check the path.") -> tuple[FileRef, Statistics]:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise BadInput(f"{path} is over the limit of {MOST_BYTES >> 20} MB. Is it the right file?")
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. {missing}") from error
    file = FileRef(str(path.absolute()), hashlib.sha256(content).hexdigest(), len(content))
    return file, read_statistics(content, path)


def _reference(path: Path, missing: str = "Check the path.") -> FileRef:
    try:
        return FileRef.of(path)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. {missing}") from error


def _require_unchanged(recorded: FileRef) -> None:
    _require_same(recorded, _reference(Path(recorded.path), missing=_RESTORE))


def _require_same(recorded: FileRef, now: FileRef) -> None:
    if now.sha256 != recorded.sha256:
        raise BadInput(f"{recorded.path} has changed since the run began. {_RESTORE}")
