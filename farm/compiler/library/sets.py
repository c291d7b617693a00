"""Sets, laid out as CPython lays them out, so that a loop meets their items in the same order."""

import ast
import ctypes
import functools
import random
import sys
from collections.abc import Iterator
from typing import Any

from farm.compiler.flow import Flow
from farm.compiler.heap import STAND_INS, Buffer, Heap
from farm.compiler.library.attributes import make
from farm.compiler.library.hashing import is_match, key_hash
from farm.compiler.library.registry import emits, models, require, subroutine
from farm.compiler.library.sequences import new_buffer
from farm.compiler.values import NONE, Opaque, Unsupported, Value

_UNUSED, _ACTIVE, _DELETED = range(3)
_SMALLEST = 8
_LINEAR_PROBES = 9


class _Header(ctypes.Structure):
    """CPython's `PySetObject`, after the object's header. Each entry of the table is a key and its hash."""

    _fields_ = [
        *((name, ctypes.c_ssize_t) for name in ("fill", "used", "mask")),
        ("table", ctypes.POINTER(ctypes.c_ssize_t)),
        *((name, ctypes.c_ssize_t) for name in ("hash", "finger")),
    ]


def _next_place(place: int, perturb: int, mask: int) -> tuple[int, int]:
    perturb = (perturb >> 5) & (2**59 - 1)
    return (place * 5 + 1 + perturb) & mask, perturb


