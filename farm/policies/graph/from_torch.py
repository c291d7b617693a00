"""Reads torch code into the graph, by watching the ATen operators that one call of it runs.

A module's class plays no part. Eager modules, TorchScript and `torch.export` all reach the same dispatcher.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from farm.policies.graph import layers
from farm.policies.graph.layers import Window, apply
from farm.policies.graph.tensors import Graph, Operand, Tensor, Unreadable

_MOVES = {
    *("cat", "stack", "clone", "repeat", "flip", "roll", "index", "index_select", "gather", "embedding"),
    *("select_scatter", "slice_scatter", "reflection_pad1d", "reflection_pad2d", "replication_pad1d"),
    *("replication_pad2d", "pixel_shuffle", "pixel_unshuffle", "upsample_nearest2d", "lift_fresh_copy"),
}
"""These only rearrange their first argument, and the scatters their second too."""
_SHAPE_ONLY = {
    *("empty_like", "zeros_like", "ones_like", "full_like", "new_empty", "new_zeros", "new_ones", "new_full"),
    *("_assert_tensor_metadata", "is_same_size", "sym_size"),
}
_LEAVES_TORCH = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr"}
_HELD_EXACTLY = {torch.float32, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}


class Tracer(TorchDispatchMode):
    """While `running`, follows every tensor that depends on one given to `mark`.

    Each such tensor's storage has a shadow that holds a cell for each element. Views and writes in place
    therefore need no rules of their own.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._graph = graph
        self._shadows: dict[int, tuple[torch.Tensor, np.ndarray]] = {}
        self._obstacles: list[str] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch would import Dynamo, which takes seconds.

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Raises `Unreadable` at the end if what ran may take another path for other inputs."""
        with (
            torch.no_grad(),
            torch.jit.optimized_execution(False),
            _without_fused_kernels(),
            _without_validation(),
            _Exits(self),
            self,
        ):
            yield
        if self._obstacles:
            raise Unreadable(self._obstacles[0])

    def mark(self, real: torch.Tensor, value: Operand) -> None:
        """From now on, `real` stands for `value`."""
        if not real.numel():
            return
        cells = self._graph.tensor(value).cells
        if real.dtype not in _HELD_EXACTLY:
            cells = self._graph.unknown(f"it computes in {str(real.dtype).removeprefix('torch.')}", ()).cells
        if not self.follows(real):
            length = real.untyped_storage().nbytes() // real.element_size()
            shadow = np.zeros(length, np.int64)
            if length > real.numel():
                shadow = self._graph.tensor(_array(real.as_strided((length,), (1,), 0))).cells
            # The tensor is kept, so that no other gets its address.
            self._shadows[_address(real)] = (real, shadow)
        self._cells(real)[...] = cells

    def follows(self, real: Any) -> bool:
        return isinstance(real, torch.Tensor) and _address(real) in self._shadows

    def read(self, real: Any) -> Any:
        """A tensor of the graph, an array for a constant, and the same for each item of a list."""
        if isinstance(real, list | tuple):
            return [self.read(each) for each in real]
        if self.follows(real):
            return Tensor(self._graph, self._cells(real).copy())
        return _array(real) if isinstance(real, torch.Tensor) else real

    def note_obstacle(self, reason: str) -> None:
        self._obstacles.append(reason)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        is_random = torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name
        followed = [each for each in _tensors([args, list(kwargs.values())]) if self.follows(each)]
        if not is_random and (not followed or name in _SHAPE_ONLY or torch.Tag.inplace_view in func.tags):
            return func(*args, **kwargs)
        try:
            if is_random:
                raise Unreadable("it draws random numbers")
            values = None if func.is_view else self._translate(func, name.removesuffix("_"), args, kwargs)
        except Unreadable as reason:
            values = reason
        result = func(*args, **kwargs)
        outputs = list(_tensors([result]))
        addresses = set(map(_address, followed))
        if outputs and not func._schema.is_mutable and all(_address(each) in addresses for each in outputs):
            if outputs[0].dtype != followed[0].dtype:
                self.note_obstacle("it reads one type's bits as another's")
        elif not outputs or (torch.Tag.dynamic_output_shape in func.tags and isinstance(values, Unreadable)):
            self.note_obstacle("its control flow depends on the observation")
        else:
            self._record(name, outputs, values)
        return result

    def _record(self, name: str, outputs: list[torch.Tensor], values: Any) -> None:
        reason = str(values) if isinstance(values, Unreadable) else f"the kernel does not support its {name}"
        known = values if isinstance(values, tuple) else (values,)
        for index, output in enumerate(outputs):
            value = known[index] if index < len(known) else None
            if value is None or isinstance(value, Unreadable):
                value = self._graph.unknown(reason, ())
            self.mark(output, value)

    def _translate(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if name in _MOVES:
            return self._move(func, 2 if name.endswith("scatter") else 1, args, kwargs)
        if name not in _OPERATORS or "out" in kwargs:
            return None
        if name in ("copy", "_to_copy"):
            source = args[1] if name == "copy" else args[0]
            wanted = args[0].dtype if name == "copy" else kwargs.get("dtype") or source.dtype
            value = self._graph.tensor(self.read(source))
            if wanted == source.dtype or wanted not in _HELD_EXACTLY:
                return value
            return layers.cast(value, torch.empty(0, dtype=wanted).numpy().dtype)
        try:
            return _OPERATORS[name](
                *self.read(args), **{key: self.read(each) for key, each in kwargs.items()}
            )
        except (TypeError, ValueError, AttributeError, IndexError, StopIteration):
            raise Unreadable(f"the kernel has no {name} with such arguments") from None

    def _move(self, func: Any, moved: int, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        """torch itself moves the cells' numbers, as float64, which all of these accept."""

        def numbers(real: Any) -> Any:
            if isinstance(real, list | tuple):
                return [numbers(each) for each in real]
            return torch.from_numpy(self._graph.tensor(self.read(real)).cells.astype(np.float64))

        if any(map(self.follows, _tensors([args[moved:]]))):
            raise Unreadable("it indexes with values computed from the observation")
        result = func(*map(numbers, args[:moved]), *args[moved:], **kwargs)
        return Tensor(self._graph, result.numpy().astype(np.int64))

    def _cells(self, real: torch.Tensor) -> np.ndarray:
        shadow = self._shadows[_address(real)][1]
        strides = [stride * shadow.itemsize for stride in real.stride()]
        return as_strided(shadow[real.storage_offset() :], real.shape, strides)


