"""Numba for the project's other compiled code, with farm's cache and random streams."""

import inspect
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numba.cpython.hashing  # Cached code that hashes text links against symbols which this import defines.
import numpy as np
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from farm.kernels.codegen import cache
from farm.kernels.codegen.values import BUILDER, Value
from farm.kernels.streams import Stream

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """`numba.njit` that releases the GIL, divides as NumPy does, and never reorders arithmetic.

    The cache is keyed by all the source in the function's folder, and all of farm that it imports.
    """
    return _jit(function)


def borrowing(function: _Function) -> _Function:
    """`compiled`, for a function that makes no array. It skips the atomic reference counts of its slices."""
    return _jit(function, _nrt=False)


def _jit(function: _Function, **options: Any) -> _Function:
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    dispatcher._cache = _Cache(function)
    return cast(_Function, dispatcher)


class _Cache(NullCache):
    """Numba's own misses edits to other files, writes beside the source, and fails on a damaged entry."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if function.__closure__:
            raise TypeError(f"{function.__qualname__} is a closure, whose values the cache cannot see.")
        file = Path(inspect.getfile(function))
        self._key = [function.__module__, function.__qualname__, cache.code_digest(file.parent)]
        self._key += [numba.__version__, np.__version__, sys.version, os.environ.get("NUMBA_BOUNDSCHECK", "")]

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        stored = cache.read_entry([*self._key, str(signature)])
        if stored is None:
            return None
        # Numba would refresh the whole context here, which imports SciPy. Loading needs only the runtime.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            cache.write_entry([*self._key, str(signature)], serialize.dumps(result._reduce()))


def _from_stream(method: Callable[[Stream, Value], Value], result: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        token = BUILDER.set(builder)
        try:
            seed, step, draw = (Value(argument, np.int64) for argument in arguments)
            return method(Stream(seed, step), draw).code
        finally:
            BUILDER.reset(token)

    return intrinsic(lambda typing, seed, step, draw: (result(numba.int64, numba.int64, numba.int64), emit))


# Each takes (seed, step, draw), works only inside compiled functions, and agrees with `farm.kernels.streams`.
random_bits = _from_stream(Stream.bits, numba.uint64)
uniform = _from_stream(Stream.uniform, numba.float64)
normal = _from_stream(Stream.normal, numba.float64)
