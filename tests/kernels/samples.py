"""Results from every part of the compiled path. As a script it saves them, to compare between processors."""

import sys

import numpy as np

from farm.envs.backends.classic.fused import FusedLoop
from farm.kernels.convolution import Convolution, PackedConvolutions
from farm.kernels.streams import normals
from tests.kernels.networks import act, network_for, plain_actor, random_layers

EPISODES = [
    ("CartPole-v1", "categorical"),
    ("Acrobot-v1", "greedy"),
    ("MountainCarContinuous-v0", "spread"),
    ("Pendulum-v1", "sde"),
]


def samples():
    results = {"normals": normals(np.arange(100), 0)}
    inputs = np.random.default_rng(0).standard_normal((61, 9), "f")
    for activation in ("relu", "tanh", "elu", "silu"):
        actor = plain_actor(random_layers([9, 70, 33, 5], activation))
        results[activation] = np.concatenate([act(actor, inputs[:count]) for count in range(1, 62)])
    rng = np.random.default_rng(0)
    shapes = [(20, 3, 4, 3), (7, 20, 2, 2)]
    layers = [
        Convolution(rng.random(shape, "f") - 0.4, rng.random(shape[0], "f"), (2, 1)) for shape in shapes
    ]
    results["convolution"] = PackedConvolutions(layers, (3, 17, 9))(rng.random((2, 3, 17, 9)))
    for env_id, kind in EPISODES:
        results[env_id] = FusedLoop(env_id, {}, network_for(env_id, kind), None, False, 30).run(np.arange(61))
    return results


if __name__ == "__main__":
    np.savez(sys.argv[1], **samples())
