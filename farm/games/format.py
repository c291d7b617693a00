"""The `<type>_policy_<tag>.pt` of a rollout folder, as a policy that any job can play."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from farm.cache import source_digest
from farm.envs.spec import MASK
from farm.errors import BadInput
from farm.helper import Helper
from farm.policies.artifact import KERNEL, FoundPolicy, ModelFile, PolicyArtifact
from farm.policies.cache import POLICY_CACHE
from farm.policies.formats import Format
from farm.work import FileRef

if TYPE_CHECKING:
    from farm.rollout.settings import Settings
    from farm.rollout.spec import RolloutSpec

_NAME = re.compile(r".+_policy_(?P<tag>.+)\.pt")
_LAYERS = (b"fc1.weight", b"fc2.weight", b"fc4.weight")


class RolloutFormat(Format):
    """Many networks name their layers `fc1` and so on, so a file must also have a rollout folder's name."""

    def may_hold(self, path: Path) -> bool:
        return _NAME.fullmatch(path.name) is not None

    def identify(self, path: Path) -> ModelFile | None:
        if not (self.may_hold(path) and zipfile.is_zipfile(path)):
            return None
        with zipfile.ZipFile(path) as archive:
            pickled = b"".join(
                archive.read(name) for name in archive.namelist() if name.endswith("/data.pkl")
            )
        if not all(layer in pickled for layer in _LAYERS):
            return None
        updates = _updates(path)
        return ModelFile(path, path.stem, 2**62 if updates is None else updates)

    def read(self, found: FoundPolicy, helper: Helper, imports: Sequence[str]) -> PolicyArtifact:
        assert found.path
        return PolicyArtifact(runtime=KERNEL, training_steps=_updates(found.path))

    def adapt(self, spec: "RolloutSpec", settings: "Settings", helper: Helper) -> "RolloutSpec":
        """Its file does not say what its inputs and outputs stand for. It samples, as it did in training."""
        observations, actions = spec.info.observations.stacked(spec.frame_stack), spec.info.actions
        is_flat = all(part.dtype for part in observations.parts.values() or [observations])
        if not is_flat or not actions.dtype:
            raise BadInput(f"{spec.name} can play nested spaces only in farm best-response.")
        parts = {key: part for key, part in observations.parts.items() if key != MASK}
        policy = replace(
            spec.policy,
            observations=replace(observations, parts=parts),
            actions=actions,
            uses_masks=spec.info.has_masks and actions.kind != "Box",
        )
        self.files(policy, helper, ())
        return replace(spec, policy=policy, deterministic=bool(settings.deterministic))

    def files(self, policy: PolicyArtifact, helper: Helper, imports: Sequence[str]) -> dict[str, FileRef]:
        assert policy.source
        spaces = policy.observations, policy.actions
        key = ["rollout", policy.source.sha256, repr(spaces), source_digest()]
        network = POLICY_CACHE.get(key, bytes)
        if network is None:
            network = helper.call("farm.games.policy:read_network", policy.source, *spaces)
            POLICY_CACHE.put(key, network)
        return {"network": POLICY_CACHE.keep(network, ".network")}


def _updates(path: Path) -> int | None:
    name = _NAME.fullmatch(path.name)
    return int(name["tag"]) if name and name["tag"].isdecimal() else None
