"""Reads an ONNX model into the graph. onnxruntime folds its constants, and moves its cells' numbers about."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from farm.policies.graph import layers
from farm.policies.graph.layers import Window, apply, constant
from farm.policies.graph.tensors import Graph, Tensor, Unreadable

RANDOM = {
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Multinomial",
    "Bernoulli",
}
_MOVES = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Gather"),
    *("GatherElements", "GatherND", "Expand", "Tile", "DepthToSpace", "SpaceToDepth", "Concat"),
    *("ScatterND", "ScatterElements"),
}
"""These only rearrange values. Their other inputs are shapes and indices."""
_MOVED_INPUTS = {"Concat": slice(None), "ScatterND": slice(0, 3, 2), "ScatterElements": slice(0, 3, 2)}


def read_onnx(
    model: onnx.ModelProto, graph: Graph, feeds: Mapping[str, Any], outputs: Sequence[str]
) -> dict[str, Tensor]:
    """These outputs, given a tensor or an array for each input. Raises `Unreadable`."""
    reader = _Reader(model, graph, feeds)
    reader.read(model.graph)
    return {name: graph.tensor(reader.value(name)) for name in outputs}


def open_session(content: bytes) -> onnxruntime.InferenceSession:
    """On the CPU and on one thread, since a worker has one core."""
    return onnxruntime.InferenceSession(content, session_options(), ["CPUExecutionProvider"])


def session_options() -> onnxruntime.SessionOptions:
    """One thread, and no log: errors are raised anyway."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return options


class _Attributes(dict[str, Any]):
    """A node's attributes, with the version of its operator set."""

    def __init__(self, node: onnx.NodeProto, opset: int) -> None:
        for attribute in node.attribute:
            value = helper.get_attribute_value(attribute)
            self[attribute.name] = value.decode() if isinstance(value, bytes) else value
        self.opset = opset


class _Reader:
    def __init__(self, model: onnx.ModelProto, graph: Graph, feeds: Mapping[str, Any]) -> None:
        self._model = model
        self._graph = graph
        self._opset = max(
            (each.version for each in model.opset_import if _is_standard(each.domain)), default=1
        )
        self.values: dict[str, Any] = {"": None, **feeds}
        types = {each.name: each.type.tensor_type.elem_type for each in model.graph.input}
        self._integers = {name for name in feeds if _dtype(types[name]).kind in "iub"}
        """The names of run-time values that are not floats."""
        for name in feeds:
            _require_float32(_dtype(types[name]))

    def read(self, graph: onnx.GraphProto) -> None:
        for initializer in graph.initializer:
            self.values.setdefault(initializer.name, numpy_helper.to_array(initializer))
        for node in graph.node:
            try:
                results = self._outputs(node)
            except Unreadable as reason:
                # It does no harm unless an output that is wanted depends on it.
                results = [reason] * len(node.output)
            self.values.update((name, each) for name, each in zip(node.output, results, strict=False) if name)

    def value(self, name: str) -> Any:
        """A tensor, or an array for a constant."""
        if isinstance(self.values[name], Unreadable):
            raise Unreadable(str(self.values[name]))
        return self.values[name]

    def _outputs(self, node: onnx.NodeProto) -> list[Any]:
        try:
            results = self._results(node, [self.value(name) for name in node.input])
        except (TypeError, ValueError, AttributeError, IndexError, KeyError, StopIteration):
            raise Unreadable(f"the kernel has no {node.op_type} with such inputs") from None
        results = list(results) if isinstance(results, list | tuple) else [results]
        if any(node.output[len(results) :]) or results[0] is None:
            raise Unreadable(f"the kernel has no {node.op_type} with such outputs")
        return results

    def _results(self, node: onnx.NodeProto, inputs: list[Any]) -> Any:
        kind, attributes = node.op_type, _Attributes(node, self._opset)
        if kind in RANDOM:
            raise Unreadable("it draws random numbers")
        if kind == "If":
            branch = attributes["then_branch" if constant(inputs[0], "branches").item() else "else_branch"]
            self.read(branch)
            return [self.values[each.name] for each in branch.output]
        if kind in ("Loop", "Scan"):
            raise Unreadable(f"the kernel does not support its {kind}")
        if not any(isinstance(each, Tensor) for each in inputs):
            return self._run(node, inputs)
        if kind in ("Shape", "Size"):
            return self._run(node, [inputs[0].cells])
        self._note_integers(node, attributes)
        if kind in _MOVES and attributes.get("reduction", "none") == "none":
            return self._move(node, inputs)
        if kind not in _OPERATORS or not _is_standard(node.domain):
            raise Unreadable(f"the kernel does not support its {kind}")
        if kind == "Div" and node.output[0] in self._integers:
            raise Unreadable("it divides integers")
        return _OPERATORS[kind](attributes, *inputs)

    def _note_integers(self, node: onnx.NodeProto, attributes: _Attributes) -> None:
        if node.op_type == "Cast":
            is_whole = _dtype(attributes["to"]).kind != "f"
        elif node.op_type == "Where":
            is_whole = not self._integers.isdisjoint(node.input[1:])
        else:
            is_whole = node.op_type in ("ArgMax", "ArgMin") or node.input[0] in self._integers
        if is_whole:
            self._integers.update(node.output)

    def _move(self, node: onnx.NodeProto, inputs: list[Any]) -> list[Tensor]:
        moved = _MOVED_INPUTS.get(node.op_type, slice(1))
        inputs[moved] = [self._graph.tensor(each).cells for each in inputs[moved]]
        if any(isinstance(each, Tensor) for each in inputs):
            raise Unreadable("it indexes with values computed from the observation")
        return [Tensor(self._graph, cells) for cells in self._run(node, inputs)]

    def _run(self, node: onnx.NodeProto, inputs: list[Any]) -> list[Any]:
        """One node on arrays, as a model of its own."""
        feeds = {
            name: np.array(each, order="C") for name, each in zip(node.input, inputs, strict=True) if name
        }
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None)
            for name, value in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=self._model.opset_import,
            ir_version=self._model.ir_version,
        )
        try:
            return list(open_session(model.SerializeToString()).run(None, feeds))
        except Exception as error:  # onnxruntime's errors share no base class.
            raise Unreadable(f"its {node.op_type} cannot be worked out before the run") from error