class FrozenSet:
    """It also works as plain Python. `_fill` counts the places that are not unused."""

    python_class: type = frozenset
    _keys: Buffer
    _hashes: list[int]
    _states: list[int]
    _used: int
    _fill: int
    _finger: int

    def __len__(self) -> int:
        return self._used

    def __iter__(self) -> Iterator[Any]:
        _require_known_order()
        used, place = self._used, 0
        while place < len(self._states):
            if self._states[place] == _ACTIVE:
                yield self._keys[place]
                require(self._used == used, "a set that changes in a loop over it")
            place += 1

    @subroutine
    def __contains__(self, key: Any) -> bool:
        return self._states[self._find(key, key_hash(key))] == _ACTIVE

    @subroutine
    def _find(self, key: Any, number: int) -> int:
        """Where the key is, or else where it would go."""
        mask = len(self._states) - 1
        start, perturb, free = number & mask, number, -1
        while True:
            for place in range(start, start + 1 + _LINEAR_PROBES * (start + _LINEAR_PROBES <= mask)):
                state = self._states[place]
                if state == _UNUSED:
                    return place if free < 0 else free
                if state == _DELETED:
                    free = place
                elif self._hashes[place] == number and is_match(self._keys[place], key):
                    return place
            start, perturb = _next_place(start, perturb, mask)

    def _put(self, place: int, key: Any, number: int) -> None:
        self._fill += self._states[place] == _UNUSED
        self._used += 1
        self._keys[place], self._hashes[place], self._states[place] = key, number, _ACTIVE

    @subroutine
    def _put_new(self, key: Any, number: int) -> None:
        mask = len(self._states) - 1
        start, perturb = number & mask, number
        while True:
            for place in range(start, start + 1 + _LINEAR_PROBES * (start + _LINEAR_PROBES <= mask)):
                if self._states[place] == _UNUSED:
                    self._put(place, key, number)
                    return
            start, perturb = _next_place(start, perturb, mask)

    @subroutine
    def _add(self, key: Any) -> None:
        number = key_hash(key)
        place = self._find(key, number)
        state = self._states[place]
        if state != _ACTIVE:
            self._put(place, key, number)
            if state == _UNUSED and self._fill * 5 >= (len(self._states) - 1) * 3:
                self._resize(self._used * (2 if self._used > 50_000 else 4))

    @subroutine
    def _discard(self, key: Any) -> bool:
        place = self._find(key, key_hash(key))
        if self._states[place] != _ACTIVE:
            return False
        self._states[place] = _DELETED
        self._used -= 1
        return True

    @subroutine
    def _resize(self, least: int) -> None:
        size = _SMALLEST
        while size <= least:
            size *= 2
        if size == len(self._states) == _SMALLEST and self._fill == self._used:
            return
        keys, hashes, states = self._keys, self._hashes, self._states
        self._empty(size)
        for place in range(len(states)):
            if states[place] == _ACTIVE:
                self._put_new(keys[place], hashes[place])

    def _empty(self, size: int) -> None:
        self._keys, self._hashes, self._states = new_buffer(size), [0] * size, [_UNUSED] * size
        self._used = self._fill = 0

    def _update(self, items: Any) -> None:
        is_set = isinstance(items, set | frozenset | FrozenSet)
        if (is_set or type(items) is dict) and len(items):
            if (self._fill + len(items)) * 5 >= (len(self._states) - 1) * 3:
                self._resize((self._used + len(items)) * 2)
            if is_set and self._fill == 0:
                self._take_over(items)
                return
        for key in items:
            self._add(key)

    @subroutine
    def _take_over(self, other: Any) -> None:
        is_alike = len(self._states) == len(other._states) and other._fill == other._used
        for place in range(len(other._states)):
            if other._states[place] == _ACTIVE and is_alike:
                self._put(place, other._keys[place], other._hashes[place])
            elif other._states[place] == _ACTIVE:
                self._put_new(other._keys[place], other._hashes[place])

    def _subtract(self, items: Any) -> None:
        if items is self:
            self._empty(_SMALLEST)
            return
        for key in items:
            self._discard(key)
        if self._fill - self._used > (len(self._states) - 1) // 4:
            self._resize(self._used * (2 if self._used > 50_000 else 4))

    def _new(self) -> Any:
        return _empty_set(FrozenSet)

    def _copy(self) -> Any:
        result = self._new()
        result._update(self)
        return result

    def copy(self) -> Any:
        return self

    def union(self, *others: Any) -> Any:
        result = self._copy()
        for other in others:
            if other is not self:
                result._update(other)
        return result

    def intersection(self, other: Any) -> Any:
        if other is self:
            return self._copy()
        result, is_set = self._new(), isinstance(other, set | frozenset | FrozenSet)
        walked, searched = (self, other) if is_set and len(other) > len(self) else (other, self)
        for key in walked:
            if key in searched:
                result._add(key)
        return result

    def difference(self, other: Any) -> Any:
        is_sized = isinstance(other, set | frozenset | FrozenSet) or type(other) is dict
        if not is_sized or len(self) >> 2 > len(other):
            result = self._copy()
            result._subtract(other)
            return result
        result = self._new()
        for key in self:
            if key not in other:
                result._add(key)
        return result

    def symmetric_difference(self, other: Any) -> Any:
        require(sys.version_info < (3, 13), "^ of sets under this version of Python")
        result = self._new()
        result._update(other)
        for key in self:
            if not result._discard(key):
                result._add(key)
        return result

    def __xor__(self, other: Any) -> Any:
        return self.symmetric_difference(other) if isinstance(other, set | frozenset) else NotImplemented

    def issubset(self, other: Any) -> bool:
        others = other if isinstance(other, set | frozenset) else set(other)
        return all(key in others for key in self)

    def issuperset(self, other: Any) -> bool:
        return all(key in self for key in other)

    def isdisjoint(self, other: Any) -> bool:
        return not any(key in self for key in other)

    def __or__(self, other: Any) -> Any:
        return self.union(other) if isinstance(other, set | frozenset) else NotImplemented

    def __and__(self, other: Any) -> Any:
        return self.intersection(other) if isinstance(other, set | frozenset) else NotImplemented

    def __sub__(self, other: Any) -> Any:
        return self.difference(other) if isinstance(other, set | frozenset) else NotImplemented

    def __eq__(self, other: Any) -> Any:
        return (
            len(self) == len(other) and self <= other
            if isinstance(other, set | frozenset)
            else NotImplemented
        )

    def __le__(self, other: Any) -> Any:
        return self.issubset(other) if isinstance(other, set | frozenset) else NotImplemented

    def __ge__(self, other: Any) -> Any:
        return self.issuperset(other) if isinstance(other, set | frozenset) else NotImplemented

    def __lt__(self, other: Any) -> Any:
        return self <= other and len(self) < len(other)

    def __gt__(self, other: Any) -> Any:
        return self >= other and len(self) > len(other)


