"""Dicts whose keys are known, as most of an environment's are. Each key is a field with a type of its own.

Where that will not do, the place that makes the dict is marked, and the next pass makes a table there.
"""

import operator
from collections.abc import Sequence
from typing import Any, NoReturn

from farm.compiler import memory
from farm.compiler.flow import Flow
from farm.compiler.heap import STAND_INS, Cell, Heap, Record
from farm.compiler.library import folding, iteration, operators
from farm.compiler.library.attributes import MODELS
from farm.compiler.library.mappings import Mapping, Table, from_pairs, new_table, table_of
from farm.compiler.library.registry import emits, primitive, whole_primitive
from farm.compiler.values import (
    NONE,
    UNBOUND,
    Const,
    Opaque,
    Unsupported,
    Value,
    boolean,
    is_number,
    options_of,
    tuple_of,
)

_MOST_NAMES = 64
_MOST_OTHER_KEYS = 8


def _suits_record(keys: Sequence[Any]) -> bool:
    if all(isinstance(key, str) for key in keys):
        return len(keys) <= _MOST_NAMES
    return len(keys) <= _MOST_OTHER_KEYS and all(map(_is_immutable, keys))


def _is_immutable(key: Any) -> bool:
    return (
        all(map(_is_immutable, key))
        if type(key) is tuple
        else isinstance(key, folding.IMMUTABLE) and key == key
    )


def _stand_in(heap: Heap, live: dict[Any, Any]) -> Any:
    return Record(live) if id(live) not in heap.tables and _suits_record(list(live)) else table_of(live)


def _needs_table(cx: Flow, cell: Cell) -> NoReturn:
    cx.decide(cx.heap.tables, *cell.origins)
    raise Unsupported("a dict in a way that its other uses rule out")


def _keys(cx: Flow, record: Value) -> list[Any]:
    """All that it may have."""
    cell = record.cell
    keys = list(dict.fromkeys([*(key for order in cell.orders if order for key in order), *cell.fields]))
    if not _suits_record(keys):
        _needs_table(cx, cell)
    return sorted(keys, key=repr)


def _order(record: Value) -> tuple[Any, ...] | None:
    """Its keys, if all dicts of its cell have the same ones in the same order."""
    orders = record.cell.orders
    return next(iter(orders)) if len(orders) == 1 else None


def _note_order(cx: Flow, record: Value, order: tuple[Any, ...] | None) -> None:
    if order not in record.cell.orders:
        record.cell.orders.add(order)
        cx.heap.has_changed = True


def display(cx: Flow, pairs: Sequence[tuple[Value | None, Value]]) -> Value:
    """`{key: value, ...}`. A pair without a key is `**value`."""
    own = [key for key, _ in pairs if key]
    is_record = all(map(folding.is_known, own)) and _suits_record(list(map(folding.to_python, own)))
    if (
        not is_record
        or cx.site() in cx.heap.tables
        or any(not key and value.cls is not Record for key, value in pairs)
    ):
        result = cx.call(new_table)
        for key, value in pairs:
            cx.call(Table.__setitem__, result, key, value) if key else cx.call(Table.update, result, value)
        return result
    fields: dict[Any, Value] = {}
    is_ordered = True
    for key, value in pairs:
        if key:
            fields[folding.to_python(key)] = value
            continue
        is_ordered &= _order(value) is not None
        for name in _order(value) or _keys(cx, value):
            fields[name] = _or_else(cx, memory.get_field(cx, value, name), fields.get(name, UNBOUND))
    record = memory.new_object(cx, Record, fields)
    _note_order(cx, record, tuple(fields) if is_ordered else None)
    return record


def _or_else(cx: Flow, value: Value, otherwise: Value) -> Value:
    if otherwise is UNBOUND:
        return value
    return cx.branch(
        cx.is_option(value, UNBOUND.key), lambda: otherwise, lambda: cx.without(value, UNBOUND.key, "")
    )


def keywords_of(cx: Flow, value: Value) -> dict[str, Value]:
    """For `**value` in a call."""
    order = _order(value) if value.cls is Record else None
    if order is None:
        raise Unsupported("** of a dict whose keys vary")
    return {name: cx.without(memory.get_field(cx, value, name), UNBOUND.key, name) for name in order}


