"""A machine's part in a farm: it joins a collector, serves it, and cleans up after it."""

import contextlib
import math
import os
import signal
import socket
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from farm.cluster import messages as wire
from farm.cluster.host.devices import Allotment, allot, host_kind
from farm.cluster.host.pool import WorkerPool
from farm.cluster.host.staging import FileCache, FileStaging
from farm.cluster.host.supervisor import Ending, Supervisor
from farm.cluster.keys import Endpoints, fingerprint
from farm.cluster.messages import release, source_has_changed
from farm.cluster.options import Address, Share, counted
from farm.cluster.scratch import Scratch
from farm.cluster.ssh import Tunnel
from farm.cluster.transport.connections import Link, Route
from farm.cluster.transport.sockets import Channel, Network, raise_descriptor_limit
from farm.errors import BadInput, RunStopped
from farm.process.resources import usable_memory

_ATTEMPT_SECONDS = 10.0
_RETRY_SECONDS = 1.0
_CUTS_BEFORE_PROBING = 3
_SECOND_CHANCE_SECONDS = 10.0
_WRONG_KEY_PAUSE_SECONDS = 30.0


class WrongKey(BadInput):
    pass


class Member:
    """Joins collectors, and gives each one a worker pool of its own."""

    def __init__(
        self,
        route: Route,
        secret: bytes,
        allotment: Allotment,
        say: Callable[[str], None],
        launch: str = "",
        parent_pipe: int | None = None,
    ) -> None:
        """The process exits when `parent_pipe`, a pipe from whatever started it, closes."""
        raise_descriptor_limit()
        self._route = route
        self._secret = secret
        self._allotment = allotment
        self._say = say
        self._launch = launch
        self._parent_pipe = parent_pipe
        self._network = Network()
        self._parent: int | None = None
        self._process = os.urandom(8).hex()
        self._warned = False

    def serve_locally(self, preload: wire.Preload) -> None:
        """On the collector's machine the workers start at once, and no silence means that it has gone."""
        self._parent = os.getppid()
        with contextlib.ExitStack() as stack:
            scratch, pool = self._start_pool(stack, preload)
            joined = self._join(math.inf, own_release="")
            assert joined
            self._supervise(stack, *joined, scratch, pool, cache=None, leave_if_refused=False)

    def serve(self, patience: float, leave_if_refused: bool = False) -> Ending | None:
        """Serves one collector. None if none answered within `patience` seconds."""
        from farm.files import cache_folder

        joined = self._join(time.monotonic() + patience, release())
        if joined is None:
            return None
        link, welcome = joined
        if source_has_changed():
            link.close()
            raise BadInput("farm has been upgraded or edited since this process began. Start it again.")
        self._say(f"Joined with {counted(len(self._allotment.devices), 'worker')}.")
        with contextlib.ExitStack() as stack:
            scratch, pool = self._start_pool(stack, wire.Preload(welcome.preload, []))
            cache = FileCache(cache_folder("files"))
            return self._supervise(stack, link, welcome, scratch, pool, cache, leave_if_refused)

    def close(self) -> None:
        self._network.close()

    def _start_pool(self, stack: contextlib.ExitStack, preload: wire.Preload) -> tuple[Scratch, WorkerPool]:
        scratch = stack.enter_context(contextlib.closing(Scratch()))
        pool = stack.enter_context(
            contextlib.closing(WorkerPool(self._network, scratch, self._allotment, preload))
        )
        scratch.sweep()
        return scratch, pool

    def _supervise(
        self,
        stack: contextlib.ExitStack,
        link: Link,
        welcome: wire.Welcome,
        scratch: Scratch,
        pool: WorkerPool,
        cache: FileCache | None,
        leave_if_refused: bool,
    ) -> Ending:
        def refused(reason: str) -> bool:
            self._say(f"The collector turned this host away from its run: {reason}")
            return leave_if_refused

        stack.callback(link.close, 0.0 if cache is None else 0.2)
        link.open_lane(welcome.lane_port)
        stack.callback(link.results.send, wire.Leaving())
        staging = stack.enter_context(contextlib.closing(FileStaging(link, scratch.path, cache)))
        try:
            return Supervisor(link, pool, staging, welcome.beat_seconds).run(
                cache is None, self._pause, refused
            )
        except wire.Malformed:
            return Ending.FORGOTTEN

    def _join(self, deadline: float, own_release: str) -> tuple[Link, wire.Welcome] | None:
        while time.monotonic() < deadline:
            link = Link(self._network, self._route, self._secret)
            link.control.send(self._hello(link, own_release))
            welcome = None
            try:
                welcome = self._await_welcome(link, min(deadline, time.monotonic() + _ATTEMPT_SECONDS))
            finally:
                if not welcome:
                    link.close()
            if welcome:
                self._warned = False
                return link, welcome
            self._pause([], _RETRY_SECONDS)
        return None

    def _hello(self, link: Link, own_release: str) -> wire.Hello:
        allotment = self._allotment
        return wire.Hello(
            protocol=wire.PROTOCOL,
            name=os.uname().nodename,
            key=link.keys.public,
            devices=allotment.devices,
            kind=host_kind(", ".join(sorted(set(allotment.models)))),
            launch=self._launch,
            trouble=allotment.trouble,
            process=self._process,
            release=own_release,
            memory=usable_memory(),
            models=list(allotment.models),
        )

    def _await_welcome(self, link: Link, deadline: float) -> wire.Welcome | None:
        failures, connected = 0, False
        while time.monotonic() < deadline and self._route.is_open():
            self._pause([link.control, link.handshakes], 0.25)
            for received in link.control.receive():
                with contextlib.suppress(wire.Malformed):
                    match answer := wire.decode(received.data):
                        case wire.Welcome():
                            return answer
                        case wire.Refused(reason):
                            raise BadInput(f"The collector turned this host away: {reason}")
            for outcome in link.handshakes.outcomes():
                if connected:
                    return None  # The greeting went down with the first connection.
                connected = outcome == "succeeded"
                failures += not connected
                if outcome == "wrong key" or failures == _CUTS_BEFORE_PROBING:
                    self._explain_failure(link, certain=outcome == "wrong key")
                    return None
        return None

    def _explain_failure(self, link: Link, certain: bool) -> None:
        if certain or link.finds_a_listener():
            raise WrongKey(
                f"The collector does not accept this key (fingerprint {fingerprint(self._secret)}). Copy the "
                "collector's key file here and name it with --key-file, and check the port."
            )
        if not self._warned:
            self._warned = True
            self._say(
                "The connection is cut at once: either no collector is behind the tunnel yet, or the key is "
                "wrong. Still trying."
            )

    def _pause(self, sources: Iterable[Channel | int], seconds: float) -> set[Channel | int]:
        ready = self._network.wait(
            [*sources, *([] if self._parent_pipe is None else [self._parent_pipe])], seconds
        )
        # A child that the collector forked holds the pipe open too, so the parent is watched as well.
        if self._parent_pipe in ready or self._parent not in (None, os.getppid()):
            raise SystemExit(0)
        return ready


