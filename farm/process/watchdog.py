"""Memory in which a worker shows its supervisor that it is alive, and what it was doing if it dies."""

import contextlib
import mmap
import os
import time
from collections.abc import Iterator

IDLE, STARTING, RUNNING = range(3)
HANG_SECONDS = 600.0
"""How long to wait for code on which the user has set no limit, such as a constructor."""

_BEATS, _UNIT, _LEASE, _PHASE, _CLOSING, _AWAKE_MS = range(6)
_BYTES = 48
_CLOCK_SLACK_SECONDS = 0.3
"""The supervisor writes its clock about three times in this long."""


class AwakeClock:
    """Seconds during which this loop ran. Having been suspended is no reason to think that others died."""

    def __init__(self, longest_step: float = 2.0) -> None:
        self._longest_step = longest_step
        self._last = time.monotonic()
        self._now = 0.0

    def __call__(self) -> float:
        before, self._last = self._last, time.monotonic()
        self._now += min(self._last - before, self._longest_step)
        return self._now


class Watchdog:
    """Both processes make one, on the same descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._cells = memoryview(mmap.mmap(descriptor, _BYTES)).cast("q")
        self.heartbeat = self._cells[:_LEASE]
        self._asleep = 0.0
        self._last = time.perf_counter()
        self._last_awake_ms = 0

    @staticmethod
    def new_descriptor() -> int:
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("farm-watchdog")
        else:
            import tempfile

            descriptor, name = tempfile.mkstemp()
            os.unlink(name)  # noqa: PTH108
        os.ftruncate(descriptor, _BYTES)
        return descriptor

    def install(self) -> None:
        """Makes it this process's own, which `starting` and `awake_seconds` use."""
        global _installed
        _installed = self

    def show(self, lease: int, phase: int) -> None:
        self._cells[_PHASE] = IDLE
        self._cells[_UNIT] = -1
        self._cells[_LEASE] = lease
        self._cells[_PHASE] = phase

    def enter(self, phase: int) -> int:
        """Keeps the lease and the unit at hand. Returns the phase that was left."""
        left = self._cells[_PHASE]
        self._cells[_BEATS] += 1
        self._cells[_PHASE] = phase
        return left

    def read(self) -> tuple[int, int, int, int]:
        """Beats, the unit at hand, the lease and the phase."""
        beats, unit, lease, phase = self._cells[:_CLOSING]
        return beats, unit, lease, phase

    def show_closing(self) -> None:
        self._cells[_BEATS] += 1
        self._cells[_CLOSING] = 1

    @property
    def is_closing(self) -> bool:
        return bool(self._cells[_CLOSING])

    def set_clock(self, awake_seconds: float) -> None:
        self._cells[_AWAKE_MS] = int(awake_seconds * 1000)

    def clock(self) -> float:
        """This process's own clock, less the stretches that the supervisor did not live through either."""
        now = time.perf_counter()
        awake_ms = self._cells[_AWAKE_MS]
        unseen = (now - self._last) - (awake_ms - self._last_awake_ms) / 1000
        if unseen > _CLOCK_SLACK_SECONDS:
            self._asleep += unseen
        self._last = now
        self._last_awake_ms = awake_ms
        return now - self._asleep


_installed: Watchdog | None = None


def awake_seconds() -> float:
    """`time.perf_counter`, except that in a worker it stands still while the job is suspended."""
    return _installed.clock() if _installed else time.perf_counter()


@contextlib.contextmanager
def starting() -> Iterator[None]:
    """Marks set-up that may be slow, such as one constructor.

    It gets `HANG_SECONDS` on top of the task's `stall_seconds`, and no unit is blamed if it ends the worker.
    """
    if _installed is None:
        yield
        return
    left = _installed.enter(STARTING)
    try:
        yield
    finally:
        _installed.enter(left)
