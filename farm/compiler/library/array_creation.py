"""NumPy's ways of making arrays, and the attributes and views of one."""

import operator
from typing import Any

import numpy as np

from farm.compiler import memory
from farm.compiler.flow import Flow
from farm.compiler.ir import Index
from farm.compiler.library import arrays, folding, iteration, scalars
from farm.compiler.library.attributes import make
from farm.compiler.library.registry import emits, models, primitive, require
from farm.compiler.values import (
    NONE,
    SCALARS,
    TRUE,
    Array,
    Const,
    Struct,
    Unsupported,
    Value,
    boolean,
    integer,
    is_none,
    is_number,
    tuple_of,
)

_RAGGED = "a list of rows with different lengths"


def dtype_from(cx: Flow, value: Value, default: Any = None) -> Any:
    """Of a `dtype` argument."""
    if is_none(value):
        return None if default is None else np.dtype(default)
    return folding.evaluate(cx, np.dtype, folding.to_python(value))


def shape_from(cx: Flow, value: Value) -> list[Index]:
    """Of a `shape` argument."""
    if is_number(value):
        return [scalars.as_index(cx, value)]
    items = iteration.fixed_items(cx, value)
    if items is None:
        raise Unsupported(f"{scalars.describe(value)} as a shape")
    return [scalars.as_index(cx, item) for item in items]


def axis_from(cx: Flow, value: Value, ndim: int) -> int:
    axis = scalars.as_index(cx, value)
    if not isinstance(axis, int) or not -ndim <= axis < ndim:
        raise Unsupported("an axis that varies or is out of range")
    return axis % ndim


def is_sequence(value: Value) -> bool:
    """Whether NumPy reads it as the rows of an array."""
    cls = getattr(value.cls, "python_class", value.cls)
    return issubclass(cls, tuple | list | range) or cls.__name__ == "deque"


@emits(np.asarray, np.asanyarray)
def as_array(cx: Flow, a: Value, dtype: Value = NONE) -> Value:
    """A union, if the dtype depends on what a list holds."""
    wanted = dtype_from(cx, dtype)
    if isinstance(a, Array):
        return a if wanted is None or wanted == a.dtype else arrays.copied(cx, a, wanted, keeps_order=True)

    def build(found: Value) -> Value:
        result = arrays.new_array(cx, dtype_from(cx, found, float), _shape_of(cx, a).shape)
        _fill(cx, result, a)
        return result

    return cx.split(dtype if wanted and wanted.itemsize else _dtype_of(cx, a), build)


@emits(np.array)
def _array(cx: Flow, object: Value, dtype: Value = NONE, *, copy: Value = TRUE) -> Value:
    if isinstance(object, Array) and folding.to_python(copy):
        return arrays.copied(cx, object, dtype_from(cx, dtype), keeps_order=True)
    return as_array(cx, object, dtype)


def _dtype_of(cx: Flow, value: Value) -> Value:
    """None for an empty list."""
    if isinstance(value, Array):
        return Const(value.dtype)
    if is_number(value):
        return Const(np.dtype(value.cls))
    if isinstance(value, Const) and isinstance(value.value, str | bytes | int):
        return Const(np.array(value.value).dtype)
    if not is_sequence(value):
        raise Unsupported(f"{scalars.describe(value)} in an array")
    return cx.call(_common_dtype, value)


dtype_of = primitive(_dtype_of)


def _common_dtype(items: Any) -> Any:
    if len(items) == 0:
        return None
    dtype = dtype_of(items[0])
    for item in items:
        dtype = _promoted(dtype, dtype_of(item))
    return dtype


@models()
def _promoted(left: Any, right: Any) -> Any:
    if left is None or right is None:
        return right if left is None else left
    require((left.kind in "US") == (right.kind in "US"), "an array of both strings and numbers")
    return np.promote_types(left, right)


