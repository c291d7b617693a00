"""The live objects that a program uses, written out as compiled code reads them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from farm.compiler.flow import pack
from farm.compiler.heap import FRESH, Buffer, Cell, Heap, Raw, Record, fields_of, reference_in
from farm.compiler.values import (
    Const,
    Live,
    Ref,
    Struct,
    Unsupported,
    Value,
    is_number,
    is_same,
    leaves,
    options_of,
)


class Mismatch(Exception):
    """Other objects do not fit the types that a program was compiled for."""

    def __init__(self, numbers: Iterable[tuple[type, Any]] = ()) -> None:
        super().__init__()
        self.numbers = set(numbers)
        """If they differ only in numbers that were taken for constants: those fields, by class and name."""


class _Block:
    """One object's words, and the objects that some of them point to."""

    def __init__(self, heap: Heap, reader: Heap, member: Any, cell: Cell) -> None:
        self.cell = cell
        self.is_written = cell.is_written
        self.links: list[tuple[int, Any, Cell]] = []
        self.other_numbers: set[tuple[type, Any]] = set()
        self.header = 1
        self.position = 0
        self.outside: np.ndarray | None = None
        """An array that is used where it lies."""
        if isinstance(member, Raw):
            self._of_array(member)
            return
        if reader is not heap and not _has_known_fields(member, cell):
            raise Mismatch
        layout = heap.layout(cell)
        items = member if isinstance(member, Buffer) else [member]
        words = [pack("i64", 0)] * (layout.size * len(items))
        for name, places in layout.words.items():
            rows = (row for row, item in enumerate(items) if item is not ...)
            for row, value in zip(rows, reader.member_values(member, name), strict=True):
                cells = iter(list(self._cells_within(value, cell.fields[name], name)))
                found = leaves(value, cell.fields[name], heap.tag_of)
                for (kind, position), (_, leaf) in zip(places, found, strict=True):
                    if isinstance(leaf, Live):
                        self.links.append((row * layout.size + position, leaf.member, next(cells)))
                    elif leaf is not None:
                        words[row * layout.size + position] = pack(kind, leaf)
        self.header = layout.header()
        self.words = np.frombuffer(b"".join(words), np.uint64)

    def _cells_within(self, value: Value, field: Value, name: Any) -> Iterator[Cell]:
        """The cell for each address in the value. It also checks that the value fits the field's type."""
        kind = options_of(field).get(value.key)
        if kind is None or (isinstance(kind, Ref) and kind.cell is FRESH):
            raise Mismatch
        if isinstance(kind, Ref):
            yield kind.cell
        elif isinstance(kind, Struct):
            for item, part in zip(value.items, kind.items, strict=True):
                yield from self._cells_within(item, part, None if kind.cls is np.ndarray else name)
        elif isinstance(kind, Const) and is_number(kind) and not is_same(value, kind):
            if name is None or (hasattr(self.cell.cls, "python_class") and self.cell.cls is not Record):
                raise Mismatch
            self.other_numbers.add((self.cell.cls, name))

    def _of_array(self, raw: Raw) -> None:
        if self.is_written and not raw.array.flags.writeable:
            raise Unsupported("a write to an array that is read-only, or is a view of an array of strings")
        content = b"" if raw.is_shared or not self.is_written else raw.array.tobytes("A")
        self.words = np.frombuffer(content + bytes(-len(content) % 8), np.uint64)
        if not content:
            # A copy, so that episodes which Python plays on the same object cannot change it.
            is_small = raw.array.nbytes < 2**24
            self.outside = raw.array.copy("A") if is_small and not raw.is_shared else raw.array
            self.is_written = False


class Image:
    """What episodes only read is in `constants`. Each episode gets its own copy of `template`.

    The template starts with the root. Its words at `relocations` are offsets within it.
    """

    def __init__(self, heap: Heap, replacements: Mapping[int, Any] | None = None) -> None:
        """`replacements` has other objects in place of some that the code names, by the ids of those."""
        reader, root = heap, heap.root.members[0]
        if replacements:
            reader = heap.for_other_objects()
            sources = {name: heap.source_of(member) for name, member in root.items()}
            values = {
                name: reader.describe(replacements.get(id(each), each)) for name, each in sources.items()
            }
            root = Record({name: reference_in(value).code.member for name, value in values.items()})
        blocks = _reachable(heap, reader, root)
        if numbers := {field for block in blocks.values() for field in block.other_numbers}:
            raise Mismatch(numbers)
        if any(len(known) != len(heap.texts.get(dtype, ())) for dtype, known in reader.texts.items()):
            raise Mismatch
        _spread_writes(blocks)
        self._kept = [block.outside for block in blocks.values()]
        inside = [block for block in blocks.values() if block.outside is None]
        self.template = _place(block for block in inside if block.is_written)
        self.constants = _place(block for block in inside if not block.is_written)
        relocations = []
        for block in inside:
            segment = self.template if block.is_written else self.constants
            for position, member, _ in block.links:
                target = blocks[id(member)]
                if target.is_written:
                    relocations.append(block.position + position)
                segment[block.position + position] = self._address(target)
        self.relocations = np.array(relocations, np.int64)

    def _address(self, block: _Block) -> int:
        if block.outside is not None:
            return block.outside.ctypes.data
        return 8 * block.position + (0 if block.is_written else self.constants.ctypes.data)


def _reachable(heap: Heap, reader: Heap, root: Record) -> dict[int, _Block]:
    blocks: dict[int, _Block] = {}
    waiting: list[tuple[Any, Cell]] = [(root, heap.root)]
    while waiting:
        member, cell = waiting.pop()
        if id(member) not in blocks:
            blocks[id(member)] = _Block(heap, reader, member, cell)
            waiting += [link[1:] for link in blocks[id(member)].links]
        elif blocks[id(member)].cell is not cell:
            raise Mismatch
    return blocks


def _has_known_fields(member: Any, cell: Cell) -> bool:
    """Code relies on the attributes that an object lacks, and on the order of a record's keys."""
    if isinstance(member, Record):
        return tuple(member) in cell.orders or not cell.orders
    if isinstance(member, Buffer):
        return (
            bool(cell.fields)
            or any(item is not ... for known in cell.members for item in known)
            or not member
        )
    return any(fields_of(member).keys() == fields_of(known).keys() for known in cell.members)


def _spread_writes(blocks: dict[int, _Block]) -> None:
    """What points to an episode's own object must be its own too."""
    holders: dict[int, list[_Block]] = {}
    for block in blocks.values():
        for _, member, _ in block.links:
            holders.setdefault(id(blocks[id(member)]), []).append(block)
    waiting = [block for block in blocks.values() if block.is_written]
    while waiting:
        for holder in holders.pop(id(waiting.pop()), ()):
            holder.is_written = True
            waiting.append(holder)


def _place(blocks: Iterable[_Block]) -> np.ndarray:
    parts, size = [np.zeros(0, np.uint64)], 0
    for block in blocks:
        block.position = size + 1
        size += 1 + len(block.words)
        parts += [np.array([len(block.words) << 32 | block.header], np.uint64), block.words]
    return np.concatenate(parts)
