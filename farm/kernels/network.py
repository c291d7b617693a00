"""A policy network as plain arrays. Importing this needs neither torch nor Numba."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from farm.files import write_whole
from farm.spaces import Space
from farm.work import pack_array, unpack_array

Activation = Literal["identity", "relu", "tanh", "leaky_relu", "elu", "sigmoid", "silu"]
"""With torch's default parameters."""


@dataclass(frozen=True)
class Layer:
    weight: np.ndarray
    """float32, (outputs, inputs)."""
    bias: np.ndarray
    activation: Activation = "identity"


class Constant(msgspec.Struct, frozen=True, tag=True):
    """Fills its cells once, before any other operation runs."""

    target: int
    values: np.ndarray


class Copy(msgspec.Struct, frozen=True, tag=True):
    """Gathers cells from anywhere. Slices, concatenation, transposition and padding all come to this."""

    target: int
    cells: np.ndarray


class Apply(msgspec.Struct, frozen=True, tag=True):
    """One of `farm.kernels.elementwise.FUNCTIONS`, on `size` cells from each source."""

    target: int
    size: int
    function: str
    sources: tuple[int, ...]


class Reduce(msgspec.Struct, frozen=True, tag=True):
    """Folds `terms` adjacent rows of `size` cells with a function of two values, first row first."""

    target: int
    size: int
    function: str
    source: int
    terms: int


class Dense(msgspec.Struct, frozen=True, tag=True):
    """Layers, whose inputs are gathered from `cells`. Not for an encoder."""

    target: int
    cells: np.ndarray
    layers: tuple[Layer, ...]


class Convolve(msgspec.Struct, frozen=True, tag=True):
    """For each corner in turn, `weight @ memory[corner + taps] + bias`. Only for an encoder."""

    target: int
    corners: np.ndarray
    taps: np.ndarray
    weight: np.ndarray
    bias: np.ndarray


Operation = Constant | Copy | Apply | Reduce | Dense | Convolve

OVERHANG = 32
"""In an encoder, an operation may spoil this many cells after its last."""


@dataclass(frozen=True)
class Program:
    """Operations in order, on one episode's `size` cells of float32. The inputs come first, then the state.

    Each operation writes adjacent cells from its `target` on. Nothing else is kept from step to step.
    """

    size: int
    inputs: int
    operations: tuple[Operation, ...]
    outputs_at: int
    outputs: int
    latent_at: int = 0
    latents: int = 0
    """The features that gSDE's noise multiplies."""
    initial_state: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))


@dataclass(frozen=True)
class Head:
    """How the last layer's outputs become an action.

    | kind        | outputs                       | sampled action |
    |-------------|-------------------------------|----------------|
    | categorical | logits, part after part       | from each part's softmax, over the unmasked choices |
    | greedy      | action values                 | uniform with probability `epsilon`, else the best |
    | bernoulli   | logits                        | each bit by its sigmoid; a mask has two entries a bit |
    | gaussian    | means                         | mean + `std` * normal |
    | spread      | means, then log deviations    | mean + exp(log deviation, within [-20, 2]) * normal |
    | sde         | means                         | mean + last layer's inputs @ (`std` * normal) |
    | fixed       | the action, or its logits     | the deterministic one |
    | uniform     | none                          | as the space's own `sample`, over the unmasked choices |

    gSDE draws its noise matrix once for each episode, as `predict` holds one matrix throughout.
    """

    kind: Literal["categorical", "greedy", "bernoulli", "gaussian", "spread", "sde", "fixed", "uniform"]
    actions: Space
    std: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    """float32: (actions,) for gaussian, (last layer's inputs, actions) for sde."""
    epsilon: float = 0.0
    clip_mean: float = 0.0
    """If positive, means are first clipped to plus and minus this."""
    squash: bool = False
    """Box actions: take tanh and scale from [-1, 1] to the bounds. Otherwise clip to the bounds."""
    whole_bits: bool = False
    """MultiBinary actions are integers, as MaskablePPO's are. SB3's own are floats."""

    @property
    def action_dtype(self) -> np.dtype:
        """The type of the actions: as SB3's `predict` gives them, or else the space's `sample`."""
        space = self.actions
        if self.kind == "uniform":
            return np.dtype(space.dtype)
        if space.kind == "Box":
            return np.result_type(np.float32, space.dtype)
        is_rounded = space.kind == "MultiBinary" and self.kind != "categorical" and not self.whole_bits
        return np.dtype(np.float32 if is_rounded else np.int64)


@dataclass(frozen=True)
class Network:
    """Observations pass through `layers`, or else through `encoder` and `program`, and then the head."""

    observations: Space
    """Flattened to float32 as SB3 does: discrete parts one-hot, and Dict parts joined in this order."""
    layers: tuple[Layer, ...]
    head: Head
    program: Program | None = None
    """In place of `layers`, for anything but a plain chain of them."""
    encoder: Program | None = None
    """The convolutions and what surrounds them, run one episode at a time. It feeds `program`."""

    @property
    def is_dense(self) -> bool:
        """Whether `layers` is the whole network."""
        return self.program is None

    @property
    def is_recurrent(self) -> bool:
        """Whether an episode carries a state from step to step."""
        return self.program is not None and self.program.initial_state.size > 0

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self, enc_hook=pack_array)

    def save(self, path: Path) -> None:
        write_whole(path, self.encode())

    @classmethod
    def decode(cls, content: bytes) -> "Network":
        return msgspec.msgpack.decode(content, type=cls, dec_hook=_unpack_array)

    @classmethod
    def load(cls, path: Path) -> "Network":
        return cls.decode(path.read_bytes())


@dataclass(frozen=True)
class ObservationNormalizer:
    """VecNormalize for one array: clip((x - mean) / deviation, -clip, clip) in float64, then float32."""

    mean: np.ndarray
    deviation: np.ndarray
    clip: float

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.mean) / self.deviation).clip(-self.clip, self.clip).astype(np.float32)


def encode_scalings(scalings: dict[str, ObservationNormalizer]) -> bytes:
    """The keys are those of a Dict observation, or "" for an array."""
    return msgspec.msgpack.encode(scalings, enc_hook=pack_array)


def load_scalings(path: Path) -> dict[str, ObservationNormalizer]:
    return msgspec.msgpack.decode(
        path.read_bytes(), type=dict[str, ObservationNormalizer], dec_hook=_unpack_array
    )


def _unpack_array(_: type, packed: tuple[str, list[int], bytes]) -> np.ndarray:
    return unpack_array(*packed)
