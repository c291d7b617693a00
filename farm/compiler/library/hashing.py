"""Python's own hashes, which decide the order of a set."""

import dataclasses
from typing import Any

import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.heap import is_plain_class
from farm.compiler.library import borrowed, folding, operators, scalars
from farm.compiler.library.attributes import python_class, special_method
from farm.compiler.library.registry import emits, subroutine
from farm.compiler.values import Const, Opaque, Unsupported, Value, is_number

_MODULUS = 2**61 - 1
_PRIMES = tuple(map(np.uint64, (11400714785074694791, 14029467366897019727, 2870177450012600261)))
_BY_ADDRESS = "an object without a __hash__ of its own inside a key"


def key_hash(key: Any) -> int:
    """`hash`, of a key for which compiled code gets the same."""
    if _is_hashed_by_address(type(key)):
        return 0
    parts = key if isinstance(key, tuple) else ()
    if dataclasses.is_dataclass(key):
        parts = tuple(getattr(key, field.name) for field in dataclasses.fields(key))
    if any(key_hash(part) != hash(part) for part in parts):
        raise Unsupported(_BY_ADDRESS)
    return hash(key)


def _is_hashed_by_address(cls: type) -> bool:
    """Such objects move. Any hash will do for them, as Python's own differs from run to run."""
    return cls.__hash__ is object.__hash__ and is_plain_class(cls) and not hasattr(cls, "python_class")


@emits(key_hash)
def _key_hash(cx: Flow, key: Value) -> Value:
    return Const(0) if _is_hashed_by_address(key.cls) else _hash(cx, key)


def is_match(left: Any, right: Any) -> bool:
    """As containers compare their items."""
    return left is right or bool(left == right)


emits(is_match, splits=False)(operators.matches)


@emits(hash)
def _hash(cx: Flow, key: Value) -> Value:
    if folding.is_known(key):
        return Const(folding.evaluate(cx, hash, folding.to_python(key)))
    if is_number(key):
        is_float = scalars.kind_of(key.cls) == "f"
        return cx.call(
            _of_float if is_float else _of_integer, scalars.convert(cx, key, float if is_float else int)
        )
    if issubclass(python_class(key), tuple):
        return cx.call(_of_tuple, key)
    if method := special_method(key, "__hash__"):
        return cx.call(_of_answer, cx.call(method, key))
    raise Unsupported(key.what if isinstance(key, Opaque) else f"{scalars.describe(key)} inside a key")


def _of_answer(number: int) -> int:
    return -2 if number == -1 else number


def _of_integer(number: int) -> int:
    if not -_MODULUS < number < _MODULUS:
        number = number % _MODULUS if number > 0 else -(-number % _MODULUS)
    return _of_answer(number)


def _of_float(number: float) -> int:
    if number != number:
        raise Unsupported("NaN as a key")
    return borrowed.in_python(int, hash, number)


@subroutine
def _of_tuple(items: tuple[Any, ...]) -> int:
    """CPython's form of xxHash."""
    total = _PRIMES[2]
    for item in items:
        total += np.int64(hash(item)).astype(np.uint64) * _PRIMES[1]
        total = (total * np.uint64(2**31) | total // np.uint64(2**33)) * _PRIMES[0]
    total += np.uint64(len(items)) ^ (_PRIMES[2] ^ np.uint64(3527539))
    number = int(total.astype(np.int64))
    return 1546275796 if number == -1 else number
