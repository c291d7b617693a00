"""Python's operators: each goes to numbers, to NumPy, or to the special methods of its operands."""

import enum
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from farm.compiler import memory
from farm.compiler.flow import Flow
from farm.compiler.heap import Buffer
from farm.compiler.ir import Condition
from farm.compiler.library import arrays, folding, indexing, iteration, scalars, text, ufuncs
from farm.compiler.library.array_creation import is_sequence
from farm.compiler.library.attributes import python_class, special_method
from farm.compiler.library.registry import emits, whole_primitive
from farm.compiler.values import (
    NONE,
    Array,
    Const,
    Opaque,
    Ref,
    Scalar,
    Struct,
    Union,
    Unsupported,
    Value,
    boolean,
    integer,
    is_number,
    options_of,
    tuple_of,
)

Operator = Callable[..., Any]
_MIRRORED: dict[Any, str] = {
    operator.eq: "__eq__",
    operator.ne: "__ne__",
    operator.lt: "__gt__",
    operator.gt: "__lt__",
    operator.le: "__ge__",
    operator.ge: "__le__",
}
_EQUALITY = (operator.eq, operator.ne)
_CANNOT_RAISE = (operator.add, operator.sub, operator.mul)


def _name(op: Operator, prefix: str = "") -> str:
    return f"__{prefix}{op.__name__.rstrip('_')}__"


def _is_numpy(value: Value) -> bool:
    return isinstance(value, Array) or (is_number(value) and value.cls not in scalars.PYTHON_NUMBERS)


def _are_constants(*values: Value) -> bool:
    options = [option for value in values for option in options_of(value).values()]
    return all(isinstance(option, Const) and folding.is_known(option) for option in options)


def binary(cx: Flow, op: Operator, left: Value, right: Value) -> Value:
    is_choice = isinstance(left, Union) or isinstance(right, Union)
    if op in _EQUALITY and is_choice and _are_constants(left, right) and not _has_numbers(left, right):
        holds = _any_pair(cx, left, right, lambda one, other: bool(one.value == other.value))
        return boolean(holds if op is operator.eq else cx.negate(holds))
    if op is operator.add and python_class(next(iter(options_of(left).values()))) is str:
        return text.concatenate(cx, [left, right])
    return cx.split_all([left, right], lambda one, other: _binary(cx, op, one, other))


def _has_numbers(*values: Value) -> bool:
    return any(_is_numpy(option) for value in values for option in options_of(value).values())


def _any_pair(cx: Flow, left: Value, right: Value, test: Callable[[Value, Value], bool]) -> Condition:
    holds: Condition = False
    for one in options_of(left).values():
        for other in options_of(right).values():
            if test(one, other):
                holds = cx.either(holds, cx.both(cx.is_option(left, one.key), cx.is_option(right, other.key)))
    return holds


def _binary(cx: Flow, op: Operator, left: Value, right: Value) -> Value:
    if _are_constants(left, right) and not _is_costly(op, right):
        return cx.heap.describe(folding.evaluate(cx, op, left.value, right.value))
    if op is operator.or_ and isinstance(left, Const) and isinstance(right, Const) and not is_number(left):
        return Const(left.value | right.value)  # A union of classes, for isinstance.
    if op is operator.mod and left.cls is str:
        return text.interpolate(cx, left, right)
    left, right = _plain(left, right), _plain(right, left)
    if isinstance(left, Opaque) or isinstance(right, Opaque):
        return _of_opaque(op, left, right)
    if left.key in scalars.PYTHON_NUMBERS and right.key in scalars.PYTHON_NUMBERS:
        return scalars.python_binary(cx, op, left, right)
    repeats = (
        op is operator.mul and any(map(is_sequence, (left, right))) and any(map(is_number, (left, right)))
    )
    is_numeric = all(_is_numpy(each) or is_number(each) or is_sequence(each) for each in (left, right))
    has_text = any(isinstance(each, Array) and arrays.is_text(each.dtype) for each in (left, right))
    if ((_is_numpy(left) or _is_numpy(right)) and is_numeric and not repeats) or has_text:
        return ufuncs.operate(cx, op, left, right)
    with cx.changed(path=cx.path_to(op, left.key, right.key)):
        return _by_methods(cx, op, left, right)


