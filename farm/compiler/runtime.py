"""The memory of running episodes, and the kernel that calls a program's entry points.

Objects are allocated in order from one of two spaces. Between calls, when no register holds an address, the
collector copies those that episodes can still reach to the other. The spaces are large, but only their first
few hundred kilobytes are ever touched unless episodes keep more.
"""

import mmap
from types import SimpleNamespace

import numpy as np

from farm.compiler.image import Image
from farm.compiler.library.interpreter_calls import reraise_interruption
from farm.kernels.codegen.flow import Variable, loop, repeat_while, when
from farm.kernels.codegen.kernel import Kernel, call
from farm.kernels.codegen.memory import Array, Pointer, Record, pointer_to
from farm.kernels.codegen.values import Operand, Value, at_least

SPACE_BYTES = 2**28
OUT_OF_MEMORY = -1
"""In place of the number of a bail-out."""
_LEAST_BETWEEN_COLLECTIONS = 2**17
_TOP, _LIMIT, _START, _OTHER, _DUE = range(5)

MACHINE = Record(
    heap=Array(np.int64),
    pool=Array(np.uint8),
    roots=Array(np.int64),
    lanes=int,
    template=Array(np.int64),
    template_size=int,
    relocations=Array(np.int64),
    relocation_count=int,
    collect=int,
)


class Machine:
    """The state of `lanes` episodes. Two threads cannot share it."""

    def __init__(self, image: Image, pool: bytes, lanes: int) -> None:
        self._image = image
        self._spaces = np.frombuffer(mmap.mmap(-1, 2 * SPACE_BYTES, mmap.MAP_PRIVATE), np.uint8)
        start = self._spaces.ctypes.data
        self.roots = np.zeros(lanes, np.int64)
        self.record = MACHINE.pack(
            heap=np.array([start, start + SPACE_BYTES, start, start + SPACE_BYTES, start]),
            pool=np.frombuffer(pool + bytes(8), np.uint8).copy(),
            roots=self.roots,
            lanes=lanes,
            template=image.template,
            template_size=len(image.template),
            relocations=image.relocations,
            relocation_count=len(image.relocations),
            collect=_collector.address,
        )

    def run(self, entry: int, lanes: np.ndarray, starts: bool) -> np.ndarray:
        """Calls the entry for each lane, on a fresh template if it `starts`. Zero is success."""
        lanes = np.ascontiguousarray(lanes, np.int64)
        if len(lanes) and not 0 <= lanes.min() <= lanes.max() < len(self.roots):
            raise IndexError(f"There are only {len(self.roots)} lanes.")
        results = np.empty(len(lanes), np.int64)
        _caller.call(self.record, entry, starts, lanes, len(lanes), results)
        reraise_interruption()
        return results


def renew(machine: SimpleNamespace, lane: Value) -> None:
    """Traced: gives the lane a fresh copy of the template, if there is room."""
    machine.roots[lane] = 0
    _collect_if_due(machine)
    start = machine.heap[_TOP]
    with when(start + machine.template_size * 8 <= machine.heap[_LIMIT]):
        words = pointer_to(start, np.int64)
        for index in loop(machine.template_size):
            words[index] = machine.template[index]
        for index in loop(machine.relocation_count):
            position = machine.relocations[index]
            words[position] = words[position] + start
        machine.heap[_TOP] = start + machine.template_size * 8
        machine.roots[lane] = start + 8


def enter(machine: SimpleNamespace, entry: Value, lane: Value) -> Value:
    """Traced: calls an entry point. After a bail-out, the lane has no state until it is renewed."""
    _collect_if_due(machine)
    result = Variable(OUT_OF_MEMORY)
    with when(machine.roots[lane] != 0):
        result.set(call(entry, machine.heap, machine.pool, pointer_to(machine.roots[lane], np.int64), lane))
        with when(result != 0):
            machine.roots[lane] = 0
    return result


def _collect_if_due(machine: SimpleNamespace) -> None:
    with when(machine.heap[_TOP] > machine.heap[_DUE]):
        call(machine.collect, machine.address)


def _collect(machine: SimpleNamespace) -> None:
    """Cheney's algorithm. A header with its lowest bit clear is the address of the block's copy."""
    heap = machine.heap
    old, old_top, new = heap[_START], heap[_TOP], heap[_OTHER]
    top, scanned = Variable(new), Variable(new)

    def forward(words: Pointer, index: Operand) -> None:
        address = words[index]
        with when((address > old) & (address <= old_top)):
            block = pointer_to(address - 8, np.int64)
            with when((block[0] & 1) != 0):
                size, copy = (block[0] >> 32) + 1, pointer_to(top, np.int64)
                for word in loop(size):
                    copy[word] = block[word]
                block[0] = top + 8
                top.set(top + size * 8)
            words[index] = block[0]

    for lane in loop(machine.lanes):
        forward(machine.roots, lane)
    for _ in repeat_while(lambda: scanned < top):
        block = pointer_to(scanned, np.int64)
        size, stride, addresses = block[0] >> 32, (block[0] >> 16) & 0xFFFF, (block[0] >> 1) & 0x7FFF
        row = Variable(0)
        for _ in repeat_while(lambda: (addresses > 0) & (row < size)):  # noqa: B023
            for field in loop(addresses):
                forward(block, 1 + row + field)
            row.set(row + stride)
        scanned.set(scanned + (size + 1) * 8)
    heap[_START], heap[_OTHER] = new, old
    heap[_TOP], heap[_LIMIT] = top, new + SPACE_BYTES
    heap[_DUE] = top + at_least((top - new) * 4, _LEAST_BETWEEN_COLLECTIONS)
    with when(heap[_DUE] > new + SPACE_BYTES // 2):
        heap[_DUE] = at_least(top + (heap[_LIMIT] - top) // 2, new + SPACE_BYTES // 2)


def _call_each(
    machine: SimpleNamespace, entry: Value, starts: Value, lanes: Pointer, count: Value, results: Pointer
) -> None:
    for row in loop(count):
        with when(starts != 0):
            renew(machine, lanes[row])
        results[row] = enter(machine, entry, lanes[row])


_collector = Kernel(_collect, [MACHINE])
_caller = Kernel(_call_each, [MACHINE, int, int, Array(np.int64), int, Array(np.int64)])