def exit_on_signals(*numbers: signal.Signals) -> None:
    """So that workers are stopped, files removed and the collector told."""

    def leave(number: int, _: object) -> None:
        for other in numbers:
            signal.signal(other, signal.SIG_IGN)
        raise SystemExit(128 + number)

    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGTERM:
            signal.signal(number, leave)


def join(
    head: Address,
    secret: bytes,
    share: Share,
    say: Callable[[str], None],
    gateway: str | None = None,
    ssh_config: Path | None = None,
    once: bool = False,
) -> None:
    """Returns only with `once`, when the first collector has finished."""
    allotment = allot(share)
    if allotment.trouble:
        raise BadInput(f"{allotment.trouble} on this machine. Use --device cpu.")
    if not allotment.gpus:
        raise BadInput("--workers 0 leaves this machine nothing to do. Give 1 or more.")
    exit_on_signals(signal.SIGHUP)
    release()  # Read now, before an upgrade can change it.
    with contextlib.ExitStack() as stack:
        route: Route = Endpoints.of(head)
        if gateway:
            route = stack.enter_context(contextlib.closing(Tunnel(head, gateway, ssh_config, say)))
        elif not _resolves(head):
            say(f"The name {head.host} is not known here. Check it, or use the collector's IP address.")
        member = stack.enter_context(contextlib.closing(Member(route, secret, allotment, say)))
        say(f"Waiting for a collector at {head}{f' through {gateway}' if gateway else ''}.")
        ending = member.serve(math.inf, leave_if_refused=once)
        if once:
            _see_run_out(member, ending, say)
        else:
            _serve_for_ever(member, ending, say)


def _see_run_out(member: Member, ending: Ending | None, say: Callable[[str], None]) -> None:
    while ending in (Ending.SILENT, Ending.FORGOTTEN):
        say(f"{ending.value} Trying to join again.")
        ending = member.serve(_SECOND_CHANCE_SECONDS, leave_if_refused=True)
    if ending is not Ending.FINISHED:
        raise RunStopped(ending.value if ending else "The collector went away before it had finished.")
    say(ending.value)


def _serve_for_ever(member: Member, ending: Ending | None, say: Callable[[str], None]) -> None:
    while True:
        if ending:
            say(f"{ending.value} Waiting for the next run.")
        try:
            ending = member.serve(math.inf)
        except WrongKey as error:
            # The key has worked here before, so this is someone else's farm, and it will end.
            say(str(error))
            ending = None
            time.sleep(_WRONG_KEY_PAUSE_SECONDS)


def _resolves(head: Address) -> bool:
    try:
        return bool(socket.getaddrinfo(head.host, None))
    except (OSError, UnicodeError):
        return False
