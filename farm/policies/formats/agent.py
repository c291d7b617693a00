"""A class with the NetHack Challenge's interface: `Agent(num_envs, num_actions)` and `batched_step`."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from farm.errors import BadInput
from farm.helper import Helper
from farm.inputs.references import is_reference
from farm.inputs.user_code import imported_modules, own_code, save_pickled
from farm.policies.artifact import FoundPolicy, PolicyArtifact
from farm.policies.formats import Format
from farm.policies.runtimes.agent import load_agent
from farm.work import FileRef

if TYPE_CHECKING:
    from farm.rollout.settings import Settings
    from farm.rollout.spec import RolloutSpec

DEFAULT_SLOTS = 4


class AgentFormat(Format):
    def claim(self, text: str) -> FoundPolicy | None:
        if is_reference(text) and not Path(text).exists():
            return FoundPolicy(text, reference=text)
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

    def read(self, found: FoundPolicy, helper: Helper, imports: Sequence[str]) -> PolicyArtifact:
        code = helper.call(f"{__name__}:inspect_agent", found.reference, found.path)
        return PolicyArtifact(runtime="agent", code=code)

    def adapt(self, spec: "RolloutSpec", settings: "Settings", helper: Helper) -> "RolloutSpec":
        if spec.info.array:
            raise BadInput("An agent with batched_step needs a Gymnasium environment, not an array one.")
        slots = settings.num_envs or DEFAULT_SLOTS
        return replace(spec, policy=replace(spec.policy, actions=spec.info.actions, group_slots=slots))

    def files(self, policy: PolicyArtifact, helper: Helper, imports: Sequence[str]) -> dict[str, FileRef]:
        return {"agent": policy.source} if policy.source else {}


def inspect_agent(reference: str, pickled: Path | None) -> dict[str, FileRef]:
    """Checks the class in the helper process, and returns the user's code that it imports."""
    agent_class = load_agent(reference, pickled)
    if not callable(agent_class) or (
        inspect.isclass(agent_class) and not hasattr(agent_class, "batched_step")
    ):
        raise BadInput(
            f"{reference} is not an agent. It must be a class that takes (num_envs, num_actions) and has "
            "batched_step(observations, rewards, dones, infos)."
        )
    return own_code(imported_modules())
