"""Pure functions that have no entry. Compiled code has the interpreter call the real one, on its own arrays.

That takes some microseconds, where a bail-out would cost the whole episode. The result's type is taken from a
call on examples. A result of another type bails out, as does a write to an argument or a view of one.
"""

import ctypes
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from farm.compiler import memory
from farm.compiler.flow import Flow
from farm.compiler.heap import ITEM
from farm.compiler.library import arrays, folding, iteration, scalars
from farm.compiler.library.registry import name_of, primitive
from farm.compiler.values import SCALARS, Array, Const, Scalar, Unsupported, Value, is_number, tuple_of

_PURE_MODULES = ("statistics", "scipy.linalg", "scipy.ndimage", "scipy.signal", "scipy.spatial.distance")
_PURE_OF_DISTRIBUTIONS = ("cdf", "logpdf", "pdf", "pmf", "ppf", "sf")
_MOST_WORDS = 256
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_Reader = Callable[[Iterator[int] | None, int], Any]
"""Gives an argument from the words that compiled code wrote, or with None an example with that number."""

_interruptions: list[BaseException] = []


def reraise_interruption() -> None:
    """After compiled code has run. An interrupt that arrived during one of these calls could not pass it."""
    if _interruptions:
        raise _interruptions.pop()


def can_call(function: Any) -> bool:
    """Whether it is known to be pure, as long as its arguments are read-only."""
    module, name = getattr(function, "__module__", None) or "", getattr(function, "__name__", "")
    if module.startswith("scipy.stats"):
        return name in _PURE_OF_DISTRIBUTIONS and hasattr(function, "__self__")
    is_method = getattr(function, "__objclass__", None) in (np.ndarray, np.ufunc) and callable(function)
    return (
        (is_method and name not in ("dump", "tofile"))
        or module.startswith(_PURE_MODULES)
        or folding.is_pure(function)
    )


@dataclass
class _Memory:
    """NumPy's way to view memory that it does not own."""

    __array_interface__: dict[str, Any]


@primitive
def interpreted(cx: Flow, function: Value, *arguments: Value, **keywords: Value) -> Value:
    """In a model: this call of a pure function."""
    return call(cx, function.value, arguments, keywords)


def call(
    cx: Flow, function: Any, arguments: Sequence[Value], keywords: Mapping[str, Value], changes: int = -1
) -> Value:
    """The argument at the place `changes` may be written to."""
    words: list[tuple[str, Any]] = [("i64", 0)]
    readers = [
        _reader(cx, each, words, place == changes)
        for place, each in enumerate([*arguments, *keywords.values()])
    ]

    def run(source: Iterator[int] | None, example: int = 0) -> tuple[Any, list[Any]]:
        given = [read(source, example) for read in readers]
        return function(
            *given[: len(arguments)], **dict(zip(keywords, given[len(arguments) :], strict=True))
        ), given

    example = _example_result(run, name_of(function))
    if max(len(words), len(_written(example, example, [], []))) >= _MOST_WORDS:
        raise Unsupported(f"{name_of(function)} with so many values")
    table = cx.reserve(f"[{_MOST_WORDS} x i64]")
    for place, (kind, code) in enumerate(words):
        cx.store(kind, code, cx.offset(table, place))
    callback = _callback(run, example)
    cx.module.kept.append(callback)
    cx.call_address(cx.pooled("ptr", ctypes.cast(callback, ctypes.c_void_p).value), "void", f"ptr {table}")
    reason = f"{name_of(function)}, where it raises or gives another type than usual"
    cx.guard(cx.compare("eq", cx.load("i64", table), 1), reason)
    return _received(cx, example, (cx.offset(table, place) for place in range(1, _MOST_WORDS)))


def _example_result(run: Callable[..., tuple[Any, list[Any]]], name: str) -> Any:
    for example in (1, 2, 0):
        try:
            with warnings.catch_warnings(action="ignore"):
                result, given = run(None, example)
            _written(result, result, given, [])
        except Exception:
            continue
        return result
    raise Unsupported(f"{name}, which the compiler does not have in this form")


def _callback(run: Callable[..., tuple[Any, list[Any]]], example: Any) -> Any:
    kept: list[np.ndarray] = []

    def answer(address: int) -> None:
        try:
            table: Any = (ctypes.c_int64 * _MOST_WORDS).from_address(address)
            words = iter(table)
            next(words)
            result, given = run(words)
            kept.clear()
            written = [1, *_written(result, example, given, kept)]
            table[: len(written)] = written
        except Exception:
            return
        except BaseException as interruption:
            _interruptions.append(interruption)

    return _Callback(answer)


