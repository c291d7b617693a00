"""Calls that matter to no episode: output, logs, warnings and the clock."""

import contextlib
import logging
import time
import typing
import warnings

import gymnasium
import numpy as np

from farm.compiler.flow import Flow
from farm.compiler.library.registry import emits, models
from farm.compiler.values import NONE, Const, Opaque, Unsupported, Value

NO_CONTEXT = Const(contextlib.nullcontext())
"""What a context manager gives that changes no result."""
_LEVELS = ("debug", "info", "warning", "error")


@emits(
    warnings.warn,
    gymnasium.logger.warn,
    *(getattr(owner, level) for owner in (logging, logging.Logger) for level in _LEVELS),
    splits=False,
)
def _say_nothing(cx: Flow, *arguments: Value, **keywords: Value) -> Value:
    return NONE


@emits(print, splits=False)
def _print(cx: Flow, *values: Value, sep: Value = NONE, end: Value = NONE, flush: Value = NONE) -> Value:
    return NONE


@emits(time.time, time.perf_counter, time.monotonic, time.process_time)
def _clock(cx: Flow) -> Value:
    return Opaque(float, "the time, other than to pass it on")


@emits(np.errstate, contextlib.nullcontext)
def _context(cx: Flow, **settings: Value) -> Value:
    if any(setting.value not in ("ignore", "warn") for setting in settings.values()):
        raise Unsupported("np.errstate that raises")
    return NO_CONTEXT


@models(typing.cast, splits=False)
def _cast(typ: object, val: object) -> object:
    return val
