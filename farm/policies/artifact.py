"""A policy as plain data: where it was found, and what reading it showed."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from farm.errors import BadInput
from farm.inputs.wrappers import WrapperSpec
from farm.spaces import Space
from farm.work import FileRef

_CHECKPOINT = re.compile(r"(?P<prefix>.*)_(?P<steps>\d+)_steps")

KERNEL = "lowered"
"""The runtime of farm's own kernel, by the name that stored runs and `--json` give it."""

KernelChoice = Literal["auto", "all", "dense", "small", "none"]
"""Which networks run on farm's kernel: all that can, plain dense ones, small dense ones, or none."""


class NotAModel(BadInput):
    """A file is not of the format that was asked. The message is shown if no other format takes it."""


def remedy_for_pointer(path: Path) -> str:
    """What to do if the file is a Git LFS pointer, and otherwise nothing."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        if file.read(64).startswith(b"version https://git-lfs"):
            return "It is a Git LFS pointer: run `git lfs pull`."
    return ""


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


@dataclass(frozen=True)
class ModelFile:
    """What a format tells of a file without loading it, by which those of a folder are chosen and ordered."""

    path: Path
    stem: str
    """Its name without the format's suffix."""
    steps: int = 0
    hides_normalization: bool = False
    """Nothing in the file would show that it was trained behind VecNormalize."""
    trained_behind_normalization: bool = False
    """Known only for an on-policy model. Normalising rewards alone sets it too."""
    is_numbered: bool = False
    """It is one of a series of checkpoints, though CheckpointCallback did not name it."""

    @property
    def checkpoint(self) -> re.Match[str] | None:
        """The parts of the name that CheckpointCallback gave it."""
        return _CHECKPOINT.fullmatch(self.stem)

    @property
    def is_best(self) -> bool:
        return self.stem == "best_model"

    @property
    def is_final(self) -> bool:
        return not (self.checkpoint or self.is_numbered or self.is_best)


@dataclass(frozen=True)
class StatisticsChoice:
    """The VecNormalize file that goes with a policy, if any does."""

    path: Path | None = None
    borrowed: bool = False
    """The names do not show that the file was saved together with the model."""
    warnings: tuple[str, ...] = ()
    is_given: bool = False
    """Only `--normalize` ties it to the model."""


@dataclass(frozen=True)
class FoundPolicy:
    """A policy that its format has not read yet."""

    name: str
    format: str = ""
    """Its name in `FORMATS`, which fills it in."""
    path: Path | None = None
    reference: str = ""
    """`module:name`, for a policy that is code."""
    loader: str = ""
    """The user's `module:function` that makes the policy from its file."""
    kernel: KernelChoice = "all"
    statistics: StatisticsChoice = StatisticsChoice()
    training: TrainingConfig | None = None
    """None for a policy that had no training run, and so plays the environment of those beside it."""
    training_seed: int | None = None
    training_steps: int | None = None
    """As far as the file's name or description tells."""
    warnings: tuple[str, ...] = ()


class PolicyArtifact(msgspec.Struct, frozen=True, kw_only=True):
    """All that a worker needs to play a policy, but for the files that its format makes."""

    name: str = ""
    """Unique within a run, and the same from any working folder."""
    format: str = ""
    runtime: str
    """Their names in `FORMATS` and `RUNTIMES`."""
    algorithm: str = ""
    source: FileRef | None = None
    attachments: dict[str, FileRef] = {}
    """Files that belong to the source, such as external weights, by their path from its folder."""
    reference: str = ""
    loader: str = ""
    """The `module:function` that makes the policy from its source."""
    output: str = ""
    """Which of a network's outputs gives the action."""
    reading: str = ""
    """For the plan: how what the policy gives becomes an action, unless its library settles that."""
    samples: bool = True
    """Whether `--stochastic` has anything to draw from."""
    statistics: FileRef | None = None
    """The VecNormalize file, if it normalises observations."""
    observations: Space | None = None
    actions: Space | None = None
    """As the policy sees them: after wrappers and stacking, and images with their channels first."""
    uses_masks: bool = False
    recurrent: bool = False
    group_slots: int = 0
    """For a policy whose slots affect each other, how many it has. It plays a fixed group of episodes at a
    time, acts in every slot on every step, and is told each step's rewards and infos."""
    approximate: bool = False
    """The statistics were saved at another point of training than the weights."""
    training_steps: int | None = None
    training_seed: int | None = None
    kernel: KernelChoice = "dense"
    """The `--kernel` that it was read with. The first release ran only dense networks on the kernel."""
    why_not_kernel: str = ""
    why_on_cpu: str = ""
    """If its runtime could use a GPU, and must not."""
    warnings: list[str] = []
    modules: list[str] = []
    """Top-level modules, other than farm's own dependencies, that a worker imports to load the policy."""
    code: dict[str, FileRef] = {}
    """The user's own modules that it imports."""

    @property
    def kernel_on_resume(self) -> KernelChoice:
        """A run that began on another runtime stays there, though the kernel may support the policy now."""
        return self.kernel if self.runtime == KERNEL else "none"

    def inputs(self) -> list[FileRef]:
        """The files, other than code, whose change would change its actions."""
        return [file for file in (self.source, self.statistics, *self.attachments.values()) if file]

    def require_runtime(self, now: str) -> None:
        """Refuses to go on with a run on another runtime, whose last bits would differ."""
        if now != self.runtime:
            titles = ["farm's kernel" if name == KERNEL else name for name in (self.runtime, now)]
            raise BadInput(
                f"{self.name} ran on {titles[0]} when the run began and would run on {titles[1]} now, "
                "so its code or a library has changed. Go back to that version, or start a new run."
            )
