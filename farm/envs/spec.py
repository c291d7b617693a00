"""An environment as plain data: how to make it, and what was found out by trying it."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from farm.errors import BadInput
from farm.inputs.wrappers import WrapperSpec
from farm.spaces import Space
from farm.work import FileRef

DEFAULT_MAX_STEPS = 100_000
"""For environments that state no limit of their own."""

MASK = "action_mask"
"""Where PettingZoo keeps an agent's legal moves, in its observation or its info."""

Flaw = Literal[
    "global generators",
    "shared world",
    "one per process",
    "one per machine",
    "carries state",
    "data cursor",
    "process state",
    "both",
    "depends on history",
    "unlike instances",
    "ignores seed",
]
"""`farm.rollout.remedies` has the cause and the remedy of each."""


class EnvSpec(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    """A Gymnasium id or `module:callable`. With a factory it is only a label."""
    arguments: dict[str, Any] = {}
    factory: FileRef | None = None
    """A cloudpickled callable."""
    imports: list[str] = []
    wrappers: list[WrapperSpec] = []
    vec_wrappers: list[WrapperSpec] = []
    monitored: bool = True
    """The return is taken beneath the wrappers, where the Zoo puts its Monitor."""
    seed_globals: bool = False
    """Seed the global generators for each episode, which then runs alone in its process."""
    fresh: bool = False
    """Make a new instance for each episode."""
    conditions: dict[str, Any] = {}
    """What `--set` or a sweep changes. See `farm.envs.conditions`."""
    max_steps: int | None = None
    """`--max-steps`, if a condition is timed by it."""

    @property
    def physics(self) -> dict[str, Any]:
        """The arguments that reach the environment itself."""
        return {key: value for key, value in self.arguments.items() if key != "max_episode_steps"}

    @property
    def local_factory(self) -> Path | None:
        """Where the factory is on the collector's machine."""
        return Path(self.factory.path) if self.factory else None


class AgentInfo(msgspec.Struct, frozen=True):
    observations: Space
    actions: Space
    has_masks: bool


class MultiAgentInfo(msgspec.Struct, frozen=True):
    """What is known of a PettingZoo game."""

    agents: dict[str, AgentInfo]
    """In the order of `possible_agents`."""
    turn_based: bool
    has_chance: bool
    """False if the same moves gave the same game on every seed that was tried."""


class VectorInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What is known of a Gymnasium VectorEnv or an SB3 VecEnv."""

    slots: int
    grouped: bool
    """A slot's episode depends on its neighbours, so all are played and replayed together."""
    normalizes: bool = False
    has_blank_statistics: bool = False
    stacks_frames: bool = False


class EnvInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What making the environment showed, and then a few episodes of random actions."""

    observations: Space
    actions: Space
    """After the wrappers."""
    time_limit: int | None
    may_outlast_limit: bool = False
    """A wrapper outside the time limit may take several decisions for one of its steps."""
    reward_wrappers: list[str] = []
    """Those whose rewards make up the return."""
    uncounted_wrappers: list[str] = []
    """Those that may change rewards, and lie outside the point where the return is taken."""
    stock: bool
    """Gymnasium or ALE itself provides it, and nothing of the user's wraps it."""
    bare: bool = False
    """It is what Gymnasium registers under its id, with no wrapper added."""
    registered_arguments: dict[str, str] = {}
    """Those that its id was registered with, as text."""
    stock_match: EnvSpec | None = None
    """For a factory that makes nothing but a stock classic-control environment: that one."""
    array: bool = False
    """It is an `ArrayEnv`, or a vector environment that stands as one."""
    vector: VectorInfo | None = None
    game: MultiAgentInfo | None = None
    """For a game. Each of its agents has spaces of its own, and those above mean nothing."""
    has_masks: bool = False
    """It has an `action_masks` method."""
    versions: dict[str, str]
    """Of the installed packages that it imports."""
    uses_gpu: bool = False
    """It has started CUDA, or has a library loaded that takes a GPU unasked."""
    modules: list[str] = []
    """What a host must be able to import."""
    code: dict[str, FileRef] = {}
    """The user's own modules, by path relative to their import root."""

    data: dict[str, FileRef] = {}
    """The user's files that it read. See `Recording.data`."""
    learning_wrapper: str = ""
    """One whose statistics are still changing, or have never been set."""

    checked: bool = False
    """False if the random episodes crashed, hung or were not played, so that nothing below is known."""
    flaw: Flaw | None = None
    """Why the same seed and actions gave different episodes, unless the spec has the remedy."""
    random_returns: list[float] = []
    """Of those that ended."""
    endless: bool = False
    """None of them ended by itself."""
    info_keys: list[str] = []
    spares_globals: bool = False
    """Neither its constructor nor those episodes drew from a global generator."""
    fresh_repeats_start: bool = False
    """It is made anew for each episode, though a reset would have moved it on."""
    build_seconds: float = 0.0
    instance_bytes: int = 0
    """What one more instance costs."""

    @property
    def reproducible(self) -> bool:
        return self.checked and not self.flaw

    def require_same_spaces(self, name: str, observation_space: Any, action_space: Any) -> None:
        """Refuses an environment whose spaces, here and today, are not those that were planned for."""
        for what, then, space in (
            ("observations", self.observations, observation_space),
            ("actions", self.actions, action_space),
        ):
            if str(now := Space.of(space)) != str(then):
                raise BadInput(
                    f"The {what} of {name} were {then} when the run began, and are {now} here. "
                    "Use the same version of the environment everywhere."
                )
