"""From a graph to a `Network`: prune it, fuse its dense layers, and give each cell a place in memory."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from farm.kernels.network import (
    OVERHANG,
    Activation,
    Apply,
    Constant,
    Convolve,
    Copy,
    Dense,
    Head,
    Layer,
    Network,
    Operation,
    Program,
    Reduce,
)
from farm.policies.graph.tensors import Graph, Node, Tensor, Unreadable
from farm.spaces import Space

MOST_TILE_CELLS = 2**20
MOST_WEIGHTS = 2**27
_NO_CELLS = np.zeros(0, np.int64)
SMALL_WEIGHTS = 2**20
"""The weights of a larger network do not stay in a core's cache."""


def graph_to_network(
    outputs: Tensor, observations: Space, head: Head, latent: Tensor | None = None
) -> Network:
    """What computes `outputs` for `head`. `latent` is for gSDE. Raises `Unreadable` if the kernel cannot."""
    graph = outputs.graph
    results = [outputs.cells.ravel(), _NO_CELLS if latent is None else latent.cells.ravel()]
    nodes, updates = _needed(graph, results)
    _require_supported(nodes)
    results += [after.cells.ravel() for _, after in updates]
    in_encoder = _encoder_nodes(graph, nodes)
    rest = [node for node in nodes if node not in in_encoder]

    inputs, encoder = graph.inputs.cells, None
    if in_encoder:
        inputs = _features(graph, rest, results, in_encoder)
        encoder = _Assembler(graph, graph.inputs.cells, is_encoder=True).assemble(
            [node for node in nodes if node in in_encoder], inputs
        )
    assembler = _Assembler(graph, inputs, is_encoder=False)
    program = assembler.assemble(_fused(graph, rest, results), results[0], results[1], updates)
    if program.size > MOST_TILE_CELLS:
        raise Unreadable("it is too large for the kernel")
    if encoder is None and (layers := _plain_chain(program)):
        return Network(observations, layers, head)
    return Network(observations, (), head, program, encoder)


def observation_parts(graph: Graph, space: Space) -> dict[str, Tensor]:
    """The graph's inputs, flat, for each key of a Dict. Any other space is one part, under the empty text."""
    parts = space.parts if space.kind == "Dict" else {"": space}
    ends = np.cumsum([part.width for part in parts.values()])
    return {
        key: graph.inputs[end - part.width : end]
        for (key, part), end in zip(parts.items(), ends, strict=True)
    }


def require_allowed(kernel: str, network: Network | None = None, what: str = "it") -> None:
    """Raises `Unreadable` if `--kernel` rules out any network, or this one."""
    if kernel == "none" or (kernel == "dense" and network and not network.is_dense):
        raise Unreadable(f"--kernel {kernel} leaves {what} to its own runtime")
    if kernel == "small" and network and not (network.is_dense and _weights(network) <= SMALL_WEIGHTS):
        raise Unreadable("--kernel small leaves all but small dense networks to the GPU")


def _weights(network: Network) -> int:
    return sum(layer.weight.size for layer in network.layers)


def _needed(graph: Graph, results: list[np.ndarray]) -> tuple[list[Node], list[tuple[Tensor, Tensor]]]:
    """The nodes that the results depend on, now or in a later step, and the parts of the state among them."""
    needed = _ancestors(graph, [node for cells in results for node in graph.nodes_of(cells)])
    while True:
        updates = [pair for pair in graph.updates if needed.intersection(graph.nodes_of(pair[0].cells))]
        more = _ancestors(graph, [node for _, after in updates for node in graph.nodes_of(after.cells)])
        if more <= needed:
            return [node for node in graph.nodes if node in needed], updates
        needed |= more


def _ancestors(graph: Graph, nodes: Iterable[Node]) -> set[Node]:
    """With the nodes themselves."""
    found = set(nodes)
    for node in reversed(graph.nodes):
        if node in found:
            found.update(_parents(graph, node))
    return found


def _parents(graph: Graph, node: Node) -> list[Node]:
    return [parent for source in node.sources for parent in graph.nodes_of(source)]


