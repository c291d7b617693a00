"""Answers on the socket where hosts join and fetch files."""

import math
from collections.abc import Callable

import msgspec

from farm.cluster import messages as wire
from farm.cluster.events import Mailbox
from farm.cluster.head.roster import HostSession, Roster
from farm.cluster.head.run import Catalogue
from farm.cluster.options import LOCAL
from farm.cluster.transport.connections import ServerSockets
from farm.cluster.transport.sockets import Received

_WARNING_SECONDS = 60.0


class Handshake:
    """Admits hosts of the same release that have the farm's key, and serves their requests for files."""

    def __init__(
        self,
        server: ServerSockets,
        mailbox: Mailbox,
        roster: Roster,
        welcome: wire.Welcome,
        drop: Callable[[HostSession, str, str], None],
    ) -> None:
        self._server = server
        self._mailbox = mailbox
        self._roster = roster
        self._welcome = welcome
        self._drop = drop
        self._warned_at = -math.inf

    def note_handshakes(self, now: float) -> None:
        if "wrong key" in self._server.handshakes.outcomes() and now - self._warned_at > _WARNING_SECONDS:
            self._warned_at = now
            self._mailbox.notify(
                "A host with the wrong key tried to join, and was turned away.", warning=True
            )

    def answer(self, received: Received, catalogue: Catalogue | None, now: float) -> None:
        try:
            if received.key == self._server.admission_key:
                reply = self._answer_newcomer(received, now)
            else:
                reply = self._answer_member(received, catalogue)
        except wire.Malformed as error:
            reply = wire.Goodbye(finished=False)
            if session := self._roster.by_key.get(received.key) or self._roster.by_route.get(received.route):
                self._drop(session, "lost", f"it sent a malformed message ({error})")
        self._server.control.send(reply, received.route)
        if isinstance(reply, wire.Refused):
            self._turn_away(received, reply.reason)

    def _answer_member(self, received: Received, catalogue: Catalogue | None) -> wire.Message:
        fetch, session = wire.decode(received.data), self._roster.by_key.get(received.key)
        if not isinstance(fetch, wire.Fetch):
            raise wire.Malformed(f"a host may not send {type(fetch).__name__}")
        if catalogue and session and not session.barred:
            return catalogue.read(fetch)
        return wire.Chunk(fetch.sha256, fetch.offset, None)

    def _answer_newcomer(self, received: Received, now: float) -> wire.Message:
        greeting = wire.decode_greeting(received.data)
        if greeting and (mismatch := _mismatch(greeting)):
            return wire.Refused(f"{mismatch}. Install the same version of farm on both.")
        known = received.route in self._roster.by_route
        match message := wire.decode(received.data):
            case wire.Ping():
                return message if known else wire.Goodbye(finished=False)
            case wire.Hello() if not known and message.key not in {*self._roster.by_key, received.key}:
                return self._admit(message, received.route, now)
        raise wire.Malformed(f"{type(message).__name__} was not expected now")

    def _admit(self, hello: wire.Hello, route: bytes, now: float) -> wire.Message:
        record = self._roster.records.get(hello.launch)
        launcher = record.launcher if record else None
        for earlier in list(self._roster.by_key.values()):
            if (launcher and earlier.launcher is launcher) or earlier.hello.process == hello.process != "":
                self._drop(earlier, "lost", "")
        try:
            lane, port = self._server.admit(hello.key, launcher.lane_socket if launcher else None)
        except OSError as error:
            return wire.Refused(f"the collector cannot open a port for it: {error.strerror}.")
        self._roster.add(HostSession(hello, route, lane, now, launcher))
        lane.send(wire.Mark(0))
        return msgspec.structs.replace(self._welcome, lane_port=port)

    def _turn_away(self, received: Received, reason: str) -> None:
        greeting = wire.decode_greeting(received.data)
        # A launcher reports what its own supervisor was told.
        if greeting and not greeting.launch:
            record = self._roster.vacant(greeting.name)
            record.absence = "refused"
            if record.note(reason):
                self._mailbox.notify(f"{record.name} was turned away: {reason}", warning=True)


def _mismatch(greeting: wire.Greeting) -> str:
    """The local supervisor is the collector's own copy, and a local run is spared reading the source."""
    same_protocol = greeting.protocol == wire.PROTOCOL
    if same_protocol and (greeting.launch == LOCAL or wire.same_source(greeting.release, wire.release())):
        return ""
    text = f"it runs farm {greeting.release}, and the collector {wire.release()}"
    if not same_protocol:
        text += f" (it speaks protocol version {greeting.protocol}, and the collector {wire.PROTOCOL})"
    return text