class _Exits(TorchFunctionMode):
    """Sees values that leave torch without passing the dispatcher, and would pass for constants."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _LEAVES_TORCH and self._tracer.follows(args[0]):
            self._tracer.note_obstacle("it computes outside torch")
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _without_fused_kernels() -> Iterator[None]:
    """So that an LSTM or an attention layer runs as the plain operators that it is made of."""
    before = torch.backends.mkldnn.enabled, torch.backends.mha.get_fastpath_enabled()
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            yield
    finally:
        torch.backends.mkldnn.enabled = before[0]
        torch.backends.mha.set_fastpath_enabled(before[1])


@contextlib.contextmanager
def _without_validation() -> Iterator[None]:
    """A distribution's check of its arguments would count as control flow."""
    before = torch.distributions.Distribution._validate_args
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        torch.distributions.Distribution.set_default_validate_args(before)


def _address(real: torch.Tensor) -> int:
    return real.untyped_storage().data_ptr()


def _array(real: torch.Tensor) -> np.ndarray:
    return (real.float() if real.dtype == torch.bfloat16 else real).detach().numpy().copy()


def _tensors(nested: Sequence[Any]) -> Iterator[torch.Tensor]:
    for each in nested:
        if isinstance(each, torch.Tensor):
            yield each
        elif isinstance(each, list | tuple):
            yield from _tensors(each)


def _axes(x: Tensor, axes: Any) -> list[int]:
    if axes is None or axes == []:
        return list(range(x.ndim))
    return [axes] if isinstance(axes, int) else list(axes)


def _scaled(value: Any, factor: float) -> Any:
    return value if factor == 1 else value * factor


def _divide(x: Operand, y: Operand, rounding_mode: str | None = None) -> Tensor:
    quotient = apply("divide", x, y)
    if rounding_mode is None:
        return quotient
    return quotient.apply("floor") if rounding_mode == "floor" else layers.truncate(quotient)


