"""The shape of an evolving network, whose genome is each layer's weights and then its biases."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np

from farm.errors import BadInput
from farm.kernels.network import Activation, Head, Layer, Network
from farm.spaces import Space

Algorithm = Literal["PPO", "MaskablePPO", "DQN", "SAC", "TD3"]

_SAVED_AS: dict[str, Algorithm] = {
    **dict.fromkeys(("SAC", "TQC", "CrossQ"), "SAC"),
    **dict.fromkeys(("TD3", "DDPG"), "TD3"),
    **dict.fromkeys(("DQN", "QR-DQN"), "DQN"),
    "MaskablePPO": "MaskablePPO",
}
# Environments write "no bound" in many ways, such as the largest float.
_LARGEST_REAL_BOUND = 1e4
_USUAL_BOUNDS = (1, 8)
"""Observations with other bounds are scaled to these. Most values lie well within their bounds."""
_LEAST_SCALE = 1e-2
_TRAINED_SHARE = 1 / 8


class Architecture(msgspec.Struct, frozen=True, kw_only=True):
    observations: Space
    actions: Space
    hidden: list[int]
    activation: Activation = "tanh"
    squash: bool = False
    clip_mean: float = 0.0
    algorithm: Algorithm = "PPO"
    """The SB3 class that loads a saved member."""

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Each layer's outputs and inputs."""
        widths = [self.observations.width, *self.hidden, self.actions.width]
        return [(outputs, inputs) for inputs, outputs in itertools.pairwise(widths)]

    @property
    def size(self) -> int:
        return sum(outputs * (inputs + 1) for outputs, inputs in self.shapes)

    def network(self, genome: np.ndarray) -> Network:
        layers, start = [], 0
        for index, (outputs, inputs) in enumerate(self.shapes):
            biases = start + outputs * inputs
            weight, bias = genome[start:biases].reshape(outputs, inputs), genome[biases : biases + outputs]
            layers.append(Layer(weight, bias, self.activation if index < len(self.hidden) else "identity"))
            start = biases + outputs
        head = Head("fixed", self.actions, clip_mean=self.clip_mean, squash=self.squash)
        return Network(self.observations, tuple(layers), head)

    def fresh_scales(self) -> np.ndarray:
        """A deviation for each gene that gives every layer outputs of about the right size."""
        layers = [
            Layer(np.full(shape, 1 / math.sqrt(shape[1])), np.full(shape[0], 1 / math.sqrt(shape[1])))
            for shape in self.shapes
        ]
        sizes = _magnitudes(self.observations)
        layers[0].weight[:] *= np.clip(sizes, *_USUAL_BOUNDS) / sizes
        if self.actions.kind == "Box":
            layers[-1].weight[:] *= _magnitudes(self.actions)[:, None]
            layers[-1].bias[:] *= _magnitudes(self.actions)
        return flatten(layers)

    def trained_scales(self, genome: np.ndarray) -> np.ndarray:
        """For each gene, a share of the root mean square of its layer's weights."""
        layers = self.network(genome).layers
        sizes = [
            math.sqrt(math.fsum(np.square(each.weight, dtype=float).flat) / each.weight.size)
            for each in layers
        ]
        counts = [each.weight.size + each.bias.size for each in layers]
        return np.repeat(_TRAINED_SHARE * np.maximum(sizes, _LEAST_SCALE), counts).astype(np.float32)

    def check(self, env: str) -> None:
        """Refuses spaces that no dense SB3 policy serves, since its members could not be saved."""
        seen = self.observations.parts.values() if self.observations.kind == "Dict" else [self.observations]
        if any(part.is_image or not _is_plain(part) for part in seen):
            raise BadInput(
                f"Evolution uses dense networks, which cannot take the observations of {env} "
                f"({self.observations}). Add --wrapper gymnasium.wrappers:FlattenObservation."
            )
        is_bounded = self.actions.kind != "Box" or np.isfinite(self.actions.bounds()).all()
        if not (_is_plain(self.actions) and is_bounded):
            raise BadInput(
                f"Evolution needs actions that are a bounded Box, or a flat Discrete, MultiDiscrete or "
                f"MultiBinary numbered from 0. {env} has {self.actions}. Convert them with --wrapper."
            )
        if self.algorithm == "MaskablePPO" and self.actions.kind == "MultiBinary":
            raise BadInput("Masked MultiBinary actions cannot be evolved. Make them MultiDiscrete.")

    def __str__(self) -> str:
        layers = f"hidden layers {self.hidden}, {self.activation}" if self.hidden else "linear"
        return f"{layers}, {self.size:,} weights"


def read_architecture(network: Network, algorithm: str, name: str) -> tuple[Architecture, np.ndarray]:
    """Of a trained policy, with its genome. Whatever only sampling uses is left out."""
    *body, last = network.layers
    activations = {layer.activation for layer in body}
    if len(activations) > 1 or "identity" in activations or last.activation != "identity":
        raise BadInput(
            f"{name} cannot be evolved, since its hidden layers do not all have the same activation. "
            "Start from another policy, or from random weights."
        )
    head = network.head
    architecture = Architecture(
        observations=network.observations,
        actions=head.actions,
        hidden=[len(layer.bias) for layer in body],
        activation=activations.pop() if activations else "tanh",
        squash=head.squash,
        clip_mean=head.clip_mean,
        algorithm=_SAVED_AS.get(algorithm.partition(" ")[0], "PPO"),
    )
    outputs = head.actions.width
    return architecture, flatten([*body, Layer(last.weight[:outputs], last.bias[:outputs])])


def flatten(layers: Sequence[Layer]) -> np.ndarray:
    parts = [part.ravel() for layer in layers for part in (layer.weight, layer.bias)]
    return np.concatenate(parts).astype(np.float32)


def _is_plain(space: Space) -> bool:
    if space.kind == "Box":
        return math.prod(space.shape) > 0
    return space.kind not in ("Dict", "Other") and len(space.shape) <= 1 and not any(space.starts)


def _magnitudes(space: Space) -> np.ndarray:
    """How large each of its values can be, or 1 where it does not say."""
    if space.kind == "Dict":
        return np.concatenate([_magnitudes(part) for part in space.parts.values()])
    if space.kind != "Box":
        return np.ones(space.width)
    largest = np.abs(space.bounds()).max(axis=0).ravel()
    return np.where((largest > 0) & (largest < _LARGEST_REAL_BOUND), largest, 1.0)
