"""Dense layers for a tile of episodes.

Every output is its bias plus its products, added in the order of the inputs with one FMA each. Vectors run
across episodes or across outputs, never along a sum, so the blocking below has no effect on the bits.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from farm.kernels import elementary
from farm.kernels.codegen.cpu import LANES, REGISTERS
from farm.kernels.codegen.flow import Variable, loop, repeat_while, when
from farm.kernels.codegen.kernel import Kernel
from farm.kernels.codegen.memory import Array, Pointer, Record, aligned_zeros
from farm.kernels.codegen.values import Operand, Value, at_least, fma, where
from farm.kernels.network import Activation, Layer

_TILE_VECTORS = 3
TILE = _TILE_VECTORS * LANES
"""The most episodes in one call. Arrays in the workspace are (feature, TILE)."""

_FEW = LANES * 3 // 4
"""Up to this many episodes, vectors run across outputs, so that no lane is idle."""
_PANEL = 16
"""Weights are stored as (outputs / _PANEL, 1 + inputs, _PANEL), with the biases first."""

# Register blocks, widest first. Each fills the registers with sums, and the last takes what is left over.
_OUTPUTS_IN_BLOCK = (8, 2) if REGISTERS == 32 else (4, 2)
_VECTORS_FOR_EPISODES = {2: (4, 1), 1: (8, 4, 1)}
if REGISTERS == 32:
    _VECTORS_FOR_EPISODES = {8: (2, 1), 4: (4, 1), **_VECTORS_FOR_EPISODES}

ACTIVATIONS: dict[Activation, Callable[[Value], Value]] = {
    "identity": lambda x: x,
    "relu": lambda x: at_least(x, 0),
    "tanh": elementary.tanh,
    "leaky_relu": lambda x: where(x < 0, x * 0.01, x),
    "elu": lambda x: where(x < 0, elementary.expm1(x), x),
    "sigmoid": elementary.sigmoid,
    "silu": lambda x: x * elementary.sigmoid(x),
}
_ACTIVATION_CODES = {name: code for code, name in enumerate(ACTIVATIONS)}


class _Row(NamedTuple):
    """One layer, as the kernel reads it from the table. `weights` and `target` are offsets in memory."""

    inputs: Value
    outputs: Value
    activation: Value
    weights: Value
    target: Value
    is_read_later: Value


class DensePlan:
    """Layers packed for the kernel, and its workspace, which starts with the inputs. Not for two threads."""

    def __init__(self, layers: Sequence[Layer], inputs: int, keeps_latent: bool) -> None:
        shapes = [layer.weight.shape for layer in layers]
        if [shape[1] for shape in shapes] != [inputs, *(shape[0] for shape in shapes)][:-1]:
            raise ValueError(f"Layers of shapes {shapes} do not follow on from {inputs} inputs.")
        widest = _padded(max([0, *(shape[0] for shape in shapes)]))
        targets = [(_padded(inputs) + index * widest) * TILE for index in range(3)]
        end = targets[2] + 2 * widest * LANES
        rows, weights_at = [], []
        results_at = [targets[index % 2] for index in range(len(layers))]
        for index, (outputs, depth) in enumerate(shapes):
            is_read_later = index >= len(layers) - 1 - keeps_latent
            code = _ACTIVATION_CODES[layers[index].activation]
            rows.append((depth, outputs, code, end, results_at[index], is_read_later))
            weights_at.append(end)
            end += _padded(outputs) * (depth + 1)
        self.memory = aligned_zeros(end)
        for layer, start in zip(layers, weights_at, strict=True):
            _pack(layer, self.memory[start:])
        self._shapes, self._weights_at = shapes, weights_at
        self.latent_at, self.outputs_at = [0, 0, *results_at][-2:]
        self.fields = {
            "memory": self.memory,
            "layers": np.array(rows, np.int64),
            "depth": len(layers),
            "widest": widest,
            "spare_at": targets[2],
        }

    def set_weights(self, values: np.ndarray) -> None:
        """Each layer's weights and then its biases, flat. Far quicker than making a new plan."""
        self.memory[self._places] = values

    @cached_property
    def _places(self) -> np.ndarray:
        places = []
        for (outputs, inputs), start in zip(self._shapes, self._weights_at, strict=True):
            panel, within = np.divmod(np.arange(outputs), _PANEL)
            biases = start + panel * (1 + inputs) * _PANEL + within
            places += [(biases[:, None] + np.arange(1, 1 + inputs) * _PANEL).ravel(), biases]
        return np.concatenate(places)


FIELDS: dict[str, type | Array] = {
    "memory": Array(np.float32),
    "layers": Array(np.int64),
    "depth": int,
    "widest": int,
    "spare_at": int,
}
"""A record that starts with these can be passed to `forward`."""


