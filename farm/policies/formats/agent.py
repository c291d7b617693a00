"""A class with the NetHack Challenge's interface: `Agent(num_envs, num_actions)` and `batched_step`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from farm.errors import BadInput
from farm.helper import Helper
from farm.inputs.user_code import save_pickled
from farm.policies.artifact import FoundPolicy, PolicyArtifact
from farm.policies.formats.code import CodeFormat
from farm.policies.formats.objects import source_copies
from farm.work import FileRef

if TYPE_CHECKING:
    from farm.rollout.settings import Settings
    from farm.rollout.spec import RolloutSpec

DEFAULT_SLOTS = 4


class AgentFormat(CodeFormat):
    """Reading any code shows whether it is one of these."""

    def claim(self, text: str) -> None:
        return None

    def capture(self, policy: Any, folder: Path, normalize: Any) -> FoundPolicy | None:
        if not hasattr(policy, "batched_step"):
            return None
        if not isinstance(policy, type):
            raise BadInput(
                "Give the agent's class, not an instance: each group of episodes gets a fresh one."
            )
        pickled = save_pickled(policy, folder, "The agent")
        return FoundPolicy(policy.__name__, path=Path(pickled.path), reference=policy.__name__)

    def adapt(self, spec: "RolloutSpec", settings: "Settings", helper: Helper) -> "RolloutSpec":
        if spec.info.array:
            raise BadInput(
                "An agent with batched_step needs a Gymnasium environment, not an array or vector one."
            )
        slots = settings.num_envs or DEFAULT_SLOTS
        return replace(spec, policy=replace(spec.policy, actions=spec.info.actions, group_slots=slots))

    def files(self, policy: PolicyArtifact, helper: Helper, imports: Sequence[str]) -> dict[str, FileRef]:
        return source_copies(policy)
