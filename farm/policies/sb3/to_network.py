"""Reads an SB3 policy into the plain arrays that farm's kernel runs.

Its last plain layers are read as they stand, since the head and the torch runtime need them so. Whatever
comes before them is traced into a graph.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import torch
from sb3_contrib.common.torch_layers import BatchRenorm1d
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from farm.kernels.network import Activation, Layer, Network
from farm.policies.artifact import KernelChoice
from farm.policies.generators import borrowed_generators
from farm.policies.graph.check import STEPS, require_same_outputs
from farm.policies.graph.tensors import Graph, Tensor, Unreadable
from farm.policies.graph.to_network import graph_to_network, observation_parts, require_allowed
from farm.policies.models.torch import TorchModel
from farm.policies.objects import one_line
from farm.policies.probes import PROBES, probe_observations, rows_of
from farm.policies.sb3.chain import Chain, array_of, from_zero, has_hooks, linear_layer, read_chain
from farm.policies.sb3.checking import check_outputs
from farm.policies.sb3.loading import LoadedModel
from farm.spaces import Observations, Space, flattener

ACTIVATIONS: dict[type, Activation] = {
    nn.ReLU: "relu",
    nn.Tanh: "tanh",
    nn.LeakyReLU: "leaky_relu",
    nn.ELU: "elu",
    nn.Sigmoid: "sigmoid",
    nn.SiLU: "silu",
}
_DEFAULT_PARAMETERS = {"negative_slope": 0.01, "alpha": 1.0, "affine": True}
_IDLE_WHEN_ACTING = (nn.Identity, nn.Dropout)
_FORMULAS: dict[Activation, Any] = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
}


def model_to_network(model: LoadedModel, kernel: KernelChoice = "all") -> Network:
    """Raises `Unreadable` unless the network acts as the policy does on probe observations."""
    require_allowed(kernel)
    chain = read_chain(model)
    front = _Front(chain)
    chain = replace(chain, body=chain.body[len(front.body) :])
    probes = probe_observations(front.space)
    graph = Graph(front.space.width)
    try:
        with borrowed_generators():
            runner = TorchModel(front)
            features, scale = front.trace(runner, graph, rows_of(probes, [0]))
            theirs = front.play(runner, probes) / scale
    except Unreadable as reason:
        raise Unreadable(f"{reason}, in {front.title}") from None
    except Exception as error:
        raise Unreadable(f"{front.title} raised {one_line(error)} on one test observation") from error

    tail = Network(Space("Box", scale.shape, "float32"), dense_layers(chain, scale), chain.head)
    outputs, latent = evaluate_layers(tail, theirs)
    network = replace(tail, observations=front.space)
    if not np.array_equal(features.cells, graph.inputs.cells):
        for layer in tail.layers:
            inputs, features = features, graph.dense(features, layer)
        network = graph_to_network(
            features, front.space, chain.head, inputs if chain.head.kind == "sde" else None
        )
        require_allowed(kernel, network, front.title)
        require_same_outputs(features, front.space, probes, outputs)
    require_allowed(kernel, network)
    starts = slice(None, None, STEPS if chain.lstm else 1)
    check_outputs(model.policy, chain, rows_of(probes, starts), outputs[starts], latent[starts])
    return network


def dense_layers(chain: Chain, input_scale: np.ndarray) -> tuple[Layer, ...]:
    """The chain's body and last layer, for features that are first multiplied by `input_scale`."""
    stack = _Stack(input_scale)
    for module in chain.body:
        stack.add(module)
    if chain.head.kind == "sde":
        stack.settle()  # The noise multiplies the last layer's own inputs.
    stack.add_linear(chain.last)
    return tuple(stack.layers)


def start_of_plain_layers(modules: Sequence[nn.Module]) -> int:
    """The index from which all are layers of a dense network that the kernel runs."""
    return max((index + 1 for index, module in enumerate(modules) if not _is_plain_layer(module)), default=0)


def _is_plain_layer(module: nn.Module) -> bool:
    known = type(module) in (nn.Linear, BatchRenorm1d, *ACTIVATIONS, *_IDLE_WHEN_ACTING)
    usual = all(getattr(module, name, value) == value for name, value in _DEFAULT_PARAMETERS.items())
    return known and usual and not has_hooks(module)


