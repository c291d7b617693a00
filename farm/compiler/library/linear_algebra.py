"""`np.linalg` for small systems, by NumPy's own loops around LAPACK."""

from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg as loops  # type: ignore[attr-defined]

from farm.compiler.flow import Flow
from farm.compiler.library import arrays, borrowed
from farm.compiler.library.array_creation import unset
from farm.compiler.library.registry import models, primitive, require
from farm.compiler.values import NONE, Value


@primitive
def _run(cx: Flow, ufunc: Value, *operands: Value) -> Value:
    """The last operand gets the result. All are float64, and each axis is as long as the matrix is wide."""
    pointers = [arrays.address(cx, each) for each in operands]
    steps = [cx.multiply(stride, 8) for each in operands for stride in each.strides]
    dtypes = [each.dtype for each in operands]
    borrowed.call_loop(
        cx, ufunc.value, dtypes, pointers, [1, operands[0].shape[0]], [*[0] * len(operands), *steps]
    )
    return NONE


def _solved(ufunc: Any, ndim: int, matrix: Any, *others: Any) -> Any:
    given = [np.asarray(each) for each in (matrix, *others)]
    size = len(given[0])
    require(given[0].shape == (size, size) and size > 0, "np.linalg of anything but one square matrix")
    require(all([each.shape == (size,) for each in given[1:]]), "np.linalg.solve for several vectors")  # noqa: C419
    result = unset((size,) * ndim, np.float64)
    _run(ufunc, *[np.asarray(each, np.float64) for each in given], result)
    require(np.isfinite(result).all(), "a singular matrix")
    is_single = all([each.dtype == np.float32 for each in given])  # noqa: C419
    return result.astype(np.float32) if is_single else result


@models(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    return _solved(loops.solve1, 1, a, b)


@models(np.linalg.inv)
def _inverse(a: Any) -> Any:
    return _solved(loops.inv, 2, a)


@models(np.linalg.det)
def _determinant(a: Any) -> Any:
    return _solved(loops.det, 0, a)[()]
