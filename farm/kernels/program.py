"""A `Program` as a table of kernels to call. Shapes and weights are data: a new one compiles nothing."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from farm.kernels import convolution, dense, elementwise
from farm.kernels.codegen.cpu import LANES
from farm.kernels.codegen.flow import loop
from farm.kernels.codegen.kernel import Kernel, call
from farm.kernels.codegen.memory import Array, Packed, Pointer, Raw, Record, aligned_zeros
from farm.kernels.codegen.values import Operand, Value, where
from farm.kernels.dense import TILE, DensePlan
from farm.kernels.network import OVERHANG, Apply, Constant, Convolve, Copy, Dense, Operation, Program, Reduce

_ENCODER = Record(
    memory=Array(np.float32), calls=Array(np.int64), depth=int, inputs=int, outputs_at=int, outputs=int
)


class ProgramPlan:
    """What `DensePlan` is for layers. Its workspace starts with the inputs. Not for two threads."""

    def __init__(self, program: Program, encoder: Program | None, inputs: int) -> None:
        features = encoder.outputs if encoder else inputs
        if program.inputs != features or (encoder and encoder.inputs != inputs):
            raise ValueError(f"This program does not follow on from {inputs} inputs.")
        features_at = inputs * TILE if encoder else 0
        memory = aligned_zeros(features_at + program.size * TILE)
        self._calls = _Calls(program, memory[features_at:], TILE)
        self._encoder = _pack_encoder(encoder) if encoder else None
        self.outputs_at = features_at + program.outputs_at * TILE
        self.latent_at = features_at + program.latent_at * TILE
        self.fields: dict[str, Any] = {
            "memory": memory,
            "layers": self._calls.table(),
            "depth": len(self._calls),
            "widest": 0,
            "spare_at": 0,
            "forward": _forward_kernel.address,
            "encode": _encode_kernel.address if encoder else 0,
            "encoder": _address(self._encoder) if self._encoder else 0,
            "features_at": features_at,
            "states": program.initial_state.size,
            "state_at": features_at + program.inputs * TILE,
            "initial_state": np.ascontiguousarray(program.initial_state, np.float32),
        }


class _Calls:
    """A kernel and its record for each step of a program. Compiled code checks no bounds, so this does."""

    def __init__(self, program: Program, memory: np.ndarray, stride: int) -> None:
        self._memory = memory
        self._stride = stride
        self._size = program.size
        self._calls: list[tuple[Kernel, Packed]] = []
        self._cells(0, program.inputs + program.initial_state.size)
        self._cells(program.outputs_at, program.outputs)
        self._cells(program.latent_at, program.latents)
        for operation in program.operations:
            self._add(operation)

    def __len__(self) -> int:
        return len(self._calls)

    def table(self) -> np.ndarray:
        """Addresses, which hold while this object lives."""
        return np.array([(kernel.address, _address(record)) for kernel, record in self._calls], np.int64)

    def _add(self, operation: Operation) -> None:
        match operation:
            case Constant(target, values):
                self._cells(target, len(values))[:] = values.repeat(self._stride)
            case Copy(target, cells):
                self._gather(self._cells(target, len(cells)), cells)
            case Apply():
                self._apply(operation)
            case Reduce():
                self._reduce(operation)
            case Dense() if self._stride == TILE:
                self._dense(operation)
            case Convolve() if self._stride == 1:
                self._convolve(operation)
            case _:
                raise ValueError(f"{type(operation).__name__} cannot run in this kind of program.")

    def _cells(self, first: int, count: int) -> np.ndarray:
        if not 0 <= first <= first + count <= self._size:
            raise ValueError(f"Cells {first} to {first + count} are outside a program of {self._size}.")
        return self._memory[first * self._stride : (first + count) * self._stride]

    def _gather(self, target: np.ndarray, cells: np.ndarray) -> None:
        self._cells(int(cells.min()), int(cells.max() - cells.min()) + 1)
        starts = np.flatnonzero(np.diff(cells, prepend=-2) != 1)
        self._copy(target, self._memory, np.column_stack([cells[starts], np.diff(starts, append=len(cells))]))

    def _copy(self, target: np.ndarray, source: np.ndarray, spans: Any) -> None:
        spans = np.ascontiguousarray(spans, np.int64)
        record = elementwise.COPY.pack(
            target=target, source=source, spans=spans, span_count=len(spans), stride=self._stride
        )
        self._calls.append((elementwise.copy_kernel, record))

    def _apply(self, operation: Apply) -> None:
        if len(operation.sources) != elementwise.arity(operation.function):
            raise ValueError(f"{operation.function} does not take {len(operation.sources)} operands.")
        target = self._cells(operation.target, operation.size)
        sources = [self._cells(source, operation.size) for source in operation.sources]
        first, second, third = [*sources, target, target][:3]
        record = elementwise.APPLY.pack(
            target=target, first=first, second=second, third=third, size=operation.size, stride=self._stride
        )
        self._calls.append((elementwise.apply_kernel(operation.function), record))

    def _reduce(self, operation: Reduce) -> None:
        record = elementwise.REDUCE.pack(
            target=self._cells(operation.target, operation.size),
            source=self._cells(operation.source, operation.size * max(operation.terms, 1)),
            terms=operation.terms,
            size=operation.size,
            stride=self._stride,
        )
        self._calls.append((elementwise.reduce_kernel(operation.function), record))

    def _dense(self, operation: Dense) -> None:
        plan = DensePlan(operation.layers, len(operation.cells), keeps_latent=False)
        outputs = len(operation.layers[-1].bias)
        self._gather(plan.memory, operation.cells)
        self._calls.append((dense.forward, dense.PLAN.pack(**plan.fields)))
        self._copy(self._cells(operation.target, outputs), plan.memory[plan.outputs_at :], [(0, outputs)])

    def _convolve(self, operation: Convolve) -> None:
        corners, taps = operation.corners, operation.taps
        first = int(corners.min() + taps.min())
        self._cells(first, int(corners.max() + taps.max()) + 1 - first)
        target = self._cells(operation.target, len(corners) * len(operation.bias))
        record = convolution.pack(self._memory, target, corners, taps, operation.weight, operation.bias)
        self._calls.append((convolution.kernel, record))


def _pack_encoder(encoder: Program) -> Packed:
    memory = aligned_zeros(encoder.size + OVERHANG)
    calls = _Calls(encoder, memory, 1)
    return _ENCODER.pack(
        memory=memory,
        calls=calls.table(),
        depth=len(calls),
        inputs=encoder.inputs,
        outputs_at=encoder.outputs_at,
        outputs=encoder.outputs,
        owner=calls,
    )


def _address(record: Packed) -> int:
    return int(np.frombuffer(record._as_parameter_, np.uint8).ctypes.data)


def _run(table: Pointer, depth: Value, count: Operand) -> None:
    for index in loop(depth):
        call(table[2 * index], table[2 * index + 1], count)


def _forward(plan: SimpleNamespace, count: Value) -> None:
    _run(plan.layers, plan.depth, count)


def _encode(encoder: SimpleNamespace, inputs: Pointer, stride: Value, features: Pointer) -> None:
    """From one episode's inputs, `stride` apart, to its lane of a tile."""
    in_vectors = where(stride == 1, encoder.inputs - encoder.inputs % LANES, 0)
    for index in loop(in_vectors, LANES):
        encoder.memory.store(index, inputs.load(index))
    for index in loop(encoder.inputs - in_vectors):
        encoder.memory[in_vectors + index] = inputs[(in_vectors + index) * stride]
    _run(encoder.calls, encoder.depth, 1)
    for index in loop(encoder.outputs):
        features[index * TILE] = encoder.memory[encoder.outputs_at + index]


_forward_kernel = Kernel(_forward, [dense.PLAN, int])
_encode_kernel = Kernel(_encode, [_ENCODER, Raw(np.float32), int, Raw(np.float32)])