class _Front(nn.Module):
    """From preprocessed observations to the plain layers' inputs, for one episode."""

    def __init__(self, chain: Chain) -> None:
        super().__init__()
        self.extractor, self.lstm = chain.extractor, chain.lstm
        self.body = nn.Sequential(*chain.body[: start_of_plain_layers(chain.body)])
        self.memory: Any = None
        whole = chain.owner.observation_space
        self.space = from_zero(Space.of(whole))
        if type(self.extractor) is CombinedExtractor:
            ordered = {key: self.space.parts[key] for key in self.extractor.extractors}
            self.space = msgspec.structs.replace(self.space, parts=ordered)
        parts = getattr(whole, "spaces", {"": whole})
        self.images = [
            key for key, part in parts.items() if chain.owner.normalize_images and is_image_space(part)
        ]

    @property
    def title(self) -> str:
        """For messages: its first part that is not plain."""
        plain = (FlattenExtractor, CombinedExtractor, nn.ModuleDict, nn.Flatten)
        parts = [*self.extractor.modules(), *filter(None, [self.lstm]), *reversed(self.body)]
        odd = next((each for each in parts if type(each) not in plain), self.extractor)
        return f"its {type(getattr(odd, 'network', odd)).__name__}"

    def forward(self, observation: Any) -> torch.Tensor:
        features = self.extractor(observation)
        if self.lstm:
            outputs, self.memory = self.lstm(features[None], self.memory)
            features = outputs[0]
        result: torch.Tensor = self.body(features)
        return result

    def trace(self, runner: TorchModel, graph: Graph, example: Observations) -> tuple[Tensor, np.ndarray]:
        """The features, and a factor for each that the first layer is to take in."""
        examples, parts = self._feeds(example), observation_parts(graph, self.space)
        scaled = {key: part / 255 if key in self.images else part for key, part in parts.items()}
        feeds = {
            name: part.reshape(*examples[name].shape)
            for name, part in zip(examples, scaled.values(), strict=True)
        }
        features = runner.trace(graph, feeds, examples, ["output"], "")["output"]
        if features.ndim != 2:
            raise Unreadable("its features are not flat")
        if not np.array_equal(features[0].cells, graph.join(list(scaled.values()), 0).cells):
            return features[0], np.ones(features.shape[1])
        scales = [np.full(part.shape, 1 / 255 if key in self.images else 1.0) for key, part in parts.items()]
        return graph.inputs, np.concatenate(scales)

    def play(self, runner: TorchModel, probes: Observations) -> np.ndarray:
        """torch's own features, with the probes as short episodes."""
        if not self.lstm:
            return runner.begin(0)(self._feeds(probes))["output"]
        rows = []
        for row in range(PROBES):
            if row % STEPS == 0:
                step = runner.begin(0)
            rows.append(step(self._feeds(rows_of(probes, [row])))["output"][0])
        return np.stack(rows)

    def _feeds(self, observation: Any) -> dict[str, np.ndarray]:
        """As SB3's `preprocess_obs` gives them."""
        feeds = {}
        for key, space in (self.space.parts or {"": self.space}).items():
            values = flattener(space)(observation[key] if key else observation).astype(np.float32)
            feeds[f"observation.{key}" if key else "observation"] = (
                values / 255 if key in self.images else values
            )
        return feeds


class _Stack:
    """Layers so far, then an elementwise `x * scale + shift` that the next linear layer takes in."""

    def __init__(self, scale: np.ndarray) -> None:
        self.layers: list[Layer] = []
        self._scale, self._shift = scale, np.zeros_like(scale)

    def add(self, module: Any) -> None:
        kind = type(module)
        if not _is_plain_layer(module):
            raise Unreadable(f"the kernel does not support its {kind.__name__}")
        if kind is nn.Linear:
            self.add_linear(linear_layer(module))
        elif kind is BatchRenorm1d:
            self._normalise(module.ra_mean, module.ra_var, module.scale, module.bias, eps=module.eps)
        elif kind in ACTIVATIONS:
            self.settle()
            if not self.layers or self.layers[-1].activation != "identity":
                self._add_diagonal()
            self.layers[-1] = replace(self.layers[-1], activation=ACTIVATIONS[kind])

    def add_linear(self, layer: Layer) -> None:
        if self._is_pending():
            weight = layer.weight.astype(np.float64)
            # Not a BLAS product, whose bits differ between CPUs.
            bias = layer.bias + (weight * self._shift).sum(axis=1)
            layer = Layer((weight * self._scale).astype(np.float32), bias.astype(np.float32))
        self.layers.append(layer)
        self._scale, self._shift = np.ones(len(layer.bias)), np.zeros(len(layer.bias))

    def settle(self) -> None:
        if self._is_pending():
            self._add_diagonal()

    def _is_pending(self) -> bool:
        return bool((self._scale != 1).any() or self._shift.any())

    def _add_diagonal(self) -> None:
        size = len(self._scale)
        self.add_linear(Layer(np.eye(size, dtype=np.float32), np.zeros(size, np.float32)))

    def _normalise(self, *tensors: Any, eps: float) -> None:
        mean, variance, gain, bias = (array_of(tensor).astype(np.float64) for tensor in tensors)
        factor = gain / np.sqrt(variance + eps)
        self._scale, self._shift = self._scale * factor, (self._shift - mean) * factor + bias


def evaluate_layers(network: Network, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The last layer's outputs and inputs, in NumPy, so that checking a dense policy compiles nothing."""
    values = latent = features.astype(np.float32)
    for layer in network.layers:
        latent, values = values, _FORMULAS[layer.activation](values @ layer.weight.T + layer.bias)
    return values, latent
