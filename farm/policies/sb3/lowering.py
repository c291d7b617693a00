"""Reads a dense policy into the plain arrays that farm's kernel runs."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from sb3_contrib.common.torch_layers import BatchRenorm1d
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from farm.kernels.network import Activation, Layer, Network
from farm.policies.sb3.chain import (
    Chain,
    Unreadable,
    array_of,
    from_zero,
    has_hooks,
    linear_layer,
    read_chain,
)
from farm.policies.sb3.checking import check_outputs, probe_observations
from farm.policies.sb3.loading import LoadedModel
from farm.spaces import Observations, Space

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


def lower(model: LoadedModel) -> Network:
    """Raises `Unreadable` unless the network acts as the policy does on probe observations."""
    chain = read_chain(model)
    if chain.lstm is not None:
        raise Unreadable("it is recurrent")
    space, input_scale = _inputs(chain)
    network = Network(space, dense_layers(chain, input_scale), chain.head)
    observations = probe_observations(space)
    check_outputs(model.policy, chain, observations, *evaluate_layers(network, observations))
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


def can_lower(module: nn.Module) -> bool:
    known = type(module) in (nn.Linear, BatchRenorm1d, *ACTIVATIONS, *_IDLE_WHEN_ACTING)
    usual = all(getattr(module, name, value) == value for name, value in _DEFAULT_PARAMETERS.items())
    return known and usual and not has_hooks(module)


def _inputs(chain: Chain) -> tuple[Space, np.ndarray]:
    """The observation's parts in the extractor's order, and the factor that SB3 applies to each input."""
    extractor, whole = chain.extractor, chain.owner.observation_space
    space = from_zero(Space.of(whole))
    if type(extractor) is CombinedExtractor:
        parts = {key: whole[key] for key in extractor.extractors}
        space = msgspec.structs.replace(space, parts={key: space.parts[key] for key in parts})
    else:
        parts = {"": whole}
    for module in extractor.modules():
        if type(module) not in (FlattenExtractor, CombinedExtractor, nn.ModuleDict, nn.Flatten):
            raise Unreadable(f"its features come from {type(module).__name__}")
        if has_hooks(module):
            raise Unreadable("its feature extractor has hooks")
    scales = [
        np.full(
            get_flattened_obs_dim(part),
            1 / 255 if chain.owner.normalize_images and is_image_space(part) else 1.0,
        )
        for part in parts.values()
    ]
    return space, np.concatenate(scales)


class _Stack:
    """Layers so far, then an elementwise `x * scale + shift` that the next linear layer takes in."""

    def __init__(self, scale: np.ndarray) -> None:
        self.layers: list[Layer] = []
        self._scale, self._shift = scale, np.zeros_like(scale)

    def add(self, module: Any) -> None:
        kind = type(module)
        if not can_lower(module):
            raise Unreadable(f"the kernel has nothing like its {kind.__name__}")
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


def evaluate_layers(network: Network, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
    """The last layer's outputs and inputs. NumPy spares the helper the import of Numba."""
    values = latent = _flatten(network.observations, observations)
    for layer in network.layers:
        latent, values = values, _FORMULAS[layer.activation](values @ layer.weight.T + layer.bias)
    return values, latent


def _flatten(space: Space, observations: Any) -> np.ndarray:
    if space.kind == "Dict":
        return np.hstack([_flatten(part, observations[key]) for key, part in space.parts.items()])
    rows = observations.reshape(len(observations), -1)
    if space.sizes:
        rows = np.hstack([rows[:, [part]] == np.arange(size) for part, size in enumerate(space.sizes)])
    return np.asarray(rows, np.float32)
