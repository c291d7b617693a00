"""Starting another Python on this copy of farm, and saying how it ended."""

import contextlib
import os
import signal
import sys

_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
ONE_THREAD = dict.fromkeys(_THREAD_COUNTS, "1")
HASH_SEED = "0"
"""Of workers and helpers, so that code which iterates over a set of strings gives the same rows in all."""


def python_command(module: str, function: str) -> list[str]:
    """Calls a function of this very copy of farm in a new interpreter, installed or not."""
    home = os.path.abspath(os.path.join(__file__, "../../.."))  # noqa: PTH100, PTH118
    code = f"import sys; sys.path.append({home!r}); from {module} import {function}; {function}()"
    return [sys.executable, "-P", "-c", code]


def search_path() -> list[str]:
    """Where a local child looks for the user's modules: where this process does, then the working folder."""
    here = os.getcwd()  # noqa: PTH109
    return list(dict.fromkeys([*(entry or here for entry in sys.path), here]))


def describe_exit(status: int) -> str:
    """Such as "was killed by SIGSEGV", for a `returncode`."""
    if status >= 0:
        return f"exited with status {status}"
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"was killed by signal {-status}"