def _is_costly(op: Operator, right: Value) -> bool:
    return op in (operator.pow, operator.lshift) and right.cls is int and right.value > 10_000


def _plain(value: Value, other: Value) -> Value:
    """A member of an IntEnum as its number."""
    if isinstance(value, Const) and isinstance(value.value, enum.Enum) and isinstance(value.value, int):
        if isinstance(value.value, enum.Flag) or special_method(value, "__eq__"):
            raise Unsupported("arithmetic on a flag that varies")
        return Const(np.int64(value.value) if _is_numpy(other) else int(value.value))
    return value


def _of_opaque(op: Operator, left: Value, right: Value) -> Value:
    unknown, other = (left, right) if isinstance(left, Opaque) else (right, left)
    divides = op is operator.truediv and isinstance(right, Const) and is_number(right) and right.value
    if unknown.cls is float and other.cls in scalars.PYTHON_NUMBERS and (op in _CANNOT_RAISE or divides):
        return unknown
    raise Unsupported(unknown.what)


def _by_methods(cx: Flow, op: Operator, left: Value, right: Value) -> Value:
    attempts = [(left, _name(op), right), (right, _MIRRORED.get(op) or _name(op, "r"), left)]
    if (
        right.cls is not left.cls
        and issubclass(python_class(right), python_class(left))
        and isinstance(right, Ref)
    ):
        raise Unsupported("an operator between a class and its subclass")
    if isinstance(left, Array):
        attempts = []

    def first_that_applies(remaining: list[tuple[Value, str, Value]]) -> Value:
        if not remaining:
            if op in _EQUALITY and not (isinstance(left, Array) or isinstance(right, Array)):
                holds = _is_equal_by_default(cx, left, right)
                return boolean(holds if op is operator.eq else cx.negate(holds))
            raise Unsupported(
                f"{op.__name__.rstrip('_')} of {scalars.describe(left)} and {scalars.describe(right)}"
            )
        (owner, name, other), *rest = remaining
        method = special_method(owner, name)
        is_negated = name == "__ne__" and not method
        if not (method := method or (is_negated and special_method(owner, "__eq__"))):
            return first_that_applies(rest)

        def answer(result: Value) -> Value:
            if result.key == Const(NotImplemented).key:
                return first_that_applies(rest)
            return boolean(cx.negate(truth(cx, result))) if is_negated else result

        return cx.split(cx.call(method, owner, other), answer)

    return first_that_applies(attempts)


def _is_equal_by_default(cx: Flow, left: Value, right: Value) -> Condition:
    for value in (left, right):
        is_foreign = isinstance(value, Const) and not (folding.is_known(value) or callable(value.value))
        if (
            is_foreign
            or (isinstance(value, Struct) and not iteration.is_fixed(value))
            or is_number(left) == is_number(right) is True
        ):
            raise Unsupported(f"== of {scalars.describe(value)}")
    return _is_one_object(cx, left, right)


def in_place(cx: Flow, op: Operator, left: Value, right: Value) -> Value:
    def of_one(one: Value) -> Value:
        if isinstance(one, Array):
            return cx.split(binary(cx, op, one, right), lambda result: ufuncs.write_out(cx, one, result))
        one = one.storable(cx) if one.cls is list else one
        method = special_method(one, _name(op, "i"))
        return cx.call(method, one, right) if method else binary(cx, op, one, right)

    if not any(isinstance(option, Struct | Ref) for option in options_of(left).values()):
        return binary(cx, op, left, right)
    return cx.split(left, of_one)


def unary(cx: Flow, op: Operator, operand: Value) -> Value:
    def of_one(value: Value) -> Value:
        if _are_constants(value):
            return cx.heap.describe(folding.evaluate(cx, op, value.value))
        if value.key in scalars.PYTHON_NUMBERS:
            return scalars.python_unary(cx, op, value)
        if _is_numpy(value):
            return ufuncs.operate(cx, op, value)
        return _call_special(cx, value, _name(op))

    return cx.split(operand, of_one)