def _shape_of(cx: Flow, value: Value) -> Array:
    """As the shape of an array without memory, so that shapes can meet where paths join."""
    shape: list[Index] = []
    if isinstance(value, Array):
        shape = list(value.shape)
    elif is_sequence(value):
        shape = [scalars.as_index(cx, cx.call(len, value))]
        first = iteration.first_kind(cx, value)
        if first and (isinstance(first, Array) or is_sequence(first)):
            cx.guard(cx.compare("sgt", shape[0], 0), "an array from an empty list of rows")
            shape += _shape_of(
                cx, cx.without_others(cx.call(operator.getitem, value, Const(0)), first.key)
            ).shape
    return Array.of(np.dtype(bool), NONE, 0, shape, shape)


def _fill(cx: Flow, target: Array, value: Value) -> None:
    if target.ndim == 0:
        arrays.store(cx, target, target.offset, value)
    elif isinstance(value, Array):
        cx.guard(value.ndim == target.ndim, _RAGGED)
        for length, wanted in zip(value.shape, target.shape, strict=True):
            cx.guard(cx.compare("eq", length, wanted), _RAGGED)
        arrays.copy_into(cx, target, value)
    elif is_sequence(value):
        cx.guard(cx.compare("eq", scalars.as_index(cx, cx.call(len, value)), target.shape[0]), _RAGGED)

        def fill_row(index: Index, item: Value) -> None:
            offset = cx.add(target.offset, cx.multiply(index, target.strides[0]))
            row = target.view(offset, target.shape[1:], target.strides[1:])
            cx.split(item, lambda one: _fill(cx, row, one))

        iteration.each_item(cx, value, target.shape[0], fill_row)
    else:
        cx.split(value, lambda one: cx.fail(_RAGGED) if one is value else _fill(cx, target, one))


@emits(np.zeros, np.empty)
def _zeros(cx: Flow, shape: Value, dtype: Value = NONE) -> Value:
    wanted = dtype_from(cx, dtype, float)
    result = arrays.new_array(cx, np.zeros(0, wanted).dtype, shape_from(cx, shape))
    if arrays.is_text(wanted):
        arrays.copy_into(cx, result, Const(""))
    else:
        memory.clear(cx, arrays.address(cx, result), cx.multiply(*result.shape, wanted.itemsize))
    return result


@primitive
def unset(cx: Flow, shape: Value, dtype: Value) -> Value:
    """An array of which the model then sets every element."""
    return arrays.new_array(cx, dtype_from(cx, dtype), shape_from(cx, shape))


@primitive
def flat(cx: Flow, a: Value) -> Value:
    """Anything that is like an array, in one dimension, to be read only."""
    return cx.split(as_array(cx, a), lambda array: arrays.flattened(cx, array))


@primitive
def copy_into(cx: Flow, target: Value, source: Value) -> Value:
    """`target[...] = source`, for an array that does not overlap the target."""
    arrays.copy_into(cx, target, source)
    return NONE


@primitive
def laid_out_like(cx: Flow, result: Value, source: Value) -> Value:
    """The result, marked as one whose order in memory NumPy takes from the source."""
    is_faithful = result.is_faithful and arrays.is_c_ordered(source)
    return Array.of(result.dtype, result.base, result.offset, result.shape, result.strides, is_faithful)


