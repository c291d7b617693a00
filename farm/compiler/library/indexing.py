"""Subscripts of arrays: integers, slices, new axes, masks and arrays of indices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.ir import Index
from farm.compiler.library import arrays, scalars
from farm.compiler.library.array_creation import as_array, is_sequence
from farm.compiler.values import (
    NONE,
    Array,
    Const,
    Struct,
    Unsupported,
    Value,
    integer,
    is_none,
    is_number,
    options_of,
)

_ELLIPSIS = Const(...)
_EVERYTHING = Struct(slice, [NONE] * 3)


def checked_index(cx: Flow, index: Index, length: Index) -> Index:
    """Counts a negative index from the end."""
    if not (isinstance(index, int) and index >= 0):
        index = cx.select(cx.compare("slt", index, 0), cx.add(index, length), index)
    cx.guard(cx.compare("ult", index, length), "an index out of range", IndexError)
    return index


def slice_range(cx: Flow, part: Value, length: Index) -> tuple[Index, Index, int]:
    """The first index, the count and the step."""
    step = 1 if is_none(part.items[2]) else scalars.as_index(cx, part.items[2])
    if not isinstance(step, int) or step == 0:
        raise Unsupported("a slice whose step varies")
    low, high = (0, length) if step > 0 else (-1, cx.add(length, -1))

    def bound(value: Value, default: Index) -> Index:
        def one_bound(one: Value) -> Value:
            if is_none(one):
                return integer(default)
            index = scalars.as_index(cx, one)
            index = cx.select(cx.compare("slt", index, 0), cx.add(index, length), index)
            return integer(cx.clamp(index, low, high))

        return scalars.as_index(cx, cx.split(value, one_bound))

    start = bound(part.items[0], low if step > 0 else high)
    stop = bound(part.items[1], high if step > 0 else low)
    span = cx.subtract(stop, start) if step > 0 else cx.subtract(start, stop)
    span = cx.select(cx.compare("slt", span, 0), 0, span)
    return start, cx.divide(cx.add(span, abs(step) - 1), abs(step)), step


@dataclass
class _Selection:
    """A view, and the arrays of indices that pick along further axes."""

    offset: Index
    shape: list[Index] = field(default_factory=list)
    strides: list[Index] = field(default_factory=list)
    picks: list[tuple[Value, Index, Index]] = field(default_factory=list)
    """Each array of indices, with the length and stride of its axis."""
    places: set[int] = field(default_factory=set)
    """Where in the view's shape the integers and arrays stood."""

    @property
    def place(self) -> int:
        """Where the picked axes go in the result."""
        return next(iter(self.places)) if len(self.places) == 1 else 0


def get_item(cx: Flow, array: Value, key: Value) -> Value:
    def read(*parts: Value) -> Value:
        chosen = _select(cx, array, parts)
        if chosen.picks:
            is_faithful = chosen.place == 0 and all(map(arrays.is_c_ordered, [array, *parts]))
            result = arrays.new_array(cx, array.dtype, _picked_shape(cx, chosen), is_faithful)
            source, target = (
                arrays.as_tags(each) if arrays.is_text(array.dtype) else each for each in (array, result)
            )

            def gather(indices: list[Index], offset: Index) -> None:
                arrays.store(
                    cx, target, arrays.offset_of(cx, target, indices), arrays.load(cx, source, offset)
                )

            _for_each_pick(cx, chosen, result.shape, gather)
            return result
        if chosen.shape or any(part.key == _ELLIPSIS.key for part in parts):
            return array.view(chosen.offset, chosen.shape, chosen.strides)
        return arrays.load(cx, array, chosen.offset)

    return _with_parts(cx, key, read)


def set_item(cx: Flow, array: Value, key: Value, value: Value) -> None:
    def write(*parts: Value) -> None:
        chosen = _select(cx, array, parts)
        if not (chosen.picks or chosen.shape):
            arrays.store(cx, array, chosen.offset, value)
        else:
            cx.split(value, lambda one: _write_many(cx, array, chosen, one))

    _with_parts(cx, key, write)


def _write_many(cx: Flow, array: Value, chosen: _Selection, value: Value) -> None:
    if isinstance(value, Array) and value.dtype == array.dtype:
        value = arrays.copied(cx, value)  # It may overlap the target.
    elif is_sequence(value):
        value = as_array(cx, value, Const(array.dtype))
        cx.guard(
            bool(chosen.picks) or value.ndim <= len(chosen.shape), "a list of rows where a row is needed"
        )
    if not chosen.picks:
        arrays.copy_into(cx, array.view(chosen.offset, chosen.shape, chosen.strides), value)
        return
    for place, (pick, length, stride) in enumerate(chosen.picks):
        if pick.dtype == array.dtype:
            chosen.picks[place] = (arrays.copied(cx, pick), length, stride)
    shape = _picked_shape(cx, chosen)
    if isinstance(value, Array):
        cx.guard(value.ndim <= len(shape), "a list of rows where a row is needed")
    source = arrays.broadcast(cx, as_array(cx, value, Const(array.dtype)), shape)

    def scatter(indices: list[Index], offset: Index) -> None:
        arrays.store(cx, array, offset, arrays.load(cx, source, arrays.offset_of(cx, source, indices)))

    _for_each_pick(cx, chosen, shape, scatter)


