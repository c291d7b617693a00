"""The cluster as a job sees it: submit ranges of units, and poll for their rows."""

import atexit
import contextlib
import itertools
import os
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from farm.cluster import keys
from farm.cluster.events import (
    BeginRun,
    Canary,
    Close,
    EndRun,
    Event,
    HostStatus,
    Mailbox,
    ReplaceWorkers,
    Submit,
)
from farm.cluster.host.devices import allot
from farm.cluster.launchers.base import Launcher
from farm.cluster.launchers.local import LocalLauncher
from farm.cluster.messages import release
from farm.cluster.options import ClusterOptions
from farm.cluster.scratch import Scratch
from farm.errors import BadInput, RunStopped
from farm.process.cleanup import CLOSE_SECONDS, RESPONSE_SECONDS
from farm.process.python import search_path

if TYPE_CHECKING:
    from farm.work import Columns, Task

BEAT_SECONDS = 1.0
_CLOSING_SECONDS = 0.8
_RUNNERS_CLOSE_SECONDS = CLOSE_SECONDS + RESPONSE_SECONDS


class Collector:
    """Workers import the `preload` modules as they start. They stay warm from one run to the next."""

    def __init__(self, options: ClusterOptions, preload: Sequence[str] = ()) -> None:
        self.options = options
        self._preload = list(preload)
        self._mailbox = Mailbox()
        self._runs = itertools.count(1)
        self._launchers: list[Launcher] = []
        self._cleanup = contextlib.ExitStack()
        self._started_by: int | None = None

    def start(self) -> None:
        """Returns while the workers are still starting."""
        if self._started_by:
            return
        self._started_by = os.getpid()
        atexit.register(self.close)
        try:
            self._start()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._started_by in (None, os.getpid()):
            atexit.unregister(self.close)
            self._mailbox.fail(None, RunStopped("This farm has been closed. Make a new one."))
            self._cleanup.close()
            self._mailbox.wakeup.close()

    def begin_run(
        self, known_canary: Canary | None = None, check_every_host: bool = False, known_device: str = ""
    ) -> None:
        """Forgets the previous run's tasks, queued work and late results.

        `check_every_host` runs the canary even where there is nothing to compare it with. `known_device` is
        the `DeviceUsed` of the rows that are stored.
        """
        run = next(self._runs)
        self._mailbox.switch_to(run)
        self._mailbox.request(BeginRun(run, known_canary, check_every_host, known_device))

    def end_run(self) -> None:
        """Abandons what is outstanding. Rows that arrived before this must be polled before it."""
        self._mailbox.switch_to(0)
        self._mailbox.request(EndRun())

    def submit(self, task: "Task", start: int, stop: int, inputs: "Columns | None" = None) -> None:
        """Queues units. `inputs` has a value for each, and must not change until they have finished.

        An empty range only makes the task known, which lets a resumed run check hosts against its canary.
        """
        if inputs and start < stop:
            from farm.cluster.columns import check_columns

            check_columns(inputs, stop - start)
        folder = os.getcwd()  # noqa: PTH109
        self._mailbox.request(Submit(task, int(start), int(stop), inputs or None, folder, search_path()))

    def replace_workers(self) -> None:
        """Returns when every worker that has had a batch has closed its runners and ended, on every host."""
        done = threading.Event()
        self._mailbox.request(ReplaceWorkers(done))
        done.wait(_RUNNERS_CLOSE_SECONDS)

    def poll(self, timeout: float | None) -> list[Event]:
        """Returns as soon as there is something. Raises a `FarmError` if the run cannot go on."""
        return self._mailbox.take(timeout)

    def hosts(self) -> list[HostStatus]:
        return list(self._mailbox.hosts)

    def __enter__(self) -> "Collector":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> None:
        options, mailbox = self.options, self._mailbox
        if options.local_only and options.local.wants_gpu and (trouble := allot(options.local).trouble):
            raise BadInput(f"{trouble} on this machine. Use --device cpu, or add a --host that has one.")
        # Unless hosts are to join by themselves, nobody else needs the secret and a new one is safest.
        shared = options.listen or options.key_file
        key_file, secret = keys.collector_key(options.key_file) if shared else (None, keys.new_secret())
        scratch = self._cleanup.enter_context(contextlib.closing(Scratch()))
        clusters = self._cleanup.enter_context(contextlib.ExitStack())
        self._cleanup.callback(self._await_launchers)
        if options.local.workers != 0:
            self._launchers.append(LocalLauncher(mailbox, secret, scratch, options.local, self._preload))
            self._launchers[0].start()

        # Imported only now, so that the local workers start meanwhile.
        from farm.cluster.head.hub import Hub
        from farm.cluster.transport.connections import ServerSockets

        with contextlib.ExitStack() as until_running:
            server = until_running.enter_context(contextlib.closing(ServerSockets(secret, scratch)))
            if not options.local_only:
                from farm.cluster.launchers.remote import invitation, job_launchers, ssh_launchers

                release()  # Read now, before an upgrade can change it.
                if options.listen and key_file:
                    mailbox.notify(
                        invitation(options.listen, server.listen(options.listen), key_file, secret)
                    )
                self._launchers += ssh_launchers(options, mailbox, secret, scratch)
                self._launchers += job_launchers(options, mailbox, secret, server, clusters)
            hub = Hub(options, server, mailbox, self._launchers, self._preload, BEAT_SECONDS)
            thread = threading.Thread(target=hub.serve, name="farm collector", daemon=True)
            thread.start()
            until_running.pop_all()
        self._cleanup.callback(self._stop, thread)
        for launcher in self._launchers:
            launcher.start()

    def _stop(self, thread: threading.Thread) -> None:
        self._mailbox.request(Close())
        for launcher in self._launchers:
            launcher.stop()
        thread.join(2.0)

    def _await_launchers(self) -> None:
        for launcher in self._launchers:
            launcher.stop()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for launcher in self._launchers:
            # Other machines' supervisors close their runners whether or not this process is still there.
            launcher.wait(deadline + _RUNNERS_CLOSE_SECONDS if launcher.local else deadline)
            launcher.abort()
        deadline = time.monotonic() + _CLOSING_SECONDS / 2
        for launcher in self._launchers:
            launcher.wait(deadline)