def _is_standard(domain: str) -> bool:
    return domain in ("", "ai.onnx")


def _dtype(code: int) -> np.dtype:
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


def _require_float32(dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "iub" and dtype != np.float32:
        raise Unreadable(f"it computes in {dtype}")
    return dtype


def _kernel_function(function: str) -> Callable[..., Tensor]:
    return lambda _, *operands: apply(function, *operands)


def _folded(function: str) -> Callable[..., Tensor]:
    """For operators that take any number of inputs."""

    def fold(_: _Attributes, *operands: Any) -> Tensor:
        result = layers.graph_of(*operands).tensor(operands[0])
        for operand in operands[1:]:
            result = result.apply(function, operand)
        return result

    return fold


def _reduction(reduce: Callable[[Tensor, list[int], bool], Tensor]) -> Callable[..., Tensor]:
    def reduction(attributes: _Attributes, x: Tensor, axes: Any = None) -> Tensor:
        given = attributes.get("axes", []) if axes is None else constant(axes, "axes").tolist()
        if not given and attributes.get("noop_with_empty_axes"):
            raise Unreadable("it reduces along no axis")
        return reduce(x, given or list(range(x.ndim)), bool(attributes.get("keepdims", 1)))

    return reduction


def _place_of_extreme(function: str) -> Callable[..., Tensor]:
    def place(attributes: _Attributes, x: Tensor) -> Tensor:
        if attributes.get("select_last_index"):
            raise Unreadable("it takes the last of equal values")
        return layers.first_extreme(
            function, x, attributes.get("axis", 0), bool(attributes.get("keepdims", 1))
        )

    return place


def _softmax(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def softmax(attributes: _Attributes, x: Tensor) -> Tensor:
        if attributes.opset >= 13:
            return function(x, attributes.get("axis", -1))
        # Before that, it took all the axes from `axis` on together.
        return function(x.reshape(*x.shape[: attributes.get("axis", 1)], -1), -1).reshape(*x.shape)

    return softmax


def _gemm(attributes: _Attributes, left: Any, right: Any, bias: Any = None) -> Tensor:
    def oriented(value: Any, flag: str) -> Any:
        if not attributes.get(flag):
            return value
        return value.moved(np.transpose) if isinstance(value, Tensor) else value.T

    left, right = oriented(left, "transA"), oriented(right, "transB")
    alpha, beta = attributes.get("alpha", 1), attributes.get("beta", 1)
    if alpha == beta == 1:
        return layers.matmul(left, right, bias)
    return layers.affine(layers.matmul(left, right), alpha, None if bias is None else bias * beta)


def _window(attributes: _Attributes, x: Tensor, size: Any) -> Window:
    axes = len(size)
    stride, dilation = attributes.get("strides", [1] * axes), attributes.get("dilations", [1] * axes)
    pads = attributes.get("pads", [0] * 2 * axes)
    padding = list(zip(pads[:axes], pads[axes:], strict=True))
    mode = attributes.get("auto_pad", "NOTSET")
    if mode.startswith("SAME"):
        lengths = np.array(x.shape[-axes:])
        spans = (np.array(size) - 1) * dilation + 1
        totals = np.maximum((lengths - 1) // stride * stride + spans - lengths, 0)
        before = totals // 2 if mode == "SAME_UPPER" else totals - totals // 2
        padding = list(zip(before.tolist(), (totals - before).tolist(), strict=True))
    if attributes.get("ceil_mode"):
        raise Unreadable("the kernel has no pooling with ceil_mode")
    return Window(size, stride, dilation, padding)


def _convolution(attributes: _Attributes, x: Tensor, weight: Any, bias: Any = None) -> Tensor:
    return layers.convolve(
        x, weight, bias, _window(attributes, x, weight.shape[2:]), attributes.get("group", 1)
    )


def _average_pool(attributes: _Attributes, x: Tensor) -> Tensor:
    window = _window(attributes, x, attributes["kernel_shape"])
    return layers.average_pool(x, window, bool(attributes.get("count_include_pad")))


def _pad(attributes: _Attributes, x: Tensor, pads: Any = None, value: Any = None) -> Tensor:
    widths = np.reshape(attributes["pads"] if pads is None else constant(pads, "paddings"), (2, -1)).T
    mode = attributes.get("mode", "constant")
    if mode != "constant":
        return x.moved(np.pad, widths, mode)
    value = attributes.get("value", 0) if value is None else constant(value, "paddings").item()
    return Window([1] * x.ndim, (), (), widths.tolist()).pad(x, value)


def _layer_norm(attributes: _Attributes, x: Tensor, scale: Any, shift: Any = None) -> Tensor:
    axes = range(attributes.get("axis", -1) % x.ndim, x.ndim)
    return layers.affine(layers.standardize(x, axes, attributes.get("epsilon", 1e-5)), scale, shift)


def _group_norm(attributes: _Attributes, x: Tensor, scale: Any, shift: Any) -> Tensor:
    groups = attributes.get("num_groups", x.shape[1])
    return layers.group_norm(x, groups, scale, shift, attributes.get("epsilon", 1e-5))


def _batch_norm(
    attributes: _Attributes, x: Tensor, scale: Any, shift: Any, means: Any, variances: Any
) -> Tensor:
    return layers.batch_norm(x, scale, shift, means, variances, attributes.get("epsilon", 1e-5))


def _one_hot(attributes: _Attributes, x: Tensor, depth: Any, values: Any) -> Tensor:
    off, on = constant(values, "values")
    hot = layers.truncate(x)[..., None].apply("equal", np.arange(int(constant(depth, "sizes").item())))
    return hot.apply("where", on, off).moved(np.moveaxis, -1, attributes.get("axis", -1))


def _recurrent(gates: int) -> Callable[..., list[Tensor]]:
    """An LSTM has four gates, and a GRU three."""

    def recurrent(attributes: _Attributes, x: Any, *inputs: Any) -> list[Tensor]:
        first, second, bias, lengths, hidden, cell, peepholes = [*inputs, *[None] * 7][:7]
        unusual = {"activations", "clip"} & set(attributes) or attributes.get(
            "direction", "forward"
        ) != "forward"
        if unusual or attributes.get("input_forget") or attributes.get("layout") or peepholes is not None:
            raise Unreadable("the kernel has no recurrent layer with such settings")
        if lengths is not None and (constant(lengths, "lengths") != x.shape[0]).any():
            raise Unreadable("its sequences differ in length")
        graph = layers.graph_of(x, hidden, cell)
        weights = [constant(each, "weights")[0] for each in (first, second)]
        size = len(weights[0]) // gates
        biases = np.zeros((2, gates * size), "f") if bias is None else constant(bias, "biases").reshape(2, -1)
        blank = np.zeros((1, x.shape[1], size))
        hidden, cell = (graph.tensor(blank if each is None else each)[0] for each in (hidden, cell))
        outputs = []
        for step in range(x.shape[0]):
            seen = graph.tensor(x[step])
            if gates == 4:
                hidden, cell = layers.lstm_cell(seen, hidden, cell, np.hstack(weights), biases.sum(axis=0))
            else:
                resets_late = bool(attributes.get("linear_before_reset"))
                hidden = layers.gru_cell(seen, hidden, weights, list(biases), resets_late)
            outputs.append(hidden[None, None])
        return [graph.join(outputs, 0), hidden[None], cell[None]]

    return recurrent


_SAME_NAME = ("Relu", "Tanh", "Sigmoid", "Abs", "Cos", "Sin", "Erf", "Exp", "Floor", "Log", "Round", "Sqrt")
_RENAMED = {"Sub": "subtract", "Mul": "multiply", "Div": "divide", "LessOrEqual": "less_equal"}
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{
        name: _kernel_function(name.lower())
        for name in (*_SAME_NAME, "Softplus", "Add", "Equal", "Less", "Where")
    },
    **{name: _kernel_function(function) for name, function in _RENAMED.items()},
    **dict.fromkeys(("Max", "Or"), _folded("maximum")),
    **dict.fromkeys(("Min", "And"), _folded("minimum")),
    "Sum": _folded("add"),
    "Dropout": lambda _, x, ratio=None, training=None: None if training else x,
    "Cast": lambda a, x: layers.cast(x, _require_float32(_dtype(a["to"]))),
    "Neg": lambda _, x: -x,
    "Not": lambda _, x: 1 - x,
    "Reciprocal": lambda _, x: 1 / x,
    "Pow": lambda _, x, exponent: layers.power(x, exponent),
    "Ceil": lambda _, x: -(-x).apply("floor"),
    "Sign": lambda _, x: layers.sign(x),
    "Greater": lambda _, x, y: apply("less", y, x),
    "GreaterOrEqual": lambda _, x, y: apply("less_equal", y, x),
    "IsNaN": lambda _, x: 1 - x.apply("equal", x),
    "Clip": lambda a, x, low=None, high=None: layers.clip(x, a.get("min", low), a.get("max", high)),
    "LeakyRelu": lambda a, x: layers.leaky_relu(x, a.get("alpha", 0.01)),
    "PRelu": lambda _, x, slope: layers.leaky_relu(x, slope),
    "Elu": lambda a, x: layers.elu(x, a.get("alpha", 1)),
    "Celu": lambda a, x: layers.elu(x, a.get("alpha", 1), 1, 1 / a.get("alpha", 1)),
    "Selu": lambda a, x: layers.elu(x, a.get("alpha", 1.6732632), a.get("gamma", 1.050701)),
    "Gelu": lambda a, x: layers.gelu(x, a.get("approximate", "none")),
    "Mish": lambda _, x: layers.mish(x),
    "Swish": lambda a, x: x * (x * a.get("alpha", 1)).apply("sigmoid"),
    "Softsign": lambda _, x: x / (x.apply("abs") + 1),
    "HardSigmoid": lambda a, x: layers.hard_sigmoid(x, a.get("alpha", 0.2), a.get("beta", 0.5)),
    "HardSwish": lambda _, x: x * layers.hard_sigmoid(x),
    "Softmax": _softmax(layers.softmax),
    "LogSoftmax": _softmax(layers.log_softmax),
    "ReduceSum": _reduction(layers.total),
    "ReduceMean": _reduction(layers.mean),
    "ReduceMax": _reduction(lambda x, axes, keep: x.graph.reduce("maximum", x, axes, keep)),
    "ReduceMin": _reduction(lambda x, axes, keep: x.graph.reduce("minimum", x, axes, keep)),
    "ReduceL2": _reduction(lambda x, axes, keep: layers.total(x * x, axes, keep).apply("sqrt")),
    "ReduceLogSumExp": _reduction(layers.log_sum_exp),
    "ArgMax": _place_of_extreme("maximum"),
    "ArgMin": _place_of_extreme("minimum"),
    "OneHot": _one_hot,
    "MatMul": lambda _, x, y: layers.matmul(x, y),
    "Gemm": _gemm,
    "LayerNormalization": _layer_norm,
    "InstanceNormalization": _group_norm,
    "GroupNormalization": _group_norm,
    "BatchNormalization": _batch_norm,
    "Conv": _convolution,
    "MaxPool": lambda a, x: layers.max_pool(x, _window(a, x, a["kernel_shape"])),
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda _, x: layers.mean(x, range(2, x.ndim)),
    "GlobalMaxPool": lambda _, x: x.graph.reduce("maximum", x, range(2, x.ndim)),
    "Pad": _pad,
    "LSTM": _recurrent(4),
    "GRU": _recurrent(3),
}
"""Each takes the node's attributes, then its inputs."""
