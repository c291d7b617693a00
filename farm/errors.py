"""The errors that users see as one message, with no traceback."""

import difflib
import errno
import importlib
import re
import shlex
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType


class FarmError(Exception):
    """Its text gives the cause and the remedy."""


class BadInput(FarmError, ValueError):
    """Something that the user gave cannot be used. Exit status 2."""


class RunStopped(FarmError, RuntimeError):
    """A run cannot go on. What it finished is saved. Exit status 1."""


class MachineFault(RunStopped):
    """A runner's way to say that the machine failed, and not the unit.

    The worker is replaced, its batch is run again, and nothing is stored as failed.
    """


_EXHAUSTED = (errno.ENOMEM, errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE)
# torch, onnxruntime, JAX and CuPy give these as plain text in errors of many types.
_MACHINE_WORDS = (
    r"CUDA (\w+ )?(error|failure|failed)|CUDA out of memory|CUDA_ERROR_|cudaError|CU(BLAS|DNN)_STATUS_"
    r"|No CUDA GPUs are available|RESOURCE_EXHAUSTED|std::bad_alloc|(can't|[Ff]ailed to) allocate memory"
)


def machine_fault(error: BaseException) -> MachineFault | None:
    """The fault, if this error or one that it was raised from is lack of memory or disk, or a GPU's."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        if isinstance(cause, MachineFault):
            return cause
        exhausted = isinstance(cause, OSError) and cause.errno in _EXHAUSTED
        text = traceback.format_exception_only(cause)[0].strip()
        if exhausted or isinstance(cause, MemoryError) or re.search(_MACHINE_WORDS, text):
            return MachineFault(text.partition("\n")[0][:500])
        seen.append(cause)
        cause = cause.__cause__
    return None


def describe_failure(error: BaseException) -> str:
    """Why a unit of work failed: a traceback, from the first frame that is not farm's own.

    A fault of the machine is no unit's failure, so it is raised as a `MachineFault` instead.
    """
    if fault := machine_fault(error):
        raise fault
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("farm."):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames, limit=-12)).strip()[-4000:]


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no known word is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def install_hint(extra: str) -> str:
    from importlib import metadata

    # pip keeps a farm that is installed, wherever it came from. Otherwise the name would fetch another's.
    installed = any(metadata.distributions(name="episode-farm"))
    source = "episode-farm" if installed else Path(__file__).parent.parent
    command = [sys.executable, "-m", "pip", "install", f"{source}[{extra}]"]
    return f"Install it with: {shlex.join(command)}"


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BadInput(f"This needs the {extra!r} extra ({error}). {install_hint(extra)}") from error
