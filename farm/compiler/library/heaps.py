"""`heapq` and `bisect`."""

import bisect
import heapq
import operator
from typing import Any

from farm.compiler.library.registry import models, require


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
