"""What a policy computes for one episode and one step, as a graph of cells.

Every value has a cell with a number of its own, and a tensor is an array of those numbers. So reshaping,
slicing, transposing and joining are done to the numbers by NumPy, and leave nothing in the graph.
"""

import bisect
import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from farm.errors import machine_fault
from farm.kernels.network import Layer

MOST_CELLS = 2**25
MOST_NODES = 5000


class Unreadable(Exception):
    """Its text says what in the policy cannot be followed."""


@contextlib.contextmanager
def if_readable() -> Iterator[None]:
    """Lets the next way be tried. Their bits differ, so a fault of the machine must not choose one."""
    try:
        yield
    except Unreadable as error:
        if fault := machine_fault(error):
            raise fault from error


@dataclass(eq=False)
class Node:
    """Computes the cells from `start` on, from the cells in `sources`.

    | kind     | holds |
    |----------|-------|
    | input    | Nothing. The observation's values come first. |
    | state    | `values`, at the start of an episode. |
    | constant | `values`. |
    | apply    | `function`, and a source for each operand. |
    | reduce   | `function`, and a source with a row for each term. |
    | dense    | `layer`. |
    | convolve | `layer`, and `corners` and `taps`, which index the source. |
    | unknown  | The reason, in `function`. It does no harm unless an action depends on it. |
    """

    kind: Literal["input", "state", "constant", "apply", "reduce", "dense", "convolve", "unknown"]
    size: int
    sources: list[np.ndarray] = field(default_factory=list)
    function: str = ""
    values: Any = None
    layer: Any = None
    corners: Any = None
    taps: Any = None
    start: int = 0

    @property
    def cells(self) -> np.ndarray:
        return np.arange(self.start, self.start + self.size)


@dataclass(frozen=True, eq=False)
class Tensor:
    """Values that are known only at run time. Arithmetic broadcasts as in NumPy, and is all in float32."""

    graph: "Graph"
    cells: np.ndarray

    __array_ufunc__ = None  # So that NumPy leaves `array + tensor` to this class.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    @property
    def ndim(self) -> int:
        return self.cells.ndim

    def moved(self, move: Callable[..., Any], *arguments: Any) -> "Tensor":
        """The same values, as a NumPy function such as `np.transpose` arranges them."""
        return Tensor(self.graph, np.asarray(move(self.cells, *arguments)))

    def reshape(self, *shape: int) -> "Tensor":
        return self.moved(np.reshape, shape)

    def apply(self, function: str, *others: "Operand") -> "Tensor":
        """One of the kernel's functions, with this as the first operand."""
        return self.graph.apply(function, self, *others)

    def __getitem__(self, index: Any) -> "Tensor":
        return Tensor(self.graph, np.asarray(self.cells[index]))

    def __add__(self, other: "Operand") -> "Tensor":
        return self.apply("add", other)

    def __sub__(self, other: "Operand") -> "Tensor":
        return self.apply("subtract", other)

    def __rsub__(self, other: "Operand") -> "Tensor":
        return self.graph.apply("subtract", other, self)

    def __mul__(self, other: "Operand") -> "Tensor":
        return self.apply("multiply", other)

    def __truediv__(self, other: "Operand") -> "Tensor":
        return self.apply("divide", other)

    def __rtruediv__(self, other: "Operand") -> "Tensor":
        return self.graph.apply("divide", other, self)

    def __neg__(self) -> "Tensor":
        return self * -1

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Tensor | np.ndarray | float


