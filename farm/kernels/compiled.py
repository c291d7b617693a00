"""Numba for the project's other compiled code, with farm's cache and random streams."""

import functools
import hashlib
import importlib
import inspect
import os
import pickle
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic

from farm.files import cache_folder
from farm.kernels.codegen import cache, cpu
from farm.kernels.codegen.values import BUILDER, Value
from farm.kernels.streams import Stream

_Function = TypeVar("_Function", bound=Callable[..., Any])
_BLAS = "scipy.linalg.cython_blas"
_LEAST_FREE_BYTES = 2**26


def compiled(function: _Function) -> _Function:
    """`numba.njit` that releases the GIL, divides as NumPy does, and never reorders arithmetic.

    The cache is keyed by all the source in the function's folder, and all of farm that it imports.
    """
    return _jit(function)


def borrowing(function: _Function) -> _Function:
    """`compiled`, for a function that makes no array. It skips the atomic reference counts of its slices."""
    return _jit(function, _nrt=False)


def _jit(function: _Function, **options: Any) -> _Function:
    _load_numba_without_blas()
    folder = _cache_folder(Path(inspect.getfile(function)).parent)
    # Numba reads the setting as it wraps a function, so the user's own functions keep their folder.
    settings: Any = numba.config
    usual = settings.CACHE_DIR
    settings.CACHE_DIR = str(folder)
    try:
        wrap = numba.njit(nogil=True, error_model="numpy", cache=folder is not None, **options)
        return cast(_Function, wrap(function))
    finally:
        settings.CACHE_DIR = usual


@functools.cache
def _cache_folder(source: Path) -> Path | None:
    """Named by the source's content, since Numba misses edits to other files. None if it cannot be written.

    Numba raises on a full disk and on an entry that was cut short, so both are looked for here.
    """
    key = [cache.code_digest(source), numba.__version__, np.__version__, sys.version]
    key += [cpu.NAME, cpu.FEATURES, os.environ.get("NUMBA_BOUNDSCHECK", "")]
    try:
        folder = cache_folder("numba") / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        folder.mkdir(exist_ok=True)
        for entry in folder.rglob("*.nb[ic]"):
            if not entry.read_bytes().endswith(pickle.STOP):
                entry.unlink(missing_ok=True)
        return folder if shutil.disk_usage(folder).free >= _LEAST_FREE_BYTES else None
    except OSError:
        return None


@functools.cache
def _load_numba_without_blas() -> None:
    """Numba imports SciPy's BLAS just to see whether it is there, which would slow each worker's start."""
    if _BLAS not in sys.modules:
        sys.modules[_BLAS] = None  # type: ignore[assignment]
        try:
            importlib.import_module("numba.np.arraymath")
        finally:
            del sys.modules[_BLAS]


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
