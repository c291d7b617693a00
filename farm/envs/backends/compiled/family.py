"""What a worker knows of one environment's code, and whether compiling it would save time."""

import collections
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from farm.rollout.spec import RolloutSpec

_LEAST_SAVING_SECONDS = 3.0
"""About what it takes to compile a usual environment."""
_MEASURING_SECONDS = 0.3
_PATIENCE_SECONDS = 10.0
"""Earlier runs count once they have taken this long, as many short evaluations on warm workers do."""


class NotYet(Exception):
    """Compiling now would not save time."""


class Difference(Exception):
    """Compiled code did not do what Python did."""


@dataclass
class Family:
    """One environment's code in this process, whatever its arguments and conditions. Times are of CPU."""

    first_seen: float = field(default_factory=time.process_time)
    mark: tuple[float, int] | None = None
    """The time and the run's progress after its first batch here."""
    progress: tuple[int, int] = (0, 0)
    seconds_left: float | None = None
    """Of the run, at the present rate. None if its length is not known."""
    least_saving: float = _LEAST_SAVING_SECONDS
    """It rises when the environment proves slower to compile."""
    next_compilation: float = 0.0
    """Under `auto`, when Python has had its turn again."""
    obstacles: dict[bytes, tuple[str, bool]] = field(default_factory=dict)
    """By what a spec records: what is in the way, and whether that is a `Difference`."""
    programs: collections.deque[Any] = field(default_factory=lambda: collections.deque(maxlen=6))
    varying: set[tuple[type, Any]] = field(default_factory=set)

    def note_progress(self, done: int, total: int) -> None:
        """Batches go out in order, so a batch's place says how far all workers together have come."""
        now = time.process_time()
        is_new_run = done <= self.progress[0] or total != self.progress[1]
        self.progress = (done, total)
        if done > total:
            self.seconds_left = None
        elif self.mark is None or is_new_run:
            self.mark = (now, done)
            self.seconds_left = 0.0
        elif now - self.mark[0] > _MEASURING_SECONDS:
            self.seconds_left = (now - self.mark[0]) * (total - done) / (done - self.mark[1])

    @property
    def saving(self) -> float:
        """The seconds of Python that are still to come. Work of unknown length is taken to be half over."""
        if self.seconds_left is None or self.mark is None:
            return time.process_time() - self.first_seen
        earlier_runs = self.mark[0] - self.first_seen
        if earlier_runs > _PATIENCE_SECONDS:
            return self.seconds_left + earlier_runs
        return self.seconds_left

    @property
    def would_gain(self) -> bool:
        """From compiling, or from a program that is already here."""
        return bool(self.programs) or self.saving > self.least_saving


_FAMILIES: dict[bytes, Family] = collections.defaultdict(Family)


def family_of(spec: "RolloutSpec") -> Family:
    """For the spec's environment."""
    env = spec.env
    content = [file.sha256 for file in (env.factory, *spec.info.code.values()) if file]
    return _FAMILIES[msgspec.msgpack.encode([env.id, env.imports, env.wrappers, content])]


def note_obstacle(spec: "RolloutSpec", error: Exception) -> None:
    """Keeps this process from trying again."""
    family_of(spec).obstacles[_demands(spec)] = (str(error), isinstance(error, Difference))


def known_obstacle(spec: "RolloutSpec") -> tuple[str, bool] | None:
    """As in `Family.obstacles`."""
    return family_of(spec).obstacles.get(_demands(spec))


def _demands(spec: "RolloutSpec") -> bytes:
    return msgspec.msgpack.encode(
        [spec.metrics, spec.slices, spec.policy.uses_masks, spec.policy.runtime, spec.backends]
    )