def _with_parts(cx: Flow, key: Value, body: Callable[..., Any]) -> Value:
    """Calls `body` with a Python int, a slice, None, an ellipsis or an array for each part of the key."""

    def normalise(part: Value) -> Value:
        if part.cls in (bool, np.bool_):
            raise Unsupported("a bool as the index of an array")
        if is_sequence(part):
            return cx.split(as_array(cx, part), lambda one: _empty_as_indices(cx, one))
        if is_none(part) or part.key == _ELLIPSIS.key or (isinstance(part, Struct) and part.items[3:] != ()):
            return part
        return part if part.cls is slice else integer(scalars.as_index(cx, part))

    def of_key(one: Value) -> Value:
        parts = one.items if isinstance(one, Struct) and issubclass(one.cls, tuple) else [one]
        if getattr(one.cls, "python_class", None) is tuple:
            raise Unsupported("a tuple of a length that varies as an index")
        return cx.split_all([cx.split(_never_none(cx, part), normalise) for part in parts], body)

    if not any(isinstance(option, Struct) for option in options_of(key).values()):
        return of_key(key)
    return cx.split(key, of_key)


def _never_none(cx: Flow, part: Value) -> Value:
    """A variable that is None until it is set to a number is not meant as a new axis."""
    if any(map(is_number, options_of(part).values())):
        return cx.without(part, NONE.key, "None as an index")
    return part


def _empty_as_indices(cx: Flow, array: Value) -> Value:
    if array.dtype.kind != "f":
        return array
    cx.guard(cx.compare("eq", arrays.size_of(cx, array), 0), "floats as indices")
    return arrays.copied(cx, array, np.dtype(np.int64))


def _select(cx: Flow, array: Value, parts: Sequence[Value]) -> _Selection:
    used = sum(_axes_used(part) for part in parts)
    cx.guard(used <= array.ndim and sum(part.key == _ELLIPSIS.key for part in parts) < 2, "too many indices")
    ellipsis = next((at for at, part in enumerate(parts) if part.key == _ELLIPSIS.key), len(parts))
    if (
        used == array.ndim
        and 0 < ellipsis < len(parts) - 1
        and any(isinstance(part, Array) for part in parts)
    ):
        raise Unsupported("an empty ellipsis among arrays of indices")
    parts = [*parts[:ellipsis], *[_EVERYTHING] * (array.ndim - used), *parts[ellipsis + 1 :]]
    chosen, axes = _Selection(array.offset), iter(zip(array.shape, array.strides, strict=True))
    for part in parts:
        if is_none(part):
            chosen.shape.append(1)
            chosen.strides.append(0)
        elif part.cls is slice:
            length, stride = next(axes)
            start, count, step = slice_range(cx, part, length)
            chosen.offset = cx.add(chosen.offset, cx.multiply(start, stride))
            chosen.shape.append(count)
            chosen.strides.append(cx.multiply(stride, step))
        else:
            chosen.places.add(len(chosen.shape))
            _pick(cx, chosen, part, [next(axes) for _ in range(_axes_used(part))])
    return chosen


def _axes_used(part: Value) -> int:
    if isinstance(part, Array) and part.dtype.kind == "b":
        return part.ndim
    return 0 if is_none(part) or part.key == _ELLIPSIS.key else 1


def _pick(cx: Flow, chosen: _Selection, part: Value, axes: list[tuple[Index, Index]]) -> None:
    if not isinstance(part, Array):
        ((length, stride),) = axes
        index = checked_index(cx, scalars.as_index(cx, part), length)
        chosen.offset = cx.add(chosen.offset, cx.multiply(index, stride))
    elif part.dtype.kind == "b":
        for own, (length, _) in zip(part.shape, axes, strict=True):
            cx.guard(cx.compare("eq", own, length), "a mask of another shape than its array")
        found = cx.call(np.nonzero, part).items
        chosen.picks += [(indices, *axis) for indices, axis in zip(found, axes, strict=True)]
    else:
        cx.guard(part.dtype.kind in "iu", "floats as indices")
        chosen.picks.append((part, *axes[0]))


def _picked_shape(cx: Flow, chosen: _Selection) -> list[Index]:
    picked = arrays.common_shape(cx, [pick for pick, _, _ in chosen.picks])
    return [*chosen.shape[: chosen.place], *picked, *chosen.shape[chosen.place :]]


def _for_each_pick(cx: Flow, chosen: _Selection, shape: Sequence[Index], body: Callable[..., None]) -> None:
    """Calls `body` with each index into the result, and the offset in the array that it stands for."""
    low, high = chosen.place, chosen.place + len(shape) - len(chosen.shape)
    picks = [
        (arrays.broadcast(cx, pick, shape[low:high]), length, stride) for pick, length, stride in chosen.picks
    ]

    def visit(indices: list[Index]) -> None:
        offset = chosen.offset
        for index, stride in zip([*indices[:low], *indices[high:]], chosen.strides, strict=True):
            offset = cx.add(offset, cx.multiply(index, stride))
        for pick, length, stride in picks:
            index = scalars.as_index(cx, arrays.load(cx, pick, arrays.offset_of(cx, pick, indices[low:high])))
            offset = cx.add(offset, cx.multiply(checked_index(cx, index, length), stride))
        body(indices, offset)

    # NumPy checks all indices before it writes, so a handler must not see a write that is half done.
    with cx.changed(handlers=()):
        arrays.for_each_index(cx, shape, visit)