class Set(FrozenSet):
    """Python's set."""

    python_class = set

    def _new(self) -> Any:
        return _empty_set(Set)

    def copy(self) -> Any:
        return self._copy()

    def add(self, key: Any) -> None:
        self._add(key)

    def discard(self, key: Any) -> None:
        self._discard(key)

    def remove(self, key: Any) -> None:
        require(self._discard(key), "the removal of an item that is not in its set", KeyError)

    def pop(self) -> Any:
        require(self._used > 0, "an item of an empty set", KeyError)
        _require_known_order()
        place = self._finger & (len(self._states) - 1)
        while self._states[place] != _ACTIVE:
            place = (place + 1) & (len(self._states) - 1)
        self._states[place], self._finger = _DELETED, place + 1
        self._used -= 1
        return self._keys[place]

    def clear(self) -> None:
        self._empty(_SMALLEST)

    def update(self, *others: Any) -> None:
        for other in others:
            if other is not self:
                self._update(other)

    def difference_update(self, other: Any) -> None:
        self._subtract(other)

    def intersection_update(self, other: Any) -> None:
        kept = self.intersection(other)
        self._keys, self._hashes, self._states = kept._keys, kept._hashes, kept._states
        self._used, self._fill = kept._used, kept._fill

    def __ior__(self, other: Any) -> Any:
        require(isinstance(other, set | frozenset), "|= of a set and something else")
        self.update(other)
        return self

    def __iand__(self, other: Any) -> Any:
        require(isinstance(other, set | frozenset), "&= of a set and something else")
        self.intersection_update(other)
        return self

    def __isub__(self, other: Any) -> Any:
        require(isinstance(other, set | frozenset), "-= of a set and something else")
        self._subtract(other)
        return self


def _empty_set(cls: Any) -> Any:
    result = cls()
    result._finger = 0
    result._empty(_SMALLEST)
    return result


@models(_empty_set)
def _compiled_empty_set(cls: Any) -> Any:
    hashes, states = [0] * _SMALLEST, [_UNUSED] * _SMALLEST
    return make(cls, _keys=new_buffer(_SMALLEST), _hashes=hashes, _states=states, _used=0, _fill=0, _finger=0)


@models(set)
def _set(iterable: Any = ()) -> Any:
    result = _empty_set(Set)
    result._update(iterable)
    return result


@models(frozenset)
def _frozen_set(iterable: Any = ()) -> Any:
    if isinstance(iterable, frozenset):
        return iterable
    result = _empty_set(FrozenSet)
    result._update(iterable)
    return result


def from_items(items: Any) -> Any:
    """A set display or comprehension."""
    return set(items)


def copy_of_display(cx: Flow, node: ast.Set) -> Value:
    """A display of constants, whose order depends on how Python's own compiler built it."""
    if len(node.elts) < 3:
        return cx.call(set, cx.heap.describe(tuple(each.value for each in node.elts)))  # type: ignore[attr-defined]
    constants = cx.frame.function.__code__.co_consts  # type: ignore[attr-defined]
    wanted = frozenset(ast.literal_eval(node))
    frozen = next((each for each in constants if isinstance(each, frozenset) and each == wanted), None)
    if frozen is None:
        raise Unsupported("a set of constants inside a nested function. Move it to the top of the file")
    return cx.call(set, cx.heap.describe(frozen))


@functools.cache
def _is_order_known() -> bool:
    """Whether the model keeps step with this interpreter's sets through a series of changes."""
    generator = random.Random(0)
    real: list[Any] = [set(), set()]
    models = [_empty_set(Set), _empty_set(Set)]
    names = (
        ["add"] * 12 + ["discard"] * 6 + ["difference", "intersection", "union", "difference_update", "copy"]
    )
    for _ in range(1500):
        name, own, key = generator.choice(names), generator.randrange(2), generator.randrange(-40, 90) * 4
        for pair in (real, models):
            arguments = {"add": [key], "discard": [key], "copy": []}.get(name, [pair[1 - own]])
            pair[own] = getattr(pair[own], name)(*arguments) or pair[own]
        if list(real[own]) != [
            key for key, state in zip(models[own]._keys, models[own]._states, strict=True) if state == _ACTIVE
        ]:
            return False
    return True


def _require_known_order() -> None:
    """Compiled, it bails out unless the model has passed its check."""


@emits(_require_known_order)
def _check_order(cx: Flow) -> Value:
    cx.guard(_is_order_known(), "the order of a set, under this version of Python")
    return NONE


def _stand_in(heap: Heap, live: Any) -> Any:
    header = _Header.from_address(id(live) + object.__basicsize__)
    if sys.implementation.name != "cpython" or header.used != len(live):
        return Opaque(type(live), "a set, under this version of Python")
    model, keys = _empty_set(Set if isinstance(live, set) else FrozenSet), {id(key): key for key in live}
    model._empty(header.mask + 1)
    try:
        for place in range(header.mask + 1):
            if (address := header.table[2 * place]) in keys:
                model._put(place, keys[address], key_hash(keys[address]))
            elif address:
                model._states[place] = _DELETED
    except Unsupported as error:
        return Opaque(type(live), str(error))
    model._fill, model._finger = header.fill, header.finger
    return model


STAND_INS.update({set: _stand_in, frozenset: _stand_in})
