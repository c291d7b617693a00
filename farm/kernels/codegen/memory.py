"""Pointers, and the ways in which data reaches a kernel. Nothing here checks bounds."""

import struct
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir

from farm.kernels.codegen.flow import reserve
from farm.kernels.codegen.values import BUILDER, Operand, Value, as_value, llvm_type

ADDRESS = ir.PointerType()
_CACHE_LINE = 64


class Pointer:
    """Indexing reads and writes one element; `load` and `store` move a vector. Booleans take a byte each."""

    def __init__(self, code: ir.Value, dtype: Any) -> None:
        self.code = code
        self.dtype = np.dtype(dtype)
        self._stored = np.dtype(np.uint8) if self.dtype.kind == "b" else self.dtype

    def __add__(self, offset: Operand) -> "Pointer":
        index, element = as_value(offset, np.int64).code, llvm_type(self._stored)
        return Pointer(BUILDER.get().gep(self.code, [index], True, source_etype=element), self.dtype)

    def __getitem__(self, index: Operand) -> Value:
        return self._read(index, is_vector=False)

    def __setitem__(self, index: Operand, operand: Operand) -> None:
        self._write(index, as_value(operand, self.dtype))

    def load(self, index: Operand = 0) -> Value:
        return self._read(index, is_vector=True)

    def store(self, index: Operand, operand: Operand) -> None:
        self._write(index, as_value(operand, self.dtype).broadcast())

    def _read(self, index: Operand, is_vector: bool) -> Value:
        kind = llvm_type(self._stored, is_vector)
        code = BUILDER.get().load((self + index).code, align=self._stored.itemsize, typ=kind)
        return Value(code, self._stored).astype(self.dtype)

    def _write(self, index: Operand, value: Value) -> None:
        BUILDER.get().store(value.astype(self._stored).code, (self + index).code, self._stored.itemsize)


def pointer_to(address: Value, dtype: Any) -> Pointer:
    """From an address that is held as an integer."""
    return Pointer(BUILDER.get().inttoptr(address.code, ADDRESS), dtype)


def local_array(dtype: Any, count: int) -> Pointer:
    """Zeros on the stack."""
    builder, kind = BUILDER.get(), ir.ArrayType(ir.IntType(8), count * np.dtype(dtype).itemsize)
    place = reserve(kind)
    place.align = _CACHE_LINE
    place.type = ADDRESS
    memset = builder.module.declare_intrinsic(
        "llvm.memset.p0.i64",
        fnty=ir.FunctionType(ir.VoidType(), [ADDRESS, ir.IntType(8), ir.IntType(64), ir.IntType(1)]),
    )
    builder.call(memset, [place, ir.IntType(8)(0), ir.IntType(64)(kind.count), ir.IntType(1)(0)])
    return Pointer(place, dtype)


def aligned_zeros(count: int) -> np.ndarray:
    """float32 zeros that start on a cache line."""
    room = np.zeros(count + _CACHE_LINE // 4, np.float32)
    skip = -room.ctypes.data % _CACHE_LINE // 4
    return room[skip : skip + count]


@dataclass(frozen=True)
class Raw:
    """A parameter that is a bare address, as one kernel hands to another."""

    dtype: Any

    def receive(self, code: ir.Value) -> Pointer:
        return Pointer(code, self.dtype)


@dataclass(frozen=True)
class Array:
    """A parameter or field that is a C-contiguous NumPy array of exactly this type."""

    dtype: Any

    def receive(self, code: ir.Value) -> Pointer:
        # NumPy's ABI puts the data's address first after the object header. Asking Python for it is slow.
        field = Pointer(code, np.uint8) + object.__basicsize__
        return Pointer(BUILDER.get().load(field.code, typ=ADDRESS), self.dtype)


class Record:
    """A parameter with named fields, each `int`, `float` or an `Array`. It is packed once for many calls."""

    def __init__(self, **fields: type | Array) -> None:
        self._fields = fields
        self._struct = struct.Struct("".join("d" if kind is float else "q" for kind in fields.values()))

    def pack(self, **values: Any) -> "Packed":
        words = [id(values[n]) if isinstance(k, Array) else values[n] for n, k in self._fields.items()]
        return Packed(self._struct.pack(*words), values)

    def receive(self, code: ir.Value) -> SimpleNamespace:
        """The fields as attributes, and `address`, by which to hand the record on."""
        record = SimpleNamespace(address=Pointer(code, np.int64))
        for index, (name, kind) in enumerate(self._fields.items()):
            word = record.address[index]
            if isinstance(kind, Array):
                setattr(record, name, kind.receive(BUILDER.get().inttoptr(word.code, ADDRESS)))
            else:
                setattr(record, name, word.view(kind))
        return record


@dataclass(frozen=True)
class Packed:
    _as_parameter_: bytes
    """What ctypes passes."""
    values: dict[str, Any]
    """Keeps the arrays alive."""


Parameter = type[int] | Raw | Array | Record
