"""NumPy's functions of elements, on arrays and on its scalars.

What IEEE 754 or two's complement fixes is written out. The rest goes to NumPy's own inner loop.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.library import arrays, borrowed, scalars
from farm.compiler.library.array_creation import as_array, dtype_from, is_sequence
from farm.compiler.library.registry import FAMILIES, Entry, emits, primitive, require
from farm.compiler.library.scalars import compare, instruction, kind_of, select
from farm.compiler.values import (
    NONE,
    SCALARS,
    Array,
    Const,
    Scalar,
    Unsupported,
    Value,
    boolean,
    is_none,
    is_number,
)

OF_OPERATORS: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    operator.abs: np.absolute,
}
# In older NumPy `array ** 0.5` takes a short cut that np.power does not, and their bits differ.
_POWERS_DIFFER = bool(
    np.signbit(np.full(2, -0.0) ** 0.5)[0] != np.signbit(np.power(np.full(2, -0.0), 0.5))[0]
)
_POWER_SHORT_CUTS: dict[float, np.ufunc] = {0.5: np.sqrt, -1: np.reciprocal, 2: np.square}
_RELATIONS = {OF_OPERATORS[op]: relation for op, relation in scalars.RELATIONS.items()}
_INSTRUCTIONS: dict[Any, dict[str, str]] = {
    np.add: {"f": "fadd", "i": "add", "u": "add", "b": "or"},
    np.subtract: {"f": "fsub", "i": "sub", "u": "sub"},
    np.multiply: {"f": "fmul", "i": "mul", "u": "mul", "b": "and"},
    np.divide: {"f": "fdiv"},
    np.bitwise_and: dict.fromkeys("iub", "and"),
    np.bitwise_or: dict.fromkeys("iub", "or"),
    np.bitwise_xor: dict.fromkeys("iub", "xor"),
    np.logical_and: {"b": "and"},
    np.logical_or: {"b": "or"},
    np.logical_xor: {"b": "xor"},
}
_EXACT = {np.sqrt: "sqrt", np.floor: "floor", np.ceil: "ceil", np.trunc: "trunc", np.rint: "rint"}
_EXACT |= {np.absolute: "fabs", np.fabs: "fabs"}
_Compute = Callable[..., Value]


def apply(cx: Flow, ufunc: np.ufunc, *arguments: Value, out: Value = NONE, dtype: Value = NONE) -> Value:
    """A call of the ufunc."""
    if len(arguments) == ufunc.nin + 1:
        arguments, out = arguments[:-1], arguments[-1]
    if ufunc.nout != 1 or ufunc.signature or len(arguments) != ufunc.nin:
        raise Unsupported(f"np.{ufunc.__name__} in this form")
    operands = [as_operand(cx, each) for each in arguments]
    result = cx.split_all(operands, lambda *each: _apply(cx, ufunc, each, dtype_from(cx, dtype)))
    return result if is_none(out) else cx.split(result, lambda one: write_out(cx, out, one))


@functools.cache
def _entry(ufunc: np.ufunc) -> Entry:
    def call(
        cx: Flow, *arguments: Value, out: Value = NONE, dtype: Value = NONE, where: Value = NONE
    ) -> Value:
        if is_none(where):
            return apply(cx, ufunc, *arguments, out=out, dtype=dtype)
        cx.guard(isinstance(out, Array) and len(arguments) == ufunc.nin, "`where` without `out`")
        return cx.call(_write_where, out, apply(cx, ufunc, *arguments, dtype=dtype), where)

    return Entry(call, is_emitter=True, splits=True)


FAMILIES.append(lambda function: _entry(function) if isinstance(function, np.ufunc) else None)


def _write_where(out: Any, result: Any, where: Any) -> Any:
    require(
        np.asarray(where).dtype == bool and np.can_cast(result.dtype, out.dtype, "same_kind"),
        "`where` in this form",
    )
    return np.positive(np.where(where, np.asarray(result, out.dtype), out), out=out)


def write_out(cx: Flow, out: Value, result: Value) -> Value:
    """For `out=` and for operators such as `+=`."""
    found = result.dtype if isinstance(result, Array) else np.dtype(result.cls)
    if not isinstance(out, Array) or not np.can_cast(found, out.dtype, "same_kind"):
        cx.fail(f"a result of dtype {found} that does not fit the array that it is to update")
    cx.guard(not isinstance(result, Array) or result.ndim <= out.ndim, "arrays whose shapes do not fit")
    arrays.fill_with(cx, out, [result], lambda element: element)
    return out


def as_operand(cx: Flow, value: Value) -> Value:
    """A number or an array. One without dimensions counts as its element."""
    if isinstance(value, Array):
        return value if value.ndim else arrays.load(cx, value, value.offset)
    if is_number(value) or (isinstance(value, Const) and isinstance(value.value, str | bytes)):
        return value
    if is_sequence(value):
        return as_array(cx, value)
    if isinstance(value, Const) and isinstance(value.value, int) and value.cls is not int:
        return Const(np.int64(value.value))
    raise Unsupported(f"{scalars.describe(value)} in NumPy's arithmetic")


def operate(cx: Flow, op: Any, *operands: Value) -> Value:
    """An operator, of which an operand is NumPy's."""
    if op is operator.matmul:
        return cx.call(np.matmul, *operands)
    if op is operator.pow and all(map(is_number, operands)):
        cls = _resolve(cx, np.power, operands, None)[0].type
        if kind_of(cls) == "f" and cls in (operands[0].cls, operands[1].cls):
            return scalars.call_libm(
                cx, "pow", *(scalars.convert(cx, each, cls, wraps=True) for each in operands)
            )
    if op is operator.pow and isinstance(operands[0], Array) and operands[0].dtype.kind == "b":
        raise Unsupported("a power of an array of bools")
    if op is operator.pow and _POWERS_DIFFER and isinstance(operands[0], Array) and is_number(operands[1]):
        return _old_power(cx, *operands)
    return apply(cx, OF_OPERATORS[op], *operands)


