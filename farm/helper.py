"""A child process that runs what the collector must not: torch, SB3 and the user's environment."""

import contextlib
import math
import os
import pickle
import selectors
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from typing import IO, Any

from farm.errors import BadInput, FarmError, machine_fault
from farm.inputs.references import resolve_reference
from farm.process.cleanup import CLOSE_SECONDS, RESPONSE_SECONDS, Janitor, run_then_exit
from farm.process.python import HASH_SEED, ONE_THREAD, describe_exit, python_command, search_path

_WAIT_SECONDS = 0.1


class Helper:
    """Starts on the first call and serves later ones, so that a hundred checkpoints cost one import.

    `environment` holds variables to set in the child.
    """

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = {"CUDA_VISIBLE_DEVICES": "", **(environment or {})}
        self._process: subprocess.Popen[bytes] | None = None
        self._cleanup = contextlib.ExitStack()
        self._busy = False

    def call(self, function: str, *arguments: Any, timeout: float | None = None) -> Any:
        """Call `module:name` in the child. Its `FarmError` is raised here. A crash or hang is `BadInput`."""
        process = self._process or self._start()
        assert process.stdin and process.stdout
        try:
            self._busy = True
            _send(process.stdin, (search_path(), function, arguments))
            if not _await_answer(process, timeout):
                raise TimeoutError
            succeeded, value = pickle.load(process.stdout)
            self._busy = False
        except (EOFError, BrokenPipeError, TimeoutError) as error:
            if isinstance(error, TimeoutError) and process.poll() is None:
                fate = f"gave no answer in {timeout:g} s"
            else:
                fate = describe_exit(process.wait())
            self.close()
            raise BadInput(
                f"The process that loads policies and environments {fate}. "
                "Check that they load in plain Python."
            ) from None
        if not succeeded:
            raise value
        return value

    def close(self) -> None:
        """Returns when the child has closed what it had open, and all that it started has been killed."""
        self._process = None
        self._cleanup.close()

    def __enter__(self) -> "Helper":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> "subprocess.Popen[bytes]":
        janitor = self._cleanup.enter_context(contextlib.closing(Janitor()))
        own = {
            "PYGAME_HIDE_SUPPORT_PROMPT": "1",
            "PYTHONHASHSEED": HASH_SEED,
            **janitor.environment("helper"),
        }
        self._process = subprocess.Popen(
            python_command("farm.helper", "serve"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
            env={**os.environ, **ONE_THREAD, **own, **self._environment},
        )
        self._cleanup.callback(self._stop, self._process)
        return self._process

    def _stop(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        try:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(RESPONSE_SECONDS if self._busy else CLOSE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            process.stdout.close()


def serve() -> None:
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    # User code may print or read, so the pipes move off the standard descriptors.
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    run_then_exit(lambda: _answer_requests(requests, replies))


def _answer_requests(requests: IO[bytes], replies: IO[bytes]) -> None:
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            sys.path[:], function, arguments = pickle.load(requests)
            reply = _answer(function, arguments)
            sys.stdout.flush()
            _send(replies, reply)


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)


def _await_answer(process: "subprocess.Popen[bytes]", timeout: float | None) -> bool:
    """It counts short waits and reads no clock, so time in which the job was suspended does not count."""
    assert process.stdout
    waits = 0
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while not selector.select(_WAIT_SECONDS):
            waits += 1
            # A simulator that the child forked keeps the pipe open after a crash.
            if process.poll() is not None or waits * _WAIT_SECONDS >= (timeout or math.inf):
                return False
    return True


def _answer(function: str, arguments: tuple[Any, ...]) -> tuple[bool, Any]:
    try:
        return True, resolve_reference(function)(*arguments)
    except FarmError as error:
        return False, error
    except Exception as error:
        text = f"{function} failed in the helper process:\n{traceback.format_exc()}"
        return False, machine_fault(error) or RuntimeError(text)


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()
