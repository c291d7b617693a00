"""Loops over anything that can be iterated. A generator is inlined, with the loop's body at each `yield`."""

import enum
import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

from farm.compiler import memory
from farm.compiler.flow import Edge, Flow
from farm.compiler.heap import ITEM, LONGEST_TUPLE
from farm.compiler.ir import Index
from farm.compiler.library import scalars
from farm.compiler.values import (
    TRUE,
    UNBOUND,
    Array,
    Const,
    Opaque,
    Ref,
    Struct,
    Union,
    Unsupported,
    Value,
    integer,
    options_of,
    tuple_of,
)

_MOST_COPIES = 64
_SHORT = 4
_UNPACKING = "another number of values than are unpacked"

Body = Callable[[Value], Any]


class Generator(Value):
    """A generator that has not started. It can be used up once, in the function that made it or a caller."""

    cls = types.GeneratorType

    def __init__(self, cx: Flow, run: Callable[[Body], Any]) -> None:
        self.path = cx.path_to("generator")
        self.key = (Generator, self.path)
        self._run = run
        cx.variables[self, "is new"] = TRUE

    def storable(self, cx: Any) -> Value:
        return Opaque(
            types.GeneratorType, "a generator that is kept, or chosen in a branch. Make a list of it"
        )

    def run(self, cx: Flow, body: Body) -> None:
        is_new = cx.resolve(cx.variables.get((self, "is new"), UNBOUND))
        cx.without(is_new, UNBOUND.key, "a generator or iterator for a second time. Make a list of it")
        cx.variables[self, "is new"] = UNBOUND
        self._run(body)


class _Hidden:
    """Owns a variable that the source does not name."""

    def __init__(self, cx: Flow) -> None:
        self.path = cx.path_to("hidden")


def is_fixed(value: Value) -> bool:
    """Whether it is a tuple or a list whose items are held apart."""
    return isinstance(value, Struct) and issubclass(value.cls, tuple | list)


def iterate(cx: Flow, value: Value, body: Body) -> None:
    if isinstance(value, Union):
        cx.split(value, lambda one: _iterate_apart(cx, one, body))
    elif isinstance(value, Generator):
        value.run(cx, body)
    elif is_fixed(value):
        is_short = len(value.items) <= _SHORT or cx.frame.is_library  # type: ignore[attr-defined]
        is_mixed = len({item.key for item in value.items}) > 1 or not all(map(_is_flat, value.items))
        _count(cx, len(value.items), lambda index: body(pick(cx, value.items, index)), is_short or is_mixed)
    elif isinstance(value, Struct) and value.cls is range:
        start, _, step = (scalars.as_index(cx, item) for item in value.items)
        _count(
            cx, range_length(cx, value), lambda index: body(integer(cx.add(start, cx.multiply(index, step))))
        )
    elif isinstance(value, Array):
        cx.guard(value.ndim > 0, "a loop over an array without dimensions")
        _count(cx, value.shape[0], lambda index: body(cx.call(operator.getitem, value, integer(index))))
    elif isinstance(value, Const) and isinstance(value.value, str | bytes | enum.EnumType):
        iterate(cx, tuple_of([Const(item) for item in value.value]), body)
    elif isinstance(value, Ref):
        iterate(cx, cx.call(_iterator_of, value), body)
    else:
        raise Unsupported(f"a loop over {scalars.describe(value)}")


def _iterate_apart(cx: Flow, value: Value, body: Body) -> None:
    with cx.changed(path=cx.path_to(value.key)):
        iterate(cx, value, body)


def _iterator_of(iterable: Any) -> Any:
    return iterable.__iter__()


def _is_flat(value: Value) -> bool:
    return all(map(_is_flat, value.items)) if isinstance(value, Struct) else isinstance(value, Const)


def range_length(cx: Flow, value: Value) -> Index:
    start, stop, step = (scalars.as_index(cx, item) for item in value.items)
    is_rising = cx.compare("sgt", step, 0)
    low, high = cx.select(is_rising, start, stop), cx.select(is_rising, stop, start)
    stride = cx.select(is_rising, step, cx.subtract(0, step))
    span = cx.select(cx.compare("slt", low, high), cx.subtract(high, low), 0)
    return cx.divide(cx.add(span, cx.add(stride, -1)), stride)


