"""The usual layers and activations, in terms of the few things that the graph has. Both readers use them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from farm.kernels.convolution import corners_and_taps, windows
from farm.kernels.network import Layer
from farm.policies.graph.tensors import Graph, Node, Operand, Tensor, Unreadable


def graph_of(*operands: Any) -> Graph:
    """The graph of whichever operand is not a constant."""
    return next(each.graph for each in operands if isinstance(each, Tensor))


def constant(operand: Any, what: str) -> np.ndarray:
    """For an operand that must be known before the run, such as a convolution's weights."""
    values = operand.graph.values_of(operand.cells) if isinstance(operand, Tensor) else np.asarray(operand)
    if values is None:
        raise Unreadable(f"its {what} are computed from the observation")
    return values


def apply(function: str, *operands: Operand) -> Tensor:
    return graph_of(*operands).apply(function, *operands)


def clip(x: Operand, low: Operand | None, high: Operand | None) -> Any:
    graph = graph_of(x, low, high)
    if low is not None:
        x = graph.apply("maximum", x, low)
    if high is not None:
        x = graph.apply("minimum", x, high)
    return x


def leaky_relu(x: Tensor, slope: Operand = 0.01) -> Tensor:
    if not isinstance(slope, Tensor) and np.all(np.float32(slope) == np.float32(0.01)):
        return x.apply("leaky_relu")
    return x.apply("less", 0).apply("where", x * slope, x)


def elu(x: Tensor, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Tensor:
    if alpha == scale == input_scale == 1:
        return x.apply("elu")
    return x.apply("less", 0).apply("where", (x * input_scale).apply("expm1") * alpha, x) * scale


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).apply("tanh") + 1)
    return x * 0.5 * ((x * math.sqrt(0.5)).apply("erf") + 1)


def softplus(x: Tensor, beta: float = 1.0, threshold: float = math.inf) -> Tensor:
    scaled = x * beta
    return scaled.apply("less_equal", threshold).apply("where", scaled.apply("softplus") / beta, x)


def mish(x: Tensor) -> Tensor:
    return x * x.apply("softplus").apply("tanh")


def hard_sigmoid(x: Tensor, alpha: float = 1 / 6, beta: float = 0.5) -> Any:
    return clip(x * alpha + beta, 0, 1)


def sign(x: Tensor) -> Tensor:
    return apply("less", 0, x) - x.apply("less", 0)


def truncate(x: Tensor) -> Tensor:
    return x.apply("less", 0).apply("where", -(-x).apply("floor"), x.apply("floor"))


def cast(x: Tensor, dtype: np.dtype) -> Tensor:
    """Integers and truth values are held as float32 too."""
    if dtype.kind == "b":
        return 1 - x.apply("equal", 0)
    if dtype.kind in "iu":
        return truncate(x)
    return x


def power(x: Operand, exponent: Operand) -> Tensor:
    exponents = np.unique(constant(exponent, "exponents"))
    if isinstance(x, Tensor) and len(exponents) == 1:
        size = abs(float(exponents[0]))
        if size in (0.5, 1, 2, 3, 4):
            result = x.apply("sqrt") if size == 0.5 else x
            for _ in range(int(size) - 1):
                result = result * x
            return result if exponents[0] > 0 else 1 / result
    raise Unreadable(f"the kernel has no power of {exponents[0]:g}")


def total(x: Tensor, axes: Sequence[int], keep: bool = True) -> Tensor:
    return x.graph.reduce("add", x, axes, keep)


def mean(x: Tensor, axes: Sequence[int], keep: bool = True) -> Tensor:
    return total(x, axes, keep) / math.prod(x.shape[axis] for axis in axes)


def first_extreme(function: str, x: Tensor, axis: int, keep: bool) -> Tensor:
    """argmax or argmin. With NaN among the values it gives infinity, which is no action."""
    is_extreme = x.apply("equal", x.graph.reduce(function, x, [axis]))
    numbers = np.indices(x.shape)[axis]
    return x.graph.reduce("minimum", is_extreme.apply("where", numbers, math.inf), [axis], keep)


