"""Lists, tuples and deques."""

import collections
import operator
from collections.abc import Callable, Iterator
from typing import Any

from farm.compiler import memory
from farm.compiler.flow import Flow
from farm.compiler.heap import STAND_INS, Buffer, Heap
from farm.compiler.library import indexing, iteration, scalars
from farm.compiler.library.attributes import MODELS, make
from farm.compiler.library.operators import matches
from farm.compiler.library.registry import emits, is_constant, models, primitive, require, whole_primitive
from farm.compiler.values import NONE, Const, Ref, Struct, Value, integer, tuple_of

_EMPTY = tuple_of([])
_MISSING = "a search for an item that is not there"


class FixedList(Struct):
    """A list that nothing changes or keeps, so its items are held apart. `meta` is where it is made."""

    def storable(self, cx: Any) -> Value:
        cx.known.heap_lists.add(self.meta)
        cx.heap.has_changed = True
        return _in_heap(cx, List, self.items, self.meta)


def _in_heap(cx: Flow, cls: type, items: Any, site: Any) -> Ref:
    stored = [item.storable(cx) for item in items]
    buffer, count = memory.new_buffer(cx, len(stored), site), Const(len(stored))
    for index, item in enumerate(stored):
        memory.set_item(cx, buffer, index, item)
    return memory.new_object(cx, cls, {"_length": count, "_room": count, "_items": buffer}, site)


def as_list(cx: Flow, gathered: Value) -> Value:
    """Of what `collect` gives."""
    if isinstance(gathered, Ref):
        return gathered
    if cx.site() in cx.known.heap_lists:
        return _in_heap(cx, List, gathered.items, cx.site())
    return FixedList(list, gathered.items, cx.site())


def as_tuple(cx: Flow, gathered: Value) -> Value:
    """Of what `collect` gives."""
    return cx.call(copy_as, Const(Tuple), gathered) if isinstance(gathered, Ref) else gathered


@emits(list)
def _list(cx: Flow, iterable: Value = _EMPTY) -> Value:
    if isinstance(iterable, Ref) and issubclass(iterable.cls, Stored):
        return cx.call(copy_as, Const(List), iterable)
    return as_list(cx, iteration.collect(cx, iterable))


@emits(tuple)
def _tuple(cx: Flow, iterable: Value = _EMPTY) -> Value:
    return as_tuple(cx, iteration.collect(cx, iterable))


def new_buffer(count: int) -> Buffer:
    """Room for items."""
    return Buffer([...] * count)


@emits(new_buffer)
def _new_buffer(cx: Flow, count: Value) -> Value:
    return memory.new_buffer(cx, scalars.as_index(cx, count))


@primitive
def _enlarged(cx: Flow, buffer: Value, used: Value, room: Value) -> Value:
    larger = memory.new_buffer(cx, scalars.as_index(cx, room), like=buffer)
    size = cx.multiply(scalars.as_index(cx, used), cx.heap.layout(buffer.cell).size, 8)
    memory.move(cx, memory.address(cx, larger), memory.address(cx, buffer), size)
    return larger


@primitive
def _shift(cx: Flow, buffer: Value, target: Value, source: Value, count: Value) -> Value:
    buffer.cell.is_written = True
    start, width = memory.address(cx, buffer), cx.heap.layout(buffer.cell).size
    to, origin, words = (cx.multiply(scalars.as_index(cx, each), width) for each in (target, source, count))
    memory.move(cx, cx.offset(start, to), cx.offset(start, origin), cx.multiply(words, 8))
    return NONE


@whole_primitive
def _place(cx: Flow, index: Value, length: Value) -> Value:
    return integer(indexing.checked_index(cx, scalars.as_index(cx, index), scalars.as_index(cx, length)))


@primitive
def _span(cx: Flow, part: Value, length: Value) -> Value:
    return tuple_of([integer(each) for each in indexing.slice_range(cx, part, scalars.as_index(cx, length))])


@primitive
def _is_fixed(cx: Flow, value: Value) -> Value:
    return Const(iteration.is_fixed(value))


@primitive
def _concatenated(cx: Flow, *parts: Value) -> Value:
    items = tuple_of([item for part in parts for item in part.items])
    return as_list(cx, items) if parts[0].cls is list else items


def _sized(cls: Any, count: int) -> Any:
    return make(cls, _length=count, _room=count, _items=new_buffer(count))


def _stored_class(sequence: Any) -> Any:
    return Tuple if isinstance(sequence, tuple) else List


def _is_like(sequence: Any, other: Any) -> bool:
    return isinstance(other, tuple) if isinstance(sequence, tuple) else type(sequence) is type(other)


