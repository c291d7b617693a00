"""An ONNX model on onnxruntime."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from farm.errors import BadInput, install_hint
from farm.policies.device import onnx_providers, require_providers
from farm.policies.graph.tensors import Graph, Tensor
from farm.policies.models import Arrays, Model, Port, Step
from farm.spaces import Space

try:
    import onnx
    import onnxruntime
    from google.protobuf.message import DecodeError

    from farm.policies.graph.from_onnx import RANDOM, read_onnx, session_options
except ModuleNotFoundError as missing:
    raise BadInput(f"ONNX files need {missing.name}. {install_hint('onnx')}") from missing


def external_files(path: str) -> list[str]:
    """The files beside it that hold its weights."""
    tensors = [tensor for graph in _graphs(_parse(path).graph) for tensor in graph.initializer]
    return sorted(
        {entry.value for each in tensors for entry in each.external_data if entry.key == "location"}
    )


class OnnxModel(Model):
    """Every call is for one episode, so no batch can affect it."""

    runtime = "onnxruntime"

    def __init__(self, path: str) -> None:
        self._path = path
        self._providers = onnx_providers()
        self._proto = _parse(path)
        try:
            onnx.load_external_data_for_model(self._proto, str(Path(path).parent))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise BadInput(
                f"Cannot read the external weights of {path}: {error}. Copy them again."
            ) from error
        self._session = self._open(self._proto)
        self._random = _random_values(self._proto.graph)

    def signatures(self, observations: Space) -> Iterator[list[Port]]:
        declared = {each.name: each.type.tensor_type for each in self._proto.graph.input}
        yield [
            Port(
                each.name,
                _concrete(each.shape, observations.parts.get(each.name, observations)),
                str(onnx.helper.tensor_dtype_to_np_dtype(declared[each.name].elem_type)),
            )
            for each in self._session.get_inputs()
        ]

    def begin(self, seed: int, outputs: Sequence[str] = (), reset: str = "") -> Step:
        names = list(outputs) or [each.name for each in self._session.get_outputs()]
        session = self._session if self._random.isdisjoint(names) else self._seeded(seed)
        return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))

    def draws(self, output: str, feeds: Arrays) -> bool:
        return output in self._random

    def trace(
        self, graph: Graph, feeds: Mapping[str, Any], examples: Arrays, outputs: Sequence[str], reset: str
    ) -> dict[str, Tensor]:
        return read_onnx(self._proto, graph, feeds, outputs)

    def _seeded(self, seed: int) -> onnxruntime.InferenceSession:
        """A session's generators cannot be seeded once it is open, so such an episode has its own."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self._proto)
        drawing = [node for graph in _graphs(proto.graph) for node in graph.node if node.op_type in RANDOM]
        # The attribute is a float32, which holds whole numbers up to 2**24.
        for node, own in zip(
            drawing, np.random.default_rng(seed).integers(1, 2**24, len(drawing)), strict=True
        ):
            kept = [attribute for attribute in node.attribute if attribute.name != "seed"]
            del node.attribute[:]
            node.attribute.extend([*kept, onnx.helper.make_attribute("seed", float(own))])
        return self._open(proto)

    def _open(self, proto: onnx.ModelProto) -> onnxruntime.InferenceSession:
        try:
            session = onnxruntime.InferenceSession(
                proto.SerializeToString(), session_options(), self._providers
            )
        except Exception as error:  # onnxruntime's errors share no base class.
            raise BadInput(f"onnxruntime cannot load {self._path}. {_cause(proto, error)}") from error
        require_providers(session, self._providers)
        return session


def _parse(path: str) -> onnx.ModelProto:
    with contextlib.suppress(DecodeError):
        proto = onnx.load_model_from_string(Path(path).read_bytes())
        # A file that is cut between two fields still parses, and the operator sets come last.
        if proto.graph.output and proto.opset_import:
            return proto
    raise BadInput(f"{path} is not a whole ONNX file. Copy it again, or wait until it is written.")


def _cause(proto: onnx.ModelProto, error: Exception) -> str:
    defined = {(function.domain, function.name) for function in proto.functions}
    for node in (node for graph in _graphs(proto.graph) for node in graph.node):
        is_known = (node.domain, node.op_type) in defined or onnx.defs.has(node.op_type, node.domain)
        if not is_known and node.op_type in str(error):
            return (
                f"It does not know the operator {node.op_type}. Export the policy with standard operators "
                "only, or give a function that loads it with --loader module:function."
            )
    detail = str(error).strip().partition("\n")[0].rpartition(" : ")[2].rstrip(".")
    return f"{detail}. Upgrade onnxruntime, or export the policy again with a lower opset."


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """With the bodies of its branches and loops."""
    yield graph
    for node in graph.node:
        for body in _bodies(node):
            yield from _graphs(body)


def _bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]


def _random_values(graph: onnx.GraphProto) -> set[str]:
    """The names of all values that depend on a draw."""
    random: set[str] = set()
    for node in graph.node:
        inner = [each for body in _bodies(node) for part in _graphs(body) for each in part.node]
        if any(each.op_type in RANDOM or not random.isdisjoint(each.input) for each in (node, *inner)):
            random.update(node.output)
    return random


def _concrete(shape: Sequence[Any], observations: Space) -> tuple[int, ...]:
    """A first axis of any length is the batch. Later ones are the observation's, if the ranks agree."""
    wanted = (1, *observations.shape)
    if not shape:
        return ()
    if len(shape) != len(wanted):
        wanted = (1,) * len(shape)
    return tuple(size if isinstance(size, int) else other for size, other in zip(shape, wanted, strict=True))
