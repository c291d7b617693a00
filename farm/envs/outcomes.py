"""The rows of a batch of episodes, as they fill in."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from farm.errors import BadInput
from farm.work import Columns, Rows

TERMINATED, TRUNCATED, FAILED = range(3)
STATUS_NAMES = ("terminated", "truncated", "failed")
UNUSABLE_OUTPUT = "The policy's output is not finite."
SUCCESS = "is_success"
SUMMED = "sum:"
"""A metric with this prefix is summed over steps. Any other is read from the final info."""
GAME_COLUMNS = "game/digest", "game/opening", "game/illegal", "game/charged"
"""Of a game: digests of its moves and of its opening, if it has no chance; each agent's illegal moves; and
the agent, counted from 1, whose error or illegal move ended it."""
DIGEST, OPENING, ILLEGAL, CHARGED = GAME_COLUMNS


def metric_column(key: str) -> str:
    return f"metric/{key}"


def slice_column(key: str) -> str:
    return f"by/{key}"


class Outcomes:
    """A row is failed until it is finished."""

    def __init__(self, count: int, metrics: Sequence[str] = (), slices: Sequence[str] = ()) -> None:
        self.returns = np.full(count, np.nan)
        self.lengths = np.zeros(count, np.int64)
        self.status = np.full(count, FAILED, np.uint8)
        self.failures: dict[int, str] = {}
        self.metrics = {key: np.full(count, np.nan) for key in dict.fromkeys([*metrics, SUCCESS])}
        self.slices = {key: [""] * count for key in slices}
        self.action_costs: np.ndarray | None = None
        """Of each episode, from a native loop. Evolution can take them as a score."""
        self.undone: list[int] = []
        """The rows that a native loop has left to the general one."""
        self.extras: Columns = {}
        """More columns to store."""
        self.summed = [key for key in metrics if key.startswith(SUMMED)]

    def note_step(self, index: int, info: Mapping[str, Any]) -> None:
        for key in self.summed:
            value = look_up(info, key.removeprefix(SUMMED))
            if value is not None and not math.isnan(number := _number(key, value)):
                total = self.metrics[key][index]
                self.metrics[key][index] = number + (0.0 if math.isnan(total) else total)

    def note_slices(self, index: int, info: Mapping[str, Any]) -> None:
        for key, values in self.slices.items():
            if (value := look_up(info, key)) is not None:
                values[index] = as_label(value)

    def note_end(self, index: int, info: Mapping[str, Any]) -> None:
        for key, values in self.metrics.items():
            if key not in self.summed and (value := look_up(info, key)) is not None:
                values[index] = _number(key, value)

    def finish(self, index: int, total: float, length: int, status: int) -> None:
        self.returns[index] = total
        self.lengths[index] = length
        self.status[index] = status

    def fail(self, index: int, reason: str) -> None:
        """Leaves nothing of the episode, so that the row is the same however it failed."""
        self.returns[index] = np.nan
        self.lengths[index] = 0
        self.status[index] = FAILED
        self.failures[index] = reason
        self.clear(index)

    def clear(self, index: int) -> None:
        """Forgets an episode's metrics and labels."""
        for values in self.metrics.values():
            values[index] = np.nan
        for labels in self.slices.values():
            labels[index] = ""

    def paste(self, index: int, other: "Outcomes") -> None:
        """Copy in the rows of `other`, from this index on."""
        self.paste_at(range(index, index + len(other.returns)), other)

    def paste_at(self, places: Sequence[int], other: "Outcomes") -> None:
        """Copy in the rows of `other`, one to each of these places."""
        self.returns[places] = other.returns
        self.lengths[places] = other.lengths
        self.status[places] = other.status
        self.failures |= {places[offset]: reason for offset, reason in other.failures.items()}
        for key, values in self.metrics.items():
            values[places] = other.metrics[key]
        for key, labels in self.slices.items():
            for place, label in zip(places, other.slices[key], strict=True):
                labels[place] = label

    def rows(self, start: int, computed_by: str = "") -> Rows:
        columns: Columns = {"return": self.returns, "length": self.lengths, "status": self.status}
        columns |= {metric_column(key): v for key, v in self.metrics.items() if not np.isnan(v).all()}
        columns |= {slice_column(key): labels for key, labels in self.slices.items()}
        columns |= self.extras
        failures = {start + index: reason for index, reason in self.failures.items()}
        return Rows(start, start + len(self.returns), columns, failures, computed_by)


def look_up(info: Mapping[str, Any], key: str) -> Any:
    """`a.b` is the key of that name, or else `b` within `a`."""
    if key in info:
        return info[key]
    outer, _, inner = key.partition(".")
    return look_up(info[outer], inner) if inner and isinstance(info.get(outer), Mapping) else None


def _number(key: str, value: Any) -> float:
    try:
        return float(np.asarray(value).item())
    except (TypeError, ValueError):
        if key == SUCCESS:
            return np.nan
        raise BadInput(
            f"--metric {key}: the environment gives {value!r:.60}, which is not a number. "
            "To group episodes by a label, use --by."
        ) from None


def as_label(value: Any) -> str:
    """For `--by`."""
    plain = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    text = plain.decode(errors="replace") if isinstance(plain, bytes) else str(plain)
    return text.encode(errors="replace").decode()