def _old_power(cx: Flow, base: Value, exponent: Value) -> Value:
    if base.dtype.kind != "f":
        return apply(cx, np.power, base, exponent)
    if isinstance(exponent, Const) and exponent.cls in (int, float) and exponent.value in _POWER_SHORT_CUTS:
        return apply(cx, _POWER_SHORT_CUTS[exponent.value], base)
    number = scalars.convert(cx, exponent, np.float64, wraps=True)
    for each in _POWER_SHORT_CUTS:
        is_other = compare(cx, "ne", number, Const(np.float64(each)))
        cx.guard(is_other, f"a power of {each} under this version of NumPy")
    return apply(cx, np.power, base, exponent)


def _apply(cx: Flow, ufunc: np.ufunc, operands: Sequence[Value], dtype: np.dtype | None) -> Value:
    if any(isinstance(each, Array) and arrays.is_text(each.dtype) for each in operands):
        if ufunc not in (np.equal, np.not_equal):
            raise Unsupported(f"np.{ufunc.__name__} of strings")
        operands = [_tags(cx, each) for each in operands]
    *wanted, result = _resolve(cx, ufunc, operands, dtype)
    operands = [
        each if isinstance(each, Array) else scalars.convert(cx, each, kind.type, wraps=True)
        for each, kind in zip(operands, wanted, strict=True)
    ]
    compute = _written_out(cx, ufunc, wanted[0].kind, operands) if len(set(wanted)) == 1 else None
    if compute is None:
        return _borrow(cx, ufunc, operands, [*wanted, result])

    def element(*values: Value) -> Value:
        return compute(*(scalars.convert(cx, each, wanted[0].type, wraps=True) for each in values))

    if any(isinstance(each, Array) for each in operands):
        return arrays.mapped(cx, result, operands, element)
    return element(*operands)


def _tags(cx: Flow, value: Value) -> Value:
    if isinstance(value, Array) and arrays.is_text(value.dtype):
        return arrays.as_tags(value)
    if not (isinstance(value, Const) and isinstance(value.value, str | bytes)):
        raise Unsupported("a comparison of strings with numbers")
    return Const(cx.heap.tag_of(Const(np.array(value.value)[()]).key))


def _resolve(cx: Flow, ufunc: np.ufunc, operands: Sequence[Value], dtype: np.dtype | None) -> list[np.dtype]:
    """The dtypes of the loop that NumPy picks. Python's ints and floats give way to the others."""
    given = [each.dtype if isinstance(each, Array) else np.dtype(each.cls) for each in operands]
    is_integer_test = ufunc in _RELATIONS and all(each.kind in "biu" and each != np.uint64 for each in given)
    if is_integer_test and any(each.cls is int for each in operands):
        return [np.dtype(np.int64), np.dtype(np.int64), np.dtype(bool)]
    if not all(each.cls in (int, float) for each in operands):
        given = [
            each.cls if each.cls in (int, float) else own for each, own in zip(operands, given, strict=True)
        ]
    forced: dict[str, Any] = {"signature": (*[None] * ufunc.nin, dtype)} if dtype else {}
    try:
        dtypes = list(ufunc.resolve_dtypes((*given, None), **forced))
    except TypeError:
        cx.fail(f"np.{ufunc.__name__} of types for which it raises")
    if any(each.type not in SCALARS for each in dtypes):
        raise Unsupported(f"np.{ufunc.__name__} with a result of dtype {dtypes[-1]}")
    return dtypes


