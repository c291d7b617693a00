"""Waiting and waking in event loops."""

import contextlib
import os
import time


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


class Bell:
    """Lets any thread wake a loop that waits on descriptors."""

    def __init__(self) -> None:
        reader, writer = os.pipe()
        for descriptor in (reader, writer):
            os.set_blocking(descriptor, False)
        self._reader, self._writer = os.fdopen(reader, "rb", 0), os.fdopen(writer, "wb", 0)
        self.descriptor = reader

    def ring(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._writer.write(b"!")

    def clear(self) -> None:
        self._reader.read(4096)

    def close(self) -> None:
        self._writer.close()
        self._reader.close()
