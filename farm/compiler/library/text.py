"""Strings. Each is one of a known few, or else is never computed, which suits those for `info`."""

import functools
import math
import operator
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.library import folding, iteration, scalars
from farm.compiler.library.attributes import special_method
from farm.compiler.library.registry import emits
from farm.compiler.values import Const, Opaque, Ref, Unsupported, Value, is_number, options_of

_SPELLED_OUT = range(-1, 25)
_MOST_STRINGS = 160
_MOST_GROWTHS = 4


class _Computed(str):
    """Why a string cannot be looked at. After a refusal, the integers at its `sites` are spelled out."""

    sites: tuple[Hashable, ...] = ()


def _computed(*sources: Value, sites: Sequence[Hashable] = ()) -> Opaque:
    what = _Computed("a string that is built from numbers, other than to pass it on")
    options = [
        option for source in sources for option in options_of(source).values() if isinstance(option, Opaque)
    ]
    what.sites = (*sites, *(site for option in options for site in getattr(option.what, "sites", ())))
    return Opaque(str, what)


def known(value: Value) -> Any:
    """The constant that it is, or else a refusal."""
    if not folding.is_known(value):
        raise Unsupported(
            value.what if isinstance(value, Opaque) else f"{scalars.describe(value)} in a string's method"
        )
    return folding.to_python(value)


def concatenate(cx: Flow, parts: Sequence[Value]) -> Value:
    options = [options_of(part).values() for part in parts]
    count = math.prod(map(len, options))
    # A string that is added to in each step would gain a value in each pass, for ever.
    counts = cx.known.constants.setdefault(cx.site("strings"), set())
    counts.add(count)
    is_computed = any(isinstance(option, Opaque) for each in options for option in each)
    if is_computed or count > _MOST_STRINGS or len(counts) > _MOST_GROWTHS:
        for part in parts:
            cx.split(part, lambda one: cx.guard(issubclass(one.cls, str), "+ of a string and something else"))
        return _computed(*parts)
    return cx.split_all(parts, lambda *each: Const(folding.evaluate(cx, "".join, list(map(known, each)))))


def _example(cx: Flow, value: Value) -> Any:
    """A value of the same type, to see whether formatting it would raise."""
    if folding.is_known(value):
        return folding.to_python(value)
    if value.cls is int:
        cx.need_constants()
    if is_number(value) or (isinstance(value, Opaque) and value.cls in (str, float)):
        return value.cls(1)
    if iteration.is_fixed(value) and value.cls is tuple:
        return tuple(_example(cx, next(iter(options_of(item).values()))) for item in value.items)
    return []


def _formatting(function: Any) -> Any:
    def emit(cx: Flow, *arguments: Value, **keywords: Value) -> Value:
        if function is not str.format and arguments and issubclass(arguments[0].cls, int | np.integer):
            return _of_integer(cx, function, *arguments)
        if function is not str.format and (method := _own_method(function, arguments)):
            return cx.call(method, arguments[0])
        named = {name: _example(cx, value) for name, value in keywords.items()}
        folding.evaluate(cx, function, *(_example(cx, each) for each in arguments), **named)
        return _computed(*arguments)

    return emit


def _own_method(function: Any, arguments: Sequence[Value]) -> Any:
    """An object's `__str__` or `__repr__`, if it has source."""
    is_plain = len(arguments) == 1 or (len(arguments) == 2 and known(arguments[1]) == "")
    names = ["__repr__"] if function is repr else ["__str__", "__repr__"]
    methods = (special_method(arguments[0], name) for name in names) if is_plain else ()
    method = next(filter(None, methods), None)
    return method if method and not hasattr(method, "__wrapped__") and isinstance(arguments[0], Ref) else None


def _of_integer(cx: Flow, function: Any, number: Value, *more: Value) -> Value:
    def spelled(value: Any) -> Value:
        return Const(folding.evaluate(cx, function, number.cls(value), *map(known, more)))

    if number.cls is bool:
        return cx.branch(number.code, lambda: spelled(True), lambda: spelled(False))
    spelled(1)
    if cx.site() not in cx.known.spelled_out:
        return _computed(sites=[cx.site()])
    cx.need_constants()
    index, values = scalars.as_index(cx, number), _SPELLED_OUT[np.dtype(number.cls).kind == "u" :]
    is_small = cx.compare("ult", cx.subtract(index, values[0]), len(values))
    cx.guard(is_small, f"a string that is built from a number over {values[-1]}, other than to pass it on")
    return cx.switch(str(index), {value: functools.partial(spelled, value) for value in values})


for _function in (format, str, repr, str.format):
    emits(_function)(_formatting(_function))


def interpolate(cx: Flow, template: Value, values: Value) -> Value:
    """`%`."""
    if folding.is_known(template) and folding.is_known(values):
        return Const(folding.evaluate(cx, operator.mod, template.value, folding.to_python(values)))
    folding.evaluate(cx, operator.mod, known(template), _example(cx, values))
    return _computed()


@emits(str.join)
def _join(cx: Flow, separator: Value, parts: Value) -> Value:
    items = iteration.fixed_items(cx, iteration.collect(cx, parts))
    if items is None:
        return _computed()
    return concatenate(cx, [piece for item in items for piece in (separator, item)][1:])