def _extreme(function: str) -> Callable[..., Any]:
    """torch's max and min: of all, of two tensors, or along an axis with the places."""

    def extreme(x: Any, other: Any = None, keep: bool = False) -> Any:
        if other is None:
            return x.graph.reduce(function, x, range(x.ndim), keep=False)
        if isinstance(other, int):
            return x.graph.reduce(function, x, [other], keep), layers.first_extreme(function, x, other, keep)
        return apply(function, x, other)

    return extreme


def _place_of_extreme(function: str) -> Callable[..., Tensor]:
    def place(x: Tensor, axis: int | None = None, keep: bool = False) -> Tensor:
        return layers.first_extreme(function, x.reshape(-1) if axis is None else x, axis or 0, keep)

    return place


def _variance(x: Tensor, axes: Any = None, correction: float | None = None, keepdim: bool = False) -> Tensor:
    axes = _axes(x, axes)
    centred = x - layers.mean(x, axes)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return layers.total(centred * centred, axes, keepdim) / count


def _norm(x: Tensor, order: float = 2, axes: Any = None, keep: bool = False, dtype: Any = None) -> Tensor:
    return layers.power(layers.total(layers.power(x.apply("abs"), order), _axes(x, axes), keep), 1 / order)


def _layer_norm(x: Tensor, shape: Sequence[int], scale: Any, shift: Any, epsilon: float) -> Tensor:
    return layers.affine(layers.standardize(x, range(-len(shape), 0), epsilon), scale, shift)


def _batch_norm(x: Tensor, scale: Any, shift: Any, means: Any, variances: Any, *rest: Any) -> Tensor:
    *training, _, epsilon = rest
    if any(training):
        raise Unreadable("it normalises over the batch")
    return layers.batch_norm(x, scale, shift, means, variances, epsilon)


def _window(size: Any, stride: Any, padding: Any, dilation: Any, axes: int) -> Window:
    size, stride, padding, dilation = (
        np.broadcast_to(each, axes).tolist() for each in (size, stride or size, padding, dilation)
    )
    return Window(size, stride, dilation, [(each, each) for each in padding])


def _convolution(x: Tensor, weight: Any, bias: Any, stride: Any, padding: Any, *rest: Any) -> Tensor:
    dilation, is_transposed, _, groups = rest[:4]
    if is_transposed:
        raise Unreadable("the kernel has no transposed convolution")
    window = _window(weight.shape[2:], stride, padding, dilation, weight.ndim - 2)
    return layers.convolve(x, weight, bias, window, groups)


def _max_pool(
    x: Tensor, size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil: bool = False
) -> Tensor:
    if ceil:
        raise Unreadable("the kernel has no pooling with ceil_mode")
    return layers.max_pool(x, _window(size, stride, padding, dilation, 2))


def _average_pool(
    x: Tensor,
    size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil: bool = False,
    counts_padding: bool = True,
) -> Tensor:
    if ceil:
        raise Unreadable("the kernel has no pooling with ceil_mode")
    return layers.average_pool(x, _window(size, stride, padding, 1, 2), counts_padding)


def _adaptive_average_pool(x: Tensor, shape: Sequence[int]) -> Tensor:
    size, rest = np.divmod(x.shape[-2:], shape)
    if rest.any():
        raise Unreadable("the kernel has no pooling with uneven windows")
    return _average_pool(x, size.tolist())


def _pad(x: Tensor, widths: Sequence[int], value: float = 0) -> Tensor:
    pairs = list(zip(widths[::2], widths[1::2], strict=True))[::-1]
    return Window([1] * len(pairs), (), (), pairs).pad(x, value)


def _kernel_function(function: str) -> Callable[..., Tensor]:
    return lambda *operands: apply(function, *operands)