def _reader(cx: Flow, value: Value, words: list[tuple[str, Any]], is_changed: bool = False) -> _Reader:
    """Adds the value's words to those that compiled code is to write."""
    if folding.is_known(value) or (isinstance(value, Const) and folding.is_pure(value.value)):
        constant = value.value if isinstance(value, Const) else folding.to_python(value)
        return lambda source, example: constant
    if is_number(value):
        is_float = scalars.kind_of(value.cls) == "f"
        wide = scalars.convert(cx, value, float if is_float else int)
        words.append((SCALARS[wide.cls], scalars.code(cx, wide)))
        return lambda source, example: value.cls(
            _number(next(source), is_float) if source else example / (1 + is_float)
        )
    if iteration.is_fixed(value) and value.cls in (tuple, list):
        parts = [_reader(cx, item, words) for item in value.items]
        return lambda source, example: value.cls([part(source, example) for part in parts])
    if isinstance(value, Array) and value.is_faithful and not arrays.is_text(value.dtype):
        words += [
            ("ptr", arrays.address(cx, value)),
            *(("i64", each) for each in (*value.shape, *value.strides)),
        ]
        return lambda source, example: (
            _array(value, source, is_changed) if source else _example_array(value, example)
        )
    if hasattr(value.cls, "_is_sequence"):
        kind = cx.heap.field(memory.get_field(cx, value, "_items").cell, ITEM)
        if kind and is_number(kind):
            row = _reader(cx, cx.call(np.asarray, value, Const(kind.cls)), words)
            return lambda source, example: value.cls.python_class(map(kind.cls, row(source, example)))
    raise scalars.refusal(value, "in a call that the compiler has no entry for")


def _number(word: int, is_float: bool) -> Any:
    return np.int64(word).view(float) if is_float else word


def _array(kind: Value, source: Iterator[int], is_changed: bool) -> np.ndarray:
    address, *numbers = (next(source) for _ in range(1 + 2 * kind.ndim))
    strides = tuple(stride * kind.dtype.itemsize for stride in numbers[kind.ndim :])
    layout = {
        "shape": tuple(numbers[: kind.ndim]),
        "strides": strides,
        "typestr": kind.dtype.str,
        "version": 3,
    }
    return np.asarray(_Memory({**layout, "data": (address, not is_changed)}))


def _example_array(kind: Value, example: int) -> np.ndarray:
    shape = [length if isinstance(length, int) else 5 for length in kind.shape]
    values = np.random.default_rng(example).uniform(0.5, 1.5, shape) * example
    if len(shape) == 2 and example == 2:
        values = np.eye(shape[0], shape[1])
    return np.asarray(values, kind.dtype)


def _written(result: Any, example: Any, given: list[Any], kept: list[np.ndarray]) -> list[int]:
    """The result's words. It raises unless the result is like the example."""
    if type(result) is not type(example):
        raise TypeError
    if type(result) in SCALARS:
        is_float = scalars.kind_of(type(result)) == "f"
        return [int(np.float64(result).view(np.int64) if is_float else np.int64(int(result)))]
    if type(result) in (tuple, list):
        return [word for pair in zip(result, example, strict=True) for word in _written(*pair, given, kept)]
    is_alike = type(result) is np.ndarray and (result.dtype, result.ndim) == (example.dtype, example.ndim)
    if (
        not is_alike
        or result.dtype.type not in SCALARS
        or result.flags.c_contiguous < example.flags.c_contiguous
    ):
        raise TypeError
    if any(np.may_share_memory(result, each) for each in _arrays_in(given)):
        raise TypeError
    kept.append(result.copy())
    return [kept[-1].ctypes.data, *result.shape]


def _arrays_in(values: Sequence[Any]) -> Iterator[np.ndarray]:
    for value in values:
        if isinstance(value, np.ndarray):
            yield value
        elif isinstance(value, tuple | list):
            yield from _arrays_in(value)


def _received(cx: Flow, example: Any, places: Iterator[str]) -> Value:
    if type(example) in SCALARS:
        wide = float if scalars.kind_of(type(example)) == "f" else int
        return scalars.convert(cx, Scalar(wide, cx.load(SCALARS[wide], next(places))), type(example))
    if type(example) in (tuple, list):
        return cx.call(type(example), tuple_of([_received(cx, part, places) for part in example]))
    source = cx.load("ptr", next(places))
    shape = [cx.load("i64", next(places)) for _ in example.shape]
    result = arrays.new_array(cx, example.dtype, shape, example.flags.c_contiguous)
    memory.move(cx, arrays.address(cx, result), source, cx.multiply(*shape, example.itemsize))
    return result