def copy_as(cls: Any, sequence: Any) -> Any:
    """A list or a tuple in the heap."""
    result = _sized(cls, len(sequence))
    for i in range(len(sequence)):
        result._items[i] = sequence[i]
    return result


def joined(*parts: Any) -> list[Any]:
    """The items of all, in a new list."""
    return [item for part in parts for item in part]


def transposed(rows: Any, strict: Any = False) -> Iterator[Any]:
    """`zip(*rows)`, for any number of rows."""
    lengths = [len(row) for row in rows]
    require(
        not strict or min(lengths, default=0) == max(lengths, default=0), "a strict zip of different lengths"
    )
    for i in range(min(lengths, default=0)):
        yield tuple([row[i] for row in rows])


def _compare(op: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if not _is_like(left, right):
        return NotImplemented
    for one, other in zip(left, right, strict=False):
        if not matches(one, other):
            return op(one, other)
    return op(len(left), len(right))


class Sequence:
    """What lists and tuples can do without changing. `self` may be in the heap or not."""

    def __len__(self) -> int:
        return len(self)

    def __iter__(self) -> Iterator[Any]:
        yield from self

    def __getitem__(self, part: Any) -> Any:
        start, count, step = _span(part, len(self))
        result = _sized(_stored_class(self), count)
        for i in range(count):
            result._items[i] = self[start + i * step]
        return result

    def __eq__(self, other: Any) -> Any:
        if not _is_like(self, other):
            return NotImplemented
        if len(self) != len(other):
            return False
        for one, its in zip(self, other, strict=False):  # noqa: SIM110
            if not matches(one, its):
                return False
        return True

    def __lt__(self, other: Any) -> Any:
        return _compare(operator.lt, self, other)

    def __le__(self, other: Any) -> Any:
        return _compare(operator.le, self, other)

    def __gt__(self, other: Any) -> Any:
        return _compare(operator.gt, self, other)

    def __ge__(self, other: Any) -> Any:
        return _compare(operator.ge, self, other)

    def __add__(self, other: Any) -> Any:
        if not _is_like(self, other):
            return NotImplemented
        if _is_fixed(self) and _is_fixed(other):
            return _concatenated(self, other)
        result = _sized(_stored_class(self), len(self) + len(other))
        for i in range(len(self)):
            result._items[i] = self[i]
        for i in range(len(other)):
            result._items[len(self) + i] = other[i]
        return result

    def __mul__(self, times: Any) -> Any:
        times = max(operator.index(times), 0)
        if _is_fixed(self) and is_constant(times) and 0 < times * len(self) <= 8:
            return _concatenated(*[self for _ in range(times)])
        result = _sized(_stored_class(self), len(self) * times)
        for turn in range(times):
            for i in range(len(self)):
                result._items[turn * len(self) + i] = self[i]
        return result

    __rmul__ = __mul__

    def index(self, wanted: Any) -> int:
        for i, item in enumerate(self):
            if matches(item, wanted):
                return i
        raise ValueError(_MISSING)

    def count(self, wanted: Any) -> int:
        found = 0
        for item in self:
            found += matches(item, wanted)
        return found

    def copy(self) -> Any:
        return list(self)


class Stored(Sequence):
    """A sequence in the heap. `_length` never exceeds `_room`, which is that of `_items`."""

    _is_sequence = True
    _length: int
    _room: int
    _items: Buffer

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        if is_constant(self._length):
            for i in range(self._length):
                yield self._items[i]
            return
        i = 0
        while i < self._length:
            yield self._items[i]
            i += 1

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return Sequence.__getitem__(self, key)
        return self._items[_place(key, self._length)]


class Tuple(Stored):
    """One that is long, or whose length varies."""

    python_class = tuple


class List(Stored):
    """Python's list."""

    python_class: type = list

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(key, slice):
            self._items[_place(key, self._length)] = value
            return
        start, count, step = _span(key, self._length)
        items = list(value)
        if len(items) != count:
            require(step == 1, "an assignment to a slice of another length")
            self._splice(start, count, len(items))
        for i, item in enumerate(items):
            self._items[start + i * step] = item

    def __delitem__(self, key: Any) -> None:
        if isinstance(key, slice):
            start, count, step = _span(key, self._length)
            require(step == 1, "del of a slice with a step")
            self._splice(start, count, 0)
        else:
            self._splice(_place(key, self._length), 1, 0)

    def __iadd__(self, items: Any) -> Any:
        self.extend(items)
        return self

    def __imul__(self, times: Any) -> Any:
        self[:] = self * times
        return self

    def _splice(self, start: int, removed: int, added: int) -> None:
        length = self._length + added - removed
        if added > removed and length > self._room:
            self._room = 2 * length + 2
            self._items = _enlarged(self._items, self._length, self._room)
        _shift(self._items, start + added, start + removed, self._length - start - removed)
        self._length = length

    def append(self, item: Any) -> None:
        length = self._length
        if length == self._room:
            self._room = 2 * length + 4
            self._items = _enlarged(self._items, length, self._room)
        self._items[length] = item
        self._length = length + 1

    def extend(self, items: Any) -> None:
        for item in list(items) if type(items) is type(self) and not _is_fixed(items) else items:
            self.append(item)

    def insert(self, index: Any, item: Any) -> None:
        place = _span(slice(index, None), self._length)[0]
        self._splice(place, 0, 1)
        self._items[place] = item

    def pop(self, index: Any = -1) -> Any:
        place = _place(index, self._length)
        item = self._items[place]
        self._splice(place, 1, 0)
        return item

    def remove(self, item: Any) -> None:
        self._splice(self.index(item), 1, 0)

    def clear(self) -> None:
        self._length = 0

    def reverse(self) -> None:
        items, last = self._items, self._length - 1
        for i in range(self._length // 2):
            items[i], items[last - i] = items[last - i], items[i]

    def sort(self, *, key: Any = None, reverse: Any = False) -> None:
        # Any stable sort gives Python's order, as long as the keys have one.
        keys = self.copy() if key is None else [key(item) for item in self]
        keys = copy_as(List, keys)
        require(len(keys) == self._length, "a list that changes while it is sorted")
        for i in range(len(keys)):
            item, own, low, high = self._items[i], keys[i], 0, i
            _require_order(own)
            while low < high:
                middle = (low + high) >> 1
                if keys[middle] < own if reverse else own < keys[middle]:
                    high = middle
                else:
                    low = middle + 1
            for buffer in (self._items, keys._items):
                _shift(buffer, low + 1, low, i - low)
            self._items[low], keys._items[low] = item, own


def _require_order(key: Any) -> None:
    if isinstance(key, tuple | list):
        for part in key:
            _require_order(part)
    elif isinstance(key, set | frozenset):
        require(False, "a sort of sets")
    elif hasattr(key, "is_integer"):
        require(key == key, "a sort of NaN")


class Deque(List):
    """A list that moves its items to add or remove at the front, which is quick for short queues."""

    python_class = collections.deque
    maxlen: int | None

    def __iter__(self) -> Iterator[Any]:
        length = self._length
        for i in range(length):
            yield self._items[i]
            require(self._length == length, "a deque that changes in a loop over it")

    def __getitem__(self, key: Any) -> Any:
        return self._items[_place(key, self._length)]

    def __add__(self, other: Any) -> Any:
        return NotImplemented

    __mul__ = __rmul__ = __add__

    def append(self, item: Any) -> None:
        List.append(self, item)
        if self.maxlen is not None and self._length > self.maxlen:
            self._splice(0, 1, 0)

    def appendleft(self, item: Any) -> None:
        List.insert(self, 0, item)
        if self.maxlen is not None and self._length > self.maxlen:
            self._length -= 1

    def extendleft(self, items: Any) -> None:
        for item in list(items):
            self.appendleft(item)

    def insert(self, index: Any, item: Any) -> None:
        require(self._length != self.maxlen, "an insert into a full deque")
        List.insert(self, index, item)

    def pop(self) -> Any:  # type: ignore[override]
        return List.pop(self)

    def popleft(self) -> Any:
        return List.pop(self, 0)

    def rotate(self, n: Any = 1) -> None:
        for _ in range(n % max(self._length, 1)):
            self.appendleft(self.pop())

    def copy(self) -> Any:
        return collections.deque(self, self.maxlen)


@models(collections.deque)
def _deque(iterable: Any = (), maxlen: Any = None) -> Any:
    if maxlen is not None:
        require(isinstance(maxlen, int) and maxlen >= 0, "a maxlen that a deque refuses")
    result = make(Deque, _length=0, _room=0, _items=new_buffer(0), maxlen=maxlen)
    for item in iterable:
        result.append(item)
    return result


def _stand_in(cls: type) -> Callable[[Heap, Any], Any]:
    def convert(heap: Heap, sequence: Any) -> Any:
        model = cls()
        vars(model).update(_length=len(sequence), _room=len(sequence), _items=Buffer(sequence))
        if cls is Deque:
            model.maxlen = sequence.maxlen
        return model

    return convert


STAND_INS.update({cls.python_class: _stand_in(cls) for cls in (List, Tuple, Deque)})
MODELS.update({list: Sequence, tuple: Sequence})
