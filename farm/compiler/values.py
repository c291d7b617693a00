"""What the front end knows of a Python value: its type, and the registers that hold the rest.

A value also serves as a type, and then its registers mean nothing.
"""

import enum
import math
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.compiler.ir import Condition, Index

SCALARS: dict[type, str] = {
    bool: "i1",
    int: "i64",
    float: "double",
    np.bool_: "i1",
    np.float32: "float",
    np.float64: "double",
    **{np.dtype(f"{kind}{size}").type: f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)},
}
"""The numbers that compile, with their types in LLVM. A Python int that outgrows 64 bits bails out."""

_EQUAL_BY_VALUE = (str, bytes, int, enum.Enum, np.dtype)
_MOST_OPTIONS = 200


class Unsupported(Exception):
    """This path cannot be compiled. The message completes "it uses ..." or stands alone."""


class Value:
    """`cls` is its Python class. Two values with one `key` fit one type that is not a union."""

    cls: Any
    key: Any

    def storable(self, cx: Any) -> "Value":
        """The form in which it can be kept in memory, or meet another value where paths join."""
        return self

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Const(Value):
    """An object that is known now, and never changes."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.cls = cls = type(value)
        if cls in SCALARS and not (cls is int and not -(2**63) <= value < 2**63):
            self.key = cls
        else:
            self.key = (cls, value if isinstance(value, _EQUAL_BY_VALUE) else id(value))

    def __repr__(self) -> str:
        return f"Const({self.value!r})"


class Scalar(Value):
    """A number in a register."""

    def __init__(self, cls: type, code: str) -> None:
        self.cls = self.key = cls
        self.code = code

    def __repr__(self) -> str:
        return f"Scalar({self.cls.__name__})"


class Struct(Value):
    """A fixed number of values that travel together: a tuple, a slice, a range or a bound method."""

    def __init__(self, cls: type, items: Sequence[Value], meta: Any = None) -> None:
        self.cls, self.meta = cls, meta
        self.items = tuple(items)
        self.key = (cls, len(self.items), meta)

    def with_items(self, items: Sequence[Value]) -> "Struct":
        return type(self)(self.cls, items, self.meta)

    def storable(self, cx: Any) -> Value:
        items = tuple(item.storable(cx) for item in self.items)
        return self if items == self.items else self.with_items(items)

    def __repr__(self) -> str:
        return f"{self.cls.__name__}{list(self.items)}"


class Array(Struct):
    """A view of a block of memory, as NumPy's arrays are. The offset and strides count elements."""

    @classmethod
    def of(
        cls,
        dtype: np.dtype,
        base: Value,
        offset: Index,
        shape: Sequence[Index],
        strides: Sequence[Index],
        is_faithful: bool = True,
    ) -> "Array":
        items = [base, *map(integer, [offset, *shape, *strides])]
        return cls(np.ndarray, items, (dtype, is_faithful or len(shape) < 2))

    def __init__(self, cls: type, items: Sequence[Value], meta: Any) -> None:
        super().__init__(cls, items, meta)
        self.dtype: np.dtype = meta[0]
        self.is_faithful: bool = meta[1]
        """False where NumPy may have laid out the elements in another order, which decides how sums round."""
        self.base = self.items[0]
        self.ndim = len(self.items) // 2 - 1
        numbers = [item.value if isinstance(item, Const) else item.code for item in self.items[1:]]
        self.offset: Index = numbers[0]
        self.shape: tuple[Index, ...] = tuple(numbers[1 : 1 + self.ndim])
        self.strides: tuple[Index, ...] = tuple(numbers[1 + self.ndim :])

    def view(self, offset: Index, shape: Sequence[Index], strides: Sequence[Index]) -> "Array":
        return Array.of(self.dtype, self.base, offset, shape, strides, self.is_faithful)

    def storable(self, cx: Any) -> Value:
        return self


class Live:
    """In place of a register: the address of an object that existed before the episode."""

    def __init__(self, member: Any) -> None:
        self.member = member


class Ref(Value):
    """The address of an object in the heap. Its `cell` has the types of its fields."""

    def __init__(self, cell: Any, code: str | Live) -> None:
        self._cell = cell
        self.code = code
        self.cls = cell.cls
        self.key = (Ref, cell.cls)

    @property
    def cell(self) -> Any:
        return self._cell.find()

    def __repr__(self) -> str:
        return f"Ref({self.cls.__name__})"


class Opaque(Value):
    """A value that is never computed, such as the time. It can be passed on and kept, but not looked at."""

    def __init__(self, cls: type, what: str) -> None:
        self.cls, self.what = cls, what
        self.key = (Opaque, cls)


