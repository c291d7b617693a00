"""Arithmetic on Python's numbers, and conversions between all kinds of number."""

import ctypes
import ctypes.util
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.ir import Condition, Index
from farm.compiler.library import folding
from farm.compiler.values import SCALARS, Array, Const, Opaque, Scalar, Unsupported, Value, boolean, is_number

RELATIONS = {
    operator.eq: "eq",
    operator.ne: "ne",
    operator.lt: "lt",
    operator.le: "le",
    operator.gt: "gt",
    operator.ge: "ge",
}
PYTHON_NUMBERS = (bool, int, float)
_OVERFLOW = "an int that outgrows 64 bits"
_EXACT = 2**53
_CHECKED = {operator.add: "sadd", operator.sub: "ssub", operator.mul: "smul"}
_BITWISE = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}
_FLOATING = {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul", operator.truediv: "fdiv"}


def kind_of(cls: type) -> str:
    """NumPy's letter: b, i, u or f."""
    return np.dtype(cls).kind


def code(cx: Flow, value: Value) -> str:
    """The operand for a number."""
    return value.code if isinstance(value, Scalar) else cx.word(SCALARS[value.cls], value.value)


def typed(cx: Flow, value: Value) -> str:
    """The operand for a number, after its type."""
    return f"{SCALARS[value.cls]} {code(cx, value)}"


def describe(value: Value) -> str:
    """For a message."""
    if isinstance(value, Opaque):
        return value.what
    return (
        "None" if value.cls is type(None) else f"a {getattr(value.cls, 'python_class', value.cls).__name__}"
    )


def refusal(value: Value, context: str) -> Unsupported:
    """For a value of a kind that this place cannot take."""
    return Unsupported(value.what if isinstance(value, Opaque) else f"{describe(value)} {context}")


def as_index(cx: Flow, value: Value) -> Index:
    """As `operator.index`."""
    if isinstance(value, Const):
        return int(folding.evaluate(cx, operator.index, value.value))
    if value.key == "union":
        return as_index(cx, cx.split(value, lambda one: _as_int(cx, one)))
    return _as_int(cx, value).code


def _as_int(cx: Flow, value: Value) -> Value:
    if isinstance(value, Const):
        return Const(as_index(cx, value))
    if isinstance(value, Array) and value.ndim == 0:
        value = cx.call(np.ndarray.item, value)
    if not is_number(value) or value.cls is np.bool_ or kind_of(value.cls) == "f":
        raise Unsupported(f"{describe(value)} where an integer is needed")
    return convert(cx, value, int)


def is_true(cx: Flow, value: Value) -> Condition:
    """Of a number."""
    if isinstance(value, Const):
        return bool(value.value)
    if kind_of(value.cls) == "b":
        return value.code
    test = "fcmp une" if kind_of(value.cls) == "f" else "icmp ne"
    return cx.emit(f"{test} {typed(cx, value)}, zeroinitializer")


def convert(cx: Flow, value: Value, cls: type, wraps: bool = False) -> Value:
    """To another kind of number. It bails out where the value does not fit, unless integers may wrap."""
    if value.cls is cls:
        return value
    if isinstance(value, Const):
        return _convert_constant(cx, value.value, cls, wraps)
    if not is_number(value):
        raise refusal(value, "where a number is needed")
    old, new = kind_of(value.cls), kind_of(cls)
    if new == "b":
        return boolean(is_true(cx, value), cls)
    if old != "b" and not (wraps and old != "f" and value.cls is not int):
        _check_range(cx, value, cls)
    source, target = SCALARS[value.cls], SCALARS[cls]
    if source == target:
        return Scalar(cls, value.code)
    grows = old == "b" or np.dtype(cls).itemsize > np.dtype(value.cls).itemsize
    if old == "f":
        name = {"f": "fpext" if grows else "fptrunc", "i": "fptosi", "u": "fptoui"}[new]
    elif new == "f":
        name = "sitofp" if old == "i" else "uitofp"
    else:
        name = ("sext" if old == "i" else "zext") if grows else "trunc"
    return Scalar(cls, cx.emit(f"{name} {source} {value.code} to {target}"))


def _convert_constant(cx: Flow, number: Any, cls: type, wraps: bool) -> Value:
    if not isinstance(number, int | float | np.number | np.bool_):
        raise Unsupported(f"{number!r:.30} where a number is needed")
    if isinstance(number, np.generic) and not (wraps and number.dtype.kind in "iu"):
        number = number.item()
    return Const(folding.evaluate(cx, cls, number))


def _check_range(cx: Flow, value: Value, cls: type) -> None:
    old, new = kind_of(value.cls), kind_of(cls)
    if new == "f":
        # Python and NumPy reach float32 by different roundings.
        if old != "f" and cls is np.float32:
            _check_bounds(cx, value, -_EXACT, _EXACT, "an integer too large to be a float exactly")
        return
    limits, reason = np.iinfo(cls), f"a number that does not fit {cls.__name__}"
    if old != "f":
        _check_bounds(cx, value, limits.min, limits.max, reason)
        return
    wide = convert(cx, value, float)
    above = compare(cx, "gt", wide, Const(float(limits.min - 1)))
    cx.guard(cx.both(above, compare(cx, "lt", wide, Const(float(limits.max + 1)))), reason)


def _check_bounds(cx: Flow, value: Value, low: int, high: int, reason: str) -> None:
    own = np.iinfo(value.cls)
    if low > own.min:
        cx.guard(compare(cx, "ge", value, Const(value.cls(low))), reason)
    if high < own.max:
        cx.guard(compare(cx, "le", value, Const(value.cls(high))), reason)


def compare(cx: Flow, relation: str, left: Value, right: Value) -> Condition:
    """Of two numbers of one class."""
    kind = kind_of(left.cls)
    if kind == "f":
        test = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
    elif relation in ("eq", "ne"):
        test = f"icmp {relation}"
    else:
        test = f"icmp {'s' if kind == 'i' else 'u'}{relation}"
    return cx.emit(f"{test} {typed(cx, left)}, {code(cx, right)}")


def instruction(cx: Flow, name: str, left: Value, right: Value) -> Value:
    """Of two numbers of one class, to a third."""
    return Scalar(left.cls, cx.emit(f"{name} {typed(cx, left)}, {code(cx, right)}"))


def select(cx: Flow, condition: Condition, chosen: Value, otherwise: Value) -> Value:
    """Between two numbers of one class."""
    if isinstance(condition, bool):
        return chosen if condition else otherwise
    return Scalar(chosen.cls, cx.emit(f"select i1 {condition}, {typed(cx, chosen)}, {typed(cx, otherwise)}"))


def exact(cx: Flow, name: str, value: Value) -> Value:
    """One of LLVM's functions of a float whose result IEEE 754 fixes."""
    kind = SCALARS[value.cls]
    return Scalar(value.cls, cx.intrinsic(f"{name}.f{32 if kind == 'float' else 64}", kind, typed(cx, value)))


def is_finite(cx: Flow, value: Value) -> Condition:
    """Of a float."""
    return compare(cx, "lt", exact(cx, "fabs", value), Const(value.cls(math.inf)))


def call_libm(cx: Flow, name: str, *values: Value) -> Value:
    """The C library's own function, by its address, so that LLVM cannot put another in its place."""
    kind = SCALARS[values[0].cls]
    address = cx.pooled("ptr", _libm_address(name + "f" * (kind == "float")))
    return Scalar(values[0].cls, cx.call_address(address, kind, *(typed(cx, value) for value in values)))


@functools.cache
def _libm_address(name: str) -> int | None:
    return ctypes.cast(getattr(ctypes.CDLL(None), name), ctypes.c_void_p).value


def floor_divide(cx: Flow, left: Value, right: Value) -> tuple[Value, Value]:
    """The quotient and remainder of two integers of one class. The divisor must not be zero."""
    cls = left.cls
    if kind_of(cls) == "u":
        return instruction(cx, "udiv", left, right), instruction(cx, "urem", left, right)
    zero = Const(cls(0))
    if not (isinstance(right, Const) and right.value != -1):
        is_safe = compare(cx, "ne", left, Const(cls(np.iinfo(cls).min)))
        cx.guard(is_safe, "the division of the lowest integer")
    quotient, rest = instruction(cx, "sdiv", left, right), instruction(cx, "srem", left, right)
    differs = cx.both(
        compare(cx, "ne", rest, zero), compare(cx, "lt", instruction(cx, "xor", rest, right), zero)
    )
    lower = instruction(cx, "sub", quotient, Const(cls(1)))
    return select(cx, differs, lower, quotient), select(
        cx, differs, instruction(cx, "add", rest, right), rest
    )


def python_binary(cx: Flow, op: Callable[..., Any], left: Value, right: Value) -> Value:
    """An operator on two of Python's own numbers."""
    if left.cls is bool and right.cls is bool and op in _BITWISE:
        return instruction(cx, _BITWISE[op], left, right)
    has_float = float in (left.cls, right.cls)
    if not has_float and op is not operator.truediv:
        return _int_binary(cx, op, convert(cx, left, int), convert(cx, right, int))
    if op in RELATIONS or not has_float:
        # Python compares and divides ints exactly.
        for value in (left, right):
            if value.cls is int and not (isinstance(value, Const) and abs(value.value) <= _EXACT):
                _check_bounds(cx, value, -_EXACT, _EXACT, "an integer too large to be a float exactly")
    return _float_binary(cx, op, convert(cx, left, float), convert(cx, right, float))


def _int_binary(cx: Flow, op: Callable[..., Any], left: Value, right: Value) -> Value:
    if op in RELATIONS:
        return boolean(compare(cx, RELATIONS[op], left, right))
    if op in _BITWISE:
        return instruction(cx, _BITWISE[op], left, right)
    if op in _CHECKED:
        pair = cx.intrinsic(
            f"{_CHECKED[op]}.with.overflow.i64", "{i64, i1}", typed(cx, left), typed(cx, right)
        )
        cx.guard(cx.negate(cx.emit(f"extractvalue {{i64, i1}} {pair}, 1")), _OVERFLOW)
        return Scalar(int, cx.emit(f"extractvalue {{i64, i1}} {pair}, 0"))
    if op in (operator.floordiv, operator.mod):
        cx.guard(is_true(cx, right), "a division by zero", ZeroDivisionError)
        return floor_divide(cx, left, right)[op is operator.mod]
    if op is operator.pow:
        return cx.call(int_power, left, right)
    if op not in (operator.lshift, operator.rshift):
        raise Unsupported(f"{op.__name__} of two ints")
    cx.guard(cx.compare("ult", as_index(cx, right), 64), "a shift by over 63 bits")
    if op is operator.rshift:
        return instruction(cx, "ashr", left, right)
    shifted = instruction(cx, "shl", left, right)
    cx.guard(compare(cx, "eq", instruction(cx, "ashr", shifted, right), left), _OVERFLOW)
    return shifted


def _float_binary(cx: Flow, op: Callable[..., Any], left: Value, right: Value) -> Value:
    if op in RELATIONS:
        return boolean(compare(cx, RELATIONS[op], left, right))
    if op in (operator.truediv, operator.floordiv, operator.mod):
        cx.guard(is_true(cx, right), "a division by zero", ZeroDivisionError)
    if op in _FLOATING:
        return instruction(cx, _FLOATING[op], left, right)
    if op is operator.pow:
        power = call_libm(cx, "pow", left, right)
        cx.guard(is_finite(cx, power), "a power that is not a finite real number")
        return power
    if op not in (operator.floordiv, operator.mod):
        raise Unsupported(f"{op.__name__} of a float")
    # NumPy's loops for these were copied from Python's.
    return convert(cx, cx.call(np.remainder if op is operator.mod else np.floor_divide, left, right), float)


def python_unary(cx: Flow, op: Callable[..., Any], value: Value) -> Value:
    """`-`, `+`, `~` or `abs` of one of Python's own numbers."""
    if value.cls is float:
        if op is operator.invert:
            raise Unsupported("~ of a float")
        if op is operator.neg:
            return Scalar(float, cx.emit(f"fneg {typed(cx, value)}"))
        return exact(cx, "fabs", value) if op is operator.abs else value
    value = convert(cx, value, int)
    if op is operator.pos:
        return value
    if op is operator.invert:
        return instruction(cx, "xor", value, Const(-1))
    negated = _int_binary(cx, operator.sub, Const(0), value)
    return negated if op is operator.neg else select(cx, compare(cx, "lt", value, Const(0)), negated, value)


def int_power(base: Any, exponent: Any) -> Any:
    """Model of `**` for integers of one class. Those of NumPy wrap round."""
    if isinstance(exponent, int) and exponent < 0:
        return float(base) ** exponent
    if exponent < 0:
        raise ValueError("a negative power of an integer")
    result, left = type(base)(1), int(exponent)
    while left:
        if left & 1:
            result = result * base
        left >>= 1
        if left:
            base = base * base
    return result
