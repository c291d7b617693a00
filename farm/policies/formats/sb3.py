"""The zip that SB3's `model.save()` writes, and a live SB3 model or policy."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec.structs import replace

from farm.cache import is_intact
from farm.errors import BadInput
from farm.helper import Helper
from farm.inputs.digests import read_file_ref
from farm.policies.artifact import KERNEL, FoundPolicy, KernelChoice, ModelFile, NotAModel, PolicyArtifact
from farm.policies.cache import POLICY_CACHE, Loaded, cache_key, runtime_files
from farm.policies.formats import Format
from farm.policies.objects import is_sb3
from farm.policies.sb3.archive import read_model_file
from farm.policies.zoo.config import is_sampled
from farm.work import FileRef

if TYPE_CHECKING:
    from farm.rollout.settings import Settings
    from farm.rollout.spec import RolloutSpec


class Sb3Format(Format):
    reader: ClassVar[str] = ""
    """For a file that is not a model's zip, the `module:function` that makes one of it."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], Loaded] = {}
        """Each model's last load, by hash. One with the user's code is not cached, but loads once a run."""

    def may_hold(self, path: Path) -> bool:
        """SB3 adds no .zip to a name such as `lr0.01`."""
        return path.suffix.lower() == ".zip" or (path.suffix[1:2].isdigit() and path.is_file())

    def identify(self, path: Path) -> ModelFile | None:
        try:
            return read_model_file(path)
        except BadInput as error:
            if path.suffix.lower() == ".zip":
                raise
            raise NotAModel(str(error)) from error

    def capture(self, policy: Any, folder: Path, normalize: Any) -> FoundPolicy | None:
        if not is_sb3(policy):
            return None
        # By name, since only a caller that holds a live model has torch loaded.
        snapshots = importlib.import_module("farm.policies.sb3.snapshots")
        found: FoundPolicy = snapshots.snapshot_model(policy, folder, type(policy).__name__, normalize)
        return found

    def read(self, found: FoundPolicy, helper: Helper, imports: Sequence[str]) -> PolicyArtifact:
        assert found.path
        source = read_file_ref(found.path)
        policy = replace(
            self._load(source, found.kernel, helper, imports)[0], source=source, kernel=found.kernel
        )
        if policy.training_steps is None:
            policy = replace(policy, training_steps=found.training_steps)
        if policy.modules:
            return replace(policy, code=helper.call("farm.inputs.user_code:import_own_code", policy.modules))
        return policy

    def adapt(self, spec: "RolloutSpec", settings: "Settings", helper: Helper) -> "RolloutSpec":
        """A zip outside a Zoo folder samples on the environments where one inside would."""
        if settings.deterministic is None and is_sampled(spec.env.id, spec.env.wrappers):
            return replace(spec, deterministic=False)
        return spec

    def files(self, policy: PolicyArtifact, helper: Helper, imports: Sequence[str]) -> dict[str, FileRef]:
        assert policy.source
        loaded = self._latest.get((policy.source.sha256, policy.runtime))
        if not (loaded and is_intact(loaded[1])):
            loaded = self._load(policy.source, policy.kernel_on_resume, helper, imports)
        policy.require_runtime(loaded[0].runtime)
        return runtime_files(loaded)

    def _load(self, source: FileRef, kernel: KernelChoice, helper: Helper, imports: Sequence[str]) -> Loaded:
        loaded: Loaded | None = POLICY_CACHE.get(cache_key(source, kernel), Loaded)
        if not (loaded and is_intact(loaded[1])):
            loaded = helper.call(
                "farm.policies.sb3.reader:prepare_file", source, kernel, self.reader, [*imports]
            )
        assert loaded
        for runtime in (KERNEL, "torch"):
            self._latest.pop((source.sha256, runtime), None)
        self._latest[source.sha256, loaded[0].runtime] = loaded
        return loaded