def _written_out(cx: Flow, ufunc: np.ufunc, kind: str, operands: Sequence[Value]) -> _Compute | None:
    if name := _INSTRUCTIONS.get(ufunc, {}).get(kind):
        return lambda left, right: instruction(cx, name, left, right)
    if ufunc in _RELATIONS:
        return lambda left, right: boolean(compare(cx, _RELATIONS[ufunc], left, right), np.bool_)
    if ufunc in (np.minimum, np.maximum):
        return lambda left, right: extreme(cx, ufunc, left, right)
    if ufunc is np.logical_not:
        return lambda value: boolean(cx.negate(scalars.is_true(cx, value)), np.bool_)
    is_square = ufunc is np.power and isinstance(operands[1], Const) and operands[1].value == 2
    if kind != "b" and (ufunc is np.square or is_square):
        return lambda value, *_: instruction(cx, "fmul" if kind == "f" else "mul", value, value)
    if kind == "b":
        return (lambda value: instruction(cx, "xor", value, Const(np.True_))) if ufunc is np.invert else None
    return _of_floats(cx, ufunc) if kind == "f" else _of_integers(cx, ufunc)


def _of_floats(cx: Flow, ufunc: np.ufunc) -> _Compute | None:
    if ufunc in _EXACT:
        return lambda value: scalars.exact(cx, _EXACT[ufunc], value)
    table: dict[Any, _Compute] = {
        np.negative: lambda value: Scalar(value.cls, cx.emit(f"fneg {scalars.typed(cx, value)}")),
        np.isnan: lambda value: boolean(compare(cx, "ne", value, value), np.bool_),
        np.isfinite: lambda value: boolean(scalars.is_finite(cx, value), np.bool_),
    }
    return table.get(ufunc)


def _of_integers(cx: Flow, ufunc: np.ufunc) -> _Compute | None:
    def negative(value: Value) -> Value:
        return instruction(cx, "sub", Const(value.cls(0)), value)

    def divide(left: Value, right: Value) -> Value:
        cx.guard(scalars.is_true(cx, right), "a division of integers by zero")
        return scalars.floor_divide(cx, left, right)[ufunc is np.remainder]

    table: dict[Any, _Compute] = {
        np.negative: negative,
        np.absolute: lambda value: select(
            cx, compare(cx, "lt", value, Const(value.cls(0))), negative(value), value
        ),
        np.invert: lambda value: instruction(cx, "xor", value, Const(~value.cls(0))),
        np.floor_divide: divide,
        np.remainder: divide,
        np.power: lambda base, exponent: cx.call(scalars.int_power, base, exponent),
    }
    return table.get(ufunc)


def extreme(cx: Flow, ufunc: np.ufunc, left: Value, right: Value, ties_go_left: bool | None = None) -> Value:
    """`np.minimum` or `np.maximum`. NaN wins, and a tie matters only between zeros of either sign."""
    relation = "l" if ufunc is np.minimum else "g"
    if kind_of(left.cls) != "f":
        return select(cx, compare(cx, f"{relation}t", left, right), left, right)
    if ties_go_left is None and (ties_go_left := _tie_rule(ufunc, left.cls)) is None:
        is_mixed = cx.both(
            compare(cx, "eq", left, right), compare(cx, "ne", *(_bits(cx, v) for v in (left, right)))
        )
        cx.guard(cx.negate(is_mixed), f"np.{ufunc.__name__} of 0.0 and -0.0")
    wins = compare(cx, relation + ("e" if ties_go_left else "t"), left, right)
    return select(cx, cx.either(wins, compare(cx, "ne", left, left)), left, right)


def _bits(cx: Flow, value: Value) -> Value:
    cls = np.int32 if value.cls is np.float32 else np.int64
    return Scalar(cls, cx.emit(f"bitcast {scalars.typed(cx, value)} to {SCALARS[cls]}"))


@functools.cache
def _tie_rule(ufunc: np.ufunc, cls: type) -> bool | None:
    """Whether this host's NumPy gives the left of two zeros, or None if that depends on more."""
    zeros: np.ndarray = np.zeros(37, cls)
    went_left = {*np.signbit(ufunc(-zeros, zeros)), *~np.signbit(ufunc(zeros, -zeros))}
    went_left |= {np.signbit(ufunc(-zeros[0], zeros[0])), *np.signbit(ufunc(-zeros, zeros[0]))}
    return bool(went_left.pop()) if len(went_left) == 1 else None