_SAME_NAME = ("relu", "tanh", "sigmoid", "silu", "abs", "cos", "sin", "erf", "exp", "floor", "log", "round")
_RENAMED = {"mul": "multiply", "eq": "equal", "lt": "less", "le": "less_equal", "logical_or": "maximum"}
_OPERATORS: dict[str, Any] = {
    **{name: _kernel_function(name) for name in (*_SAME_NAME, "sqrt", "maximum", "minimum", "where")},
    **{name: _kernel_function(function) for name, function in _RENAMED.items()},
    "copy": None,
    "_to_copy": None,
    "fill": lambda x, value: value,
    "zero": lambda x: 0.0,
    "add": lambda x, y, alpha=1: apply("add", x, _scaled(y, alpha)),
    "sub": lambda x, y, alpha=1: apply("subtract", x, _scaled(y, alpha)),
    "rsub": lambda x, y, alpha=1: apply("subtract", y, _scaled(x, alpha)),
    "addcmul": lambda x, y, z, value=1: x + _scaled(y * z, value),
    "lerp": lambda x, y, weight: x + weight * (y - x),
    "div": _divide,
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "pow": layers.power,
    "log1p": lambda x: (x + 1).apply("log"),
    "expm1": lambda x: x.apply("expm1"),
    "ceil": lambda x: -(-x).apply("floor"),
    "sign": layers.sign,
    "gt": lambda x, y: apply("less", y, x),
    "ge": lambda x, y: apply("less_equal", y, x),
    "ne": lambda x, y: 1 - apply("equal", x, y),
    "isnan": lambda x: 1 - x.apply("equal", x),
    "logical_not": lambda x: x.apply("equal", 0),
    "masked_fill": lambda x, mask, value: apply("where", mask, value, x),
    "clamp": lambda x, low=None, high=None: layers.clip(x, low, high),
    "clamp_min": lambda x, low: layers.clip(x, low, None),
    "clamp_max": lambda x, high: layers.clip(x, None, high),
    "hardtanh": lambda x, low=-1, high=1: layers.clip(x, low, high),
    "leaky_relu": layers.leaky_relu,
    "_prelu_kernel": layers.leaky_relu,
    "elu": layers.elu,
    "celu": lambda x, alpha=1: layers.elu(x, alpha, 1, 1 / alpha),
    "gelu": layers.gelu,
    "softplus": lambda x, beta=1, threshold=20: layers.softplus(x, beta, threshold),
    "log_sigmoid_forward": lambda x: -(-x).apply("softplus"),
    "mish": layers.mish,
    "hardsigmoid": layers.hard_sigmoid,
    "hardswish": lambda x: x * layers.hard_sigmoid(x),
    "_softmax": lambda x, axis, _: layers.softmax(x, axis),
    "_safe_softmax": lambda x, axis, dtype=None: layers.softmax(x, axis),
    "_log_softmax": lambda x, axis, _: layers.log_softmax(x, axis),
    "logsumexp": lambda x, axes, keep=False: layers.log_sum_exp(x, _axes(x, axes), keep),
    "sum": lambda x, axes=None, keep=False, dtype=None: layers.total(x, _axes(x, axes), keep),
    "mean": lambda x, axes=None, keep=False, dtype=None: layers.mean(x, _axes(x, axes), keep),
    "amax": lambda x, axes=None, keep=False: x.graph.reduce("maximum", x, _axes(x, axes), keep),
    "amin": lambda x, axes=None, keep=False: x.graph.reduce("minimum", x, _axes(x, axes), keep),
    "max": _extreme("maximum"),
    "min": _extreme("minimum"),
    "argmax": _place_of_extreme("maximum"),
    "argmin": _place_of_extreme("minimum"),
    "var": _variance,
    "std": lambda *arguments, **options: _variance(*arguments, **options).apply("sqrt"),
    "linalg_vector_norm": _norm,
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), layers.matmul),
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), lambda bias, x, y: layers.matmul(x, y, bias)),
    "native_layer_norm": _layer_norm,
    "native_group_norm": lambda x, scale, shift, *sizes: layers.group_norm(
        x, sizes[3], scale, shift, sizes[4]
    ),
    "native_batch_norm": _batch_norm,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "convolution": _convolution,
    "_convolution": _convolution,
    "max_pool2d_with_indices": _max_pool,
    "avg_pool2d": _average_pool,
    "_adaptive_avg_pool2d": _adaptive_average_pool,
    "constant_pad_nd": _pad,
}
"""Each takes the operator's own arguments. A result left out, such as LayerNorm's mean, is unknown."""
