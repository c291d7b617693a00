"""Runs a lowered network on farm's own kernel, without torch."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from farm.kernels.network import Network
from farm.kernels.policy import PackedPolicy
from farm.policies.actor import UnusableOutputs
from farm.spaces import Observations, Space

_Flatten = Callable[[Any], np.ndarray]
_NO_INPUTS = np.zeros(0, np.float32)
_BLIND: tuple[_Flatten, int] = (lambda _: _NO_INPUTS, 0)


class LoweredActor:
    fixed_slots: int | None = None

    def __init__(self, network: Network, deterministic: bool, uses_masks: bool = False) -> None:
        self.uses_masks = uses_masks
        is_blind = network.head.kind == "uniform"
        self._flatten, width = _BLIND if is_blind else _flattener(network.observations)
        self._policy = PackedPolicy(network.layers, network.head, width, deterministic)

    def act(
        self,
        slots: np.ndarray,
        observations: Observations,
        masks: np.ndarray | None,
        seeds: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        actions, unusable = self._policy.act(self._flatten(observations), masks, seeds, steps)
        if unusable is not None:
            raise UnusableOutputs(actions, unusable)
        return actions


def _flattener(space: Space) -> tuple[_Flatten, int]:
    """What turns observations into the network's inputs, and how many each gives."""
    if space.kind == "Dict":
        return _joiner(space)
    if space.sizes:
        return _one_hot_encoder(space), sum(space.sizes)
    return np.asarray, math.prod(space.shape)


def _joiner(space: Space) -> tuple[_Flatten, int]:
    parts = [(key, *_flattener(part)) for key, part in space.parts.items()]

    def join(observations: dict[str, np.ndarray]) -> np.ndarray:
        flat = [flatten(observations[key]).reshape(-1, width) for key, flatten, width in parts if width]
        return np.concatenate(flat, axis=1, dtype=np.float32)

    return join, sum(width for _, _, width in parts)


def _one_hot_encoder(space: Space) -> _Flatten:
    part_of_column = np.repeat(np.arange(len(space.sizes)), space.sizes)
    ranges = zip(space.starts, space.sizes, strict=True)
    value_of_column = np.concatenate([np.arange(start, start + size) for start, size in ranges])

    def encode(observations: np.ndarray) -> np.ndarray:
        values = observations.reshape(-1, len(space.sizes))
        is_hot = values[:, part_of_column] == value_of_column
        encoded = is_hot.astype(np.float32)
        if np.count_nonzero(is_hot) != values.size:
            # A value outside the space fails its own episode. All zeros would give a plausible action.
            encoded[is_hot.sum(axis=1) != len(space.sizes)] = np.nan
        return encoded

    return encode
