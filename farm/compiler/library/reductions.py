"""Sums, extremes, products of matrices and other functions along an axis."""

import functools
from typing import Any

import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.ir import Index
from farm.compiler.library import arrays, borrowed
from farm.compiler.library.array_creation import flat, unset
from farm.compiler.library.registry import emits, is_constant, models, primitive, refuse, require
from farm.compiler.values import SCALARS, Const, Scalar, Value

_PAIRWISE_FROM = 8
"""NumPy adds fewer floats than this in order."""
_BUFFER = 8192
_EMPTY = "an extreme of an empty array"


def along(function: Any, a: Any, axis: Any, dtype: Any, keepdims: Any = False) -> Any:
    """Applies a function from a row to a number, to all of the array or along one axis."""
    if axis is None or (a.ndim == 1 and axis in (0, -1)):
        result = function(flat(a))
        return np.full((1,) * a.ndim, result) if keepdims else result
    moved = np.moveaxis(a, axis, -1)
    result = unset(moved.shape[:-1], dtype)
    rows, results = flat(moved).reshape(result.size, moved.shape[-1]), result.reshape(result.size)
    for i in range(len(rows)):
        results[i] = function(rows[i])
    result = _reduced_from(result, a)
    return np.expand_dims(result, axis) if keepdims else result


@primitive
def _reduced_from(cx: Flow, result: Value, source: Value) -> Value:
    return result.of(result.dtype, result.base, 0, result.shape, result.strides, arrays.is_c_ordered(source))


@primitive
def _pairwise_sum(cx: Flow, row: Value) -> Value:
    kind, total = SCALARS[row.dtype.type], cx.reserve("i64")
    cx.store(kind, "zeroinitializer", total)
    steps = [0, cx.multiply(row.strides[0], row.dtype.itemsize), 0]
    borrowed.call_loop(cx, np.add, [row.dtype] * 3, [total, arrays.address(cx, row), total], row.shape, steps)
    return Scalar(row.dtype.type, cx.load(kind, total))


@primitive
def _is_summed_as_copy(cx: Flow, a: Value) -> Value:
    """Whether NumPy adds up its elements in the order, and in the groups, that it would those of a copy."""
    is_whole = a.ndim < 2 or arrays.is_contiguous(cx, a) is True
    return Const(arrays.is_c_ordered(a) and (is_whole or _sums_views_as_copies()))


@functools.cache
def _sums_views_as_copies() -> bool:
    windows = np.random.default_rng(0).random((20, 12, 12))[:, 1:10, :11]
    return all(window.sum() == window.copy().sum() for window in windows)


def _sum_in_order(row: Any) -> Any:
    total = row.dtype.type(0)
    for i in range(len(row)):
        total += row[i]
    return total


def _sum_in_pairs(row: Any) -> Any:
    if row.dtype.kind != "f" or (is_constant(len(row)) and len(row) < _PAIRWISE_FROM):
        return _sum_in_order(row)
    return _pairwise_sum(row)


def _total_dtype(a: Any, dtype: Any) -> Any:
    if dtype is not None or a.dtype.kind == "f":
        return a.dtype if dtype is None else np.dtype(dtype)
    return np.dtype(np.uint64 if a.dtype.kind == "u" else np.int64)


@models(np.sum, np.ndarray.sum)
def _sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return _sum_of_array(np.asarray(a), axis, dtype, keepdims)


@models()
def _sum_of_array(a: Any, axis: Any, dtype: Any, keepdims: Any) -> Any:
    dtype = _total_dtype(a, dtype)
    if dtype.kind == "f":
        is_plain = a.size <= _BUFFER or (a.dtype == dtype and (a.ndim == 1 or axis is not None))
        if not (is_plain and _is_summed_as_copy(a)):
            _require_exact_sum(flat(a))
    if axis is not None and a.ndim > 1 and int(np.prod(a.shape[axis % a.ndim + 1 :])) != 1:
        return along(_sum_in_order, np.asarray(a, dtype), axis, dtype, keepdims)
    return along(_sum_in_pairs, np.asarray(a, dtype), axis, dtype, keepdims)


def _require_exact_sum(row: Any) -> None:
    """Small whole numbers add up to the same in any order."""
    total = 0.0
    for i in range(len(row)):
        number = float(row[i])
        total += abs(number)
        require(
            number.is_integer() and total < 2**24, "a sum over a large or transposed array. Sum a .ravel()"
        )


@models(np.mean, np.ndarray.mean)
def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    if dtype is None and a.dtype.kind != "f":
        dtype = np.float64
    return _divided(np.sum(a, axis, dtype, keepdims=keepdims), a.size if axis is None else a.shape[axis])


