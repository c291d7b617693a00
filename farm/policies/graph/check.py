"""Holds what the kernel computes from a graph against the policy's own runtime."""

import numpy as np

from farm.kernels.network import Head
from farm.kernels.policy import PackedPolicy
from farm.policies.graph.tensors import Tensor, Unreadable
from farm.policies.graph.to_network import graph_to_network
from farm.policies.probes import TOLERANCE, magnitude, rows_of
from farm.spaces import Observations, Space, flattener

STEPS = 4
"""Probes are played as episodes of this many steps, so that a state is checked too."""


def require_same_outputs(outputs: Tensor, space: Space, probes: Observations, expected: np.ndarray) -> None:
    """Raises `Unreadable` unless `outputs` come to `expected`, which has a row for each probe."""
    unbounded = Space("Box", (outputs.cells.size,), "float32", low=("-inf",), high=("inf",))
    policy = PackedPolicy.of(graph_to_network(outputs, space, Head("fixed", unbounded)), deterministic=True)
    episodes = np.arange(len(expected) // STEPS)
    for step in range(STEPS):
        rows = episodes * STEPS + step
        inputs = flattener(space)(rows_of(probes, rows))
        ours, unusable = policy.act(inputs, None, episodes, np.full_like(episodes, step))
        theirs = expected[rows].astype(float)
        is_finite = np.isfinite(theirs).all(axis=1)
        is_close = np.abs(ours - theirs)[is_finite] <= TOLERANCE * magnitude(theirs[is_finite])
        is_usable = np.ones_like(is_finite) if unusable is None else ~unusable
        if not is_close.all() or (is_usable != is_finite).any() or not is_finite.any():
            raise Unreadable("the kernel's outputs differ from its own on test observations")
