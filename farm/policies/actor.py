"""What the episode loop asks of a policy."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from farm.spaces import Observations


class Actor(Protocol):
    fixed_slots: int | None
    """If set, there are this many slots, and an episode runs in slot `seed % fixed_slots`."""
    uses_masks: bool
    """Whether to look for action masks in the environment."""

    def act(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        """An action for each live slot, ready for `env.step`.

        Every argument has one entry for each live slot. `slots`, `seeds` and `steps` are int64. `steps`
        counts the episode's earlier actions, so 0 marks a fresh one. `masks` is boolean, (slots, choices).
        Images have their channels first. A slot whose outputs are not finite raises `UnusableOutputs`.
        """
        ...


class GroupActor(Actor, Protocol):
    """The actor of a policy with `group_slots`."""

    def begin_group(self) -> None:
        """Forgets all that came before."""

    def observe(self, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[dict[str, Any]]) -> None:
        """What the last step gave, for every slot."""


class UnusableOutputs(Exception):
    """The policy gave NaN for some slots. Those episodes fail; the rest go on with `actions`."""

    def __init__(self, actions: np.ndarray, unusable: np.ndarray) -> None:
        super().__init__("the policy's output is not finite")
        self.actions = actions
        self.unusable = unusable
