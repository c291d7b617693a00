"""Arrays in memory: making them, their elements, broadcasting and views."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from farm.compiler import memory
from farm.compiler.flow import Flow
from farm.compiler.heap import FRESH
from farm.compiler.ir import Condition, Index
from farm.compiler.library import scalars
from farm.compiler.values import SCALARS, Array, Const, Ref, Scalar, Union, Unsupported, Value

_SHAPES = "arrays whose shapes do not fit"


def is_text(dtype: np.dtype) -> bool:
    """Arrays of strings hold a tag for each."""
    return dtype.kind in "US"


def word_of(dtype: np.dtype) -> str:
    """The type of an element in memory."""
    if is_text(dtype):
        return "i64"
    if dtype.type not in SCALARS or not dtype.isnative:
        raise Unsupported(f"an array of dtype {dtype}")
    return "i8" if dtype.kind == "b" else SCALARS[dtype.type]


def item_size(dtype: np.dtype) -> int:
    return 8 if is_text(dtype) else dtype.itemsize


def size_of(cx: Flow, array: Value) -> Index:
    return cx.multiply(*array.shape)


def c_strides(cx: Flow, shape: Sequence[Index]) -> list[Index]:
    return [cx.multiply(*shape[axis + 1 :]) for axis in range(len(shape))]


def new_array(cx: Flow, dtype: np.dtype, shape: Sequence[Index], is_faithful: bool = True) -> Array:
    """Its elements are not set."""
    word_of(dtype)
    size: Index = 1
    for length in shape:
        size = cx.multiply(size, length)
        is_modest = cx.both(cx.compare("ult", length, 2**28), cx.compare("ult", size, 2**28))
        cx.guard(is_modest, "an array with a negative or huge size")
    words = cx.divide(cx.add(cx.multiply(size, item_size(dtype)), 7), 8)
    return Array.of(
        dtype, Ref(FRESH, memory.allocate(cx, words)), 0, shape, c_strides(cx, shape), is_faithful
    )


def address(cx: Flow, array: Value, offset: Index | None = None) -> str:
    """Of the first element, or of the one at this offset in the array's memory."""
    return cx.offset(
        memory.address(cx, array.base), array.offset if offset is None else offset, word_of(array.dtype)
    )


def load(cx: Flow, array: Value, offset: Index) -> Value:
    pointer, cls = address(cx, array, offset), array.dtype.type
    if not is_text(array.dtype):
        return Scalar(cls, cx.load(SCALARS[cls], pointer))
    options = dict(cx.heap.texts.get(array.dtype, {}))
    if not options:
        cx.fail("an element of an array of strings that is always empty")
    return Union(cx.load("i64", pointer), options) if len(options) > 1 else next(iter(options.values()))


def store(cx: Flow, array: Value, offset: Index, value: Value, wraps: bool = False) -> None:
    """Converts the value as NumPy does, or bails out."""
    array.base.cell.is_written = True
    element = as_element(cx, value, array.dtype, wraps)
    cx.store(SCALARS[element.cls], scalars.code(cx, element), address(cx, array, offset))


def as_element(cx: Flow, value: Value, dtype: np.dtype, wraps: bool = False) -> Value:
    """The number that an array of this dtype holds for the value."""

    def convert(one: Value) -> Value:
        if isinstance(one, Array) and one.ndim == 0:
            return as_element(cx, load(cx, one, one.offset), dtype, wraps=True)
        if not is_text(dtype):
            return scalars.convert(cx, one, dtype.type, wraps)
        if not (isinstance(one, Const) and isinstance(one.value, str | bytes)):
            raise Unsupported(f"{scalars.describe(one)} in an array of strings")
        return Const(cx.heap.text_tag(dtype, np.array(one.value, dtype)[()]))

    return cx.split(value, convert)


def offset_of(cx: Flow, array: Value, indices: Sequence[Index]) -> Index:
    offset = array.offset
    for index, stride in zip(indices, array.strides, strict=True):
        offset = cx.add(offset, cx.multiply(index, stride))
    return offset


def is_contiguous(cx: Flow, array: Value) -> Condition:
    """In C's order."""
    holds: Condition = True
    for length, stride, wanted in zip(array.shape, array.strides, c_strides(cx, array.shape), strict=True):
        holds = cx.both(holds, cx.either(cx.compare("eq", stride, wanted), cx.compare("sle", length, 1)))
    return holds


def is_c_ordered(value: Value) -> bool:
    """Whether NumPy surely walks it row by row, and lays out results from it likewise."""
    if not isinstance(value, Array):
        return True
    strides = [s for length, s in zip(value.shape, value.strides, strict=True) if length != 1 and s != 0]
    if len(strides) < 2 or (len(strides) == 2 and strides[1] == 1):
        return value.is_faithful
    sizes = [abs(stride) for stride in strides if isinstance(stride, int)]
    return value.is_faithful and len(sizes) == len(strides) and sizes == sorted(sizes, reverse=True)


def common_shape(cx: Flow, values: Sequence[Value]) -> list[Index]:
    """What they broadcast to. `broadcast` then checks that each does."""
    shapes = [value.shape for value in values if isinstance(value, Array)]
    shape: list[Index] = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        lengths = [each[axis] for each in shapes if len(each) >= -axis and each[axis] != 1]
        length = next((each for each in lengths if isinstance(each, int)), lengths[0] if lengths else 1)
        for other in lengths:
            length = cx.select(cx.compare("eq", length, 1), other, length) if other != length else length
        shape.append(length)
    return shape


