"""Sockets that never block, and one place to wait for all of them."""

import contextlib
import math
import resource
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import zmq
from zmq.utils import z85

from farm.cluster.messages import CHUNK_BYTES, Message, encode

MOST_FRAME_BYTES = 4 * CHUNK_BYTES
_MOST_DESCRIPTORS = 65_536
_BURST = 256
# Plain integers, because arithmetic on pyzmq's enums costs more than a send.
_NOW, _MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)
_IN, _OUT = int(zmq.POLLIN), int(zmq.POLLOUT)


class KeyPair(NamedTuple):
    public: bytes
    secret: bytes

    @classmethod
    def of(cls, secret: bytes) -> "KeyPair":
        return cls(z85.decode(zmq.curve_public(z85.encode(secret))), secret)


class Received(NamedTuple):
    data: bytes
    key: bytes
    """The sender's public key, if it was checked."""
    route: bytes


class Channel:
    """One socket. A message is cut into frames well below the size at which a receiver hangs up."""

    def __init__(self, network: "Network", socket: zmq.Socket) -> None:
        self.socket = socket
        self._network = network
        self._routed = socket.type == zmq.ROUTER
        self._identifies = False
        self._unsent: deque[list[bytes | memoryview]] = deque()

    def serve_as(self, keys: KeyPair, domain: bytes) -> "Channel":
        self.socket.curve_secretkey = keys.secret
        self.socket.curve_server = True
        self.socket.zap_domain = domain
        self._identifies = True
        return self._guard()

    def call_as(self, keys: KeyPair, server: bytes) -> "Channel":
        self.socket.curve_publickey, self.socket.curve_secretkey = keys
        self.socket.curve_serverkey = server
        return self._guard()

    def bind(self, endpoint: str) -> "Channel":
        self.socket.ipv6 = "[" in endpoint
        try:
            self.socket.bind(endpoint)
        except zmq.ZMQError as error:
            raise OSError(error.errno, zmq.strerror(error.errno or 0)) from error
        return self

    def connect(self, endpoint: str) -> "Channel":
        self.socket.ipv6 = "[" in endpoint
        self.socket.connect(endpoint)
        return self

    def send(self, message: Message | bytes, route: bytes = b"") -> None:
        """What cannot go now goes when a peer connects. Neither proves that it will arrive."""
        data = message if isinstance(message, bytes) else encode(message)
        frames: list[bytes | memoryview] = [route] if route else []
        if len(data) <= 2 * CHUNK_BYTES:
            frames.append(data)
        else:
            frames += (memoryview(data)[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES))
        self._unsent.append(frames)
        self.flush()

    def flush(self) -> None:
        while self._unsent:
            *leading, last = self._unsent[0]
            try:
                for frame in leading:
                    self.socket.send(frame, _MORE)
                self.socket.send(last, _NOW)
            except zmq.Again:
                self._network.blocked[self.socket] = self
                return
            self._unsent.popleft()
        self._network.blocked.pop(self.socket, None)

    def receive(self) -> Iterator[Received]:
        """What has arrived, but not so much that other sockets starve."""
        for _ in range(_BURST):
            try:
                frames = [self.socket.recv(_NOW, copy=False)]
            except zmq.Again:
                return
            while frames[-1].more:
                frames.append(self.socket.recv(copy=False))
            route = frames.pop(0).bytes if self._routed else b""
            key = bytes.fromhex(str(frames[0].get("User-Id"))) if self._identifies else b""  # type: ignore[arg-type]
            yield Received(b"".join(frames), key, route)  # type: ignore[arg-type]

    def watch(self) -> "HandshakeMonitor":
        return HandshakeMonitor(self._network, self.socket)

    def close(self, linger_seconds: float = 0.0) -> None:
        self._network.blocked.pop(self.socket, None)
        self._network.channels.discard(self)
        self.socket.close(linger=int(linger_seconds * 1000))

    def _guard(self) -> "Channel":
        self.socket.maxmsgsize = MOST_FRAME_BYTES
        # A half-open connection would otherwise go on taking its turn of a lane's messages.
        self.socket.heartbeat_ivl = 2000
        self.socket.heartbeat_timeout = 8000
        self.socket.handshake_ivl = 10_000
        return self


class HandshakeMonitor(Channel):
    """Tells how a socket's connections fare."""

    _FAILED = (
        zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
        | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
        | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    )

    def __init__(self, network: "Network", watched: zmq.Socket) -> None:
        super().__init__(network, watched.get_monitor_socket(self._FAILED | zmq.EVENT_HANDSHAKE_SUCCEEDED))
        self._watched = watched
        network.channels.add(self)

    def outcomes(self) -> list[str]:
        """`succeeded`, `wrong key`, or `cut` if the peer hung up or spoke some other protocol."""
        return [self._outcome(received.data) for received in self.receive()]

    def close(self, linger_seconds: float = 0.0) -> None:
        # libzmq blocks its I/O thread on a monitor that nobody reads.
        if not self._watched.closed:
            self._watched.disable_monitor()
        super().close()

    @staticmethod
    def _outcome(data: bytes) -> str:
        event, detail = int.from_bytes(data[:2], sys.byteorder), int.from_bytes(data[2:6], sys.byteorder)
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            return "succeeded"
        wrong = event == zmq.EVENT_HANDSHAKE_FAILED_AUTH or detail == zmq.PROTOCOL_ERROR_ZMTP_CRYPTOGRAPHIC
        return "wrong key" if wrong else "cut"


class Network:
    """Belongs to one thread at a time."""

    def __init__(self) -> None:
        self.context = zmq.Context()
        self.context.set(zmq.MAX_SOCKETS, 16_384)
        self.channels: set[Channel] = set()
        self.blocked: dict[zmq.Socket, Channel] = {}

    def open(self, kind: str) -> Channel:
        socket = self.context.socket(zmq.SocketType[kind])
        socket.linger = 0
        # Credit bounds what is in flight, and a high-water mark would only hold up heartbeats.
        socket.sndhwm = socket.rcvhwm = 0
        socket.reconnect_ivl, socket.reconnect_ivl_max = 10, 500
        channel = Channel(self, socket)
        self.channels.add(channel)
        return channel

    def wait(self, sources: Iterable[Channel | int], seconds: float | None) -> set[Channel | int]:
        """The channels and descriptors that can be read. Meanwhile it sends what was held up."""
        watched = {source if isinstance(source, int) else source.socket: source for source in sources}
        items = [(item, _IN) for item in watched] + [(socket, _OUT) for socket in self.blocked]
        ready = set()
        for item, events in zmq.zmq_poll(items, -1 if seconds is None else math.ceil(max(seconds, 0) * 1000)):
            if events & _OUT:
                self.blocked[item].flush()  # type: ignore[index]
            else:
                ready.add(watched[item])
        return ready

    def close(self) -> None:
        for channel in sorted(self.channels, key=lambda channel: not isinstance(channel, HandshakeMonitor)):
            channel.close()
        self.context.term()


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (_MOST_DESCRIPTORS, 10_240):  # macOS refuses more than the second.
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with contextlib.suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
