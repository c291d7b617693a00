"""What is known of a policy and its training run. Run folders store these, so fields only get added."""

from typing import Any, Literal

import msgspec

from farm.inputs.wrappers import WrapperSpec
from farm.spaces import Space
from farm.work import FileRef


class TrainingConfig(msgspec.Struct, frozen=True, kw_only=True):
    """What the training run says of its environment."""

    env_id: str | None = None
    env_args: dict[str, Any] = {}
    imports: list[str] = []
    """Modules that register the environment."""
    wrappers: list[WrapperSpec] = []
    """Gymnasium wrappers, innermost first. They go outside the point where the score is taken."""
    vec_wrappers: list[WrapperSpec] = []
    """SB3 VecEnv wrappers, which follow those and precede normalisation."""
    frame_stack: int = 1
    """How many observations are stacked, after normalisation."""
    deterministic: bool = True


class PolicyArtifact(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    """Unique within a run, and the same from any working folder."""
    kind: Literal["lowered", "torch", "random", "agent"]
    algorithm: str = ""
    source: FileRef | None = None
    statistics: FileRef | None = None
    """The VecNormalize file, if it normalises observations."""
    observations: Space | None = None
    actions: Space | None = None
    """As the policy sees them: after wrappers and stacking, and images with their channels first."""
    uses_masks: bool = False
    recurrent: bool = False
    approximate: bool = False
    """The statistics were saved at another point of training than the weights."""
    training_steps: int | None = None
    training_seed: int | None = None
    why_not_lowered: str = ""
    warnings: list[str] = []
    modules: list[str] = []
    """Top-level modules, other than farm's own dependencies, that a worker imports to load the policy."""
