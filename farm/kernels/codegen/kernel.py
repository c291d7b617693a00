"""Turns a traced function into machine code, and calls it."""

import ctypes
import inspect
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from farm.kernels.codegen import cache, cpu
from farm.kernels.codegen.memory import ADDRESS, Array, Parameter, Pointer
from farm.kernels.codegen.values import BUILDER, Operand, Value, as_value

Effort = Literal["none", "scalars", "loops"]

_INTEGER = ir.IntType(64)
_SYMBOL = "farm_kernel"
_OWN_DIGEST = cache.code_digest(Path(__file__))
_LOCK = threading.RLock()
_ENGINES: list[llvm.ExecutionEngine] = []
"""They own the loaded code, whose addresses are handed out for good."""


class Kernel:
    """`body(*variant, *parameters)`, compiled or fetched from the cache on first use.

    The `variant` is fixed at compile time, and its `repr` is part of the cache's key. So are the body's
    file, any further `sources` whose code it traces, and all of farm that those import.
    """

    def __init__(
        self,
        body: Callable[..., Value | None],
        parameters: Sequence[Parameter],
        variant: tuple = (),
        sources: Sequence[Path] = (),
    ) -> None:
        self._body = body
        self._parameters = parameters
        self._variant = variant
        self._key = [
            body.__qualname__,
            repr(variant),
            cache.code_digest(Path(inspect.getfile(body)), *sources),
        ]

    @cached_property
    def address(self) -> int:
        return load_module(self._key, self._trace).get_function_address(_SYMBOL)

    @cached_property
    def call(self) -> Callable[..., int]:
        """Releases the GIL. The caller answers for each array's type, layout and length."""
        return ctypes.CFUNCTYPE(ctypes.c_int64, *map(_c_type, self._parameters))(self.address)

    def _trace(self) -> str:
        module = ir.Module()
        module.triple = cpu.TRIPLE
        kinds = [_INTEGER if kind is int else ADDRESS for kind in self._parameters]
        function = ir.Function(module, ir.FunctionType(_INTEGER, kinds), _SYMBOL)
        function.attributes.add("nounwind")
        builder = ir.IRBuilder(function.append_basic_block())
        start = function.append_basic_block()
        builder.branch(start)
        builder.position_at_end(start)
        token = BUILDER.set(builder)
        try:
            result = self._body(*self._variant, *map(_receive, self._parameters, function.args))
            builder.ret(as_value(0 if result is None else result, np.int64).code)
        finally:
            BUILDER.reset(token)
        return str(module)


def load_module(key: Sequence[str], source: Callable[[], str], effort: Effort = "scalars") -> Any:
    """LLVM's engine, with the code cached under `key`, or else compiled from the text that `source` gives.

    The `effort` says how far LLVM optimises, which changes no result. With `loops` it unrolls and vectorises.
    """
    with _LOCK:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        key = [*key, effort, _OWN_DIGEST]
        machine_code = cache.read_entry(key)
        if machine_code is None:
            machine_code = _compile(source(), effort)
            cache.write_entry(key, machine_code)
        return _load(machine_code)


def call(address: Value, *arguments: Pointer | Operand) -> Value:
    """From traced code, calls the kernel at this address."""
    builder = BUILDER.get()
    codes = [(each if isinstance(each, Pointer) else as_value(each, np.int64)).code for each in arguments]
    signature = ir.FunctionType(_INTEGER, [code.type for code in codes])
    return Value(builder.call(builder.inttoptr(address.code, signature.as_pointer()), codes), np.int64)


def _receive(kind: Any, code: ir.Value) -> Any:
    return Value(code, np.int64) if kind is int else kind.receive(code)


def _target_machine(level: int = 2) -> llvm.TargetMachine:
    target = llvm.Target.from_triple(cpu.TRIPLE)
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(cpu.NAME, cpu.FEATURES, opt=level, reloc=relocation, jit=True)


def _compile(source: str, effort: Effort) -> bytes:
    machine, module = _target_machine(0 if effort == "none" else 2), llvm.parse_assembly(source)
    module.data_layout = str(machine.target_data)
    module.verify()
    if effort == "none":
        return machine.emit_object(module)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_unrolling = effort == "loops"
    options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _load(machine_code: bytes) -> llvm.ExecutionEngine:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    _ENGINES.append(engine)
    return engine


def _c_type(kind: Any) -> Any:
    if kind is int:
        return ctypes.c_int64
    return ctypes.py_object if isinstance(kind, Array) else ctypes.c_char_p
