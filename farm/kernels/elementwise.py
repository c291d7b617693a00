"""Functions of one cell at a time, their reductions, and copies: all of a program but its products.

Memory is (cell, TILE) for a tile of episodes, and plain cells for an encoder's one. A record's `stride` says
which. No vector runs along a reduction, so the bits are the same in any batch and for any vector width.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import cache
from types import SimpleNamespace

import numpy as np

from farm.kernels import elementary
from farm.kernels.codegen.cpu import LANES
from farm.kernels.codegen.flow import Variable, loop
from farm.kernels.codegen.kernel import Kernel
from farm.kernels.codegen.memory import Array, Record
from farm.kernels.codegen.values import Value, at_least, floor, sqrt, where
from farm.kernels.dense import ACTIVATIONS

_LARGEST_EXPONENT = 88.73
"""Above this, exp overflows float32."""


def _log(x: Value) -> Value:
    usual = elementary.log(x.astype(float)).astype(np.float32)
    edge = where(x == 0, -np.inf, where(x < 0, np.nan, x))
    return where((x > 0) & (x < np.inf), usual, edge)


def _exp(x: Value) -> Value:
    # `elementary.exp` stops at 88, a little short of where float32 does.
    is_large = x > 80
    value = elementary.exp(where(is_large, x - 1, x))
    return where(x > _LARGEST_EXPONENT, np.inf, where(is_large, value * np.e, value))


def _softplus(x: Value) -> Value:
    decay = elementary.exp(-abs(x))
    rest = elementary.log(1 + decay.astype(float)).astype(np.float32)
    return at_least(x, 0) + where(decay < 1e-8, decay, rest)


def _round(x: Value) -> Value:
    """A half goes to the even neighbour."""
    shift = 1.5 * 2.0**52
    return where(abs(x) < 2.0**23, (x.astype(float) + shift - shift).astype(np.float32), x)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{str(name): function for name, function in ACTIVATIONS.items()},
    "abs": lambda x: abs(x),
    "cos": lambda x: elementary.cos(x.astype(float)),
    "erf": elementary.erf,
    "exp": _exp,
    "expm1": elementary.expm1,
    "floor": floor,
    "log": _log,
    "round": _round,
    "sin": lambda x: elementary.sin_cos(x.astype(float))[0],
    "softplus": _softplus,
    "sqrt": sqrt,
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "maximum": lambda x, y: where((x < y) | (y != y), y, x),
    "minimum": lambda x, y: where((x > y) | (y != y), y, x),
    "equal": lambda x, y: x == y,
    "less": lambda x, y: x < y,
    "less_equal": lambda x, y: x <= y,
    "where": lambda condition, x, y: where(condition != 0, x, y),
}
"""Results are stored as float32, and truth as 1 or 0. The extremes keep NaN, as NumPy's do."""

_CELLS = Array(np.float32)
APPLY = Record(target=_CELLS, first=_CELLS, second=_CELLS, third=_CELLS, size=int, stride=int)
REDUCE = Record(target=_CELLS, source=_CELLS, terms=int, size=int, stride=int)
COPY = Record(target=_CELLS, source=_CELLS, spans=Array(np.int64), span_count=int, stride=int)
"""Each span is a first cell in `source` and a number of cells. They are written one after another."""


def arity(function: str) -> int:
    """How many operands one of `FUNCTIONS` takes."""
    return len(inspect.signature(FUNCTIONS[function]).parameters)


def _vectors(size: Value, stride: Value, count: Value) -> Iterator[Value]:
    """The offset of each vector that holds any of the first `count` episodes, in `size` cells."""
    is_solid = count > stride - LANES
    width = where(is_solid, size * stride, count)
    for line in loop(where(is_solid, 1, size)):
        for first in loop(width, LANES):
            yield line * stride + first


def _apply(function: str, step: SimpleNamespace, count: Value) -> None:
    sources = [step.first, step.second, step.third][: arity(function)]
    for offset in _vectors(step.size, step.stride, count):
        step.target.store(offset, FUNCTIONS[function](*(source.load(offset) for source in sources)))


def _reduce(function: str, step: SimpleNamespace, count: Value) -> None:
    for offset in _vectors(step.size, step.stride, count):
        total = Variable(step.source.load(offset))
        for term in loop(step.terms - 1):
            total.set(
                FUNCTIONS[function](total, step.source.load(offset + (term + 1) * step.size * step.stride))
            )
        step.target.store(offset, total)


def _copy(step: SimpleNamespace, count: Value) -> None:
    written = Variable(0)
    for span in loop(step.span_count):
        source = step.source + step.spans[2 * span] * step.stride
        target = step.target + written * step.stride
        size = step.spans[2 * span + 1]
        for offset in _vectors(size, step.stride, count):
            target.store(offset, source.load(offset))
        written.set(written + size)


@cache
def apply_kernel(function: str) -> Kernel:
    """Takes an `APPLY` record and the number of episodes."""
    return Kernel(_apply, [APPLY, int], (function,))


@cache
def reduce_kernel(function: str) -> Kernel:
    """Takes a `REDUCE` record and the number of episodes."""
    return Kernel(_reduce, [REDUCE, int], (function,))


copy_kernel = Kernel(_copy, [COPY, int])