@emits(dict, splits=False)
def _dict(cx: Flow, source: Value | None = None, /, **named: Value) -> Value:
    pairs: list[tuple[Value | None, Value]] = [(Const(name), value) for name, value in named.items()]
    if source is None:
        return display(cx, pairs)

    def of_one(one: Value) -> Value:
        is_mapping = issubclass(MODELS.get(one.cls, one.cls), Mapping)
        with cx.changed(path=cx.path_to(one.key)):
            return display(cx, [(None, one), *pairs]) if is_mapping or pairs else _of_pairs(cx, one)

    return cx.split(source, of_one)


@emits(from_pairs)
def _of_pairs(cx: Flow, pairs: Value) -> Value:
    gathered = iteration.collect(cx, pairs)
    if not iteration.is_fixed(gathered):
        result = cx.call(new_table)
        cx.call(Table.update, result, gathered)
        return result
    return display(cx, [tuple(iteration.unpack(cx, pair, 2)) for pair in gathered.items])  # type: ignore[misc]


def _find(cx: Flow, record: Value, key: Value) -> Value:
    """Unbound if the key is not there."""

    def with_key(one: Value) -> Value:
        if folding.is_known(one):
            return memory.get_field(cx, record, folding.to_python(one))
        if not (is_number(one) or iteration.is_fixed(one)) or one.cls is list:
            _needs_table(cx, record.cell)
        return among(one, _keys(cx, record))

    def among(one: Value, names: list[Any]) -> Value:
        if not names:
            return UNBOUND
        other = cx.heap.describe(names[0])
        holds = is_number(one) != iteration.is_fixed(other) and operators.truth(
            cx, cx.call(operator.eq, one, other)
        )
        return cx.branch(holds, lambda: memory.get_field(cx, record, names[0]), lambda: among(one, names[1:]))

    if isinstance(key, Opaque):
        raise Unsupported(key.what)
    return cx.split(key, with_key)


@whole_primitive
def _get(cx: Flow, record: Value, key: Value) -> Value:
    return cx.without(_find(cx, record, key), UNBOUND.key, "a key that is not in its dict", KeyError)


@whole_primitive
def _has(cx: Flow, record: Value, key: Value) -> Value:
    return cx.split(key, lambda one: boolean(cx.negate(cx.is_option(_find(cx, record, one), UNBOUND.key))))


@whole_primitive
def _put(cx: Flow, record: Value, key: Value, value: Value = UNBOUND) -> Value:
    def with_key(one: Value) -> None:
        if isinstance(one, Opaque):
            raise Unsupported(one.what)
        if not folding.is_known(one):
            _needs_table(cx, record.cell)
        name = folding.to_python(one)
        if not _suits_record(list(dict.fromkeys([*_keys(cx, record), name]))):
            _needs_table(cx, record.cell)
        if value is UNBOUND or name not in (_order(record) or ()):
            _note_order(cx, record, None)
        memory.set_field(cx, record, name, value)

    return cx.split(key, with_key)


@primitive
def _ordered_keys(cx: Flow, record: Value) -> Value:
    order = _order(record)
    if order is None:
        _needs_table(cx, record.cell)
    return tuple_of([cx.heap.describe(key) for key in order])


@primitive
def _possible_keys(cx: Flow, record: Value) -> Value:
    return tuple_of([cx.heap.describe(key) for key in _order(record) or _keys(cx, record)])


@primitive
def _merge(cx: Flow, record: Value, other: Value) -> Value:
    for name in _order(other) or _keys(cx, other):
        value = memory.get_field(cx, other, name)

        def put(name: Any = name, value: Value = value) -> Value:
            return _put(cx, record, cx.heap.describe(name), cx.without(value, UNBOUND.key, ""))

        cx.branch(UNBOUND.key in options_of(value) and cx.is_option(value, UNBOUND.key), lambda: NONE, put)
    return NONE


@primitive
def _is_record(cx: Flow, value: Value) -> Value:
    return Const(value.cls is Record)


class _Methods(Mapping):
    """Those of a record."""

    def __getitem__(self, key: Any) -> Any:
        return _get(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _put(self, key, value)

    def __delitem__(self, key: Any) -> None:
        _get(self, key)
        _put(self, key)

    def __contains__(self, key: Any) -> bool:
        return _has(self, key)

    def __len__(self) -> int:
        count = 0
        for key in _possible_keys(self):
            count += key in self
        return count

    def __iter__(self) -> Any:
        yield from _ordered_keys(self)

    def clear(self) -> None:
        for key in _possible_keys(self):
            _put(self, key)

    def update(self, other: Any = (), /, **named: Any) -> None:
        if _is_record(other):
            _merge(self, other)
        else:
            Mapping.update(self, other)
        _merge(self, named)


STAND_INS[dict] = _stand_in
MODELS[Record] = _Methods