def softmax(x: Tensor, axis: int) -> Tensor:
    weights = (x - x.graph.reduce("maximum", x, [axis])).apply("exp")
    result = weights / total(weights, [axis])
    x.graph.logits.update(zip(result.cells.ravel().tolist(), x.cells.ravel().tolist(), strict=True))
    return result


def log_sum_exp(x: Tensor, axes: Sequence[int], keep: bool = True) -> Tensor:
    top = x.graph.reduce("maximum", x, axes)
    result = total((x - top).apply("exp"), axes).apply("log") + top
    return result if keep else result.moved(np.squeeze, tuple(axes))


def log_softmax(x: Tensor, axis: int) -> Tensor:
    return x - log_sum_exp(x, [axis])


def affine(x: Tensor, scale: Operand | None, shift: Operand | None) -> Tensor:
    if scale is not None:
        x = x * scale
    return x if shift is None else x + shift


def standardize(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """LayerNorm without its scale and shift."""
    centred = x - mean(x, axes)
    return centred / (mean(centred * centred, axes) + epsilon).apply("sqrt")


def for_channels(values: Any, x: Tensor) -> Any:
    """One value for each channel, shaped to broadcast over `x`."""
    return None if values is None else values.reshape(-1, *[1] * (x.ndim - 2))


def group_norm(x: Tensor, groups: int, scale: Any, shift: Any, epsilon: float) -> Tensor:
    result = standardize(x.reshape(x.shape[0], groups, -1), [2], epsilon).reshape(*x.shape)
    return affine(result, for_channels(scale, x), for_channels(shift, x))


def batch_norm(x: Tensor, scale: Any, shift: Any, means: Any, variances: Any, epsilon: float) -> Tensor:
    """With the statistics from training."""
    deviations = np.sqrt(constant(variances, "variances").astype(float) + epsilon)
    result = (x - for_channels(means, x)) / for_channels(deviations, x)
    return affine(result, for_channels(scale, x), for_channels(shift, x))


def linear(x: Tensor, weight: np.ndarray, bias: Any = None) -> Tensor:
    """`weight` is (outputs, inputs)."""
    own_bias = np.zeros(len(weight), np.float32)
    if isinstance(bias, np.ndarray) and bias.shape[-1:] == own_bias.shape and bias.size == own_bias.size:
        own_bias[:] = bias.ravel()
        bias = None
    return affine(x.graph.dense(x, Layer(np.ascontiguousarray(weight, np.float32), own_bias)), None, bias)


def matmul(left: Any, right: Any, bias: Any = None) -> Tensor:
    """As NumPy's, plus a bias."""
    graph = graph_of(left, right, bias)
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        left = graph.tensor(left)
    if right.ndim == 1:
        return affine(matmul(left, right[:, None])[..., 0], None, bias)
    if isinstance(right, np.ndarray) and right.ndim == 2:
        return linear(left, right.T, bias)
    if left.ndim == 1:
        return affine(matmul(left[None], right)[..., 0, :], None, bias)
    if isinstance(left, np.ndarray) and left.ndim == 2:
        product = linear(right.moved(np.swapaxes, -1, -2), left).moved(np.swapaxes, -1, -2)
        return affine(product, None, bias)
    products = graph.apply("multiply", left[..., None], right[..., None, :, :])
    return affine(total(products, [-2], keep=False), None, bias)


@dataclass(frozen=True)
class Window:
    """Each has an entry for each axis of the image."""

    size: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    padding: Sequence[tuple[int, int]]

    def pad(self, x: Tensor, value: float) -> Tensor:
        if not np.any(self.padding):
            return x
        widths = [(0, 0)] * (x.ndim - len(self.size)) + list(self.padding)
        return Tensor(x.graph, np.pad(x.cells, widths, constant_values=int(x.graph.tensor(value).cells)))

    def fold(self, function: str, x: Tensor, padding: float) -> Tensor:
        each = self.pad(x, padding).moved(windows, self.size, self.stride, self.dilation)
        return x.graph.reduce(function, each, range(-len(self.size), 0), keep=False)


def max_pool(x: Tensor, window: Window) -> Tensor:
    return window.fold("maximum", x, -math.inf)


def average_pool(x: Tensor, window: Window, counts_padding: bool) -> Tensor:
    axes = len(window.size)
    counted = np.pad(np.ones(x.shape[-axes:]), window.padding, constant_values=counts_padding)
    counts = windows(counted, window.size, window.stride, window.dilation).sum(axis=tuple(range(-axes, 0)))
    return window.fold("add", x, 0) / counts


def convolve(x: Tensor, weight: Any, bias: Any, window: Window, groups: int) -> Tensor:
    """`x` is (batch, channels, ...), and `weight` is (outputs, channels of a group, ...)."""
    weight = constant(weight, "convolution's weights").astype(np.float32)
    bias = np.zeros(len(weight)) if bias is None else constant(bias, "convolution's biases")
    rows = np.moveaxis(weight, 1, -1).reshape(len(weight), -1)
    layers = list(map(Layer, np.split(rows, groups), np.split(bias.astype(np.float32), groups)))
    images = window.pad(x, 0).cells
    distinct = {image.tobytes(): image for image in images}
    results = {key: _convolve_image(x.graph, image, layers, window) for key, image in distinct.items()}
    return Tensor(x.graph, np.stack([results[image.tobytes()] for image in images]))


def _convolve_image(graph: Graph, image: np.ndarray, groups: list[Layer], window: Window) -> np.ndarray:
    if (np.diff(image.ravel()) == 1).all():
        source = image.ravel()
        places = image - source[0]
    else:
        # Convolutions write their channels last, so that order usually needs no copy.
        last = np.moveaxis(image, 0, -1)
        source = last.ravel()
        places = np.moveaxis(np.arange(image.size).reshape(last.shape), -1, 0)
    results = []
    for layer, part in zip(groups, np.split(places, len(groups)), strict=True):
        corners, taps = corners_and_taps(part, window.size, window.stride, window.dilation)
        size = corners.size * len(layer.bias)
        node = Node("convolve", size, [source], layer=layer, corners=corners.ravel(), taps=taps)
        results.append(np.moveaxis(graph.add(node).cells.reshape(*corners.shape, -1), -1, 0))
    return np.concatenate(results)


def lstm_cell(
    x: Tensor, hidden: Tensor, cell: Tensor, weight: np.ndarray, bias: Any
) -> tuple[Tensor, Tensor]:
    """The next hidden and cell states. `weight` takes `x`, then `hidden`, to the gates i, o, f and g."""
    gates = linear(x.graph.join([x, hidden], -1), weight, bias)
    size = hidden.shape[-1]
    opened = gates[..., : 3 * size].apply("sigmoid")
    enter, leave, forget = (opened[..., index * size : (index + 1) * size] for index in range(3))
    cell = forget * cell + enter * gates[..., 3 * size :].apply("tanh")
    return leave * cell.apply("tanh"), cell


def gru_cell(
    x: Tensor, hidden: Tensor, weights: Sequence[np.ndarray], biases: Sequence[np.ndarray], resets_late: bool
) -> Tensor:
    """Weights and biases are for `x` and for `hidden`, with the gates z, r and n. torch resets late."""
    size = hidden.shape[-1]
    from_input = linear(x, weights[0], biases[0])
    from_hidden = linear(hidden, weights[1][: 2 * size], biases[1][: 2 * size])
    opened = (from_input[..., : 2 * size] + from_hidden).apply("sigmoid")
    update, reset = opened[..., :size], opened[..., size:]
    if resets_late:
        recalled = reset * linear(hidden, weights[1][2 * size :], biases[1][2 * size :])
    else:
        recalled = linear(reset * hidden, weights[1][2 * size :], biases[1][2 * size :])
    candidate = (from_input[..., 2 * size :] + recalled).apply("tanh")
    return candidate + update * (hidden - candidate)
