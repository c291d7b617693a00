"""The kinds of file and object that hold a policy. A new one is one module here, and one line in `FORMATS`.

The collector imports these modules, so each leaves torch and the user's code to the helper process.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from farm.helper import Helper
from farm.policies.artifact import FoundPolicy, ModelFile, PolicyArtifact
from farm.registry import Registry
from farm.work import FileRef

if TYPE_CHECKING:
    from farm.rollout.settings import Settings
    from farm.rollout.spec import RolloutSpec


class Format:
    """Says whether a file, a name or a live object is its own, and reads it into a `PolicyArtifact`."""

    takes_wrappers: ClassVar[bool] = False
    """Whether, with no training run of its own, it plays inside the wrappers of the policies beside it."""
    sees_observations: ClassVar[bool] = True

    def may_hold(self, path: Path) -> bool:
        """Whether a file of this name is worth opening when a folder is searched."""
        return False

    def identify(self, path: Path) -> ModelFile | None:
        """By content. For another's file, None or `NotAModel`. For a damaged one of its own, `BadInput`."""
        return None

    def claim(self, text: str) -> FoundPolicy | None:
        """For a POLICY that is a name and not a path."""
        return None

    def capture(self, policy: Any, folder: Path, normalize: Any) -> FoundPolicy | None:
        """Saves a live object in `folder`, as it is now. `normalize` is that option of the Python call."""
        return None

    def read(self, found: FoundPolicy, helper: Helper, imports: Sequence[str]) -> PolicyArtifact:
        """What the policy alone tells. Its names, source and statistics are filled in afterwards."""
        raise NotImplementedError

    def adapt(self, spec: "RolloutSpec", settings: "Settings", helper: Helper) -> "RolloutSpec":
        """Called by the planner once the environment is known, to settle or refuse what depends on it."""
        return spec

    def files(self, policy: PolicyArtifact, helper: Helper, imports: Sequence[str]) -> dict[str, FileRef]:
        """What its runtime needs. They are made again when a run is resumed."""
        return {}


FORMATS: Registry[Format] = Registry(
    {
        "random": "farm.policies.formats.random:RandomFormat",
        "agent": "farm.policies.formats.agent:AgentFormat",
        "rollout": "farm.games.format:RolloutFormat",
        "sb3": "farm.policies.formats.sb3:Sb3Format",
        "sb3-policy": "farm.policies.formats.sb3_policy:Sb3PolicyFormat",
        "onnx": "farm.policies.formats.onnx:OnnxFormat",
        "torchscript": "farm.policies.formats.torch:TorchScriptFormat",
        "torch-export": "farm.policies.formats.torch:ExportFormat",
        "torch-module": "farm.policies.formats.torch:PickledModuleFormat",
        "cleanrl": "farm.policies.formats.cleanrl:CleanRlFormat",
        "code": "farm.policies.formats.code:CodeFormat",
        "loader": "farm.policies.formats.loader:LoaderFormat",
    }
)
