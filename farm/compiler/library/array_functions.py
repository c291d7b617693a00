"""NumPy's functions that join, rearrange, search and compare arrays."""

import itertools
from typing import Any

import numpy as np

from farm.compiler.library.array_creation import copy_into, dtype_of, flat, laid_out_like, unset
from farm.compiler.library.interpreter_calls import interpreted
from farm.compiler.library.reductions import along
from farm.compiler.library.registry import models, require
from farm.compiler.library.ufuncs import choose

_SHAPES = "arrays whose shapes do not fit"


@models(np.concatenate)
def _concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    parts = [flat(each) if axis is None else np.asarray(each) for each in arrays]
    require(len(parts) > 0, "nothing to concatenate", ValueError)
    return _joined(parts, axis or 0, dtype_of(parts) if dtype is None else np.dtype(dtype))


@models()
def _joined(parts: Any, axis: Any, dtype: Any) -> Any:
    require(dtype is not None, "nothing to concatenate")
    shape, length = parts[0].shape, 0
    axis %= len(shape)
    for part in parts:
        require(part.ndim == len(shape) and np.can_cast(part.dtype, dtype, "same_kind"), _SHAPES)
        require(part.shape[:axis] == shape[:axis] and part.shape[axis + 1 :] == shape[axis + 1 :], _SHAPES)
        length += part.shape[axis]
    result, start = unset((*shape[:axis], length, *shape[axis + 1 :]), dtype), 0
    for part in parts:
        copy_into(np.moveaxis(result, axis, 0)[start:][: part.shape[axis]], np.moveaxis(part, axis, 0))
        start += part.shape[axis]
        result = laid_out_like(result, part)
    return result


@models(np.stack)
def _stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    result = np.concatenate([np.expand_dims(each, axis) for each in arrays], axis, dtype=dtype)
    if out is None:
        return result
    require(out.shape == result.shape and out.dtype == result.dtype, "np.stack into an array of another kind")
    copy_into(out, result)
    return out


@models(np.hstack)
def _horizontal(tup: Any, *, dtype: Any = None) -> Any:
    parts = [np.atleast_1d(each) for each in tup]
    return np.concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype)


@models(np.vstack)
def _vertical(tup: Any, *, dtype: Any = None) -> Any:
    return np.concatenate([np.atleast_2d(each) for each in tup], dtype=dtype)


@models(np.column_stack)
def _columns(tup: Any) -> Any:
    return np.concatenate([each if np.ndim(each) > 1 else np.atleast_2d(each).T for each in tup], 1)


