"""The zip that SB3's `model.save()` writes, and a live SB3 model or policy."""

import functools
import hashlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from farm.cache import is_intact, source_digest
from farm.errors import BadInput
from farm.helper import Helper
from farm.inputs.digests import read_file_ref
from farm.policies.artifact import FoundPolicy, ModelFile, PolicyArtifact
from farm.policies.formats import POLICY_CACHE, Format, NotAModel
from farm.policies.sb3.archive import read_model_file
from farm.work import FileRef

_VERSION_FILES = {"stable_baselines3": "version.txt", "sb3_contrib": "version.txt", "torch": "version.py"}

Loaded = tuple[PolicyArtifact, FileRef]
"""What a model tells, and its network or else the model without its optimisers. That file is a copy, since
training may overwrite the source."""


class Sb3Format(Format):
    def __init__(self) -> None:
        self._latest: dict[str, Loaded] = {}
        """Each model's last load, by hash. One with the user's code is not cached, but loads once a run."""

    def may_hold(self, path: Path) -> bool:
        """SB3 adds no .zip to a name such as `lr0.01`."""
        return path.suffix.lower() == ".zip" or (path.suffix[1:2].isdigit() and path.is_file())

    def identify(self, path: Path) -> ModelFile:
        try:
            return read_model_file(path)
        except BadInput as error:
            if path.suffix.lower() == ".zip":
                raise
            raise NotAModel(str(error)) from error

    def capture(self, policy: Any, folder: Path, normalize: Any) -> FoundPolicy:
        # By name, since only a caller that holds a live model has torch loaded.
        snapshots = importlib.import_module("farm.policies.sb3.snapshots")
        return snapshots.snapshot_model(policy, folder, type(policy).__name__, normalize)

    def read(self, found: FoundPolicy, helper: Helper, imports: Sequence[str]) -> PolicyArtifact:
        assert found.path
        source = read_file_ref(found.path)
        policy = replace(self._load(source, helper, imports)[0], source=source)
        if policy.modules:
            return replace(policy, code=helper.call("farm.inputs.user_code:import_own_code", policy.modules))
        return policy

    def files(self, policy: PolicyArtifact, helper: Helper, imports: Sequence[str]) -> dict[str, FileRef]:
        assert policy.source
        loaded = self._latest.get(policy.source.sha256)
        if not (loaded and is_intact(loaded[1])):
            loaded = self._load(policy.source, helper, imports)
        now, file = loaded
        if now.runtime != policy.runtime:
            raise BadInput(
                f"{policy.name} took the {policy.runtime} path when the run began and takes the "
                f"{now.runtime} path now, so its code or a library has changed. Go back to that version, or "
                "start a new run."
            )
        return {"network" if policy.runtime == "lowered" else "model": file}

    def _load(self, source: FileRef, helper: Helper, imports: Sequence[str]) -> Loaded:
        loaded = POLICY_CACHE.get(cache_key(source), Loaded)
        if not (loaded and is_intact(loaded[1])):
            loaded = helper.call("farm.policies.sb3.reader:prepare_file", source, [*imports])
            self._latest[source.sha256] = loaded
        return loaded


def cache_key(source: FileRef) -> list[str]:
    return [source.sha256, source_digest(), _library_versions()]


@functools.cache
def _library_versions() -> str:
    """Reading their files is far quicker than importing them."""
    digest = hashlib.sha256()
    for package, name in _VERSION_FILES.items():
        found = importlib.util.find_spec(package)
        if found and found.origin and (file := Path(found.origin).with_name(name)).is_file():
            digest.update(file.read_bytes())
    return digest.hexdigest()