def _require_supported(nodes: list[Node]) -> None:
    for node in nodes:
        if node.kind == "unknown":
            raise Unreadable(node.function)
    if sum(node.layer.weight.size for node in nodes if node.layer) > MOST_WEIGHTS:
        raise Unreadable("it is too large for the kernel")


def _encoder_nodes(graph: Graph, nodes: list[Node]) -> set[Node]:
    """Convolutions, all that comes before them, and what follows them up to the first dense layer."""
    found = _ancestors(graph, [node for node in nodes if node.kind == "convolve"])
    if any(node.kind == "state" for node in found):
        raise Unreadable("a convolution reads its recurrent state")
    found = {node for node in found if node.sources}
    for node in nodes:
        computed = {parent for parent in _parents(graph, node) if parent.kind not in ("constant", "input")}
        if node.kind in ("apply", "reduce") and computed and computed <= found:
            found.add(node)
    return found


def _features(graph: Graph, rest: list[Node], results: list[np.ndarray], in_encoder: set[Node]) -> np.ndarray:
    """The cells that the encoder hands on: its own and the observation's, if anything later reads them."""
    read = np.unique(np.concatenate([*results, *(each.ravel() for node in rest for each in node.sources)]))
    givers = [node for node in graph.nodes_of(read) if node.kind == "input" or node in in_encoder]
    return np.intersect1d(read, np.concatenate([node.cells for node in givers]), assume_unique=True)


def _fused(graph: Graph, nodes: list[Node], results: list[np.ndarray]) -> list[Node]:
    """A dense node takes in the bias, activation or layer that alone reads it. `layer` becomes a tuple."""
    readers = Counter(parent for node in nodes for parent in _parents(graph, node))
    readers.update(node for cells in results for node in graph.nodes_of(cells))
    fused = {node: replace(node, layer=(node.layer,)) if node.kind == "dense" else node for node in nodes}
    for node in nodes:
        for source in node.sources[:2]:
            parent = graph.node_of(source.flat[0])
            before = fused.get(parent)
            if before is None or before.kind != "dense" or readers[parent] != 1:
                continue
            if np.array_equal(source, parent.cells) and (
                layers := _extended(graph, before.layer, node, source)
            ):
                fused[node] = replace(before, start=node.start, size=node.size, layer=layers)
                del fused[parent]
                break
    return list(fused.values())


def _extended(graph: Graph, layers: tuple[Layer, ...], node: Node, source: np.ndarray) -> tuple[Layer, ...]:
    """The layers with `node` after them, or none if it does not fit in."""
    *earlier, last = layers
    if node.kind == "dense":
        return (*layers, node.layer)
    if node.kind != "apply" or last.activation != "identity":
        return ()
    if node.function in get_args(Activation):
        activation: Any = node.function
        return (*earlier, replace(last, activation=activation))
    if node.function == "add" and not last.bias.any():
        other = node.sources[1] if source is node.sources[0] else node.sources[0]
        if (bias := graph.values_of(other)) is not None:
            return (*earlier, replace(last, bias=bias))
    return ()


def _plain_chain(program: Program) -> tuple[Layer, ...]:
    """The program's layers, if it does nothing else."""
    if len(program.operations) != 1 or program.latents or program.initial_state.size:
        return ()
    [only] = program.operations
    if not isinstance(only, Dense) or not np.array_equal(only.cells, np.arange(program.inputs)):
        return ()
    is_whole = (program.outputs_at, program.outputs) == (only.target, len(only.layers[-1].bias))
    return only.layers if is_whole else ()