def _count(cx: Flow, count: Index, body: Callable[[Index], Any], prefers_copies: bool = False) -> None:
    site = cx.site()
    is_small = isinstance(count, int) and count <= _MOST_COPIES
    if isinstance(count, int) and is_small:
        is_wanted = (prefers_copies or cx.prefers_unrolling) and cx.copies * count <= _MOST_COPIES
        if is_wanted or count <= 1 or site in cx.known.unrolled:
            for index in range(count):
                with cx.changed(path=cx.path_to(index), copies=cx.copies * count):
                    body(index)
            return
    counter = cx.reserve("i64")
    cx.store("i64", 0, counter)

    def turn(exits: list[Edge]) -> None:
        index = cx.load("i64", counter)
        cx.leave_unless(cx.compare("slt", index, count), exits)
        cx.store("i64", cx.emit(f"add nsw i64 {index}, 1"), counter)
        body(index)
        if not (is_small or cx.frame.is_library):  # type: ignore[attr-defined]
            cx.count_turn()

    with cx.changed(rolled_loops=(*cx.rolled_loops, site) if is_small else cx.rolled_loops):
        cx.loop(turn)


def pick(cx: Flow, items: Sequence[Value], index: Index) -> Value:
    """The item at an index that is in range."""
    if isinstance(index, int):
        return items[index]
    cx.guard(bool(items), "an item of an empty sequence")
    return cx.switch(
        index, {place: functools.partial(items.__getitem__, place) for place in range(len(items))}
    )


def each_item(cx: Flow, sequence: Value, count: Index, body: Callable[[Index, Value], Any]) -> None:
    """For a sequence of this length, and a body that changes only memory."""
    if is_fixed(sequence):
        for index, item in enumerate(sequence.items):
            body(index, item)
        return
    with cx.counting(count) as place:
        body(place, cx.call(operator.getitem, sequence, integer(place)))


def first_kind(cx: Flow, sequence: Value) -> Value | None:
    """A type that the first item of a sequence can have, and None if it never has one."""
    kind = None
    if is_fixed(sequence) and sequence.items:
        kind = sequence.items[0]
    elif isinstance(sequence, Ref):
        kind = cx.heap.field(memory.get_field(cx, sequence, "_items").cell, ITEM)
    return kind and next(iter(options_of(kind).values()))


def fixed_items(cx: Flow, value: Value) -> list[Value] | None:
    """The items of a sequence, if it is known how many there are."""
    if is_fixed(value):
        return list(value.items)
    is_sequence = isinstance(value, Array) or value.cls is range or hasattr(value.cls, "_is_sequence")
    if not is_sequence or isinstance(value, Opaque):
        return None
    count = scalars.as_index(cx, cx.call(len, value))
    if not isinstance(count, int) or count > LONGEST_TUPLE:
        return None
    return [cx.call(operator.getitem, value, Const(index)) for index in range(count)]


def collect(cx: Flow, iterable: Value) -> Value:
    """The items as a new list, or as a tuple if it is known how many there are."""
    if (items := fixed_items(cx, iterable)) is not None:
        return tuple_of(items)
    name = (_Hidden(cx), "items")

    def add(item: Value) -> None:
        gathered = cx.resolve(cx.variables[name])
        if is_fixed(gathered) and len(gathered.items) < LONGEST_TUPLE:
            cx.variables[name] = gathered.with_items([*gathered.items, item])
        else:
            cx.variables[name] = gathered = gathered.storable(cx)
            cx.call(_append, gathered, item)

    with cx.changed(path=cx.path_to("collect"), prefers_unrolling=True):
        cx.variables[name] = cx.call(list)
        cx.iterate(iterable, add)
    result = cx.resolve(cx.variables.pop(name))
    return tuple_of(result.items) if is_fixed(result) else result


def _append(items: list[Any], item: Any) -> None:
    items.append(item)


def unpack(cx: Flow, value: Value, count: int, star: int | None = None) -> Sequence[Value]:
    """One value for each of `count` targets. The one at `star` gets a list."""

    def of_one(one: Value) -> Value:
        if not (is_fixed(one) or isinstance(one, Array) or hasattr(one.cls, "_is_sequence")):
            one = collect(cx, one)
        length = scalars.as_index(cx, cx.call(len, one))
        if star is None:
            cx.guard(cx.compare("eq", length, count), _UNPACKING, ValueError)
            return tuple_of([cx.call(operator.getitem, one, Const(index)) for index in range(count)])
        cx.guard(cx.compare("sge", length, count - 1), _UNPACKING, ValueError)
        after = count - star - 1
        rest = Struct(slice, [Const(star), Const(-after or None), Const(None)])
        keys = [*map(Const, range(star)), rest, *map(Const, range(-after, 0))]
        items = [cx.call(operator.getitem, one, key) for key in keys]
        items[star] = cx.call(list, items[star])
        return tuple_of(items)

    return cx.split(value, of_one).items
