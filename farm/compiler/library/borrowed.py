"""Routines of NumPy and CPython that compiled code calls, so as to round just as they do."""

import ctypes
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.ir import Index
from farm.compiler.library import scalars
from farm.compiler.library.registry import primitive
from farm.compiler.values import SCALARS, Scalar, Unsupported, Value

_Loop = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)
_SAMPLES = 37


class _Ufunc(ctypes.Structure):
    """The start of NumPy's public `PyUFuncObject`, after the object's header."""

    _fields_ = [
        *((name, ctypes.c_int) for name in ("inputs", "outputs", "arguments", "identity")),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
        ("count", ctypes.c_int),
    ]


def call_loop(
    cx: Flow,
    ufunc: np.ufunc,
    dtypes: Sequence[np.dtype],
    pointers: Sequence[str],
    counts: Sequence[Index],
    steps: Sequence[Index],
) -> None:
    """The ufunc's inner loop for these dtypes. Steps are in bytes."""
    function, data = _inner_loop(ufunc, tuple(dtypes))
    tables = []
    for kind, entries in (("ptr", pointers), ("i64", counts), ("i64", steps)):
        tables.append(cx.reserve(f"[{len(entries)} x {kind}]"))
        for position, entry in enumerate(entries):
            cx.store(kind, entry, cx.offset(tables[-1], position))
    cx.call_address(
        cx.pooled("ptr", function), "void", *(f"ptr {each}" for each in (*tables, cx.pooled("ptr", data)))
    )


@functools.cache
def _inner_loop(ufunc: np.ufunc, dtypes: tuple[np.dtype, ...]) -> tuple[int, int]:
    """Its address and that of its data, once it has given the ufunc's own bits on this host."""
    letters = "".join(dtype.char for dtype in dtypes)
    signature = f"{letters[: ufunc.nin]}->{letters[ufunc.nin :]}"
    table = _Ufunc.from_address(id(ufunc) + object.__basicsize__)
    if (
        signature in ufunc.types
        and (table.inputs, table.count) == (ufunc.nin, ufunc.ntypes)
        and table.functions
    ):
        place = ufunc.types.index(signature)
        function, data = table.functions[place], table.data[place] if table.data else None
        if function and _agrees(ufunc, dtypes, _Loop(function), data):
            return function, data or 0
    raise Unsupported(f"np.{ufunc.__name__} of {dtypes[0]}, which this NumPy does not lend")


def _agrees(ufunc: np.ufunc, dtypes: Sequence[np.dtype], loop: Callable[..., None], data: int | None) -> bool:
    generator = np.random.default_rng(0)
    cores = re.findall(r"\((.*?)\)", ufunc.signature or "")
    ranks = [len(re.findall(r"\w", core)) for core in cores] or [1] * ufunc.nargs
    inputs = [
        (generator.random((_SAMPLES,) * rank) * 3 + 0.1).astype(dtype)
        for dtype, rank in zip(dtypes[: ufunc.nin], ranks, strict=False)
    ]
    with np.errstate(all="ignore"):
        expected = np.asarray(ufunc(*inputs))
    found = np.zeros_like(expected)
    counts, steps = [_SAMPLES], [stride for array in (*inputs, found) for stride in array.strides]
    if cores:
        counts, steps = [1, *counts * 3], [0] * ufunc.nargs + steps
    tables = [
        np.array(each, np.intp) for each in ([array.ctypes.data for array in (*inputs, found)], counts, steps)
    ]
    loop(*(table.ctypes.data for table in tables), data)
    return found.tobytes() == expected.tobytes()


@functools.cache
def distribution(name: str) -> int:
    """The address of one of the C functions behind `np.random.Generator`."""
    try:
        function = getattr(ctypes.CDLL(np.random._generator.__file__), name)  # type: ignore[attr-defined]
    except (AttributeError, OSError):
        raise Unsupported(f"NumPy's {name}, which this NumPy does not lend") from None
    return _address(function)


@primitive
def in_python(cx: Flow, result: Value, function: Value, *numbers: Value) -> Value:
    """Has the interpreter call a pure function of numbers, which gives an int or a float."""

    def call(name: str, returns: str, *arguments: str) -> str:
        return cx.call_address(
            cx.pooled("ptr", _address(getattr(ctypes.pythonapi, name))), returns, *arguments
        )

    is_float = result.value is float
    cx.module.kept.append(function.value)
    given = [
        scalars.convert(cx, each, float if scalars.kind_of(each.cls) == "f" else int) for each in numbers
    ]
    lock = call("PyGILState_Ensure", "i32")
    boxes = [
        call(
            "PyFloat_FromDouble" if each.cls is float else "PyLong_FromLongLong",
            "ptr",
            scalars.typed(cx, each),
        )
        for each in given
    ]
    table, number = cx.reserve(f"[{len(boxes)} x ptr]"), cx.reserve("i64")
    for position, box in enumerate(boxes):
        cx.store("ptr", box, cx.offset(table, position))
    callee = f"ptr {cx.pooled('ptr', id(function.value))}"
    answer = call("PyObject_Vectorcall", "ptr", callee, f"ptr {table}", f"i64 {len(boxes)}", "ptr null")
    kind = SCALARS[result.value]
    with cx.when(cx.emit(f"icmp ne ptr {answer}, null")):
        cx.store(
            kind, call("PyFloat_AsDouble" if is_float else "PyLong_AsLongLong", kind, f"ptr {answer}"), number
        )
    succeeded = cx.emit(f"icmp eq ptr {call('PyErr_Occurred', 'ptr')}, null")
    call("PyErr_Clear", "void")
    for box in (*boxes, answer):
        call("Py_DecRef", "void", f"ptr {box}")
    call("PyGILState_Release", "void", f"i32 {lock}")
    cx.guard(succeeded, f"{function.value.__name__} of a number for which it raises")
    return Scalar(result.value, cx.load(kind, number))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
