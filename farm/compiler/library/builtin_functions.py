"""Python's builtins, and the standard library's functions on iterables."""

import ast
import bisect
import contextlib
import functools
import heapq
import itertools
import math
import operator
import statistics
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.heap import STAND_INS
from farm.compiler.library import borrowed, scalars
from farm.compiler.library.attributes import make, special_method
from farm.compiler.library.registry import emits, models, primitive, require
from farm.compiler.values import NONE, Array, Const, Opaque, Struct, Value, integer

_NOTHING = NotImplemented
_SUMS_WITH_CARE = sys.version_info >= (3, 12)


@functools.cache
def _takes_one_element() -> bool:
    """Whether this NumPy still lets an array of one element be a number."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(TypeError):
        return float(np.ones(1)) == 1
    return False


def _number_type(cls: type, method_name: str) -> None:
    @emits(cls)
    def convert(cx: Flow, value: Value) -> Value:
        if isinstance(value, Array):
            cx.guard(
                value.ndim == 0 or _takes_one_element(),
                f"{cls.__name__} of an array. Take its element, or call .item()",
            )
            return cx.call(cls, cx.call(np.ndarray.item, value))
        if isinstance(value, Opaque) and value.cls is cls:
            return value
        if method := special_method(value, method_name):
            return cx.call(method, value)
        return scalars.convert(cx, value, cls)


_number_type(int, "__int__")
_number_type(float, "__float__")


@emits(operator.index)
def _index(cx: Flow, value: Value) -> Value:
    return integer(scalars.as_index(cx, value))


@emits(range, splits=False)
def _range(cx: Flow, *bounds: Value) -> Value:
    numbers = [scalars.as_index(cx, each) for each in bounds]
    for number in numbers:
        cx.guard(cx.compare("ult", cx.add(number, 2**61), 2**62), "a range with a huge bound")
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    cx.guard(cx.compare("ne", step, 0), "a range with a step of zero", ValueError)
    return Struct(range, [integer(each) for each in (start, stop, step)])


@emits(slice, splits=False)
def _slice(cx: Flow, *bounds: Value) -> Value:
    return Struct(slice, (NONE, *bounds, NONE) if len(bounds) == 1 else (*bounds, NONE)[:3])


@primitive
def _is_opaque(cx: Flow, value: Value) -> Value:
    return Const(isinstance(value, Opaque))


@models(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if _is_opaque(number) and ndigits is not None:
        return number
    require(not isinstance(number, np.ndarray | np.bool_), "round of an array. Use np.round")
    if isinstance(number, int | np.integer):
        require(ndigits is None or ndigits >= 0, "rounding of an integer to tens")
        return number if isinstance(number, np.integer) and ndigits is not None else int(number)
    if ndigits is None:
        return int(np.rint(number))
    if isinstance(number, np.floating):
        return np.round(number, ndigits)
    return borrowed.in_python(float, round, number, operator.index(ndigits))


@models(divmod)
def _divide(left: Any, right: Any) -> Any:
    return left // right, left % right


@models(float.is_integer)
def _is_integer(number: Any) -> bool:
    return math.isfinite(number) and bool(np.floor(number) == number)


def _extreme(beats: Any, values: Any, key: Any, default: Any) -> Any:
    best = best_key = _NOTHING
    for item in values[0] if len(values) == 1 else values:
        own = item if key is None else key(item)
        if best is _NOTHING or beats(own, _found(best_key)):
            best, best_key = item, own
    if best is _NOTHING:
        require(default is not _NOTHING, "min or max of nothing", ValueError)
        return default
    return _found(best)


def _found(value: Any) -> Any:
    return value


@emits(_found, splits=False)
def _without_marker(cx: Flow, value: Value) -> Value:
    return cx.without(value, Const(_NOTHING).key, "NotImplemented")


@models(min, splits=False)
def _min(*values: Any, key: Any = None, default: Any = _NOTHING) -> Any:
    if len(values) == 2 and key is None:
        return values[1] if values[1] < values[0] else values[0]
    return _extreme(operator.lt, values, key, default)


@models(max, splits=False)
def _max(*values: Any, key: Any = None, default: Any = _NOTHING) -> Any:
    if len(values) == 2 and key is None:
        return values[1] if values[1] > values[0] else values[0]
    return _extreme(operator.gt, values, key, default)


@models(sum)
def _sum(iterable: Any, start: Any = 0) -> Any:
    if _SUMS_WITH_CARE:
        return _compensated_sum(iterable, start)
    total = start
    for item in iterable:
        total = total + item
    return total


def _compensated_sum(iterable: Any, total: Any) -> Any:
    """From Python 3.12, a run of floats carries its rounding errors along, by Neumaier's method."""
    error, is_running = 0.0, type(total) in (int, float)
    for item in iterable:
        if is_running and type(total) is float and type(item) is float:
            following = total + item
            error += (total - following) + item if abs(total) >= abs(item) else (item - following) + total
            total = following
            continue
        if type(total) is float and type(item) in (int, bool):
            require(not is_running or error == 0 == (total + item) - total - item, "a sum of floats and ints")
        elif type(item) not in (int, bool, float):
            total = _with_error(total, error) if is_running else total
            is_running = False
        total = total + item
    return _with_error(total, error) if is_running else total


