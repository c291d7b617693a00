"""Dicts with any keys, and the methods that all dicts share. A table also works as plain Python."""

import collections.abc
import operator
from collections.abc import Iterator
from typing import Any

from farm.compiler.heap import STAND_INS, Heap
from farm.compiler.library.attributes import make
from farm.compiler.library.hashing import is_match, key_hash
from farm.compiler.library.registry import models, require, subroutine
from farm.compiler.values import Opaque, Unsupported

_FREE = -1
"""No hash is this."""
_NO_DEFAULT = NotImplemented


class Mapping:
    """The methods of a dict, in terms of its subscripts and its keys."""

    python_class: type = dict

    def __eq__(self: Any, other: Any) -> Any:
        if not isinstance(other, dict):
            return NotImplemented
        require(type(self) is dict or type(other) is dict, "== of two special dicts")
        return len(self) == len(other) and all(
            key in other and is_match(self[key], other[key]) for key in self
        )

    def __or__(self: Any, other: Any) -> Any:
        require(type(self) is dict and type(other) is dict, "| of special dicts")
        return {**self, **other}

    def __ior__(self: Any, other: Any) -> Any:
        require(not isinstance(self, collections.Counter), "|= of a Counter")
        self.update(other)
        return self

    def get(self: Any, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self: Any, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self: Any, key: Any, default: Any = _NO_DEFAULT) -> Any:
        if key not in self:
            require(default is not _NO_DEFAULT, "a key that is not in its dict", KeyError)
            return default
        value = self[key]
        del self[key]
        return value

    def update(self: Any, other: Any = (), /, **named: Any) -> None:
        for key, value in other.items() if isinstance(other, dict) else other:
            self[key] = value
        for key, value in named.items():
            self[key] = value

    def copy(self: Any) -> Any:
        return {**self}

    def keys(self) -> Any:
        return make(_Keys, _owner=self)

    def values(self) -> Any:
        return make(_Values, _owner=self)

    def items(self) -> Any:
        return make(_Items, _owner=self)


class _View:
    _owner: Any

    def __len__(self) -> int:
        return len(self._owner)


class _Keys(_View):
    python_class: type = type({}.keys())

    def __iter__(self) -> Iterator[Any]:
        yield from self._owner

    def __contains__(self, key: Any) -> bool:
        return key in self._owner

    def __eq__(self, other: Any) -> Any:
        return isinstance(other, collections.abc.Set) and len(self) == len(other) and self <= other

    def __le__(self, other: Any) -> Any:
        return all(key in other for key in self) if isinstance(other, collections.abc.Set) else NotImplemented

    def __ge__(self, other: Any) -> Any:
        return all(key in self for key in other) if isinstance(other, collections.abc.Set) else NotImplemented


class _Values(_View):
    python_class: type = type({}.values())

    def __iter__(self) -> Iterator[Any]:
        for _, value in self._owner.items():
            yield value


class _Items(_View):
    python_class: type = type({}.items())

    def __iter__(self) -> Iterator[Any]:
        owner = self._owner
        for key in owner:
            yield key, owner[key]

    def __eq__(self, other: Any) -> Any:
        raise Unsupported("== of the items of a dict")


class Table(Mapping):
    """Entries in the order of their insertion, and an open-addressed index into them."""

    _keys: list[Any]
    _values: list[Any]
    _hashes: list[int]
    _index: list[int]
    _count: int

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        count, entries = self._count, len(self._keys)
        for entry in range(entries):
            if self._hashes[entry] != _FREE:
                yield self._keys[entry]
                require(
                    self._count == count and len(self._keys) == entries,
                    "a dict that changes in a loop over it",
                )

    def __contains__(self, key: Any) -> bool:
        return self._entry(key, key_hash(key)) != _FREE

    def __getitem__(self, key: Any) -> Any:
        entry = self._entry(key, key_hash(key))
        return self._missing(key) if entry == _FREE else self._values[entry]

    @subroutine
    def __setitem__(self, key: Any, value: Any) -> None:
        number = key_hash(key)
        entry = self._entry(key, number)
        if entry != _FREE:
            self._values[entry] = value
            return
        if 2 * len(self._keys) >= len(self._index):
            self._rebuild()
        self._link(number, len(self._keys))
        self._keys.append(key)
        self._values.append(value)
        self._hashes.append(number)
        self._count += 1

    def __delitem__(self, key: Any) -> None:
        entry = self._entry(key, key_hash(key))
        require(entry != _FREE, "a key that is not in its dict", KeyError)
        self._hashes[entry] = _FREE
        self._count -= 1

    def _missing(self, key: Any) -> Any:
        raise KeyError("a key that is not in its dict")

    @subroutine
    def _entry(self, key: Any, number: int) -> int:
        mask = len(self._index) - 1
        place = _mixed(number) & mask
        while (entry := self._index[place]) != _FREE:
            if self._hashes[entry] == number and is_match(self._keys[entry], key):
                break
            place = (place + 1) & mask
        return entry

    @subroutine
    def _link(self, number: int, entry: int) -> None:
        mask = len(self._index) - 1
        place = _mixed(number) & mask
        while self._index[place] != _FREE:
            place = (place + 1) & mask
        self._index[place] = entry

    @subroutine
    def _rebuild(self) -> None:
        size = 8
        while size < 4 * self._count:
            size *= 2
        self._index = [_FREE] * size
        kept = 0
        for entry in range(len(self._keys)):
            if self._hashes[entry] != _FREE:
                self._keys[kept], self._values[kept] = self._keys[entry], self._values[entry]
                self._hashes[kept] = self._hashes[entry]
                self._link(self._hashes[kept], kept)
                kept += 1
        del self._keys[kept:], self._values[kept:], self._hashes[kept:]

    def clear(self) -> None:
        for entry in range(len(self._hashes)):
            self._hashes[entry] = _FREE
        self._count = 0

    def popitem(self) -> Any:
        require(self._count > 0, "an item of an empty dict", KeyError)
        key = list(self)[-1]
        return key, self.pop(key)

    def copy(self) -> Any:
        result = new_table(_model_of(type(self)))
        Mapping.update(result, self)
        return result


