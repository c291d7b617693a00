"""A policy on a vector environment, where the environment and not the policy fixes each episode's slot."""

from collections.abc import Callable

import numpy as np

from farm.envs.spec import VectorInfo
from farm.policies.actor import Actor, UnusableOutputs
from farm.spaces import Observations


class VectorActor:
    """An episode runs in slot `seed % slots`, or in a group at its place in that group.

    A policy with fewer fixed slots than the environment has is loaded several times.
    """

    def __init__(self, build: Callable[[], Actor], vector: VectorInfo) -> None:
        first = build()
        self.fixed_slots = None if vector.grouped else vector.slots
        self.uses_masks = first.uses_masks
        self._width = first.fixed_slots or vector.slots
        self._actors = [first, *(build() for _ in range((vector.slots - 1) // self._width))]

    def act(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        if len(self._actors) == 1:
            return self._actors[0].act(slots, observations, masks, seeds, steps)
        owners, places = np.divmod(slots, self._width)
        unusable = np.zeros(len(slots), bool)
        parts = []
        for owner in np.unique(owners).tolist():
            rows = owners == owner
            seen = _rows_of(observations, rows)
            allowed = None if masks is None else masks[rows]
            try:
                parts.append(self._actors[owner].act(places[rows], seen, allowed, seeds[rows], steps[rows]))
            except UnusableOutputs as error:
                parts.append(error.actions)
                unusable[rows] = error.unusable
        actions = np.concatenate(parts)  # Slots come in increasing order.
        if unusable.any():
            raise UnusableOutputs(actions, unusable)
        return actions


def _rows_of(observations: Observations, rows: np.ndarray) -> Observations:
    if isinstance(observations, dict):
        return {key: part[rows] for key, part in observations.items()}
    return observations[rows]
