"""The types of what is in memory, which hold for the whole program.

Objects that can meet in one variable share a cell. Each field of a cell has the narrowest type for all that
is ever stored in it, so a field that always holds one constant takes no room, and reading it costs nothing.
Objects that the constructor made are the cell's members, and a field is read from them on its first use.
"""

import types
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any

import numpy as np

from farm.compiler.values import (
    SCALARS,
    UNBOUND,
    Array,
    Const,
    Live,
    Opaque,
    Ref,
    Scalar,
    Struct,
    Value,
    bound,
    join,
    word_types,
)

STAND_INS: dict[type, Callable[["Heap", Any], Any]] = {}
"""For a class that the library models: from one of its objects to the model's."""
LONGEST_TUPLE = 64
"""Longer ones are kept in memory."""
ITEM = "item"
"""The one field of a buffer's cell."""

_HEAP_TYPE = 1 << 9


class Buffer(list):
    """A run of values of one type, on which the library builds its containers. `...` marks a free place."""


class Record(dict):
    """A dict whose keys are known when it is compiled. Each is a field, with a type of its own."""

    python_class = dict


class Raw:
    """The memory of arrays."""

    def __init__(self, array: np.ndarray, is_shared: bool = False) -> None:
        self.array = array
        self.is_shared = is_shared


class Shared:
    """An array that compiled code and Python both read and write, where it lies."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array


class Cell:
    """What is known of a set of objects of one class."""

    def __init__(self, cls: type, origin: Hashable) -> None:
        self.cls = cls
        self.fields: dict[Any, Value] = {}
        self.members: list[Any] = []
        self.members_read: dict[Any, int] = {}
        self.origins = [origin]
        """The places where its objects are made."""
        self.orders: set[tuple | None] = set()
        """For a record: the keys of its objects, in order. None stands for any order."""
        self.is_written = False
        self._parent: Cell | None = None

    def find(self) -> "Cell":
        """The cell that this one has become part of."""
        root = self
        while root._parent:
            root = root._parent
        if root is not self:
            self._parent = root
        return root


FRESH = Cell(Raw, None)
"""Of the memory of arrays that an episode makes."""


class Layout:
    """Where each word of each field lies. Addresses come first, which is all that the collector must know."""

    def __init__(self, fields: dict[Any, Value]) -> None:
        kinds = {name: word_types(kind) for name, kind in fields.items()}
        self.addresses = sum(words.count("ptr") for words in kinds.values())
        self.size = sum(map(len, kinds.values()))
        free = {True: iter(range(self.addresses)), False: iter(range(self.addresses, self.size))}
        self.words = {name: [(w, next(free[w == "ptr"])) for w in words] for name, words in kinds.items()}

    def header(self) -> int:
        """The low half of the word before a block. The high half is the block's size in words."""
        return self.size << 16 | self.addresses << 1 | 1


