"""The supervisor on the collector's own machine."""

import contextlib
import signal
import subprocess
import threading
from collections.abc import Sequence

from farm.cluster.events import Mailbox
from farm.cluster.keys import Endpoints, Ticket
from farm.cluster.launchers.base import SUPERVISOR, Ended, Launcher
from farm.cluster.options import LOCAL, Share
from farm.cluster.scratch import Scratch
from farm.process.python import describe_exit, python_command, search_path


class LocalLauncher(Launcher):
    """The supervisor gets its ticket through a pipe, and exits when that closes."""

    lane_socket = "lane"
    local = True

    def __init__(
        self, mailbox: Mailbox, secret: bytes, scratch: Scratch, share: Share, preload: Sequence[str]
    ) -> None:
        super().__init__(LOCAL, mailbox)
        route = Endpoints(*map(scratch.endpoint, ("control", "results", "lane")))
        self._ticket = Ticket(LOCAL, secret, route, share, preload=list(preload), search_path=search_path())
        self._process: subprocess.Popen[bytes] | None = None
        self._spawned = threading.Event()

    def start(self) -> bool:
        """Waits for the process to exist, since a caller that goes on to import would starve the thread."""
        started = super().start()
        self._spawned.wait(1.0)
        return started

    def stop(self) -> None:
        super().stop()
        if self._process:
            self._process.terminate()
            self._process.send_signal(signal.SIGCONT)

    def abort(self) -> None:
        if self._process:
            self._process.kill()

    def _attempt(self) -> Ended:
        command = python_command(*SUPERVISOR)
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=2, bufsize=0, process_group=0
        ) as process:
            assert process.stdin
            self._process = process
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(self._ticket.line())
            self._spawned.set()
            if self._stopping.is_set():
                process.terminate()
            return Ended(f"its supervisor {describe_exit(process.wait())}")
