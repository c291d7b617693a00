"""The `math` module. Where Python would raise, or might, compiled code bails out."""

import math
import operator
from typing import Any

import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.library import borrowed, scalars
from farm.compiler.library.registry import emits, models, require
from farm.compiler.values import Const, Value

_FROM_LIBM = (
    "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh exp exp2 expm1 fmod log10 log1p log2 pow"
)
_FROM_LIBM += " sin sinh tan tanh erf erfc"


def _of_libm(name: str) -> Any:
    def emit(cx: Flow, *numbers: Value) -> Value:
        cx.guard(
            len(numbers) == 1 + (name in ("atan2", "copysign", "fmod", "pow")), f"math.{name} in this form"
        )
        floats = [cx.call(float, each) for each in numbers]
        result = scalars.exact(cx, name, *floats) if name == "sqrt" else scalars.call_libm(cx, name, *floats)
        cx.guard(scalars.is_finite(cx, result), f"math.{name} with a result that is not finite")
        return result

    return emit


for _name in (*_FROM_LIBM.split(), "sqrt"):
    emits(getattr(math, _name))(_of_libm(_name))


@emits(math.log)
def _log(cx: Flow, x: Value, base: Value | None = None) -> Value:
    if base is None:
        return _of_libm("log")(cx, x)
    return scalars.python_binary(cx, operator.truediv, _log(cx, x), _log(cx, base))


def _of_interpreter(function: Any, result: type) -> None:
    @emits(function)
    def emit(cx: Flow, *numbers: Value) -> Value:
        return borrowed.in_python(cx, Const(result), Const(function), *numbers)


for _function in (math.hypot, math.gamma, math.lgamma, math.remainder):
    _of_interpreter(_function, float)
for _counting in (math.comb, math.perm, math.factorial, math.gcd, math.lcm, math.isqrt):
    _of_interpreter(_counting, int)


@models(math.dist)
def _distance(p: Any, q: Any) -> float:
    require(len(p) == len(q), "points with different dimensions")
    return math.hypot(*[float(p[i]) - float(q[i]) for i in range(len(p))])


@models(math.floor)
def _floor(x: Any) -> int:
    return int(x) if isinstance(x, int) else int(np.floor(float(x)))


@models(math.ceil)
def _ceil(x: Any) -> int:
    return int(x) if isinstance(x, int) else int(np.ceil(float(x)))


@models(math.trunc)
def _trunc(x: Any) -> int:
    require(isinstance(x, int | float), "math.trunc of this type")
    return int(x)


@models(math.fabs)
def _absolute(x: Any) -> float:
    return abs(float(x))


@models(math.isnan)
def _is_nan(x: Any) -> bool:
    return float(x) != float(x)


@models(math.isinf)
def _is_infinite(x: Any) -> bool:
    return abs(float(x)) == math.inf


@models(math.isfinite)
def _is_finite(x: Any) -> bool:
    return abs(float(x)) < math.inf


@models(math.radians)
def _radians(x: Any) -> float:
    return float(x) * (math.pi / 180)


@models(math.degrees)
def _degrees(x: Any) -> float:
    return float(x) * (180 / math.pi)


@models(math.isclose)
def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> bool:
    left, right, relative, absolute = float(a), float(b), float(rel_tol), float(abs_tol)
    require(relative >= 0 and absolute >= 0, "a negative tolerance")
    if left == right or math.isinf(left) or math.isinf(right):
        return left == right
    gap = abs(right - left)
    return gap <= abs(relative * right) or gap <= abs(relative * left) or gap <= absolute


@models(math.prod)
def _product(iterable: Any, *, start: Any = 1) -> Any:
    total = start
    for item in iterable:
        total = total * item
    return total


@models(int.bit_count)
def _bit_count(number: int) -> int:
    left, count = abs(number), 0
    while left:
        left, count = left & (left - 1), count + 1
    return count


@models(int.bit_length)
def _bit_length(number: int) -> int:
    left, length = abs(number), 0
    while left:
        left, length = left >> 1, length + 1
    return length