@models()
def _divided(total: Any, count: Any) -> Any:
    return (total / np.int64(count)).astype(total.dtype)


@models(np.average)
def _average(a: Any, *, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a)
    a, weights = np.asarray(a), np.asarray(weights)
    require(a.shape == weights.shape, "weights of another shape than their array")
    dtype = np.result_type(a.dtype, weights.dtype, np.float32 if a.dtype.kind == "f" else np.float64)
    require(dtype == np.float64 or weights.dtype.kind == "f", "integer weights for float32")
    scale = weights.sum(dtype=dtype)
    require(scale != 0, "weights that sum to zero")
    return np.multiply(a, weights, dtype=dtype).sum() / scale


@models(np.var, np.ndarray.var)
def _variance(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    deviations = a - np.mean(a, axis, keepdims=True)
    count = a.size if axis is None else a.shape[axis]
    return _divided(np.sum(deviations * deviations, axis, keepdims=keepdims), max(count - ddof, 0))


@models(np.std, np.ndarray.std)
def _deviation(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(np.var(a, axis, ddof=ddof, keepdims=keepdims))


@models(np.prod, np.ndarray.prod)
def _product(a: Any, axis: Any = None) -> Any:
    def of_row(row: Any) -> Any:
        total = row.dtype.type(1)
        for i in range(len(row)):
            total *= row[i]
        return total

    a = np.asarray(a)
    require(a.dtype.kind != "f" or _is_summed_as_copy(a), "a product over a transposed array")
    return along(of_row, np.asarray(a, _total_dtype(a, None)), axis, _total_dtype(a, None))


def _place_of_extreme(row: Any, is_highest: bool) -> Any:
    require(len(row) > 0, _EMPTY, ValueError)
    best = 0
    for i in range(len(row)):
        if row[i] != row[i]:
            return np.int64(i)
        if row[i] > row[best] if is_highest else row[i] < row[best]:
            best = i
    return np.int64(best)


def _extreme(row: Any, is_highest: bool) -> Any:
    best = row[_place_of_extreme(row, is_highest)]
    if row.dtype.kind == "f" and best == 0:
        for i in range(len(row)):
            require(row[i] != 0 or np.signbit(row[i]) == np.signbit(best), "an extreme of 0.0 and -0.0")
    return best


@models(np.max, np.amax, np.ndarray.max)
def _max(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    return along(lambda row: _extreme(row, True), a, axis, a.dtype, keepdims)


@models(np.min, np.amin, np.ndarray.min)
def _min(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    return along(lambda row: _extreme(row, False), a, axis, a.dtype, keepdims)


@models(np.ptp)
def _range_of_values(a: Any, axis: Any = None) -> Any:
    return np.max(a, axis) - np.min(a, axis)


@models(np.argmax, np.ndarray.argmax)
def _argmax(a: Any, axis: Any = None) -> Any:
    return along(lambda row: _place_of_extreme(row, True), np.asarray(a), axis, np.int64)


@models(np.argmin, np.ndarray.argmin)
def _argmin(a: Any, axis: Any = None) -> Any:
    return along(lambda row: _place_of_extreme(row, False), np.asarray(a), axis, np.int64)


def _count_true(row: Any) -> Any:
    count = np.int64(0)
    for i in range(len(row)):
        count += bool(row[i])
    return count


_COUNT = type(np.count_nonzero([]))
"""A Python int before NumPy 2.3."""


@models(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None) -> Any:
    counts = along(_count_true, np.asarray(a), axis, np.int64)
    return _COUNT(counts) if axis is None else counts


@models(np.any, np.ndarray.any)
def _any(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return along(lambda row: _count_true(row) > 0, np.asarray(a), axis, np.bool_, keepdims)


@models(np.all, np.ndarray.all)
def _all(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return along(lambda row: _count_true(row) == len(row), np.asarray(a), axis, np.bool_, keepdims)


def _accumulated(ufunc: Any, a: Any, axis: Any, dtype: Any) -> Any:
    result = flat(a).astype(dtype) if axis is None else a.astype(dtype)
    rows = np.moveaxis(result, axis or 0, 0)
    for i in range(1, len(rows)):
        rows[i] = ufunc(rows[i - 1], rows[i])
    return result


@models(np.cumsum, np.ndarray.cumsum)
def _cumulative_sum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = np.asarray(a)
    return _accumulated(np.add, a, axis, _total_dtype(a, dtype))


@models(np.cumprod, np.ndarray.cumprod)
def _cumulative_product(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = np.asarray(a)
    return _accumulated(np.multiply, a, axis, _total_dtype(a, dtype))


@models(np.ufunc.accumulate)
def _accumulate(ufunc: Any, array: Any, axis: Any = 0) -> Any:
    array = np.asarray(array)
    require(ufunc is np.maximum or ufunc is np.minimum, "accumulate of this ufunc")
    return _accumulated(ufunc, array, axis, array.dtype)


@emits(np.matmul)
def _matmul(cx: Flow, a: Value, b: Value) -> Value:
    return cx.split_all(
        [cx.call(np.asarray, a), cx.call(np.asarray, b)], lambda a, b: _multiply_matrices(cx, a, b)
    )


def _multiply_matrices(cx: Flow, a: Value, b: Value) -> Value:
    """By NumPy's own loop, which picks the routine of BLAS from the shapes and strides."""
    cx.guard(a.ndim in (1, 2) and b.ndim in (1, 2), "a product of arrays with over two dimensions")
    cx.guard(cx.compare("eq", a.shape[-1], b.shape[0]), "arrays whose shapes do not fit")
    dtype = np.result_type(a.dtype, b.dtype)
    is_layout_known = all(
        each.is_faithful and (each.dtype == dtype or arrays.is_c_ordered(each)) for each in (a, b)
    )
    cx.guard(dtype.kind != "f" or is_layout_known, "a product of a result from a transposed array")
    a, b = (each if each.dtype == dtype else arrays.copied(cx, each, dtype) for each in (a, b))
    result = arrays.new_array(cx, dtype, [*a.shape[:-1], *b.shape[1:]])
    of_result = iter(result.strides)
    strides: list[Index] = [0, 0, 0, *[0, *a.strides][-2:], *[*b.strides, 0][:2]]
    strides += [next(of_result) if each.ndim == 2 else 0 for each in (a, b)]
    counts = [1, [1, *a.shape][-2], b.shape[0], [*b.shape, 1][1]]
    pointers = [arrays.address(cx, each) for each in (a, b, result)]
    borrowed.call_loop(
        cx, np.matmul, [dtype] * 3, pointers, counts, [cx.multiply(s, dtype.itemsize) for s in strides]
    )
    return result if result.ndim else arrays.load(cx, result, 0)


@primitive
def _is_plain_for_blas(cx: Flow, a: Value) -> Value:
    """Whether `np.dot` and `@` hand it to BLAS in the same way."""
    if a.ndim == 1:
        return Const(isinstance(a.strides[0], int) and a.strides[0] > 0)
    transposed = a.view(a.offset, a.shape[::-1], a.strides[::-1])
    return Const(True in (arrays.is_contiguous(cx, a), arrays.is_contiguous(cx, transposed)))


@models(np.dot, np.ndarray.dot)
def _dot(a: Any, b: Any) -> Any:
    return _dot_of_arrays(np.asarray(a), np.asarray(b))


@models()
def _dot_of_arrays(a: Any, b: Any) -> Any:
    if a.ndim == 0 or b.ndim == 0:
        refuse("np.dot with a single number. Use *")
    if a.dtype.kind == "f" or b.dtype.kind == "f":
        require(_is_plain_for_blas(a) and _is_plain_for_blas(b), "np.dot of a view. Use @")
        if a.size == 1 and b.size == 1 and a.ndim == b.ndim == 1:
            return a[0] * b[0]
        require(a.ndim == b.ndim == 1 or min(a.shape + b.shape) > 1, "np.dot of a matrix with one row. Use @")
    return a @ b


@models(np.inner, np.vdot)
def _inner(a: Any, b: Any) -> Any:
    require(np.ndim(a) == np.ndim(b) == 1 and len(a) > 1, "np.inner of anything but two vectors")
    return np.dot(a, b)


@models(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return flat(a)[:, None] * flat(b)[None, :]


@models(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    return _norm_of_array(np.asarray(x), ord, axis, keepdims)


@models()
def _norm_of_array(x: Any, ord: Any, axis: Any, keepdims: Any) -> Any:
    if x.dtype.kind != "f":
        x = x.astype(float)
    if axis is None and not keepdims and (ord is None or (ord == 2 and x.ndim == 1)):
        require(_is_summed_as_copy(x), "the norm of a transposed array")
        row = x.flatten()
        return np.sqrt(row.dot(row))
    require(axis is not None or x.ndim == 1, "this norm of a matrix")
    if ord is None or ord == 2:
        return np.sqrt(np.sum(x * x, axis, keepdims=keepdims))
    if ord == 1:
        return np.sum(np.abs(x), axis, keepdims=keepdims)
    require(ord == np.inf, "a norm of this order")
    return np.max(np.abs(x), axis, keepdims=keepdims)
