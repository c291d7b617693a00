"""How a child of farm ends: it closes what it has open, and nothing that it started outlives it."""

import atexit
import contextlib
import fcntl
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from farm.process.python import python_command

RESPONSE_SECONDS = 3.0
"""How long a busy child gets to begin closing. Native code cannot be interrupted."""
CLOSE_SECONDS = 30.0
"""How long it then gets to finish."""

_MARK = "FARM_PROCESS"
_EXIT_HANDLER_SECONDS = 2
_open: dict[object, Callable[[], object]] = {}
_stoppable = False


class Terminated(BaseException):
    """Raised by SIGTERM in a child that has something to close. It is no unit's failure: let it pass."""


def close_at_exit(close: Callable[[], object]) -> Callable[[], None]:
    """Has a worker or the helper call `close` as it ends, unless the returned function has done so before.

    Errors in `close` are ignored.
    """
    key = object()
    _open[key] = close
    # With nothing to close, SIGTERM keeps its default, which ends even native code at once.
    if _stoppable and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _terminate)
    return lambda: _close(key)


def run_then_exit(serve: Callable[[], None], before_closing: Callable[[], object] = lambda: None) -> None:
    """The whole life of a worker or the helper. It closes what is open when `serve` ends, or on SIGTERM."""
    global _stoppable
    _stoppable = True
    os.register_at_fork(after_in_child=_forget_parent)
    sys.unraisablehook = _terminate_again
    sys.excepthook = _print_unless_terminated
    owner = os.getpid()
    terminated = False
    try:
        serve()
        signal.signal(signal.SIGTERM, _ignore)
    except Terminated:
        terminated = True
    finally:
        signal.signal(signal.SIGTERM, _ignore)
        if _open and os.getpid() == owner:
            before_closing()
            _close_all()
    sys.stdout.flush()
    if terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    os._exit(0)


def is_terminating() -> bool:
    """True once SIGTERM has come, even if the user's code caught `Terminated` and went on."""
    return signal.getsignal(signal.SIGTERM) is _ignore


def _terminate(number: int, frame: FrameType | None) -> None:
    signal.signal(signal.SIGTERM, _ignore)
    raise Terminated


def _terminate_again(unraisable: Any) -> None:
    """Python drops an exception that is raised in a destructor, so the signal is sent once more."""
    if not isinstance(unraisable.exc_value, Terminated):
        sys.__unraisablehook__(unraisable)
        return
    signal.signal(signal.SIGTERM, _terminate)
    threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGTERM)).start()


def _print_unless_terminated(kind: type[BaseException], error: BaseException, frames: Any) -> None:
    """Cython's destructors print the exception as well."""
    if not isinstance(error, Terminated):
        sys.__excepthook__(kind, error, frames)


def _ignore(number: int, frame: FrameType | None) -> None:
    """Unlike SIG_IGN, it is not inherited by programs that `close` runs."""


def _forget_parent() -> None:
    global _stoppable
    _stoppable = False
    if signal.getsignal(signal.SIGTERM) in (_terminate, _ignore):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _close(key: object) -> None:
    # It stays listed meanwhile, so that a call which SIGTERM cuts short is made again.
    if key in _open:
        with contextlib.suppress(Exception, SystemExit):
            _open[key]()
        _open.pop(key, None)


def _close_all() -> None:
    global _stoppable
    _stoppable = False
    while _open:
        _close(next(reversed(_open)))
    # Simulators clean up in exit handlers too, but one that waits for a child may wait for ever.
    handlers = threading.Thread(target=atexit._run_exitfuncs, daemon=True)
    handlers.start()
    handlers.join(_EXIT_HANDLER_SECONDS)
    kill_marked(os.environ.get(_MARK, ""))


class Janitor:
    """Marks children, so that all their descendants can be found, even those with a session of their own.

    A small process waits for this one to end, and kills them if this one could not.
    """

    def __init__(self) -> None:
        self._mark = f"{os.urandom(8).hex()}/"
        sweep = [*python_command(__name__, "kill_marked_by_argument"), self._mark]
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _ || exec "$@"', "janitor", *sweep],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def environment(self, child: str) -> dict[str, str]:
        """The variables to start that child with."""
        return {_MARK: f"{self._mark}{child}/"}

    def kill(self, child: str) -> None:
        """Ends that child, and all that it started."""
        kill_marked(self.environment(child)[_MARK])

    def close(self) -> None:
        kill_marked(self._mark)
        self._process.kill()
        self._process.communicate()


def kill_marked(mark: str) -> None:
    """Kills each other process whose mark begins so, and its descendants. It needs Linux's /proc."""
    killed = {os.getpid()}
    while mark and (found := _find_marked(f"\0{_MARK}={mark}".encode()) - killed):
        killed |= found
        for pid in found:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)


def kill_marked_by_argument() -> None:
    kill_marked(sys.argv[1])


def _find_marked(entry: bytes) -> set[int]:
    marked = []
    children: dict[int, list[int]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            environment = b"\0" + (folder / "environ").read_bytes()
            parent = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(folder.name))
            if entry in environment:
                marked.append(int(folder.name))
    # A child that was given an environment of its own has no mark.
    for pid in marked:
        marked += children.pop(pid, [])
    return set(marked)


def kill_group_when_closed(reader: int, group: int) -> bool:
    """Has Linux kill the process group when the pipe's other end closes. False on other systems.

    Unlike PR_SET_PDEATHSIG, this reaches grandchildren and does not depend on the parent's threads.
    Nothing may be written to the pipe afterwards.
    """
    if not hasattr(fcntl, "F_SETSIG"):
        return False
    fcntl.fcntl(reader, fcntl.F_SETOWN, -group)
    fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(reader, fcntl.F_SETFL, fcntl.fcntl(reader, fcntl.F_GETFL) | os.O_ASYNC)
    return True


def watch_parent(reader: int) -> None:
    """Ends this process's group when the parent's end of the pipe closes, however the parent ended."""

    def watch() -> None:
        os.read(reader, 1)
        os.killpg(0, signal.SIGKILL)

    os.set_inheritable(reader, False)
    if not kill_group_when_closed(reader, os.getpgrp()):
        threading.Thread(target=watch, daemon=True).start()
        return
    closed = select.poll()
    closed.register(reader, select.POLLIN)
    if closed.poll(0):
        watch()
