"""What steps episodes. A new back end is one module here, and one line in `BACKENDS`.

The collector imports these modules to plan, so each imports its simulator only when it opens it.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from farm.envs.outcomes import Outcomes
from farm.envs.slots import Slots
from farm.helper import Helper
from farm.kernels.network import Network, ObservationNormalizer
from farm.registry import Registry
from farm.work import Batch

if TYPE_CHECKING:
    from farm.rollout.spec import RolloutSpec


class NativeLoop(Protocol):
    """Plays whole episodes of a network without returning to Python."""

    def play(self, seeds: np.ndarray, heartbeat: Any, first_unit: int) -> Outcomes: ...

    def set_weights(self, weights: np.ndarray) -> None:
        """Another network of the same shape, as evolution needs."""


class Fallback(NamedTuple):
    """The episodes of a batch that a back end left to plain Python."""

    episodes: int
    of: int
    reason: str
    """The most common one. Empty while the back end has yet to start."""
    differed: bool = False
    """Whether the back end gave other bits than Python in its own check."""

    @property
    def share(self) -> float:
        return min(self.episodes / self.of, 1.0)


class Backend:
    """Says whether it can run an environment, or why not, and opens it."""

    title: ClassVar[str]
    """As the plan names it."""
    engine: ClassVar[str] = "gymnasium"
    """Whose bits its rows have. Back ends of one engine can stand in for each other."""
    automatic: ClassVar[bool] = True
    """Whether `--engine auto` may take it."""
    has_own_episodes: ClassVar[bool] = False
    """A seed starts another episode than in Gymnasium, so its rows pair only with its own."""
    keeps_instances: ClassVar[bool] = False
    """Whether what an episode leaves in the environment is there for the slot's next one."""
    runs_env_code: ClassVar[bool] = True
    """Whether workers import and run the environment's own modules."""
    takes_conditions: ClassVar[bool] = False
    """Whether it makes the environment as `make_env` does, with the spec's conditions."""
    runner: ClassVar[str] = ""
    """`module:Class`, if it has no `Slots` and plays in a loop of its own. See `GameRunner`."""
    compiles: ClassVar[bool] = False
    """Whether it runs the environment's own source as machine code."""
    starts_late: ClassVar[bool] = False
    """Whether workers play on the next back end until this one `is_due`."""
    slots: ClassVar[int] = 32
    """How many episodes it should step together."""
    least_batch: ClassVar[int] = 1

    def obstacle(self, spec: "RolloutSpec") -> str | None:
        """Why it cannot run these episodes, with the remedy. It judges from the spec alone."""
        raise NotImplementedError

    def adapt(self, spec: "RolloutSpec", helper: Helper) -> "RolloutSpec":
        """Called by the planner on its first choice, which may look closer, refuse or add a warning."""
        return spec

    def is_due(self, spec: "RolloutSpec") -> bool:
        """In a worker, before each batch: whether to try it now."""
        return True

    def after_batch(self, spec: "RolloutSpec", player: Any, batch: Batch) -> Fallback | None:
        """In a worker, with the slots or the native loop that played the batch."""
        return None

    def open(self, spec: "RolloutSpec", factory: Path | None, count: int) -> Slots | None:
        """In a worker. None if its own check fails there, so that the next back end of the spec is taken."""
        raise NotImplementedError

    def open_for_video(self, spec: "RolloutSpec", factory: Path | None, count: int) -> Slots:
        """Slots that can `render`. For a back end that draws nothing, Gymnasium stands in."""
        from farm.envs.gymnasium_slots import RenderingSlots

        return RenderingSlots(spec.env, factory, count)

    def fuses(self, spec: "RolloutSpec") -> bool:
        """Whether it has a native loop with all the transforms and observers that the spec needs."""
        return False

    def native_loop(
        self,
        spec: "RolloutSpec",
        factory: Path | None,
        network: Network,
        scalings: dict[str, ObservationNormalizer],
    ) -> NativeLoop | None:
        """In a worker, if it `fuses`. None if its own check fails there."""
        return None


BACKENDS: Registry[Backend] = Registry(
    {
        "pettingzoo": "farm.envs.backends.pettingzoo:PettingZooBackend",
        "vector": "farm.envs.backends.vector:VectorBackend",
        "array": "farm.envs.backends.python:ArrayBackend",
        "classic": "farm.envs.backends.classic:ClassicBackend",
        "envpool": "farm.envs.backends.envpool:EnvPoolBackend",
        "direct": "farm.envs.backends.direct:DirectBackend",
        "compiled": "farm.envs.backends.compiled:CompiledBackend",
        "compiling": "farm.envs.backends.compiled:CompilingBackend",
        "gymnasium": "farm.envs.backends.python:GymnasiumBackend",
    }
)