@models(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    value = np.asarray(fill_value)
    if dtype is not None and isinstance(fill_value, int):
        value = np.asarray(fill_value, dtype)
    result = unset(shape, value.dtype if dtype is None else np.zeros(0, dtype).dtype)
    copy_into(result, value)
    return result


@models(np.ones)
def _ones(shape: Any, dtype: Any = float) -> Any:
    return np.full(shape, 1, dtype or float)


@models(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    a = np.asarray(a)
    return laid_out_like(np.full(a.shape, fill_value, a.dtype if dtype is None else dtype), a)


@models(np.zeros_like, np.empty_like)
def _zeros_like(a: Any, dtype: Any = None) -> Any:
    a = np.asarray(a)
    return laid_out_like(np.zeros(a.shape, a.dtype if dtype is None else dtype), a)


@models(np.ones_like)
def _ones_like(a: Any, dtype: Any = None) -> Any:
    return np.full_like(a, 1, dtype)


@models(np.eye, np.identity)
def _eye(N: Any, *, dtype: Any = float) -> Any:
    result = np.zeros((N, N), dtype)
    for i in range(N):
        result[i, i] = 1
    return result


@emits(np.arange)
def _arange(cx: Flow, *bounds: Value, dtype: Value = NONE) -> Value:
    if not any(np.dtype(each.cls).kind == "f" for each in bounds):
        return as_array(cx, cx.call(range, *bounds), Const(dtype_from(cx, dtype, np.int64)))
    if not (folded := folding.fold(cx, np.arange, bounds, {"dtype": dtype})):
        raise Unsupported("np.arange with bounds that are floats and vary")
    return folded


@emits(np.ndarray.copy)
def _copy(cx: Flow, a: Value) -> Value:
    return arrays.copied(cx, a) if isinstance(a, Array) else a


@models(np.copy)
def _copy_like(a: Any) -> Any:
    return np.array(a)


@models(np.ascontiguousarray)
def _contiguous(a: Any, dtype: Any = None) -> Any:
    a = np.atleast_1d(np.asarray(a, dtype))
    return a if _is_contiguous(a) else a.copy()


@primitive
def _is_contiguous(cx: Flow, a: Value) -> Value:
    cx.guard(a.is_faithful, "the layout of a result from a transposed array")
    return boolean(arrays.is_contiguous(cx, a))


@emits(np.ndarray.astype)
def _astype(cx: Flow, a: Value, dtype: Value, *, copy: Value = TRUE) -> Value:
    wanted = dtype_from(cx, dtype)
    if not isinstance(a, Array):
        arrays.word_of(wanted)
        return scalars.convert(cx, a, wanted.type, wraps=True)
    return (
        arrays.copied(cx, a, wanted, keeps_order=True) if folding.to_python(copy) else as_array(cx, a, dtype)
    )


def _scalar_type(cls: type) -> None:
    @emits(cls)
    def construct(cx: Flow, value: Value) -> Value:
        if isinstance(value, Array) or is_sequence(value):
            array = as_array(cx, value, Const(cls))
            return array if array.ndim else arrays.load(cx, array, array.offset)
        return scalars.convert(cx, value, cls, wraps=True)


for _cls in SCALARS.keys() - scalars.PYTHON_NUMBERS:
    _scalar_type(_cls)


@emits(np.ndarray.shape, np.shape)
def _shape(cx: Flow, a: Value) -> Value:
    return tuple_of([integer(length) for length in _shape_of(cx, a).shape])


@emits(np.ndarray.ndim, np.ndim)
def _ndim(cx: Flow, a: Value) -> Value:
    return Const(_shape_of(cx, a).ndim)


@emits(np.ndarray.size, np.size)
def _size(cx: Flow, a: Value) -> Value:
    return integer(arrays.size_of(cx, _shape_of(cx, a)))


emits(np.ndarray.dtype)(_dtype_of)


@emits(np.isscalar)
def _is_scalar(cx: Flow, element: Value) -> Value:
    return Const(issubclass(element.cls, np.generic | int | float | str | bytes))


@emits(np.ndarray.item)
def _item(cx: Flow, a: Value) -> Value:
    if isinstance(a, Array):
        cx.guard(cx.compare("eq", arrays.size_of(cx, a), 1), "one number from an array of several")
        return cx.split(arrays.load(cx, a, a.offset), lambda one: _item(cx, one))
    if isinstance(a, Const):
        return Const(a.value.item())
    return scalars.convert(cx, a, {"b": bool, "f": float}.get(scalars.kind_of(a.cls), int))


@models(np.ndarray.tolist)
def _to_list(a: Any) -> Any:
    if a.ndim == 0:
        return a.item()
    return [row.tolist() for row in a]


@emits(np.ndarray.reshape)
def _reshape(cx: Flow, a: Value, *shape: Value) -> Value:
    return arrays.reshaped(
        cx, as_array(cx, a), shape_from(cx, shape[0] if len(shape) == 1 else tuple_of(shape))
    )


@models(np.reshape)
def _reshape_function(a: Any, shape: Any) -> Any:
    return np.asarray(a).reshape(shape)


@models(np.ndarray.flatten)
def _flatten(a: Any) -> Any:
    return np.asarray(a).copy().reshape(a.size)


@models(np.ndarray.ravel, np.ravel)
def _ravel(a: Any) -> Any:
    a = np.asarray(a)
    return a.reshape(a.size) if _is_contiguous(a) else a.flatten()


@models(np.ndarray.flat)
def _flat_view(a: Any) -> Any:
    require(_is_contiguous(a), ".flat of an array that is not contiguous")
    return make(_Flat, _row=a.reshape(a.size))


class _Flat:
    python_class = np.flatiter
    _row: Any

    def __getitem__(self, key: Any) -> Any:
        return self._row[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        self._row[key] = value

    def __iter__(self) -> Any:
        yield from self._row
        self._row = self._row[:0]


@emits(np.ndarray.transpose, np.transpose, np.ndarray.T)
def _transpose(cx: Flow, a: Value, *order: Value, axes: Value = NONE) -> Value:
    a = as_array(cx, a)
    given = tuple_of(order) if len(order) > 1 else (*order, axes)[0]
    places: Any = range(a.ndim)[::-1]
    if not is_none(given):
        places = [axis_from(cx, integer(axis), a.ndim) for axis in shape_from(cx, given)]
    cx.guard(sorted(places) == list(range(a.ndim)), "axes that do not fit the array")
    return a.view(a.offset, [a.shape[axis] for axis in places], [a.strides[axis] for axis in places])


@emits(np.moveaxis)
def _move_axis(cx: Flow, a: Value, source: Value, destination: Value) -> Value:
    order = list(range(a.ndim))
    order.insert(axis_from(cx, destination, a.ndim), order.pop(axis_from(cx, source, a.ndim)))
    return _transpose(cx, a, tuple_of([Const(axis) for axis in order]))


@emits(np.expand_dims)
def _expand(cx: Flow, a: Value, axis: Value) -> Value:
    a = as_array(cx, a)
    at = axis_from(cx, axis, a.ndim + 1)
    return a.view(a.offset, [*a.shape[:at], 1, *a.shape[at:]], [*a.strides[:at], 0, *a.strides[at:]])


@emits(np.squeeze, np.ndarray.squeeze)
def _squeeze(cx: Flow, a: Value, axis: Value = NONE) -> Value:
    if is_number(a) and a.cls not in scalars.PYTHON_NUMBERS:
        return a
    a = as_array(cx, a)
    dropped = (
        [at for at in range(a.ndim) if a.shape[at] == 1] if is_none(axis) else [axis_from(cx, axis, a.ndim)]
    )
    for at in range(a.ndim) if is_none(axis) else dropped:
        cx.guard(cx.compare("eq" if at in dropped else "ne", a.shape[at], 1), "a squeeze whose result varies")
    kept = [at for at in range(a.ndim) if at not in dropped]
    return a.view(a.offset, [a.shape[at] for at in kept], [a.strides[at] for at in kept])


@models(np.atleast_1d)
def _at_least_1d(a: Any) -> Any:
    a = np.asarray(a)
    return a if a.ndim else a[None]


@models(np.atleast_2d)
def _at_least_2d(a: Any) -> Any:
    a = np.atleast_1d(a)
    return a if a.ndim > 1 else a[None]


@primitive
def spread(cx: Flow, a: Value, shape: Value) -> Value:
    """`np.broadcast_to`, to be read only."""
    wanted = shape_from(cx, shape)
    cx.guard(a.ndim <= len(wanted), "arrays whose shapes do not fit")
    return arrays.broadcast(cx, a, wanted)


@primitive
def common_shape(cx: Flow, *values: Value) -> Value:
    """What these arrays broadcast to, if they do."""
    return Struct(tuple, [integer(length) for length in arrays.common_shape(cx, values)])