class Heap:
    """The cells of one program. `has_changed` says that code written so far may be out of date."""

    def __init__(self, tables: set[Hashable], varying: Collection[tuple[type, Any]] = ()) -> None:
        self.varying = varying
        """The fields, by class and name, whose numbers are data even if all members agree on them."""
        self.has_changed = False
        self.tables = tables
        """The origins of the dicts that cannot be records."""
        self.cells: list[Cell] = []
        self.root = self._new_cell(Record, None)
        """Holds the address of each live object that the code names."""
        self.root.is_written = True
        self.root.members.append(Record())
        self.texts: dict[np.dtype, dict[Hashable, Value]] = {}
        """For each dtype of strings: what its arrays can hold. They hold the tags."""
        self.exported: dict[tuple[Any, ...], int] = {}
        """Numbers the kinds of value that are handed to Python."""
        self._tags: dict[Hashable, int] = {UNBOUND.key: 0}
        self._sites: dict[Hashable, Cell] = {}
        self._described: dict[int, tuple[Any, Value]] = {}
        self._sources: dict[int, Any] = {}
        self._root_names: dict[int, int] = {}
        self._layouts: dict[Cell, Layout] = {}

    def tag_of(self, key: Hashable) -> int:
        return self._tags.setdefault(key, len(self._tags))

    def text_tag(self, dtype: np.dtype, text: Any) -> int:
        """Notes that arrays of this dtype can hold this string."""
        known, value = self.texts.setdefault(dtype, {}), Const(text)
        if value.key not in known:
            known[value.key] = value
            self.has_changed = True
        return self.tag_of(value.key)

    def cell_at(self, site: Hashable, cls: type) -> Cell:
        """Of the objects that are made at this place in the program."""
        if (site, cls) not in self._sites:
            self._sites[site, cls] = self._new_cell(cls, site)
        return self._sites[site, cls].find()

    def source_of(self, member: Any) -> Any:
        """The live object that a member stands in for, or an array that lies in it."""
        return self._sources[id(member)]

    def for_other_objects(self) -> "Heap":
        """A heap that describes objects afresh, with the tags of this one."""
        other = Heap(self.tables)
        other._tags = self._tags
        other.texts = {dtype: dict(known) for dtype, known in self.texts.items()}
        return other

    def root_field(self, live: Live) -> int:
        """The field of the root that holds this address."""
        if id(live.member) not in self._root_names:
            name = self._root_names[id(live.member)] = len(self._root_names)
            self.root.members[0][name] = live.member
        return self._root_names[id(live.member)]

    def has_field(self, cell: Cell, name: Any) -> bool:
        return name in cell.fields or any(name in fields_of(member) for member in cell.members)

    def field(self, cell: Cell, name: Any) -> Value | None:
        """Its type, or None if nothing is yet known to be there."""
        while (done := cell.members_read.get(name, 0)) < len(cell.members):
            cell.members_read[name] = len(cell.members)
            for member in cell.members[done:]:
                for value in self.member_values(member, name):
                    self._widen(
                        cell.find(), name, _as_data(value) if (cell.cls, name) in self.varying else value
                    )
            cell = cell.find()
        return cell.fields.get(name)

    def widen(self, cell: Cell, name: Any, value: Value) -> None:
        """Makes the field's type fit this value too."""
        self.field(cell, name)
        self._widen(cell.find(), name, value)

    def member_values(self, member: Any, name: Any) -> Iterable[Value]:
        if isinstance(member, Buffer):
            return [self.describe(item) for item in member if item is not ...]
        fields = fields_of(member)
        return [self.describe(fields[name]) if name in fields else UNBOUND]

    def layout(self, cell: Cell) -> Layout:
        if cell not in self._layouts:
            self._layouts[cell] = Layout(cell.fields)
        return self._layouts[cell]

    def join(self, old: Value, new: Value) -> Value:
        return join(old, new, self._unify)

    def settle(self) -> None:
        """Reads the fields in use from members that have joined their cell since."""
        for cell in self.cells:
            if cell.find() is cell:
                for name in list(cell.fields):
                    self.field(cell.find(), name)

    def describe(self, thing: Any) -> Value:
        """The value of an object that exists now."""
        cls = type(thing)
        if cls in SCALARS or cls is str or thing is None:
            return Const(thing)
        if id(thing) not in self._described:
            value = self._describe(thing, cls)
            self._described[id(thing)] = (thing, value)
            if isinstance(value, Ref | Array):
                self._sources[id(reference_in(value).code.member)] = thing  # type: ignore[union-attr]
        return self._described[id(thing)][1]

    def _describe(self, thing: Any, cls: type) -> Value:
        if isinstance(thing, tuple) and len(thing) <= LONGEST_TUPLE:
            return Struct(cls, [self.describe(item) for item in thing])
        if cls in (slice, range):
            return Struct(cls, [self.describe(item) for item in (thing.start, thing.stop, thing.step)])
        if cls is np.ndarray:
            return self._describe_array(thing)
        if cls is Shared:
            return self._view(thing.array, Raw(thing.array, is_shared=True), 0)
        if cls in STAND_INS:
            return self._adopt(STAND_INS[cls](self, thing), id(thing))
        if cls in (Buffer, Record, Raw) or is_plain_class(cls):
            return self._adopt(thing, id(thing))
        owner = getattr(thing, "__self__", None) if callable(thing) else None
        if isinstance(thing, types.MethodType) or type(owner) in STAND_INS:
            return self._describe_method(thing, self.describe(owner))
        return Const(thing)

    def _describe_method(self, method: Any, owner: Value) -> Value:
        function = getattr(method, "__func__", None)
        if type(method.__self__) in STAND_INS:
            function = getattr(owner.cls, method.__name__, None)
        if function is None:
            return Const(method)
        return bound(function, owner)

    def _describe_array(self, array: np.ndarray) -> Value:
        if array.dtype.kind in "US":
            tags = [self.text_tag(array.dtype, text) for text in array.flat]
            words = np.array(tags, np.int64).reshape(array.shape)
            words.flags.writeable = array.base is None
            return self._view(words, Raw(words), 0, array.dtype)
        if array.dtype.type not in SCALARS or not array.dtype.isnative:
            return Opaque(np.ndarray, f"an array of dtype {array.dtype}")
        whole = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        offset = array.ctypes.data - whole.ctypes.data
        is_regular = not any(number % array.itemsize for number in (offset, *array.strides))
        if not (is_regular and (whole.flags.c_contiguous or whole.flags.f_contiguous)):
            return Opaque(np.ndarray, "an array with an unusual layout in memory")
        if (key := -id(whole)) not in self._described:
            self._described[key] = (Raw(whole), UNBOUND)
        return self._view(array, self._described[key][0], offset // array.itemsize)

    def _view(self, array: np.ndarray, raw: Raw, offset: int, dtype: np.dtype | None = None) -> Value:
        strides = [stride // array.itemsize for stride in array.strides]
        return Array.of(dtype or array.dtype, self.describe(raw), offset, array.shape, strides)

    def _adopt(self, member: Any, origin: int) -> Value:
        if isinstance(member, Value):
            return member
        cell = self._new_cell(type(member), origin)
        cell.members.append(member)
        if isinstance(member, Record):
            cell.orders.add(tuple(member))
        reference = Ref(cell, Live(member))
        self._described[id(member)] = (member, reference)
        return reference

    def _new_cell(self, cls: type, origin: Hashable) -> Cell:
        self.cells.append(Cell(cls, origin))
        return self.cells[-1]

    def _widen(self, cell: Cell, name: Any, value: Value) -> None:
        old = cell.fields.get(name)
        new = value if old is None else self.join(old, value)
        # Joining may have merged this very cell into another.
        if cell.find() is not cell or cell.fields.get(name) is not old:
            self._widen(cell.find(), name, new)
        elif new is not old:
            cell.fields[name] = new
            self._layouts.pop(cell, None)
            self.has_changed = True

    def _unify(self, kept: Cell, merged: Cell) -> Cell:
        if merged is kept or merged is FRESH:
            return kept
        if kept is FRESH:
            return merged
        if len(merged.origins) > len(kept.origins):
            kept, merged = merged, kept
        merged._parent = kept
        kept.members += merged.members
        kept.origins += merged.origins
        kept.orders |= merged.orders
        kept.is_written |= merged.is_written
        self.has_changed = True
        for name, kind in list(merged.fields.items()):
            self._widen(kept.find(), name, kind)
        return kept.find()


def reference_in(value: Value) -> Value:
    """An object's address, or that of an array's memory."""
    return value.base if isinstance(value, Array) else value


def _as_data(value: Value) -> Value:
    if isinstance(value, Struct) and not isinstance(value, Array):
        return value.with_items([_as_data(item) for item in value.items])
    return Scalar(value.cls, "") if value.key in SCALARS else value


def is_plain_class(cls: type) -> bool:
    """Whether it is written in Python, and all of an object's state is in its attributes."""
    if cls is types.SimpleNamespace:
        return True
    bases = cls.__mro__[:-1]
    is_python = all(base.__flags__ & _HEAP_TYPE and not _has_own_state(base) for base in bases)
    package = str(cls.__module__).partition(".")[0]  # Some of Cython's types have a descriptor there.
    is_constant = hasattr(cls, "_member_map_") or package in ("logging", "typing")
    return bool(bases) and is_python and not is_constant and package != "numpy"


def fields_of(member: Any) -> Any:
    """The attributes of an object, or the entries of a record."""
    if isinstance(member, Record):
        return member
    if not hasattr(type(member), "__slots__"):
        return vars(member)
    fields = dict(getattr(member, "__dict__", {}))
    for base in type(member).__mro__:
        for name, slot in vars(base).items():
            if isinstance(slot, types.MemberDescriptorType) and hasattr(member, name):
                fields[name] = slot.__get__(member)
    return fields


def _has_own_state(cls: type) -> bool:
    """A class from an extension module has methods that are not Python's."""
    native = (types.WrapperDescriptorType, types.MethodDescriptorType, types.BuiltinFunctionType)
    return any(
        isinstance(value, native) and getattr(value, "__objclass__", getattr(value, "__self__", None)) is cls
        for value in vars(cls).values()
    )