def _mixed(number: int) -> int:
    return ((number & 0x7FFFFFFF) * 0x9E3779B1) >> 20


class OrderedTable(Table):
    """`collections.OrderedDict`."""

    python_class = collections.OrderedDict

    def popitem(self, last: Any = True) -> Any:
        require(self._count > 0, "an item of an empty dict", KeyError)
        key = list(self)[-1 if last else 0]
        return key, self.pop(key)

    def move_to_end(self, key: Any) -> None:
        self[key] = self.pop(key)


class DefaultTable(Table):
    """`collections.defaultdict`."""

    python_class = collections.defaultdict
    default_factory: Any

    def _missing(self, key: Any) -> Any:
        require(self.default_factory is not None, "a key that is not in its dict", KeyError)
        value = self[key] = self.default_factory()
        return value

    def copy(self) -> Any:
        return collections.defaultdict(self.default_factory, self)


class CountingTable(Table):
    """`collections.Counter`."""

    python_class = collections.Counter

    def _missing(self, key: Any) -> Any:
        return 0

    def __delitem__(self, key: Any) -> None:
        if key in self:
            Table.__delitem__(self, key)

    def update(self, other: Any = ()) -> None:  # type: ignore[override]
        if isinstance(other, dict):
            is_empty = not self
            for key, count in other.items():
                self[key] = count if is_empty else count + self[key]
        else:
            for key in other:
                self[key] += 1

    def subtract(self, other: Any) -> None:
        for key, count in other.items() if isinstance(other, dict) else [(key, 1) for key in other]:
            self[key] -= count

    def elements(self) -> Iterator[Any]:
        return (key for key, count in self.items() for _ in range(count))

    def total(self) -> Any:
        return sum(self.values())

    def most_common(self, n: Any = None) -> Any:
        ranked = sorted(self.items(), key=operator.itemgetter(1), reverse=True)
        return ranked if n is None else ranked[: max(n, 0)]


def _model_of(cls: type) -> Any:
    if cls is dict:
        return Table
    return CountingTable if cls is collections.Counter else OrderedTable


def new_table(cls: Any = Table, **fields: Any) -> Any:
    """An empty one."""
    return make(cls, _keys=[], _values=[], _hashes=[], _index=[_FREE] * 8, _count=0, **fields)


def from_pairs(pairs: Any) -> Any:
    """A dict comprehension."""
    return dict(pairs)


@models(collections.defaultdict)
def _default_dict(factory: Any = None, other: Any = ()) -> Any:
    result = new_table(DefaultTable, default_factory=factory)
    result.update(other)
    return result


@models(collections.OrderedDict)
def _ordered_dict(other: Any = (), /, **named: Any) -> Any:
    result = new_table(OrderedTable)
    result.update(other, **named)
    return result


@models(collections.Counter)
def _counter(iterable: Any = ()) -> Any:
    result = new_table(CountingTable)
    result.update(iterable)
    return result


@models(dict.fromkeys)
def _from_keys(iterable: Any, value: Any = None) -> Any:
    return {key: value for key in iterable}  # noqa: C420


def table_of(live: dict[Any, Any]) -> Any:
    """The stand-in for a live dict."""
    table = _MODELS[type(live)]()
    vars(table).update(_keys=[], _values=[], _hashes=[], _index=[_FREE] * 8, _count=0)
    if isinstance(live, collections.defaultdict):
        vars(table).update(default_factory=live.default_factory)
    try:
        for key, value in live.items():
            table[key] = value
    except Unsupported as error:
        return Opaque(dict, str(error))
    return table


def _stand_in(heap: Heap, live: dict[Any, Any]) -> Any:
    return table_of(live)


_MODELS = {cls.python_class: cls for cls in (Table, OrderedTable, DefaultTable, CountingTable)}
STAND_INS.update(dict.fromkeys(_MODELS.keys() - {dict}, _stand_in))