def _call_special(cx: Flow, owner: Value, name: str, *arguments: Value) -> Value:
    if method := special_method(owner, name):
        return cx.call(method, owner, *arguments)
    raise Unsupported(owner.what if isinstance(owner, Opaque) else f"{name} of {scalars.describe(owner)}")


def truth(cx: Flow, value: Value) -> Condition:
    if isinstance(value, Union):
        return truth(cx, cx.split(value, lambda one: boolean(truth(cx, one))))
    if is_number(value):
        return scalars.is_true(cx, value)
    if isinstance(value, Const):
        if not (folding.is_known(value) or callable(value.value)) and hasattr(value.value, "__len__"):
            raise Unsupported(f"the truth of {scalars.describe(value)}")
        return bool(value.value)
    if isinstance(value, Array):
        return truth(cx, cx.call(np.ndarray.item, value))
    if isinstance(value, Opaque):
        raise Unsupported(value.what)
    if method := special_method(value, "__bool__"):
        return truth(cx, cx.call(method, value))
    if iteration.is_fixed(value) or value.cls is range or special_method(value, "__len__"):
        return truth(cx, _length(cx, value))
    return True


@emits(bool, splits=False)
def _bool(cx: Flow, value: Value = NONE) -> Value:
    return boolean(truth(cx, value))


@emits(len)
def _length(cx: Flow, value: Value) -> Value:
    if iteration.is_fixed(value):
        return Const(len(value.items))
    if isinstance(value, Array) and value.ndim:
        return integer(value.shape[0])
    if isinstance(value, Struct) and value.cls is range:
        return integer(iteration.range_length(cx, value))
    if is_number(value) or isinstance(value, Array):
        cx.fail("len of a number", TypeError)
    return _call_special(cx, value, "__len__")


def is_identical(cx: Flow, left: Value, right: Value) -> Condition:
    """`is`."""
    if any(_is_singleton(each) and each.cls is not bool for each in (left, right)):
        return _any_pair(cx, left, right, lambda one, other: one.key == other.key)
    pair = [each.storable(cx) if each.cls is list else each for each in (left, right)]
    return truth(cx, cx.split_all(pair, lambda one, other: boolean(_is_one_object(cx, one, other))))


def _is_singleton(value: Value) -> bool:
    return (
        isinstance(value, Const)
        and value.cls is not int
        and not isinstance(value.value, float | str | bytes | np.generic)
    )


def _is_one_object(cx: Flow, left: Value, right: Value) -> Condition:
    if python_class(left) is not python_class(right):
        return False
    if isinstance(left, Ref) and isinstance(right, Ref):
        return cx.emit(f"icmp eq ptr {memory.address(cx, left)}, {memory.address(cx, right)}")
    if left.cls in (bool, np.bool_):
        return truth(cx, _binary(cx, operator.eq, left, right))
    if _is_singleton(left) and _is_singleton(right):
        return left.value is right.value
    raise Unsupported(f"`is` between two of {scalars.describe(left)}. Use ==")


@whole_primitive
def matches(cx: Flow, left: Value, right: Value) -> Value:
    """As containers compare their items: `left is right or left == right`."""

    def equal(one: Value, other: Value) -> Value:
        return boolean(truth(cx, binary(cx, operator.eq, one, other)))

    def of_pair(one: Value, other: Value) -> Value:
        if isinstance(one, Ref) and one.key == other.key:
            return cx.branch(_is_one_object(cx, one, other), lambda: Const(True), lambda: equal(one, other))
        if one.key == other.key and is_number(one) and scalars.kind_of(one.cls) == "f":
            either = cx.either(*(scalars.compare(cx, "eq", each, each) for each in (one, other)))
            cx.guard(either, "a search for NaN in a container")
        if isinstance(one, Array) and isinstance(other, Array):
            raise Unsupported("a search for an array in a container")
        return equal(one, other)

    return (
        equal(left, right)
        if _are_constants(left, right) and not _has_nan(left)
        else cx.split_all([left, right], of_pair)
    )


def _has_nan(value: Value) -> bool:
    return any(option.value != option.value for option in options_of(value).values())