def _padded(count: int) -> int:
    return -(-count // _PANEL) * _PANEL


def _pack(layer: Layer, memory: np.ndarray) -> None:
    outputs, inputs = layer.weight.shape
    whole = np.zeros((_padded(outputs), 1 + inputs), np.float32)
    whole[:outputs, 0], whole[:outputs, 1:] = layer.bias, layer.weight
    panels = whole.reshape(-1, _PANEL, 1 + inputs).transpose(0, 2, 1)
    memory[: whole.size].reshape(panels.shape)[:] = panels


def _forward(plan: SimpleNamespace, count: Value) -> None:
    with when(count <= _FEW):
        _forward_few(plan, count)
    with when(count > _FEW):
        _forward_many(plan, count)


PLAN = Record(**FIELDS)
forward = Kernel(_forward, [PLAN, int])


def _read_row(plan: SimpleNamespace, index: Value) -> _Row:
    width = len(_Row._fields)
    return _Row(*(plan.layers[index * width + column] for column in range(width)))


def _weights_of(plan: SimpleNamespace, row: _Row, output: Value) -> Pointer:
    """The output's bias. Its weights follow at intervals of `_PANEL`."""
    within = output & (_PANEL - 1)
    return plan.memory + (row.weights + (output - within) * (row.inputs + 1) + within)


def _blocks(total: Operand, sizes: Sequence[int]) -> Iterator[tuple[Value, int]]:
    """Covers `total` with blocks of each size in turn, as (start, size).

    The last size may overhang. So may a large one by a single place, which beats several small blocks.
    """
    start = Variable(0)
    for size in sizes:
        needed = 1 if size == sizes[-1] else size - (size > 2)
        for _ in repeat_while(partial(lambda needed: start + needed <= total, needed)):
            yield start + 0, size
            start.set(start + size)


def _activate(row: _Row, values: Pointer, lines: Operand, stride: Operand, length: Operand) -> None:
    for name, function in ACTIVATIONS.items():
        if name != "identity":
            with when(row.activation == _ACTIVATION_CODES[name]):
                for line in loop(lines):
                    for first in loop(length, LANES):
                        place = values + (line * stride + first)
                        place.store(0, function(place.load()))


def _forward_many(plan: SimpleNamespace, count: Value) -> None:
    vectors = (count + (LANES - 1)) // LANES
    source_at = Variable(0)
    for index in loop(plan.depth):
        row = _read_row(plan, index)
        source, target = plan.memory + source_at, plan.memory + row.target
        for width in range(1, _TILE_VECTORS + 1):
            with when(vectors == width):
                sizes = (8, 2) if width == 1 else _OUTPUTS_IN_BLOCK
                for first, outputs in _blocks(row.outputs, sizes):
                    weights = _weights_of(plan, row, first)
                    _across_episodes(weights, row.inputs, source, target + first * TILE, outputs, width)
        is_full = vectors == _TILE_VECTORS
        _activate(
            row, target, where(is_full, 1, row.outputs), TILE, where(is_full, row.outputs * TILE, count)
        )
        source_at.set(row.target)


def _across_episodes(
    weights: Pointer, inputs: Operand, source: Pointer, target: Pointer, outputs: int, vectors: int
) -> None:
    sums = [[Variable(weights[output].broadcast()) for _ in range(vectors)] for output in range(outputs)]
    for feature in loop(inputs):
        values = [source.load(feature * TILE + vector * LANES) for vector in range(vectors)]
        for output, totals in enumerate(sums):
            weight = weights[feature * _PANEL + (_PANEL + output)]
            for value, total in zip(values, totals, strict=True):
                total.set(fma(value, weight, total))
    for output, totals in enumerate(sums):
        for vector, total in enumerate(totals):
            target.store(output * TILE + vector * LANES, total)


def _forward_few(plan: SimpleNamespace, count: Value) -> None:
    """Activations are (episode, feature) here, and are transposed for those who read them later."""
    source_at = Variable(0)
    feature_stride = Variable(TILE)
    episode_stride = Variable(1)
    for index in loop(plan.depth):
        row = _read_row(plan, index)
        target_at = plan.spare_at + (index & 1) * plan.widest * LANES
        source, target = plan.memory + source_at, plan.memory + target_at
        for episode, episodes in _blocks(count, [size for size in _VECTORS_FOR_EPISODES if size <= LANES]):
            starts = [source + (episode + each) * episode_stride for each in range(episodes)]
            sizes = [vectors * LANES for vectors in _VECTORS_FOR_EPISODES[episodes]]
            for first, outputs in _blocks(row.outputs, sizes):
                weights = [_weights_of(plan, row, first + each) for each in range(0, outputs, LANES)]
                ends = [target + ((episode + each) * plan.widest + first) for each in range(episodes)]
                _across_outputs(weights, row.inputs, starts, feature_stride, ends)
        _activate(row, target, count, plan.widest, row.outputs)
        with when(row.is_read_later != 0):
            for output in loop(row.outputs):
                for episode in loop(count):
                    plan.memory[row.target + output * TILE + episode] = target[episode * plan.widest + output]
        source_at.set(target_at)
        feature_stride.set(1)
        episode_stride.set(plan.widest)


def _across_outputs(
    weights: list[Pointer], inputs: Operand, sources: list[Pointer], stride: Value, targets: list[Pointer]
) -> None:
    sums = [[Variable(panel.load()) for panel in weights] for _ in sources]
    for feature in loop(inputs):
        vectors = [panel.load((feature + 1) * _PANEL) for panel in weights]
        for source, totals in zip(sources, sums, strict=True):
            value = source[feature * stride]
            for weight, total in zip(vectors, totals, strict=True):
                total.set(fma(value, weight, total))
    for target, totals in zip(targets, sums, strict=True):
        for vector, total in enumerate(totals):
            target.store(vector * LANES, total)
