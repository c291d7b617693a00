"""What the episode loop asks of an environment."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from farm.errors import BadInput
from farm.spaces import Observations


class ArrayEnv(Protocol):
    """Holds `num_slots` independent episodes and steps any of them together.

    A slot's episode must depend on its seed and actions alone. Nothing resets by itself. Each method takes
    the slots to work on, as increasing integers, and returns one entry for each.

    Three members are optional. `max_episode_steps` cuts episodes at that length, `action_masks(slots)` gives
    a boolean array of (slots, choices), and `infos(slots)` a dict of arrays about the slots' last step.
    """

    num_slots: int

    @property
    def observation_space(self) -> Any:
        """The Gymnasium space of one slot, as is `action_space`."""

    @property
    def action_space(self) -> Any: ...

    def reset(self, slots: np.ndarray, seeds: np.ndarray) -> Observations: ...

    def step(
        self, slots: np.ndarray, actions: np.ndarray
    ) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray]:
        """Observations, rewards, terminated and truncated."""
        ...


NO_MASKS = (
    "The policy needs action masks, and the environment gives none. Give it an action_masks() method, "
    "put action_mask in its info, or add a wrapper that does with --wrapper."
)


def flat_mask(mask: Any, width: int) -> np.ndarray:
    """One slot's mask as a row, whether it was given whole or in parts."""
    parts = isinstance(mask, tuple | list) and len(mask) and np.ndim(mask[0])
    flat = np.concatenate(mask, axis=None) if parts else np.asarray(mask).ravel()
    if len(flat) != width:
        raise ValueError(f"the action mask has {len(flat)} entries, and the action space needs {width}")
    return flat


class Slots:
    """The plain case, over any `ArrayEnv`. Gymnasium's subclass also blames failures on single slots."""

    instance_cost: tuple[float, int] | None = None
    """The seconds and bytes that a second instance of the environment took, if one was made."""

    def __init__(self, env: ArrayEnv, close: Callable[[], None] = lambda: None) -> None:
        self.env = env
        self._close = close
        self.count = env.num_slots
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.in_waves = False
        """All slots start together, and none starts again until all have ended."""
        self.failures: dict[int, str] = {}
        """Slots whose episode the last call broke. The loop clears it."""
        self.restarted: list[int] = []
        """Slots that lost a life in the last step, which a policy takes for a new episode."""

    def begin_batch(self) -> int:
        """How many of the slots this batch may use."""
        return self.count

    def end_batch(self) -> None:
        pass

    def watch(self, heartbeat: Any, units: list[int]) -> None:
        """`units` is kept up to date with each slot's episode, for blaming a crash or a hang."""

    def reset(self, slots: np.ndarray, seeds: np.ndarray) -> Observations:
        return self.env.reset(slots, seeds)

    def step(
        self, slots: np.ndarray, actions: np.ndarray
    ) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray]:
        return self.env.step(slots, actions)

    def masks(self, slots: np.ndarray) -> np.ndarray:
        if not hasattr(self.env, "action_masks"):
            raise BadInput(NO_MASKS)
        return np.asarray(self.env.action_masks(slots), bool)

    def infos(self, slots: np.ndarray) -> Sequence[dict[str, Any]]:
        """Of each slot's last reset or step."""
        columns = self.env.infos(slots) if hasattr(self.env, "infos") else {}
        return [{key: column[row] for key, column in columns.items()} for row in range(len(slots))]

    def true_score(self, slot: int) -> tuple[float, int] | None:
        """Return and length, where wrappers keep them from being the sum and count of the steps."""
        return None

    def render(self, slot: int) -> tuple[Any, Mapping[str, Any]]:
        """A picture and the environment's metadata, from slots that were opened for video."""
        raise NotImplementedError

    def close(self) -> None:
        self._close()
