"""Pure calls on constants, which Python itself evaluates while compiling."""

import builtins
import enum
import operator
import re
import types
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.heap import LONGEST_TUPLE
from farm.compiler.library.registry import name_of
from farm.compiler.values import Const, Struct, Unsupported, Value

IMMUTABLE = (
    *(type(None), bool, int, float, str, bytes, enum.Enum, type, types.EllipsisType),
    *(np.generic, np.dtype, np.finfo, np.iinfo),
)
_BUILTINS = (
    "abs ascii bin bool bytes chr divmod float format hex int len max min oct ord pow repr round str sum"
)
_PURE = {getattr(builtins, name) for name in _BUILTINS.split()} | {issubclass, operator.index, np.dtype}
_PURE |= {np.finfo, np.iinfo}
_IMPURE_IN_NUMPY = re.compile(
    "empty|errstate|fromfile|fromregex|genfromtxt|get|info|load|print|save|set_|setbuf|seterr|show|test"
)


class NotConstant(Unsupported):
    """A value is not known, or could change."""


def is_pure(function: Any) -> bool:
    """Whether its result depends on its arguments alone, and it changes nothing."""
    if isinstance(function, type):
        return function in _PURE or issubclass(function, enum.Enum | np.generic)
    if isinstance(function, np.ufunc) or _is_numpy(function):
        return True
    if isinstance(function, types.BuiltinFunctionType | types.MethodWrapperType):
        owner = function.__self__
        is_method = owner is not None and isinstance(owner, IMMUTABLE) and not isinstance(owner, type)
        return is_method or getattr(function, "__module__", "") == "math" or function in _PURE
    return getattr(function, "__objclass__", None) in (str, bytes, int, float)


def fold(
    cx: Flow,
    function: Any,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    has_entry: bool = False,
) -> Value | None:
    """The result, if the call is pure and all is known. Arrays are left to the function's entry."""
    if not is_pure(function):
        return None
    try:
        takes_lists = function not in (min, max, sum)
        given = [to_python(each, takes_lists) for each in arguments]
        named = {name: to_python(each, takes_lists) for name, each in keywords.items()}
    except NotConstant:
        return None
    result = evaluate(cx, function, *given, **named)
    if isinstance(result, IMMUTABLE):
        return Const(result)
    return None if has_entry else _from_python(cx, result)


def evaluate(cx: Flow, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Calls it now. If it raises, so does the path being compiled."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*arguments, **keywords)
    except Exception as error:
        cx.fail(f"{name_of(function)}, which raises {type(error).__name__}: {error!s:.100}", type(error))


def to_python(value: Value, takes_lists: bool = False) -> Any:
    """The object that a constant value stands for."""
    if isinstance(value, Const) and isinstance(value.value, IMMUTABLE):
        return value.value
    if not isinstance(value, Struct) or not (
        issubclass(value.cls, tuple | slice | range) or value.cls is list
    ):
        raise NotConstant("an argument that must be a constant, such as a dtype or a flag")
    if value.cls is list and not takes_lists:
        raise NotConstant("an argument that must be a constant, such as a dtype or a flag")
    items = [to_python(item, takes_lists) for item in value.items]
    return value.cls(items) if value.cls in (tuple, list) else value.cls(*items)


def is_known(value: Value) -> bool:
    """Whether it is an immutable constant, or a tuple of them."""
    try:
        to_python(value)
    except NotConstant:
        return False
    return True


def _from_python(cx: Flow, result: Any) -> Value | None:
    if isinstance(result, IMMUTABLE):
        return Const(result)
    if type(result) is np.ndarray and result.flags.c_contiguous:
        key = (result.dtype, result.shape, result.tobytes())
        return cx.call(np.ndarray.copy, cx.heap.describe(cx.known.constants.setdefault(key, result.copy())))
    if type(result) not in (tuple, list) or len(result) > LONGEST_TUPLE:
        return None
    items = [item for each in result if (item := _from_python(cx, each))]
    return cx.call(type(result), Struct(tuple, items)) if len(items) == len(result) else None


def _is_numpy(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    is_public = getattr(function, "__module__", None) in ("numpy", "numpy.linalg")
    return is_public and not _IMPURE_IN_NUMPY.match(name)
