"""What SB3's `policy.save()` writes, and `torch.save(policy)`, as the imitation library does."""

from pathlib import Path
from typing import Any

from farm.policies.artifact import ModelFile
from farm.policies.formats.objects import numbered_file
from farm.policies.formats.sb3 import Sb3Format
from farm.policies.torch_files import Stub, read_torch_file, shapes_of


class Sb3PolicyFormat(Sb3Format):
    """It has the policy's spaces, but no algorithm and nothing of training."""

    reader = "farm.policies.sb3.saved_policies:read_policy"

    def may_hold(self, path: Path) -> bool:
        return path.suffix.lower() in ("", ".zip", ".pt", ".pth", ".pkl", ".th") and path.is_file()

    def identify(self, path: Path) -> ModelFile | None:
        file = read_torch_file(path)
        if file is None or not _is_policy(file.content):
            return None
        return numbered_file(path)

    def capture(self, policy: Any, folder: Path, normalize: Any) -> None:
        return None


def _is_policy(outline: Any) -> bool:
    if isinstance(outline, Stub):
        attributes = outline.state
        return (
            isinstance(attributes, dict) and {"action_space", "features_extractor_class"} <= attributes.keys()
        )
    if not isinstance(outline, dict) or not shapes_of(outline.get("state_dict")):
        return False
    return isinstance(outline.get("data"), dict) and "observation_space" in outline["data"]