def _borrow(cx: Flow, ufunc: np.ufunc, operands: Sequence[Value], dtypes: Sequence[np.dtype]) -> Value:
    is_array = any(isinstance(each, Array) for each in operands)
    shape = arrays.common_shape(cx, operands)
    if ufunc is np.power and isinstance(exponent := operands[1], Array):
        # The loop takes short cuts for an exponent that NumPy happens to hand it with a step of zero.
        size = arrays.size_of(cx, exponent)
        is_plain = cx.both(cx.compare("eq", size, cx.multiply(*shape)), cx.compare("ne", size, 1))
        cx.guard(is_plain, "a power with an exponent that is broadcast")
    pointers, steps = [], []
    for operand, dtype in zip(operands, dtypes, strict=False):
        if isinstance(operand, Array):
            view = arrays.broadcast(cx, operand, shape)
            if view.dtype != dtype or arrays.is_contiguous(cx, view) is not True:
                view = arrays.copied(cx, view, dtype)
            pointers.append(arrays.address(cx, view))
        else:
            pointers.append(cx.reserve("i64"))
            cx.store(SCALARS[operand.cls], scalars.code(cx, operand), pointers[-1])
        steps.append(dtype.itemsize * isinstance(operand, Array))
    if not is_array:
        place = cx.reserve("i64")
        borrowed.call_loop(cx, ufunc, dtypes, [*pointers, place], [1], [*steps, 0])
        return Scalar(dtypes[-1].type, cx.load(SCALARS[dtypes[-1].type], place))
    result = arrays.new_array(cx, dtypes[-1], shape, all(map(arrays.is_c_ordered, operands)))
    pointers.append(arrays.address(cx, result))
    borrowed.call_loop(cx, ufunc, dtypes, pointers, [cx.multiply(*shape)], [*steps, dtypes[-1].itemsize])
    return result


@emits(np.clip, np.ndarray.clip)
def _clip(
    cx: Flow,
    a: Value,
    a_min: Value = NONE,
    a_max: Value = NONE,
    out: Value = NONE,
    *,
    min: Value = NONE,
    max: Value = NONE,
) -> Value:
    low, high = (min if is_none(a_min) else a_min), (max if is_none(a_max) else a_max)
    if a.cls in scalars.PYTHON_NUMBERS:
        a = scalars.convert(cx, a, np.dtype(a.cls).type)
    if is_none(low) or is_none(high):
        return (
            apply(cx, np.minimum, a, high, out=out)
            if is_none(low)
            else apply(cx, np.maximum, a, low, out=out)
        )
    result = cx.split_all([as_operand(cx, each) for each in (a, low, high)], lambda *each: _clipped(cx, each))
    return result if is_none(out) else cx.split(result, lambda one: write_out(cx, out, one))


def _clipped(cx: Flow, operands: Sequence[Value]) -> Value:
    dtype = _resolve(cx, np._core.umath.clip, operands, None)[0]  # type: ignore[attr-defined]
    shapes = [
        [n if isinstance(n, int) and n < 3 else 3 for n in getattr(each, "shape", ())] for each in operands
    ]
    keeps_zero = dtype.kind == "f" and bool(
        np.signbit(np.clip(*map(np.full, shapes, (-0.0, 0.0, 1.0)))).any()
    )
    operands = [
        v if isinstance(v, Array) else scalars.convert(cx, v, dtype.type, wraps=True) for v in operands
    ]

    def element(*values: Value) -> Value:
        value, low, high = (scalars.convert(cx, each, dtype.type, wraps=True) for each in values)
        return extreme(cx, np.minimum, extreme(cx, np.maximum, value, low, keeps_zero), high, keeps_zero)

    if any(isinstance(each, Array) for each in operands):
        return arrays.mapped(cx, dtype, operands, element)
    return element(*operands)


@primitive
def choose(cx: Flow, condition: Value, chosen: Value, otherwise: Value) -> Value:
    """`np.where` with three arguments."""

    def build(*operands: Value) -> Value:
        kinds = [each.dtype if isinstance(each, Array) else each.cls(0) for each in operands[1:]]
        dtype = np.result_type(*kinds)

        def element(test: Value, *values: Value) -> Value:
            return select(
                cx,
                scalars.is_true(cx, test),
                *(scalars.convert(cx, v, dtype.type, wraps=True) for v in values),
            )

        return arrays.mapped(cx, dtype, operands, element)

    return cx.split_all([as_operand(cx, each) for each in (condition, chosen, otherwise)], build)
