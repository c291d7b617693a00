"""Symbolic scalars and vectors, whose arithmetic follows NumPy's rules for mixed types."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from llvmlite import ir

from farm.kernels.codegen import cpu

BUILDER: ContextVar[ir.IRBuilder] = ContextVar("builder")
"""Where instructions go."""


def llvm_type(dtype: Any, is_vector: bool = False) -> ir.Type:
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        element = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return ir.VectorType(element, cpu.LANES) if is_vector else element


def _operator(for_floats: str, for_signed: str, for_unsigned: str = "", swap: bool = False) -> Callable:
    def apply(self: "Value", other: "Operand") -> "Value":
        left, right = _alike(other, self) if swap else _alike(self, other)
        name = {"f": for_floats, "i": for_signed}.get(left.dtype.kind, for_unsigned or for_signed)
        return Value(getattr(BUILDER.get(), name)(left.code, right.code), left.dtype)

    return apply


def _comparison(symbol: str) -> Callable:
    def apply(self: "Value", other: "Operand") -> "Value":
        left, right = _alike(self, other)
        for_floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"f": for_floats, "i": "icmp_signed"}.get(left.dtype.kind, "icmp_unsigned")
        return Value(getattr(BUILDER.get(), name)(symbol, left.code, right.code), bool)

    return apply


class Value:
    """A scalar, or a vector with one element for each lane. Integers wrap round, and divide towards zero."""

    def __init__(self, code: ir.Value, dtype: Any) -> None:
        self._code = code
        self.dtype = np.dtype(dtype)
        self.is_vector = isinstance(code.type, ir.VectorType)

    @property
    def code(self) -> ir.Value:
        return self._code

    __add__, __radd__ = _operator("fadd", "add"), _operator("fadd", "add", swap=True)
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", swap=True)
    __mul__, __rmul__ = _operator("fmul", "mul"), _operator("fmul", "mul", swap=True)
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", swap=True)
    __floordiv__, __mod__ = _operator("", "sdiv", "udiv"), _operator("", "srem", "urem")
    __and__, __or__, __xor__ = _operator("", "and_"), _operator("", "or_"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")

    def __eq__(self, other: Any) -> "Value":  # type: ignore[override]
        return _comparison("==")(self, other)

    def __ne__(self, other: Any) -> "Value":  # type: ignore[override]
        return _comparison("!=")(self, other)

    def __neg__(self) -> "Value":
        return Value(BUILDER.get().fneg(self.code), self.dtype) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Value":
        return self ^ (True if self.dtype.kind == "b" else constant(-1, np.int64).astype(self.dtype))

    def __abs__(self) -> "Value":
        return _intrinsic("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("This is known only at run time: use `when` or `where`.")

    def astype(self, dtype: Any) -> "Value":
        """A float must be in range to become an integer."""
        old, new = self.dtype, np.dtype(dtype)
        if new.kind == "b":
            return self if old.kind == "b" else self != 0
        grows = old.kind == "b" or new.itemsize > old.itemsize
        if old.kind == "f":
            name = {"f": "fpext" if grows else "fptrunc", "i": "fptosi", "u": "fptoui"}[new.kind]
        elif new.kind == "f":
            name = "sitofp" if old.kind == "i" else "uitofp"
        elif grows:
            name = "sext" if old.kind == "i" else "zext"
        else:
            name = "trunc"
        return Value(getattr(BUILDER.get(), name)(self.code, llvm_type(new, self.is_vector)), new)

    def view(self, dtype: Any) -> "Value":
        return Value(BUILDER.get().bitcast(self.code, llvm_type(dtype, self.is_vector)), dtype)

    def broadcast(self) -> "Value":
        if self.is_vector:
            return self
        builder = BUILDER.get()
        code = self.code
        kind = llvm_type(self.dtype, True)
        if isinstance(code, ir.Constant):
            return Value(kind([code] * cpu.LANES), self.dtype)
        first = builder.insert_element(kind(None), code, ir.IntType(32)(0))
        return Value(builder.shuffle_vector(first, first, llvm_type(np.int32, True)(None)), self.dtype)

    def any(self) -> "Value":
        builder, bits = BUILDER.get(), ir.IntType(cpu.LANES)
        return Value(builder.icmp_unsigned("!=", builder.bitcast(self.code, bits), bits(0)), bool)


Operand = Value | float
"""A Python number takes the type of the value that it meets."""


def constant(number: float, dtype: Any) -> Value:
    return Value(llvm_type(dtype)(np.dtype(dtype).type(number).item()), dtype)


def as_value(operand: Operand, dtype: Any) -> Value:
    return operand.astype(dtype) if isinstance(operand, Value) else constant(operand, dtype)


def lane_numbers() -> Value:
    return Value(llvm_type(np.int64, True)(list(range(cpu.LANES))), np.int64)


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    yes, no = _alike(chosen, otherwise)
    if condition.is_vector:
        yes, no = yes.broadcast(), no.broadcast()
    return Value(BUILDER.get().select(condition.code, yes.code, no.code), yes.dtype)


def at_least(value: Value, low: Operand) -> Value:
    """NaN stays NaN, here and in `at_most` and `clip`."""
    return where(value < low, low, value)


def at_most(value: Value, high: Operand) -> Value:
    return where(value > high, high, value)


def clip(value: Value, low: Operand, high: Operand) -> Value:
    return at_most(at_least(value, low), high)


def is_finite(value: Value) -> Value:
    return abs(value) < np.inf


def fma(left: Value, right: Operand, addend: Operand) -> Value:
    """Rounds once. A processor without the instruction rounds twice, as emulating it is many times slower."""
    return _intrinsic("fma", left, right, addend) if cpu.HAS_FMA else left * right + addend


def sqrt(value: Value) -> Value:
    return _intrinsic("sqrt", value)


def floor(value: Value) -> Value:
    return _intrinsic("floor", value)


def high_product(left: Value, right: int) -> Value:
    """The upper half of the 128-bit product of two uint64 scalars."""
    builder, wide = BUILDER.get(), ir.IntType(128)
    product = builder.mul(builder.zext(left.code, wide), wide(right))
    return Value(builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64)), np.uint64)


def _alike(*operands: Operand) -> list[Value]:
    dtype = np.result_type(*(each.dtype if isinstance(each, Value) else each for each in operands))
    values = [as_value(each, dtype) for each in operands]
    return [value.broadcast() for value in values] if any(value.is_vector for value in values) else values


def _intrinsic(name: str, *operands: Operand) -> Value:
    """Only for operations whose result IEEE 754 fixes to the last bit."""
    values, builder = _alike(*operands), BUILDER.get()
    dtype, is_vector = values[0].dtype, values[0].is_vector
    kind = llvm_type(dtype, is_vector)
    full_name = f"llvm.{name}.{f'v{cpu.LANES}' if is_vector else ''}f{8 * dtype.itemsize}"
    function = builder.module.globals.get(full_name)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(kind, [kind] * len(values)), full_name)
    return Value(builder.call(function, [value.code for value in values]), dtype)
