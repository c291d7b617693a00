"""Strings. Each is one of a known few, or else is never computed, which suits those for `info`."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from farm.compiler.flow import Flow
from farm.compiler.library import folding, iteration, scalars
from farm.compiler.library.registry import emits
from farm.compiler.values import Const, Opaque, Unsupported, Value, is_number, options_of

_COMPUTED = Opaque(str, "a string that is built from numbers, other than to pass it on")
_MOST_STRINGS = 120
_MOST_GROWTHS = 4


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
        return _COMPUTED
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
        named = {name: _example(cx, value) for name, value in keywords.items()}
        folding.evaluate(cx, function, *(_example(cx, each) for each in arguments), **named)
        return _COMPUTED

    return emit


for _function in (format, str, repr, str.format):
    emits(_function)(_formatting(_function))


def interpolate(cx: Flow, template: Value, values: Value) -> Value:
    """`%`."""
    if folding.is_known(template) and folding.is_known(values):
        return Const(folding.evaluate(cx, operator.mod, template.value, folding.to_python(values)))
    folding.evaluate(cx, operator.mod, known(template), _example(cx, values))
    return _COMPUTED


@emits(str.join)
def _join(cx: Flow, separator: Value, parts: Value) -> Value:
    items = iteration.fixed_items(cx, iteration.collect(cx, parts))
    if items is None:
        return _COMPUTED
    return concatenate(cx, [piece for item in items for piece in (separator, item)][1:])