class Union(Value):
    """One of several values. The tag is the number of that one's key, which is the same in all unions."""

    cls = object
    key = "union"

    def __init__(self, tag: str, options: dict[Hashable, Value]) -> None:
        self.tag = tag
        self.options = options

    def __repr__(self) -> str:
        return " | ".join(map(repr, self.options.values()))


class _Unbound:
    def __repr__(self) -> str:
        return "unbound"


NONE, TRUE, FALSE = Const(None), Const(True), Const(False)
UNBOUND = Const(_Unbound())
"""Of a variable, an attribute or a key that has not been set."""


def integer(index: Index) -> Value:
    return Const(index) if isinstance(index, int) else Scalar(int, index)


def boolean(condition: Condition, cls: type = bool) -> Value:
    return Const(cls(condition)) if isinstance(condition, bool) else Scalar(cls, condition)


def tuple_of(items: Sequence[Value]) -> Struct:
    return Struct(tuple, items)


def bound(function: Any, owner: Value) -> Struct:
    """A method. Those of different functions or owners stay apart in a union."""
    return Struct(types.MethodType, [Const(function), owner], (id(function), owner.key))


def is_number(value: Value) -> bool:
    return value.key in SCALARS


def is_none(value: Value) -> bool:
    return value.key == NONE.key


def options_of(value: Value) -> dict[Hashable, Value]:
    return value.options if isinstance(value, Union) else {value.key: value}


def is_same(left: Value, right: Value) -> bool:
    """Whether they are surely one value."""
    if left is right:
        return True
    if not (isinstance(left, Const) and isinstance(right, Const) and left.key == right.key):
        return False
    if left.key not in SCALARS:
        return True
    return left.value == right.value and math.copysign(1, left.value) == math.copysign(1, right.value)


def join(old: Value, new: Value, unify: Callable[[Any, Any], Any]) -> Value:
    """The narrowest type for both, which is `old` itself if that will do. `unify` makes two cells one."""
    if old is new:
        return old
    if old.key != new.key or isinstance(old, Union):
        return _join_options(old, new, unify)
    if isinstance(old, Struct):
        items = tuple(join(mine, its, unify) for mine, its in zip(old.items, new.items, strict=True))
        return old if items == old.items else old.with_items(items)
    if isinstance(old, Ref):
        cell = unify(old.cell, new.cell)
        return old if cell is old.cell else Ref(cell, "")
    if isinstance(old, Const) and not is_same(old, new):
        return Scalar(old.cls, "")
    return old


def _join_options(old: Value, new: Value, unify: Callable[[Any, Any], Any]) -> Value:
    before, changed = options_of(old), {}
    for key, option in options_of(new).items():
        joined = join(before[key], option, unify) if key in before else option
        if joined is not before.get(key):
            changed[key] = joined
    if len(before) + len(changed) > _MOST_OPTIONS:
        raise Unsupported(f"a variable that holds over {_MOST_OPTIONS} different strings or kinds of value")
    return Union("", before | changed) if changed else old


def leaves(value: Value | None, kind: Value, tag_of: Callable[[Hashable], int]) -> Iterator[tuple[str, Any]]:
    """The machine words of `value` as the type `kind`, each with its type in LLVM.

    A word is a register, a number, a `Live` address, or None for a part of a union that is not in use.
    """
    if isinstance(kind, Scalar):
        yield SCALARS[kind.cls], value and (value.value if isinstance(value, Const) else value.code)
    elif isinstance(kind, Ref):
        yield "ptr", value and value.code
    elif isinstance(kind, Struct):
        for position, item in enumerate(kind.items):
            yield from leaves(value and value.items[position], item, tag_of)
    elif isinstance(kind, Union):
        yield "i64", value and (value.tag if isinstance(value, Union) else tag_of(value.key))
        present = options_of(value) if value else {}
        for key, option in kind.options.items():
            if not isinstance(option, Const):
                yield from leaves(present.get(key), option, tag_of)


def word_types(kind: Value) -> list[str]:
    return [word for word, _ in leaves(None, kind, hash)]


def rebuild(kind: Value, codes: Iterator[str]) -> Value:
    """The value of this type that these registers hold."""
    if isinstance(kind, Scalar):
        return Scalar(kind.cls, next(codes))
    if isinstance(kind, Ref):
        return Ref(kind.cell, next(codes))
    if isinstance(kind, Struct):
        return kind.with_items([rebuild(item, codes) for item in kind.items])
    if isinstance(kind, Union):
        tag = next(codes)
        return Union(tag, {key: rebuild(option, codes) for key, option in kind.options.items()})
    return kind