@models(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate((arr, values), axis)


@models(type(np.r_).__getitem__)
def _row_of(self: Any, key: Any) -> Any:
    """`np.r_`, in which Python's own numbers give way to the arrays' dtype."""
    parts = key if isinstance(key, tuple) else (key,)
    require(self is np.r_ and not any(isinstance(part, slice | str) for part in parts), "np.r_ in this form")
    kinds = [type(part)(0) if type(part) in (int, float) else np.asarray(part).dtype for part in parts]
    return np.concatenate([np.atleast_1d(np.asarray(part, np.result_type(*kinds))) for part in parts])


@models(np.dstack)
def _depthwise(tup: Any) -> Any:
    return np.concatenate([np.atleast_2d(each)[:, :, None] if np.ndim(each) < 3 else each for each in tup], 2)


@models(np.split)
def _split(ary: Any, indices_or_sections: Any) -> Any:
    rows = np.asarray(ary)
    if np.ndim(indices_or_sections):
        ends = [0, *[int(end) for end in indices_or_sections], len(rows)]
        return [rows[ends[i] : ends[i + 1]] for i in range(len(ends) - 1)]
    require(indices_or_sections > 0 and len(rows) % indices_or_sections == 0, "a split into unequal parts")
    size = len(rows) // indices_or_sections
    return [rows[i * size : (i + 1) * size] for i in range(indices_or_sections)]


@models(np.insert)
def _insert(arr: Any, obj: Any, values: Any) -> Any:
    row = flat(arr)
    require(np.ndim(obj) == 0 and -len(row) <= obj <= len(row), "np.insert in this form")
    return np.concatenate((row[:obj], flat(np.array(values, row.dtype)), row[obj:]))


@models(np.swapaxes, np.ndarray.swapaxes)
def _swap_axes(a: Any, axis1: Any, axis2: Any) -> Any:
    one, other = axis1 % a.ndim, axis2 % a.ndim
    return a.transpose([other if at == one else one if at == other else at for at in range(a.ndim)])


@models(np.fromiter)
def _from_iterable(iter: Any, dtype: Any, count: Any = -1) -> Any:
    items = list(iter)
    require(count in (-1, len(items)), "np.fromiter with another count")
    return np.array(items, dtype)


@models(np.ndindex)
def _indices(*shape: Any) -> Any:
    return itertools.product(
        *[range(length) for length in (shape[0] if isinstance(shape[0], tuple) else shape)]
    )


@models(np.ndenumerate)
def _with_indices(arr: Any) -> Any:
    return ((index, arr[index]) for index in np.ndindex(arr.shape))


@models(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    require(a.ndim == 2 and np.ndim(val) == 0, "np.fill_diagonal in this form")
    for i in range(min(a.shape)):
        a[i, i] = val


@models(np.ufunc.at)
def _apply_at(ufunc: Any, a: Any, indices: Any, b: Any) -> None:
    require(
        a.ndim == 1 and np.ndim(indices) == 1 and np.asarray(indices).dtype.kind in "iu",
        "ufunc.at in this form",
    )
    values = np.full(len(indices), b)
    require(np.result_type(a.dtype, values.dtype) == a.dtype, "ufunc.at with values of another dtype")
    for index, value in zip(np.array(indices), values, strict=True):
        a[index] = ufunc(a[index], value)


@models(np.percentile)
def _percentile(a: Any, q: Any) -> Any:
    require(type(q) in (int, float), "several percentiles at once")
    return np.quantile(a, q / 100)


@models(np.quantile)
def _quantile(a: Any, q: Any) -> Any:
    row = np.sort(a, None)
    is_plain = type(q) is float and row.dtype in (np.dtype(np.float64), np.dtype(np.int64))
    require(is_plain and 0 <= q <= 1 and len(row) > 0 and np.isfinite(row).all(), "a quantile in this form")
    place = (len(row) - 1) * q
    low, high, share = row[int(place)], row[min(int(place) + 1, len(row) - 1)], place - int(place)
    return high - (high - low) * (1 - share) if share >= 0.5 else low + (high - low) * share


@models(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    rows = flat(arr) if axis is None else np.asarray(arr)
    require(not axis, "np.delete along a later axis")
    keep = np.ones(len(rows), bool)
    keep[obj] = False
    return rows[keep]


@models(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    result = unset(a.shape, a.dtype)
    source = flat(a) if axis is None else np.moveaxis(a, axis, 0)
    target = result.reshape(result.size) if axis is None else np.moveaxis(result, axis, 0)
    count = len(source)
    if count:
        start = int(shift) % count
        for i in range(count):
            place = i + start - count * (i + start >= count)
            copy_into(target[place, ...], source[i, ...])
    return result if axis is None else laid_out_like(result, a)


@models(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    m = np.asarray(m)
    return m[
        tuple([slice(None, None, -1 if axis is None or at == axis % m.ndim else 1) for at in range(m.ndim)])
    ]


@models(np.flipud)
def _flip_rows(m: Any) -> Any:
    return np.asarray(m)[::-1]


@models(np.fliplr)
def _flip_columns(m: Any) -> Any:
    return np.asarray(m)[:, ::-1]


@models(np.rot90)
def _rotate(m: Any, k: Any = 1) -> Any:
    m = np.asarray(m)
    if k % 2 == 0:
        return m[:] if k % 4 == 0 else m[::-1, ::-1]
    return np.moveaxis(m[:, ::-1], 0, 1) if k % 4 == 1 else np.moveaxis(m, 0, 1)[:, ::-1]


@models(np.diag, np.diagonal, np.ndarray.diagonal)
def _diagonal(v: Any) -> Any:
    v = np.asarray(v)
    if v.ndim == 1:
        result = np.zeros((len(v), len(v)), v.dtype)
        result[np.arange(len(v)), np.arange(len(v))] = v
        return result
    require(v.ndim == 2, "a diagonal in over two dimensions")
    return v[np.arange(min(v.shape)), np.arange(min(v.shape))]


@models(np.trace, np.ndarray.trace)
def _trace(a: Any) -> Any:
    require(np.ndim(a) == 2, "a trace in other than two dimensions")
    return np.diag(a).sum()


@models(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    rows = np.atleast_1d(A)
    require(rows.ndim == 1, "np.tile of a matrix")
    if np.ndim(reps):
        require(len(reps) == 2, "np.tile in over two dimensions")
        return np.full((reps[0], reps[1], len(rows)), rows).reshape(reps[0], reps[1] * len(rows))
    return np.full((reps, len(rows)), rows).reshape(reps * len(rows))


@models(np.repeat, np.ndarray.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    require(not axis, "np.repeat along a later axis")
    rows = flat(a) if axis is None else np.asarray(a)
    counts = np.full(len(rows), repeats)
    require(counts.dtype.kind == "i" and (counts >= 0).all(), "counts that are negative or not integers")
    return rows[np.array([i for i in range(len(rows)) for _ in range(counts[i])], np.int64)]


@models(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    require(mode == "constant" and np.ndim(constant_values) == 0, "np.pad with anything but one constant")
    array = np.asarray(array)
    if np.ndim(pad_width) == 2:
        require(len(pad_width) == array.ndim, _SHAPES)
        widths = [(before, after) for before, after in pad_width]
    elif np.ndim(pad_width) == 1:
        before, after = pad_width
        widths = [(before, after)] * array.ndim
    else:
        widths = [(pad_width, pad_width)] * array.ndim
    require(all([min(pair) >= 0 for pair in widths]), "a negative width")  # noqa: C419
    result = unset([int(array.shape[at] + sum(widths[at])) for at in range(array.ndim)], array.dtype)
    result[...] = constant_values
    result[tuple([slice(widths[at][0], widths[at][0] + array.shape[at]) for at in range(array.ndim)])] = array
    return laid_out_like(result, array)


@models(np.diff)
def _differences(a: Any, n: Any = 1, axis: Any = -1) -> Any:
    require(n == 1, "np.diff of a higher order")
    rows, before = np.asarray(a), (slice(None),) * (axis % np.ndim(a))
    later, earlier = rows[(*before, slice(1, None))], rows[(*before, slice(None, -1))]
    return later != earlier if rows.dtype.kind == "b" else later - earlier


@models(np.ndarray.fill)
def _fill(a: Any, value: Any) -> None:
    require(np.ndim(value) == 0, "a fill with a sequence")
    a[...] = value


@models(np.copyto)
def _copy_to(dst: Any, src: Any) -> None:
    require(np.can_cast(np.asarray(src).dtype, dst.dtype, "same_kind"), "a cast that np.copyto refuses")
    dst[...] = src


@models(np.take, np.ndarray.take)
def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    require(not axis and np.asarray(indices).dtype.kind in "iu", "np.take in this form")
    return (flat(a) if axis is None else np.asarray(a))[np.asarray(indices)].copy()


@models(np.flatnonzero)
def _flat_nonzero(a: Any) -> Any:
    row, count = flat(a), 0
    found = unset(len(row), np.int64)
    for i in range(len(row)):
        if row[i]:
            found[count] = i
            count += 1
    return found[:count]


@models(np.nonzero, np.ndarray.nonzero)
def _nonzero(a: Any) -> Any:
    require(np.ndim(a) > 0, "np.nonzero of a single number")
    return _unravelled(np.flatnonzero(a), np.shape(a))


def _unravelled(index: Any, shape: Any) -> Any:
    if len(shape) == 1:
        return (index,)
    return (*_unravelled(index // shape[-1], shape[:-1]), index % shape[-1])


@models(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    index = np.int64(indices + 0)
    require(np.asarray(indices).dtype.kind in "iu", "floats as indices")
    require(np.all(index >= 0) and np.all(index < np.prod(shape)), "an index out of range")
    return _unravelled(index, tuple([int(length) for length in shape]))


@models(np.ravel_multi_index)
def _ravel_index(multi_index: Any, dims: Any) -> Any:
    index = np.int64(0)
    for place, length in zip(multi_index, dims, strict=True):
        require(np.asarray(place).dtype.kind in "iu", "floats as indices")
        require(np.all(np.int64(place) >= 0) and np.all(np.int64(place) < length), "an index out of range")
        index = index * int(length) + np.int64(place)
    return index


@models(np.argwhere)
def _places(a: Any) -> Any:
    return np.array(np.nonzero(a)).T


@models(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    return choose(condition, *choices) if choices else np.nonzero(condition)


@models(np.searchsorted, np.ndarray.searchsorted)
def _search_sorted(a: Any, v: Any, side: Any = "left") -> Any:
    row, wanted = np.asarray(a), np.asarray(v)
    require(row.ndim == 1 and side in ("left", "right"), "np.searchsorted in this form")
    require((row[1:] >= row[:-1]).all() and (row == row).all(), "np.searchsorted of an array out of order")
    require((wanted == wanted).all(), "np.searchsorted of NaN")
    before = row < wanted[..., None] if side == "left" else row <= wanted[..., None]
    return before.sum(-1)


@models(np.digitize)
def _digitize(x: Any, bins: Any, right: Any = False) -> Any:
    return np.searchsorted(bins, x, "left" if right else "right")


def _order(row: Any) -> Any:
    """Stable."""
    order = unset(len(row), np.int64)
    for i in range(len(row)):
        require(row[i] == row[i], "a sort of NaN")
        place = i
        while place and row[i] < row[order[place - 1]]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = i
    return order


@models(np.argsort, np.ndarray.argsort)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    require(np.ndim(a) == 1 and axis in (0, -1), "np.argsort of a matrix")
    row = np.asarray(a)
    order = _order(row)
    if not stable and kind not in ("stable", "mergesort") and (row[order[1:]] == row[order[:-1]]).any():
        # The order of equal elements depends on the processor.
        copy_into(order, interpreted(np.argsort, row, kind=kind))
    return order


@models(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None) -> Any:
    row = flat(a)
    require(axis is None or (np.ndim(a) == 1 and axis in (0, -1)), "np.sort of a matrix")
    if row.dtype.kind == "f":
        signs = np.signbit(row[row == 0])
        require(signs.all() or not signs.any(), "a sort of 0.0 and -0.0")
    return row[_order(row)]


@models(np.ndarray.sort)
def _sort_in_place(a: Any) -> None:
    a[...] = np.sort(a)


@models(np.median)
def _median(a: Any, axis: Any = None) -> Any:
    def of_row(row: Any) -> Any:
        require(len(row) > 0, "the median of nothing")
        return np.mean(np.sort(row)[(len(row) - 1) // 2 : len(row) // 2 + 1])

    a = np.asarray(a)
    return along(of_row, a, axis, a.dtype if a.dtype.kind == "f" else np.float64)


@models(np.unique)
def _unique(ar: Any, *, return_counts: Any = False) -> Any:
    row = np.sort(ar, None)
    is_first = np.ones(len(row), bool)
    is_first[1:] = row[1:] != row[:-1]
    if return_counts:
        return row[is_first], np.diff(np.append(np.flatnonzero(is_first), len(row)))
    return row[is_first]


@models(np.bincount)
def _bin_count(x: Any, *, minlength: Any = 0) -> Any:
    row = np.asarray(x)
    require(row.ndim == 1 and row.dtype.kind in "iu" and (row >= 0).all(), "np.bincount in this form")
    counts = np.zeros(max(minlength, int(row.max()) + 1 if len(row) else 0), np.int64)
    for i in range(len(row)):
        counts[row[i]] += 1
    return counts


@models(np.isin)
def _is_in(element: Any, test_elements: Any) -> Any:
    return np.asarray((np.asarray(element)[..., None] == flat(test_elements)).any(-1))


@models(np.array_equal)
def _are_equal(a1: Any, a2: Any) -> Any:
    left, right = np.asarray(a1), np.asarray(a2)
    return left.shape == right.shape and bool(np.all(left == right))


@models(np.isclose)
def _is_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    x = a if isinstance(a, int | float) else np.asarray(a)
    y = b if isinstance(b, int | float) else np.asarray(b)
    if isinstance(y, int):
        y = float(y)
    elif not isinstance(y, float):
        y = np.asarray(y, np.result_type(y.dtype, 1.0))
    return np.less_equal(abs(x - y), atol + rtol * abs(y)) & np.isfinite(y) | (x == y)


@models(np.allclose)
def _all_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return bool(np.all(np.isclose(a, b, rtol, atol)))


@models(np.round, np.around, np.ndarray.round)
def round_array(a: Any, decimals: Any = 0) -> Any:
    """Also what `round` does with one of NumPy's floats."""
    a = np.asarray(a)
    require(0 <= decimals <= 22, "rounding to this many decimals")
    if a.dtype.kind != "f":
        require(a.dtype.kind != "b" and a.ndim == 0, "np.round of an array of integers")
        return a[()]
    if decimals == 0:
        return np.rint(a)
    return np.rint(a * 10.0**decimals) / 10.0**decimals


@models(np.nan_to_num)
def _nan_to_number(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result = np.array(x)
    if result.dtype.kind == "f":
        highest, row = np.finfo(result.dtype).max, result.reshape(result.size)
        for i in range(len(row)):
            if row[i] != row[i]:
                row[i] = nan
            elif row[i] > highest:
                row[i] = highest if posinf is None else posinf
            elif row[i] < -highest:
                row[i] = -highest if neginf is None else neginf
    return result if result.ndim else result[()]


@models(np.cross)
def _cross(a: Any, b: Any) -> Any:
    u, v = np.asarray(a), np.asarray(b)
    require(u.shape == v.shape == (3,), "np.cross of anything but two vectors of three")
    return np.array([u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]])


@models(np.interp)
def _interpolate(x: Any, xp: Any, fp: Any) -> Any:
    def at(point: Any) -> Any:
        j = int(np.searchsorted(xs, point, "right")) - 1
        if j < 0 or j == len(xs) - 1 or xs[j] == point:
            return ys[max(j, 0)]
        value = (ys[j + 1] - ys[j]) / (xs[j + 1] - xs[j]) * (point - xs[j]) + ys[j]
        require(value == value, "np.interp of infinite values")
        return value

    xs, ys = np.asarray(xp, float), np.asarray(fp, float)
    require(xs.shape == ys.shape and len(xs) > 1, _SHAPES)
    points = np.asarray(x, float)
    return along(lambda row: at(row[0]), points[..., None], -1, float)
