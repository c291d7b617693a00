"""Iterators: the builtins that make them, and `itertools`."""

import ast
import functools
import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.heap import STAND_INS
from farm.compiler.library.attributes import make
from farm.compiler.library.builtin_functions import NOTHING, found
from farm.compiler.library.registry import models, primitive, require
from farm.compiler.values import Const, Struct, Value


@models(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Iterator[Any]:
    count = operator.index(start)
    for item in iterable:
        yield count, item
        count += 1


@primitive
def _has_indices(cx: Flow, value: Value) -> Value:
    is_builtin = issubclass(value.cls, tuple | list | range | str | bytes | np.ndarray)
    return Const(is_builtin or hasattr(value.cls, "_is_sequence"))


@primitive
def _is_fixed(cx: Flow, value: Value) -> Value:
    return Const(isinstance(value, Struct) and issubclass(value.cls, tuple | list))


@models()
def _indexable(iterable: Any) -> Any:
    if _has_indices(iterable):
        return iterable
    require(
        hasattr(iterable, "__len__") or isinstance(iterable, type), "zip of a generator. Make a list of it"
    )
    return list(iterable)


@models(zip)
def _zip(first: Any = (), *others: Any, strict: Any = False) -> Iterator[Any]:
    rest, i = tuple([_indexable(other) for other in others]), 0
    for item in first:
        for other in rest:
            if i >= len(other):
                require(not strict, "a strict zip of different lengths", ValueError)
                return
        yield (item, *[other[i] for other in rest])
        i += 1
    for other in rest:
        require(not strict or len(other) == i, "a strict zip of different lengths", ValueError)


@models(reversed)
def _reversed(sequence: Any) -> Iterator[Any]:
    require(not isinstance(sequence, set | frozenset), "reversed of a set")
    items = _indexable(sequence)
    return _backwards(items, len(items))


def _backwards(items: Any, count: int) -> Iterator[Any]:
    for i in range(count - 1, -1, -1):
        if i >= len(items):
            return
        yield items[i]


@models(map)
def _map(function: Any, first: Any, *others: Any) -> Iterator[Any]:
    for items in zip(first, *others, strict=False):
        yield function(*items)


@models(filter)
def _filter(function: Any, iterable: Any) -> Iterator[Any]:
    for item in iterable:
        if item if function is None else function(item):
            yield item


class _Cursor:
    """An iterator over a sequence, which can be kept from step to step."""

    python_class: type = type(iter([]))
    _items: Any
    _place: int

    def __iter__(self) -> Iterator[Any]:
        while 0 <= self._place < len(self._items):
            self._place += 1
            yield self._items[self._place - 1]
        self._place = -1


class _Count:
    """`itertools.count`."""

    python_class = itertools.count
    _next: Any
    _step: Any

    def __iter__(self) -> Iterator[Any]:
        while True:
            number = self._next
            self._next = number + self._step
            yield number


@models(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Any:
    return make(_Count, _next=start, _step=step)


def _live_count(heap: Any, live: Any) -> Any:
    model, ahead = _Count(), repr(live).removeprefix("count(").removesuffix(")").split(", ")
    model._next, model._step = map(ast.literal_eval, [*ahead, "1"][:2])
    return model


STAND_INS[itertools.count] = _live_count


@models(iter)
def _iter(iterable: Any) -> Any:
    if _has_indices(iterable):
        return make(_Cursor, _items=iterable, _place=0)
    return iterable if hasattr(iterable, "__next__") else (item for item in iterable)


@models(next, splits=False)
def _next(iterator: Any, default: Any = NOTHING) -> Any:
    require(hasattr(iterator, "__next__"), "next of something that is not an iterator")
    for item in iterator:
        return item
    require(default is not NOTHING, "next of an iterator that has ended", StopIteration)
    return default


@models(functools.reduce)
def _reduce(function: Any, iterable: Any, initial: Any = NOTHING) -> Any:
    total = initial
    for item in iterable:
        total = item if total is NOTHING else function(found(total), item)
    return found(total)


@models(operator.itemgetter)
def _item_getter(key: Any, *others: Any) -> Any:
    return lambda owner: (owner[key], *[owner[other] for other in others]) if others else owner[key]


@models(operator.attrgetter)
def _attribute_getter(name: Any) -> Any:
    require("." not in name, "attrgetter of a path")
    return lambda owner: getattr(owner, name)


@models(itertools.chain)
def _chain(*iterables: Any) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


@models(itertools.chain.from_iterable)
def _chain_all(iterables: Any) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


@models(itertools.product)
def _product(*iterables: Any, repeat: Any = 1) -> Iterator[Any]:
    return _tuples((), tuple([each if _is_fixed(each) else list(each) for each in iterables]) * repeat)


def _tuples(chosen: Any, pools: Any) -> Iterator[Any]:
    if not pools:
        yield chosen
        return
    for item in pools[0]:
        yield from _tuples((*chosen, item), pools[1:])


@models(itertools.combinations)
def _combinations(iterable: Any, r: Any) -> Iterator[Any]:
    return _choices((), list(iterable), 0, r)


def _choices(chosen: Any, pool: Any, start: int, count: int) -> Iterator[Any]:
    if len(chosen) == count:
        yield chosen
        return
    for i in range(start, len(pool)):
        yield from _choices((*chosen, pool[i]), pool, i + 1, count)


@models(itertools.permutations)
def _permutations(iterable: Any, r: Any = None) -> Iterator[Any]:
    pool = list(iterable)
    for places in itertools.product(range(len(pool)), repeat=len(pool) if r is None else r):
        if all(places.count(place) == 1 for place in places):
            yield tuple([pool[place] for place in places])


class _Cycle:
    """`itertools.cycle`."""

    python_class = itertools.cycle
    _items: Any
    _place: int

    def __iter__(self) -> Iterator[Any]:
        while self._items:
            self._place = (self._place + 1) % len(self._items)
            yield self._items[self._place]


@models(itertools.cycle)
def _cycle(iterable: Any) -> Any:
    return make(_Cycle, _items=list(_indexable(iterable)), _place=-1)


@models(functools.partial)
def _partial(func: Any, /, *args: Any, **keywords: Any) -> Any:
    return lambda *more, **named: func(*args, *more, **{**keywords, **named})


@models(itertools.islice)
def _islice(iterable: Any, *bounds: Any) -> Iterator[Any]:
    part = slice(*bounds)
    require((part.start or 0) >= 0 and (part.stop or 0) >= 0 and part.step is None, "islice in this form")
    return iter(list(_indexable(iterable))[part])


@models(itertools.accumulate)
def _accumulate(iterable: Any, func: Any = operator.add) -> Iterator[Any]:
    total = NOTHING
    for item in iterable:
        total = item if total is NOTHING else func(found(total), item)
        yield found(total)


@models(itertools.pairwise)
def _pairwise(iterable: Any) -> Iterator[Any]:
    items = _indexable(iterable)
    for i in range(1, len(items)):
        yield items[i - 1], items[i]


@models(itertools.repeat)
def _repeat(object: Any, times: Any) -> Iterator[Any]:
    for _ in range(times):
        yield object