class Graph:
    """Nodes in an order in which they can run."""

    def __init__(self, inputs: int) -> None:
        self.nodes: list[Node] = []
        self._starts: list[int] = []
        self._size = 0
        self.inputs = self.add(Node("input", inputs))
        """The flattened observation."""
        self.updates: list[tuple[Tensor, Tensor]] = []
        """Each part of the state, with its value for the next step."""
        self.logits: dict[int, int] = {}
        """For each cell that a softmax gave, the cell that it came from."""

    def add(self, node: Node) -> Tensor:
        """The node's cells, flat."""
        if self._size + node.size > MOST_CELLS or len(self.nodes) >= MOST_NODES:
            raise Unreadable("it is too large for the kernel")
        node.start = self._size
        self._size += node.size
        if node.size:
            self.nodes.append(node)
            self._starts.append(node.start)
        return Tensor(self, node.cells)

    def tensor(self, operand: Operand) -> Tensor:
        """A constant gets cells. Equal values share one."""
        if isinstance(operand, Tensor):
            return operand
        values = np.asarray(operand)
        if values.dtype.kind in "iu" and np.abs(values.astype(float)).max(initial=0) > 2**24:
            return self.unknown("it has integers that float32 cannot hold", values.shape)
        with np.errstate(over="ignore"):
            bits, places = np.unique(values.astype(np.float32).ravel().view(np.uint32), return_inverse=True)
        cells = self.add(Node("constant", len(bits), values=bits.view(np.float32)))
        return cells[places.reshape(values.shape)]

    def state(self, initial: np.ndarray) -> Tensor:
        """Values that last from step to step. Say what they become in `updates`."""
        values = initial.astype(np.float32).ravel()
        return self.add(Node("state", values.size, values=values)).reshape(*initial.shape)

    def unknown(self, reason: str, shape: tuple[int, ...]) -> Tensor:
        """Stands for the result of something that the kernel cannot do."""
        return self.add(Node("unknown", math.prod(shape), function=reason)).reshape(*shape)

    def join(self, operands: Sequence[Operand], axis: int) -> Tensor:
        return Tensor(self, np.concatenate([self.tensor(each).cells for each in operands], axis))

    def apply(self, function: str, *operands: Operand) -> Tensor:
        cells = np.broadcast_arrays(*(self.tensor(each).cells for each in operands))
        if function == "multiply" and (gated := self._gated_by_own_sigmoid(*cells)) is not None:
            return self.apply("silu", Tensor(self, gated))
        sources, places = self._distinct(np.stack([each.ravel() for each in cells]))
        result = self.add(Node("apply", sources.shape[1], list(sources), function))
        return result[places.reshape(cells[0].shape)]

    def reduce(self, function: str, tensor: Tensor, axes: Sequence[int], keep: bool = True) -> Tensor:
        """Folds a function of two values along `axes`. With `keep`, they stay with length 1."""
        axes = sorted(axis % tensor.ndim for axis in axes)
        cells = np.moveaxis(tensor.cells, axes, range(len(axes)))
        shape = cells.shape[len(axes) :]
        terms, places = self._distinct(cells.reshape(-1, math.prod(shape)))
        result = self.add(Node("reduce", terms.shape[1], [terms], function))[places.reshape(shape)]
        return result.moved(np.expand_dims, axes) if keep else result

    def dense(self, tensor: Tensor, layer: Layer) -> Tensor:
        """The layer, on the last axis."""
        outputs, inputs = layer.weight.shape
        if tensor.shape[-1] != inputs:
            raise Unreadable(f"a layer for {inputs} values is given {tensor.shape[-1]}")
        columns, places = self._distinct(tensor.cells.reshape(-1, inputs).T)
        rows = [self.add(Node("dense", outputs, [row], layer=layer)).cells for row in columns.T]
        return Tensor(self, np.stack(rows)[places].reshape(*tensor.shape[:-1], outputs))

    def node_of(self, cell: int) -> Node:
        return self.nodes[bisect.bisect_right(self._starts, cell) - 1]

    def nodes_of(self, cells: np.ndarray) -> list[Node]:
        """The nodes that compute any of these cells."""
        indices = np.searchsorted(self._starts, cells.ravel(), side="right") - 1
        return [self.nodes[index] for index in np.flatnonzero(np.bincount(indices))]

    def values_of(self, cells: np.ndarray) -> np.ndarray | None:
        """None unless all of these cells are constant."""
        values = np.empty(cells.shape, np.float32)
        for node in self.nodes_of(cells):
            if node.kind != "constant":
                return None
            is_inside = (cells >= node.start) & (cells < node.start + node.size)
            values[is_inside] = node.values[cells[is_inside] - node.start]
        return values

    def operand_of(self, tensor: Tensor, function: str) -> Tensor | None:
        """What this function of one value was applied to, if that is how all of `tensor` came about."""
        nodes = self.nodes_of(tensor.cells)
        if len(nodes) != 1 or (nodes[0].kind, nodes[0].function) != ("apply", function):
            return None
        return Tensor(self, nodes[0].sources[0][tensor.cells - nodes[0].start])

    def _gated_by_own_sigmoid(self, left: np.ndarray, right: np.ndarray) -> np.ndarray | None:
        """ONNX spells SiLU this way."""
        for value, gate in ((left, right), (right, left)):
            operand = self.operand_of(Tensor(self, gate), "sigmoid")
            if operand is not None and np.array_equal(operand.cells, value):
                return value
        return None

    def _distinct(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column once, and where each went.

        They are in order of their cells, which is how they lie in memory. A batch of copies of one row, which
        a graph with a fixed batch size is given, thus costs what the one row does.
        """
        if not columns.size:
            raise Unreadable("it computes with an empty tensor")
        keys = columns[::-1]
        if len(columns) <= 3:
            # Constants can be laid out in any order, so the other operands decide.
            keys = np.stack(sorted(keys, key=lambda row: self.node_of(row[0]).kind != "constant"))
        order = np.lexsort(keys)
        ordered = columns[:, order]
        is_new = np.concatenate([[True], (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)])
        places = np.empty(len(order), np.int64)
        places[order] = np.cumsum(is_new) - 1
        return ordered[:, is_new], places