class _Assembler:
    """Writes one `Program`. Places are handed out in rising order, so an overhang meets nothing in use."""

    def __init__(self, graph: Graph, inputs: np.ndarray, is_encoder: bool) -> None:
        self._graph = graph
        self._is_encoder = is_encoder
        self._inputs = len(inputs)
        self._operations: list[Operation] = []
        self._copies: dict[bytes, int] = {}
        self._places = np.full(graph.nodes[-1].start + graph.nodes[-1].size, -1)
        self._size = 0
        self._place(inputs)

    def assemble(
        self,
        nodes: list[Node],
        outputs: np.ndarray,
        latent: np.ndarray = _NO_CELLS,
        updates: Sequence[tuple[Tensor, Tensor]] = (),
    ) -> Program:
        states = [node for node in nodes if node.kind == "state"]
        for node in states:
            self._place(node.cells)
        state_end = self._size
        for node in nodes:
            if node.sources:
                self._add(node)
        outputs_at = self._adjacent(outputs, avoid=state_end)
        latent_at = self._adjacent(latent, avoid=state_end) if latent.size else 0
        self._update_state(updates, state_end)
        return Program(
            size=self._size,
            inputs=self._inputs,
            operations=tuple(self._operations),
            outputs_at=outputs_at,
            outputs=len(outputs),
            latent_at=latent_at,
            latents=len(latent),
            initial_state=np.concatenate([np.zeros(0, np.float32), *(node.values for node in states)]),
        )

    def _add(self, node: Node) -> None:
        if node.kind == "dense" and not self._is_encoder:
            cells = self._located(node.sources[0])
            self._operations.append(Dense(self._place(node.cells), cells, node.layer))
            return
        sources = tuple(self._adjacent(source.ravel()) for source in node.sources)
        target = self._place(node.cells)
        if node.kind == "apply":
            self._operations.append(Apply(target, node.size, node.function, sources))
        elif node.kind == "reduce":
            self._operations.append(
                Reduce(target, node.size, node.function, sources[0], len(node.sources[0]))
            )
        else:
            self._convolve(node, sources[0], target)

    def _convolve(self, node: Node, source: int, target: int) -> None:
        """A dense layer is a convolution with one window."""
        corners, taps = node.corners, node.taps
        if node.kind == "dense":
            corners = np.zeros(1, np.int64)
            taps = np.arange(len(node.sources[0]))
        self._operations.append(Convolve(target, corners + source, taps, node.layer.weight, node.layer.bias))
        if node.layer.activation != "identity":
            self._operations.append(Apply(target, node.size, node.layer.activation, (target,)))

    def _update_state(self, updates: Sequence[tuple[Tensor, Tensor]], state_end: int) -> None:
        """Every new value is at hand before the first old one is overwritten."""
        sources = [self._adjacent(after.cells.ravel(), avoid=state_end) for _, after in updates]
        for (before, after), source in zip(updates, sources, strict=True):
            target = int(self._places[before.cells.flat[0]])
            self._operations.append(Copy(target, np.arange(source, source + after.cells.size)))

    def _adjacent(self, cells: np.ndarray, avoid: int = 0) -> int:
        """Where these cells lie in a row, after a copy if need be. `avoid` is the end of the state."""
        if (values := self._graph.values_of(cells)) is not None:
            return self._constant(values)
        places = self._located(cells)
        is_overwritten = ((places >= self._inputs) & (places < avoid)).any()
        if (np.diff(places) == 1).all() and not is_overwritten:
            return int(places[0])
        key = places.tobytes()
        if key not in self._copies:
            self._copies[key] = self._reserve(len(places))
            self._operations.append(Copy(self._copies[key], places))
        return self._copies[key]

    def _located(self, cells: np.ndarray) -> np.ndarray:
        for node in self._graph.nodes_of(cells):
            if node.kind == "constant" and self._places[node.start] < 0:
                self._places[node.cells] = self._constant(node.values) + np.arange(node.size)
        return np.asarray(self._places[cells])

    def _constant(self, values: np.ndarray) -> int:
        if self._is_encoder:
            self._reserve(OVERHANG)
        target = self._reserve(len(values))
        self._operations.append(Constant(target, values))
        return target

    def _place(self, cells: np.ndarray) -> int:
        first = self._reserve(len(cells))
        self._places[cells] = np.arange(first, self._size)
        return first

    def _reserve(self, size: int) -> int:
        self._size += size
        return self._size - size