def contains(cx: Flow, container: Value, item: Value) -> Condition:
    def in_one(one: Value) -> Value:
        if isinstance(one, Const) and isinstance(one.value, str | bytes):
            return cx.split(
                item, lambda part: Const(folding.evaluate(cx, operator.contains, one.value, text.known(part)))
            )
        if isinstance(one, Array):
            return cx.call(_is_in_array, one, item)
        if one.cls is range and isinstance(item, Scalar) and scalars.kind_of(item.cls) != "f":
            return cx.call(_is_in_range, one, scalars.convert(cx, item, int))
        return cx.call(special_method(one, "__contains__") or _is_among, one, item)

    return truth(cx, cx.split(container, in_one))


def _is_in_array(array: Any, item: Any) -> Any:
    return (array == item).any()


def _is_in_range(numbers: range, number: int) -> bool:
    is_within = (
        numbers.start <= number < numbers.stop if numbers.step > 0 else numbers.stop < number <= numbers.start
    )
    return is_within and (number - numbers.start) % numbers.step == 0


def _is_among(items: Any, wanted: Any) -> bool:
    for item in items:  # noqa: SIM110
        if matches(item, wanted):
            return True
    return False


@emits(operator.getitem, splits=False)
def get_item(cx: Flow, owner: Value, key: Value) -> Value:
    def of_one(one: Value) -> Value:
        if isinstance(one, Array):
            return indexing.get_item(cx, one, key)
        if one.cls is Buffer:
            return memory.get_item(cx, one, scalars.as_index(cx, key))
        if isinstance(one, Const) and folding.is_known(one):
            return cx.split(key, lambda part: _of_constant(cx, one, part))
        if iteration.is_fixed(one) or (one.cls is range and key.cls is not slice):
            return _of_fixed(cx, one, key)
        return _call_special(cx, one, "__getitem__", key)

    return cx.split(owner, of_one)


def _of_constant(cx: Flow, owner: Value, key: Value) -> Value:
    if folding.is_known(key):
        return cx.heap.describe(folding.evaluate(cx, operator.getitem, owner.value, folding.to_python(key)))
    if not isinstance(owner.value, str | bytes) or key.cls is slice:
        raise Unsupported(f"an item of {scalars.describe(owner)}")
    return _of_fixed(cx, tuple_of([Const(each) for each in owner.value]), key)


def _of_fixed(cx: Flow, owner: Value, key: Value) -> Value:
    if key.cls is slice:
        if not folding.is_known(key):
            return _call_special(cx, owner, "__getitem__", key)
        return cx.call(list if owner.cls is list else tuple, tuple_of(owner.items[folding.to_python(key)]))
    index = indexing.checked_index(cx, scalars.as_index(cx, key), scalars.as_index(cx, _length(cx, owner)))
    if owner.cls is not range:
        return iteration.pick(cx, owner.items, index)
    start, _, step = (scalars.as_index(cx, item) for item in owner.items)
    return integer(cx.add(start, cx.multiply(index, step)))


@emits(operator.setitem, splits=False)
def set_item(cx: Flow, owner: Value, key: Value, value: Value) -> Value:
    def of_one(one: Value) -> None:
        if isinstance(one, Array):
            indexing.set_item(cx, one, key, value)
        elif one.cls is Buffer:
            memory.set_item(cx, one, scalars.as_index(cx, key), value)
        else:
            _call_special(cx, one.storable(cx), "__setitem__", key, value)

    return cx.split(owner, of_one)


@emits(operator.delitem)
def _delete_item(cx: Flow, owner: Value, key: Value) -> Value:
    return _call_special(cx, owner.storable(cx), "__delitem__", key)


def _as_function(apply: Callable[..., Value], op: Operator) -> Callable[..., Value]:
    return lambda cx, *operands: apply(cx, op, *operands)


for _op in (*ufuncs.OF_OPERATORS, operator.matmul):
    _is_unary = _op in (operator.neg, operator.pos, operator.invert, operator.abs)
    emits(_op, splits=False)(_as_function(unary if _is_unary else binary, _op))
emits(abs)(_as_function(unary, operator.abs))
emits(pow)(_as_function(binary, operator.pow))
