"""`random`, the policy that draws each action from the action space."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from farm.errors import BadInput
from farm.helper import Helper
from farm.policies.artifact import FoundPolicy, PolicyArtifact
from farm.policies.formats import Format

if TYPE_CHECKING:
    from farm.rollout.settings import Settings
    from farm.rollout.spec import RolloutSpec

RANDOM = "random"


class RandomFormat(Format):
    takes_wrappers = True
    sees_observations = False

    def claim(self, text: str) -> FoundPolicy | None:
        return FoundPolicy(RANDOM) if text == RANDOM else None

    def read(self, found: FoundPolicy, helper: Helper, imports: Sequence[str]) -> PolicyArtifact:
        return PolicyArtifact(runtime="random")

    def adapt(self, spec: "RolloutSpec", settings: "Settings", helper: Helper) -> "RolloutSpec":
        actions = spec.info.actions
        if actions.kind in ("Dict", "Other"):
            raise BadInput(
                f"`random` draws from Box, Discrete, MultiDiscrete and MultiBinary spaces, "
                f"and {spec.env.id} has another kind of action. Write a function that draws one."
            )
        policy = replace(
            spec.policy, actions=actions, uses_masks=spec.info.has_masks and actions.kind != "Box"
        )
        return replace(spec, policy=policy, deterministic=False, frame_stack=1)
