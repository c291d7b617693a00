"""Code that makes, reads and writes objects in the heap."""

from collections.abc import Hashable, Mapping
from typing import Any

from farm.compiler.flow import Flow
from farm.compiler.heap import ITEM, Buffer, Cell
from farm.compiler.ir import Index
from farm.compiler.values import UNBOUND, Ref, Value, rebuild

_MOST_WORDS = 2**26
_FULL = "more memory in one step than compiled code is given"


def allocate(cx: Flow, words: Index, header: int = 1) -> str:
    """The address of a new block, which holds whatever was there before."""
    cx.guard(cx.compare("ult", words, _MOST_WORDS), _FULL)
    top = cx.load("ptr", "%heap")
    new_top = cx.offset(top, cx.add(words, 1))
    limit = cx.load("ptr", cx.offset("%heap", 1))
    cx.guard(cx.emit(f"icmp ule ptr {new_top}, {limit}"), _FULL)
    cx.store("ptr", new_top, "%heap")
    cx.store("i64", cx.add(cx.multiply(words, 2**32), header), top)
    return cx.offset(top, 1)


def clear(cx: Flow, pointer: str, size: Index) -> None:
    """Sets this many bytes to zero."""
    cx.intrinsic("memset.p0.i64", "void", f"ptr {pointer}", "i8 0", f"i64 {size}", "i1 false")


def move(cx: Flow, target: str, source: str, size: Index) -> None:
    """Copies this many bytes. The two may overlap."""
    cx.intrinsic("memmove.p0.p0.i64", "void", f"ptr {target}", f"ptr {source}", f"i64 {size}", "i1 false")


def address(cx: Flow, reference: Value) -> str:
    return cx.word("ptr", reference.code)


def new_object(cx: Flow, cls: type, fields: Mapping[Any, Value], site: Hashable = None) -> Ref:
    """Fields that are not given start unbound."""
    cell = cx.heap.cell_at(site or cx.site(), cls)
    values = {name: value.storable(cx) for name, value in fields.items()}
    values |= {name: UNBOUND for name in cell.find().fields if name not in values}
    for name, value in values.items():
        cx.heap.widen(cell.find(), name, value)
    layout = cx.heap.layout(cell.find())
    pointer = allocate(cx, layout.size, layout.header())
    for name, value in values.items():
        _write(cx, cell.find(), name, pointer, value)
    return Ref(cell, pointer)


def get_field(cx: Flow, reference: Value, name: Any) -> Value:
    """It may be unbound."""
    if not cx.heap.has_field(reference.cell, name):
        return UNBOUND
    cx.heap.field(reference.cell, name)
    return _read(cx, reference.cell, name, reference)


def set_field(cx: Flow, reference: Value, name: Any, value: Value) -> None:
    value = value.storable(cx)
    cx.heap.widen(reference.cell, name, value)
    reference.cell.is_written = True
    _write(cx, reference.cell, name, address(cx, reference), value)


def new_buffer(cx: Flow, count: Index, site: Hashable = None, like: Value | None = None) -> Ref:
    """Room for `count` items, of the type of those in `like` if it is given."""
    cell = like.cell if like else cx.heap.cell_at(site or cx.site(), Buffer)
    cx.guard(cx.compare("ult", count, _MOST_WORDS), _FULL)
    layout = cx.heap.layout(cell)
    words = cx.multiply(count, layout.size)
    pointer = allocate(cx, words, layout.header())
    if layout.addresses:
        clear(cx, pointer, cx.multiply(words, 8))
    return Ref(cell, pointer)


def get_item(cx: Flow, buffer: Value, index: Index) -> Value:
    if cx.heap.field(buffer.cell, ITEM) is None:
        cx.fail("an item of a container that is always empty")
    return _read(cx, buffer.cell, ITEM, _item_address(cx, buffer, index))


def set_item(cx: Flow, buffer: Value, index: Index, value: Value) -> None:
    value = value.storable(cx)
    cx.heap.widen(buffer.cell, ITEM, value)
    buffer.cell.is_written = True
    _write(cx, buffer.cell, ITEM, _item_address(cx, buffer, index), value)


def _item_address(cx: Flow, buffer: Value, index: Index) -> str:
    """The library checks indices against lengths, and keeps each length within its buffer."""
    return cx.offset(address(cx, buffer), cx.multiply(index, cx.heap.layout(buffer.cell).size))


def _read(cx: Flow, cell: Cell, name: Any, place: Value | str) -> Value:
    words = cx.heap.layout(cell).words[name]
    pointer = place if isinstance(place, str) else words and address(cx, place)
    codes = [cx.load(kind, cx.offset(str(pointer), position)) for kind, position in words]
    return rebuild(cell.fields[name], iter(codes))


def _write(cx: Flow, cell: Cell, name: Any, pointer: str, value: Value) -> None:
    words = cx.heap.layout(cell).words[name]
    for (kind, position), code in zip(words, cx.words(value, cell.fields[name]), strict=True):
        cx.store(kind, code, cx.offset(pointer, position))
