"""Values on their way from compiled code to Python, as runs of 64-bit words, with their exact types.

Each value starts with the number of an entry in `Heap.exported`, which says what follows.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.library import folding, scalars
from farm.compiler.library.attributes import python_class
from farm.compiler.library.registry import models, primitive, require
from farm.compiler.values import Array, Const, Opaque, Scalar, Unsupported, Value, is_number

_CONSTANT, _NUMBER, _ARRAY, _SEQUENCE, _DICT = "constant", "number", "array", "sequence", "dict"


@primitive
def _heading(cx: Flow, value: Value) -> Value:
    """The form of the value, and the number of its entry."""
    cls = python_class(value)
    if isinstance(value, Opaque):
        raise Unsupported(value.what)
    if is_number(value):
        entry: tuple[Any, ...] = (_NUMBER, cls)
    elif isinstance(value, Const) and folding.is_known(value):
        entry = (_CONSTANT, cls, value.value)
    elif isinstance(value, Array):
        entry = (_ARRAY, value.dtype, value.ndim)
    elif issubclass(cls, tuple | list | dict):
        entry = (_DICT,) if issubclass(cls, dict) else (_SEQUENCE, cls)
    else:
        raise Unsupported(f"{scalars.describe(value)} in an observation or a recorded entry of info")
    number = cx.heap.exported.setdefault(entry, len(cx.heap.exported))
    return cx.heap.describe((entry[0], number))


@primitive
def _bits(cx: Flow, number: Value) -> Value:
    if scalars.kind_of(number.cls) != "f":
        return scalars.convert(cx, number, np.int64, wraps=True)
    wide = scalars.convert(cx, number, float)
    return Scalar(np.int64, cx.emit(f"bitcast {scalars.typed(cx, wide)} to i64"))


@models()
def write_value(words: Any, at: int, value: Any) -> int:
    """For compiled code. Returns where the next value goes."""
    form, number = _heading(value)
    require(at < len(words) - (form != _CONSTANT), "a value that is too large to record")
    words[at] = number
    at += 1
    if form == _NUMBER:
        words[at] = _bits(value)
        return at + 1
    if form == _ARRAY:
        for length in value.shape:
            words[at] = length
            at += 1
        for element in value.flatten():
            at = write_value(words, at, element)
    elif form != _CONSTANT:
        words[at] = len(value)
        at += 1
        for item in value.items() if form == _DICT else value:
            at = write_value(words, at, item)
    return at


def read_value(entries: Sequence[tuple[Any, ...]], words: Iterator[int]) -> Any:
    """The value that `write_value` wrote."""
    form, *details = entries[next(words)]
    if form == _CONSTANT:
        return details[1]
    if form == _NUMBER:
        word, cls = np.int64(next(words)), details[0]
        number = word.view(float) if scalars.kind_of(cls) == "f" else word.astype(cls)
        return cls(number)
    if form == _ARRAY:
        shape = [next(words) for _ in range(details[1])]
        return np.array([read_value(entries, words) for _ in range(math.prod(shape))], details[0]).reshape(
            shape
        )
    items = [read_value(entries, words) for _ in range(next(words))]
    if form == _DICT:
        return dict(items)
    return details[0](items) if details[0] in (tuple, list) else details[0](*items)