def _with_error(total: Any, error: float) -> Any:
    return total + error if type(total) is float and error and math.isfinite(error) else total


@models(statistics.mean)
def _mean_of_integers(data: Any) -> Any:
    numbers = list(data)
    require(
        len(numbers) > 0 and all(type(number) is int for number in numbers),
        "statistics.mean of floats. Use np.mean",
    )
    total = sum(numbers)
    return total / len(numbers) if total % len(numbers) else total // len(numbers)


@models(any)
def _any(iterable: Any) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@models(all)
def _all(iterable: Any) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


@models(sorted)
def _sorted(iterable: Any, *, key: Any = None, reverse: Any = False) -> Any:
    items = list(iterable)
    items.sort(key=key, reverse=reverse)
    return items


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
def _next(iterator: Any, default: Any = _NOTHING) -> Any:
    require(hasattr(iterator, "__next__"), "next of something that is not an iterator")
    for item in iterator:
        return item
    require(default is not _NOTHING, "next of an iterator that has ended", StopIteration)
    return default


@models(functools.reduce)
def _reduce(function: Any, iterable: Any, initial: Any = _NOTHING) -> Any:
    total = initial
    for item in iterable:
        total = item if total is _NOTHING else function(_found(total), item)
    return _found(total)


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
    total = _NOTHING
    for item in iterable:
        total = item if total is _NOTHING else func(_found(total), item)
        yield _found(total)


@models(itertools.pairwise)
def _pairwise(iterable: Any) -> Iterator[Any]:
    items = _indexable(iterable)
    for i in range(1, len(items)):
        yield items[i - 1], items[i]


@models(itertools.repeat)
def _repeat(object: Any, times: Any) -> Iterator[Any]:
    for _ in range(times):
        yield object


def _sift_towards_root(heap: Any, root: int, place: int) -> None:
    item = heap[place]
    while place > root and item < heap[(place - 1) >> 1]:
        heap[place] = heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap[place] = item


def _sift_from(heap: Any, root: int) -> None:
    """Down to a leaf and then back up, as heapq does, which decides the order of ties."""
    item, place = heap[root], root
    while (child := 2 * place + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[place], place = heap[child], child
    heap[place] = item
    _sift_towards_root(heap, root, place)


@models(heapq.heappush, splits=False)
def _push(heap: Any, item: Any) -> None:
    heap.append(item)
    _sift_towards_root(heap, 0, len(heap) - 1)


@models(heapq.heappop)
def _pop(heap: Any) -> Any:
    last = heap.pop()
    return heapq.heapreplace(heap, last) if heap else last


@models(heapq.heapreplace, splits=False)
def _replace(heap: Any, item: Any) -> Any:
    first, heap[0] = heap[0], item
    _sift_from(heap, 0)
    return first


@models(heapq.heapify)
def _heapify(heap: Any) -> None:
    require(len(heap) <= 2500, "heapify of a long list")
    for root in reversed(range(len(heap) // 2)):
        _sift_from(heap, root)


@models(heapq.nsmallest)
def _smallest(n: Any, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key)[: max(n, 0)]


@models(heapq.nlargest)
def _largest(n: Any, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


def _bisect(items: Any, wanted: Any, low: Any, high: Any, goes_right: bool) -> int:
    require(low >= 0, "a negative start for bisect")
    low, high = operator.index(low), len(items) if high is None else operator.index(high)
    while low < high:
        middle = (low + high) // 2
        if not wanted < items[middle] if goes_right else items[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@models(bisect.bisect_right)
def _bisect_right(a: Any, x: Any, lo: Any = 0, hi: Any = None) -> int:
    return _bisect(a, x, lo, hi, True)


@models(bisect.bisect_left)
def _bisect_left(a: Any, x: Any, lo: Any = 0, hi: Any = None) -> int:
    return _bisect(a, x, lo, hi, False)


@models(bisect.insort_right)
def _insort(a: Any, x: Any) -> None:
    a.insert(bisect.bisect_right(a, x), x)
