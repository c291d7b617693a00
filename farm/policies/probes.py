"""Synthetic observations, on which a policy is tried before it plays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from farm.spaces import Observations, Space

PROBES = 32
TOLERANCE = 5e-4
"""Relative to the largest value compared. Float32 rounding stays below a hundredth of it."""
_LARGEST_PROBE = 100.0


def probe_observations(space: Space, count: int = PROBES, seed: int = 0) -> Observations:
    """Small values, as normalised observations are, and values from all over the space."""
    return _probe(space, count, np.random.default_rng(seed))


def can_probe(space: Space) -> bool:
    """Whether the space is an array or a flat Dict of arrays."""
    return space.is_keyed or space.kind not in ("Dict", "Other")


def each_part(function: Callable[..., Any], *observations: Any) -> Any:
    """Applies `function` to arrays, or to each key of dicts of arrays."""
    if isinstance(observations[0], dict):
        return {key: function(*(each[key] for each in observations)) for key in observations[0]}
    return function(*observations)


def rows_of(observations: Observations, rows: Any) -> Any:
    """Indexes a batch, whether it is an array or a dict of them."""
    return each_part(lambda part: part[rows], observations)


def magnitude(outputs: np.ndarray) -> np.ndarray:
    """For each row, what `TOLERANCE` is relative to."""
    return np.asarray(1 + np.abs(outputs).max(axis=1, keepdims=True))


def _probe(space: Space, count: int, generator: np.random.Generator) -> Any:
    if space.kind == "Dict":
        return {key: _probe(part, count, generator) for key, part in space.parts.items()}
    shape = (count, *space.shape)
    if space.kind == "MultiBinary":
        return generator.integers(2, size=shape)
    if space.kind != "Box":
        choices = generator.integers(np.reshape(space.sizes, space.shape), size=shape)
        return choices + np.reshape(space.starts, space.shape)
    low, high = space.bounds()
    low = np.maximum(low, np.minimum(high, 0) - _LARGEST_PROBE)
    high = np.minimum(high, np.maximum(low, 0) + (255 if space.dtype == "uint8" else _LARGEST_PROBE))
    values = generator.uniform(low, high, shape)
    values[::2] = generator.standard_normal(values[::2].shape).clip(low, high)
    return values.astype(space.dtype)
