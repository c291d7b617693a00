"""A machine's part in a farm: it joins a collector, serves it, and cleans up after it."""

import contextlib
import math
import os
import signal
import time
from collections.abc import Callable, Iterable

from farm.cluster import messages as wire
from farm.cluster.host.cache import FileCache
from farm.cluster.host.crew import Crew
from farm.cluster.host.devices import Allotment
from farm.cluster.host.kind import host_kind
from farm.cluster.host.supervisor import Ending, Supervisor
from farm.cluster.host.supplies import Supplies
from farm.cluster.keys import fingerprint
from farm.cluster.options import counted
from farm.cluster.release import release, source_has_changed
from farm.cluster.scratch import Scratch
from farm.cluster.transport.link import Link, Route
from farm.cluster.transport.sockets import Channel, Network, raise_descriptor_limit
from farm.errors import BadInput
from farm.process.resources import usable_memory

_ATTEMPT_SECONDS = 10.0
_RETRY_SECONDS = 1.0
_CUTS_BEFORE_PROBING = 3


class WrongKey(BadInput):
    pass


class Member:
    def __init__(
        self,
        route: Route,
        secret: bytes,
        allotment: Allotment,
        say: Callable[[str], None],
        launch: str = "",
        lifeline: int | None = None,
    ) -> None:
        """The process exits when `lifeline`, a pipe from whatever started it, closes."""
        raise_descriptor_limit()
        self._route, self._secret, self._allotment, self._say = route, secret, allotment, say
        self._launch, self._lifeline = launch, lifeline
        self._network = Network()
        self._parent: int | None = None
        self._process = os.urandom(8).hex()
        self._warned = False

    def serve_locally(self, preload: wire.Preload) -> None:
        """On the collector's machine the workers start at once, and no silence means that it has gone."""
        self._parent = os.getppid()
        with contextlib.ExitStack() as stack:
            scratch, crew = self._start_crew(stack, preload)
            joined = self._join(math.inf, own_release="")
            assert joined
            self._supervise(stack, *joined, scratch, crew, cache=None, leave_if_refused=False)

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
            scratch, crew = self._start_crew(stack, wire.Preload(welcome.preload, []))
            cache = FileCache(cache_folder("files"))
            return self._supervise(stack, link, welcome, scratch, crew, cache, leave_if_refused)

    def close(self) -> None:
        self._network.close()

    def _start_crew(self, stack: contextlib.ExitStack, preload: wire.Preload) -> tuple[Scratch, Crew]:
        scratch = stack.enter_context(contextlib.closing(Scratch()))
        crew = stack.enter_context(contextlib.closing(Crew(self._network, scratch, self._allotment, preload)))
        scratch.sweep()
        return scratch, crew

    def _supervise(
        self,
        stack: contextlib.ExitStack,
        link: Link,
        welcome: wire.Welcome,
        scratch: Scratch,
        crew: Crew,
        cache: FileCache | None,
        leave_if_refused: bool,
    ) -> Ending:
        def refused(reason: str) -> bool:
            self._say(f"The collector turned this host away from its run: {reason}")
            return leave_if_refused

        stack.callback(link.close, 0.0 if cache is None else 0.2)
        link.open_lane(welcome.lane_port)
        stack.callback(link.results.send, wire.Leaving())
        supplies = stack.enter_context(contextlib.closing(Supplies(link, scratch.path, cache)))
        try:
            return Supervisor(link, crew, supplies, welcome.beat_seconds).run(
                cache is None, self._pause, refused
            )
        except wire.Malformed:
            return Ending.FORGOTTEN

    def _join(self, deadline: float, own_release: str) -> tuple[Link, wire.Welcome] | None:
        allotment = self._allotment
        name, kind = os.uname().nodename, host_kind(", ".join(sorted(set(allotment.models))))
        while time.monotonic() < deadline:
            memory = usable_memory()
            link = Link(self._network, self._route, self._secret)
            hello = (name, link.keys.public, allotment.devices, kind, self._launch, allotment.trouble)
            link.control.send(
                wire.Hello(wire.PROTOCOL, *hello, self._process, own_release, memory, list(allotment.models))
            )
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
        ready = self._network.wait([*sources, *([] if self._lifeline is None else [self._lifeline])], seconds)
        # A child that the collector forked holds the pipe open too, so the parent is watched as well.
        if self._lifeline in ready or self._parent not in (None, os.getppid()):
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
