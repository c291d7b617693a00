"""Results from every part of the compiled path. As a script it saves them, to compare between processors."""

import sys

import numpy as np

from farm.envs.backends.classic.fused import FusedLoop
from farm.kernels.convolution import Convolution, PackedConvolutions
from farm.kernels.network import Head
from farm.kernels.streams import normals
from farm.policies.graph import layers as graph_layers
from farm.policies.graph.tensors import Graph
from farm.policies.graph.to_network import graph_to_network
from farm.policies.runtimes.native import KernelActor
from tests.kernels.networks import act, box, network_for, plain_actor, random_layers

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
    graph = Graph(9)
    image = graph.inputs.reshape(1, 1, 3, 3)
    window = graph_layers.Window((2, 2), (1, 1), (1, 1), [(1, 0), (0, 1)])
    values = graph_layers.convolve(image, rng.standard_normal((35, 1, 2, 2)), None, window, 1).reshape(-1)
    values = graph_layers.linear(graph_layers.gelu(values), rng.standard_normal((11, 315)))
    values = graph_layers.log_softmax(graph_layers.standardize(values, [0], 1e-5), 0)
    actor = KernelActor(graph_to_network(values, box(9), Head("fixed", box(11))), deterministic=True)
    results["graph"] = np.concatenate([act(actor, inputs[:count]) for count in (1, 13, 61)])
    for env_id, kind in EPISODES:
        results[env_id] = FusedLoop(env_id, {}, network_for(env_id, kind), None, False, 30).run(np.arange(61))
    return results


if __name__ == "__main__":
    np.savez(sys.argv[1], **samples())
