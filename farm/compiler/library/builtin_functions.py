"""Python's builtins on numbers, and those that consume an iterable."""

import contextlib
import functools
import math
import operator
import statistics
import sys
import warnings
from typing import Any

import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.library import borrowed, scalars
from farm.compiler.library.attributes import special_method
from farm.compiler.library.registry import emits, models, primitive, require
from farm.compiler.values import NONE, Array, Const, Opaque, Struct, Value, integer

NOTHING = NotImplemented
_SUMS_WITH_CARE = sys.version_info >= (3, 12)


@functools.cache
def _takes_one_element() -> bool:
    """Whether this NumPy still lets an array of one element be a number."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(TypeError):
        return float(np.ones(1)) == 1
    return False


def _number_type(cls: type, method_name: str) -> None:
    @emits(cls)
    def convert(cx: Flow, value: Value) -> Value:
        if isinstance(value, Array):
            cx.guard(
                value.ndim == 0 or _takes_one_element(),
                f"{cls.__name__} of an array. Take its element, or call .item()",
            )
            return cx.call(cls, cx.call(np.ndarray.item, value))
        if isinstance(value, Opaque) and value.cls is cls:
            return value
        if method := special_method(value, method_name):
            return cx.call(method, value)
        return scalars.convert(cx, value, cls)


_number_type(int, "__int__")
_number_type(float, "__float__")


@emits(operator.index)
def _index(cx: Flow, value: Value) -> Value:
    return integer(scalars.as_index(cx, value))


@emits(range, splits=False)
def _range(cx: Flow, *bounds: Value) -> Value:
    numbers = [scalars.as_index(cx, each) for each in bounds]
    for number in numbers:
        cx.guard(cx.compare("ult", cx.add(number, 2**61), 2**62), "a range with a huge bound")
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    cx.guard(cx.compare("ne", step, 0), "a range with a step of zero", ValueError)
    return Struct(range, [integer(each) for each in (start, stop, step)])


@emits(slice, splits=False)
def _slice(cx: Flow, *bounds: Value) -> Value:
    return Struct(slice, (NONE, *bounds, NONE) if len(bounds) == 1 else (*bounds, NONE)[:3])


@primitive
def _is_opaque(cx: Flow, value: Value) -> Value:
    return Const(isinstance(value, Opaque))


@models(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if _is_opaque(number) and ndigits is not None:
        return number
    require(not isinstance(number, np.ndarray | np.bool_), "round of an array. Use np.round")
    if isinstance(number, int | np.integer):
        require(ndigits is None or ndigits >= 0, "rounding of an integer to tens")
        return number if isinstance(number, np.integer) and ndigits is not None else int(number)
    if ndigits is None:
        return int(np.rint(number))
    if isinstance(number, np.floating):
        return np.round(number, ndigits)
    return borrowed.in_python(float, round, number, operator.index(ndigits))


@models(divmod)
def _divide(left: Any, right: Any) -> Any:
    return left // right, left % right


@models(float.is_integer)
def _is_integer(number: Any) -> bool:
    return math.isfinite(number) and bool(np.floor(number) == number)


def _extreme(beats: Any, values: Any, key: Any, default: Any) -> Any:
    best = best_key = NOTHING
    for item in values[0] if len(values) == 1 else values:
        own = item if key is None else key(item)
        if best is NOTHING or beats(own, found(best_key)):
            best, best_key = item, own
    if best is NOTHING:
        require(default is not NOTHING, "min or max of nothing", ValueError)
        return default
    return found(best)


def found(value: Any) -> Any:
    """The value, which is known not to be `NOTHING`. That narrows its type."""
    return value


@emits(found, splits=False)
def _without_marker(cx: Flow, value: Value) -> Value:
    return cx.without(value, Const(NOTHING).key, "NotImplemented")


@models(min, splits=False)
def _min(*values: Any, key: Any = None, default: Any = NOTHING) -> Any:
    if len(values) == 2 and key is None:
        return values[1] if values[1] < values[0] else values[0]
    return _extreme(operator.lt, values, key, default)


@models(max, splits=False)
def _max(*values: Any, key: Any = None, default: Any = NOTHING) -> Any:
    if len(values) == 2 and key is None:
        return values[1] if values[1] > values[0] else values[0]
    return _extreme(operator.gt, values, key, default)


@models(sum)
def _sum(iterable: Any, start: Any = 0) -> Any:
    if _SUMS_WITH_CARE:
        return _compensated_sum(iterable, start)
    total = start
    for item in iterable:
        total = total + item
    return total


def _compensated_sum(iterable: Any, total: Any) -> Any:
    """From Python 3.12, a run of floats carries its rounding errors along, by Neumaier's method."""
    error, is_running = 0.0, type(total) in (int, float)
    for item in iterable:
        if is_running and type(total) is float and type(item) is float:
            following = total + item
            error += (total - following) + item if abs(total) >= abs(item) else (item - following) + total
            total = following
            continue
        if type(total) is float and type(item) in (int, bool):
            require(not is_running or error == 0 == (total + item) - total - item, "a sum of floats and ints")
        elif type(item) not in (int, bool, float):
            total = _with_error(total, error) if is_running else total
            is_running = False
        total = total + item
    return _with_error(total, error) if is_running else total


def _with_error(total: Any, error: float) -> Any:
    return total + error if type(total) is float and error and math.isfinite(error) else total


@models(statistics.mean)
def _mean_of_integers(data: Any) -> Any:
    numbers = list(data)
    require(
        len(numbers) > 0 and all(type(number) is int for number in numbers),
        "statistics.mean of floats. Use np.mean",
    )
    total = sum(numbers)
    return total / len(numbers) if total % len(numbers) else total // len(numbers)


@models(any)
def _any(iterable: Any) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@models(all)
def _all(iterable: Any) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


@models(sorted)
def _sorted(iterable: Any, *, key: Any = None, reverse: Any = False) -> Any:
    items = list(iterable)
    items.sort(key=key, reverse=reverse)
    return items