def broadcast(cx: Flow, array: Value, shape: Sequence[Index]) -> Array:
    """Leading axes of length one may be dropped, as in an assignment."""
    extra = max(array.ndim - len(shape), 0)
    for length in array.shape[:extra]:
        cx.guard(cx.compare("eq", length, 1), _SHAPES)
    strides: list[Index] = [0] * (len(shape) - array.ndim + extra)
    for length, stride, wanted in zip(
        array.shape[extra:], array.strides[extra:], shape[len(strides) :], strict=True
    ):
        is_equal = cx.compare("eq", length, wanted)
        cx.guard(cx.either(is_equal, cx.compare("eq", length, 1)), _SHAPES)
        strides.append(0 if length == 1 else cx.select(is_equal, stride, 0))
    return array.view(array.offset, shape, strides)


def for_each_index(cx: Flow, shape: Sequence[Index], body: Callable[[list[Index]], Any]) -> None:
    with contextlib.ExitStack() as loops:
        body([loops.enter_context(cx.counting(length)) for length in shape])


def fill_with(cx: Flow, target: Value, operands: Sequence[Value], compute: Callable[..., Value]) -> None:
    """Sets each element from those of the operands, which are broadcast and must not overlap the target."""
    views = [broadcast(cx, each, target.shape) if isinstance(each, Array) else each for each in operands]
    if all(is_contiguous(cx, each) is True for each in (target, *views) if isinstance(each, Array)):
        size = size_of(cx, target)
        target, *views = (
            v.view(v.offset, [size], [1]) if isinstance(v, Array) else v for v in (target, *views)
        )

    def set_one(indices: list[Index]) -> None:
        elements = [load(cx, v, offset_of(cx, v, indices)) if isinstance(v, Array) else v for v in views]
        store(cx, target, offset_of(cx, target, indices), compute(*elements), wraps=True)

    for_each_index(cx, target.shape, set_one)


def mapped(cx: Flow, dtype: np.dtype, operands: Sequence[Value], compute: Callable[..., Value]) -> Array:
    """A new array, of the operands' common shape."""
    result = new_array(cx, dtype, common_shape(cx, operands), all(map(is_c_ordered, operands)))
    fill_with(cx, result, operands, compute)
    return result


def copy_into(cx: Flow, target: Value, source: Value) -> None:
    """From an array that does not overlap the target, or from a single value."""
    if isinstance(source, Array) and is_text(source.dtype) and source.dtype == target.dtype:
        target, source = as_tags(target), as_tags(source)
    if not isinstance(source, Array):
        source = as_element(cx, source, target.dtype)
        target = as_tags(target) if is_text(target.dtype) else target
    fill_with(cx, target, [source], lambda element: element)


def as_tags(array: Value) -> Array:
    """An array of strings as the integers that it holds."""
    return Array.of(
        np.dtype(np.int64), array.base, array.offset, array.shape, array.strides, array.is_faithful
    )


def copied(cx: Flow, array: Value, dtype: np.dtype | None = None, keeps_order: bool = False) -> Array:
    """With `keeps_order`, NumPy lays the copy out as the original is."""
    result = new_array(cx, dtype or array.dtype, array.shape, not keeps_order or is_c_ordered(array))
    copy_into(cx, result, array)
    return result


def flattened(cx: Flow, array: Value) -> Array:
    """To be read only, since it may be a view or a copy."""
    if array.ndim == 1:
        return array.view(array.offset, array.shape, array.strides)
    if is_contiguous(cx, array) is not True:
        array = copied(cx, array)
    return array.view(array.offset, [size_of(cx, array)], [1])


def reshaped(cx: Flow, array: Value, shape: list[Index]) -> Array:
    """A view where NumPy makes one, and otherwise a copy."""
    if not array.is_faithful:
        raise Unsupported("a reshape of a result from a transposed array. Call .copy() on that first")
    size = size_of(cx, array)
    if -1 in shape:
        known = cx.multiply(*(length for length in shape if length != -1))
        cx.guard(cx.compare("sgt", known, 0), _SHAPES)
        shape[shape.index(-1)] = cx.divide(size, known)
    for length in shape:
        cx.guard(cx.compare("ult", length, 2**28), _SHAPES)
    cx.guard(cx.compare("eq", cx.multiply(*shape), size), _SHAPES)
    if array.ndim == 1:
        return array.view(
            array.offset, shape, [cx.multiply(s, array.strides[0]) for s in c_strides(cx, shape)]
        )
    contiguous = is_contiguous(cx, array)
    if contiguous is False and len(shape) == 1 and _cannot_be_flat(array):
        array, contiguous = copied(cx, array), True
    cx.guard(contiguous, "a reshape of an array that is not contiguous. Call .copy() on it first")
    return array.view(array.offset, shape, c_strides(cx, shape))


def _cannot_be_flat(array: Value) -> bool:
    axes = [pair for pair in zip(array.shape, array.strides, strict=True) if pair[0] != 1]
    if not all(isinstance(number, int) for pair in axes for number in pair):
        return False
    return any(outer[1] != inner[0] * inner[1] for outer, inner in itertools.pairwise(axes))
