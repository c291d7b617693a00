"""Training logs once they are read. An analysis stores these, so it does not need the logs again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from farm.errors import BadInput
from farm.report.document import round_step
from farm.stats.learning_curves import Curve

Mode = Literal["eval", "train"]
Setting = str | int | float | bool | None

_MOST_POINTS = 100
_LEAST_POINTS = 10


@dataclass
class Reading:
    """What to take from the logs, and what the user should know of how they were read."""

    mode: Mode | None
    score: str = "return"
    warnings: list[str] = field(default_factory=list)
    labels: list[tuple[str, str]] = field(default_factory=list)
    """Those that farm's own runs gave their methods."""


class MissingScore(BadInput):
    """This log cannot give the score. Another of the same training run may."""


@dataclass(frozen=True, eq=False)
class Samples:
    """Scores at irregular frames, such as those of training episodes."""

    frames: np.ndarray
    scores: np.ndarray

    def on_grid(self, step: float) -> tuple[np.ndarray, np.ndarray]:
        """Frames, and the mean of the scores in the step up to each."""
        points = max(1, round(self.frames.max() / step))
        scored = ~np.isnan(self.scores)
        places = np.clip(np.ceil(self.frames[scored] / step).astype(int), 1, points) - 1
        sums = np.bincount(places, self.scores[scored], points)
        counts = np.bincount(places, None, points)
        return step * np.arange(1, points + 1), sums / np.where(counts, counts, np.nan)


def grid_step(sessions: Sequence[Samples]) -> float:
    """One for all the sessions that are ranked together, since the metrics depend on it."""
    typical = float(np.median([each.frames.max() for each in sessions]))
    longest_wait = max(np.diff(np.sort(each.frames), prepend=0).max() for each in sessions)
    return round_step(max(1, 0.95 * typical / _MOST_POINTS, min(longest_wait, typical / _LEAST_POINTS)))


def head_of(path: Path) -> str:
    """The start of a file, to tell what it is."""
    if not path.is_file():
        return ""
    try:
        with path.open(errors="replace") as file:
            # Without its zero bytes, UTF-16 reads as ASCII.
            return file.read(8192).replace("\0", "")
    except OSError:
        return ""


class Session(msgspec.Struct, frozen=True):
    name: str
    source: str
    frames: list[float | None]
    returns: list[float | None]
    opt_steps: list[float | None]

    @classmethod
    def of(
        cls,
        name: str,
        source: object,
        frames: np.ndarray,
        returns: np.ndarray,
        opt_steps: np.ndarray | None = None,
    ) -> "Session":
        steps = np.full(len(frames), np.nan) if opt_steps is None else opt_steps
        return cls(name, str(source), nullable(frames), nullable(returns), nullable(steps))

    def curve(self) -> Curve:
        return Curve(*(np.array(values, float) for values in (self.frames, self.returns, self.opt_steps)))


class Environment(msgspec.Struct, frozen=True):
    id: str = ""
    """Empty if the logs do not say."""
    arguments: dict[str, Any] = {}
    imports: list[str] = []
    max_steps: int | None = None
    """If episodes were cut elsewhere than at its own limit."""

    def __str__(self) -> str:
        details = [f"{key}={value}" for key, value in sorted(self.arguments.items())]
        details += [f"cut at {self.max_steps:,} steps"] if self.max_steps else []
        return f"{self.id} ({', '.join(details)})" if details else self.id


class Trial(msgspec.Struct, frozen=True):
    name: str
    sessions: list[Session]
    env: Environment = Environment()
    settings: dict[str, Setting] = {}
    mode: Mode | None = None
    """Whether its returns come from evaluations or from training episodes, if the logs say."""
    irregular: bool = False
    """Its sessions logged whenever an episode ended, so their points do not match in order."""


def nullable(values: np.ndarray) -> list[float | None]:
    """JSON has no NaN."""
    return [value if math.isfinite(value) else None for value in np.asarray(values, float).tolist()]


def flat_settings(settings: dict[Any, Any], prefix: str = "") -> dict[str, Setting]:
    """Nested keys joined by dots, as in `agent.0.net.type`."""
    flat: dict[str, Setting] = {}
    for key, value in settings.items():
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            flat |= flat_settings(value, f"{prefix}{key}.")
        elif isinstance(value, float) and math.isfinite(value):
            flat[f"{prefix}{key}"] = int(value) if value.is_integer() and abs(value) < 2**53 else value
        else:
            flat[f"{prefix}{key}"] = value if isinstance(value, str | int | None) else str(value)
    return flat
