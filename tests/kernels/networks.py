"""Synthetic networks for tests."""

from itertools import pairwise

import gymnasium
import numpy as np

from farm.kernels.network import Head, Layer, Network
from farm.policies.runtimes.native import KernelActor
from farm.spaces import Space


def box(size, bound=np.inf):
    return Space.of(gymnasium.spaces.Box(-bound, bound, (size,)))


def random_layers(widths, activation="tanh", seed=0):
    rng = np.random.default_rng(seed)
    activations = [activation] * (len(widths) - 2) + ["identity"]
    return tuple(
        Layer(rng.standard_normal((out, size), "f") / size**0.5, rng.standard_normal(out, "f") / 4, name)
        for (size, out), name in zip(pairwise(widths), activations, strict=True)
    )


def plain_actor(layers):
    """Its actions are the last layer's outputs."""
    head = Head("fixed", box(len(layers[-1].bias)))
    return KernelActor(Network(box(layers[0].weight.shape[1]), layers, head), deterministic=True)


def act(actor, observations, masks=None, seeds=None):
    rows = np.arange(
        len(next(iter(observations.values())) if isinstance(observations, dict) else observations)
    )
    return actor.act(rows, observations, masks, rows if seeds is None else seeds, rows * 0)


def network_for(env_id, kind=None, seed=0, hidden=(24, 20)):
    env = gymnasium.make(gymnasium.spec(env_id))
    observations, actions = Space.of(env.observation_space), Space.of(env.action_space)
    kind = kind or ("categorical" if actions.sizes else "gaussian")
    outputs = sum(actions.sizes) or (2 if kind == "spread" else 1)
    layers = () if kind == "uniform" else random_layers([*observations.shape, *hidden, outputs], seed=seed)
    std = np.full((hidden[-1], 1) if kind == "sde" else 1, 0.4, np.float32)
    return Network(observations, layers, Head(kind, actions, std, epsilon=0.3, squash=kind == "spread"))
