"""Both ends of a host's three connections to a collector, and the check on every key."""

import contextlib
import errno
import os
import socket
from typing import Protocol

import zmq

from farm.cluster.keys import derive, new_secret
from farm.cluster.options import Address
from farm.cluster.scratch import Scratch
from farm.cluster.transport.sockets import Channel, KeyPair, Network, raise_descriptor_limit
from farm.errors import BadInput

_FREE_PORT_TRIES = 200


class ServerSockets:
    """The collector's end: one socket for joining and files, one for results, and a lane for each host."""

    def __init__(self, secret: bytes, scratch: Scratch) -> None:
        raise_descriptor_limit()
        self.network = Network()
        self.address: Address | None = None
        self.admission_key = KeyPair.of(derive(secret, "admission")).public
        self._keys = KeyPair.of(derive(secret, "collector"))
        self._scratch = scratch
        self._lanes: dict[bytes, tuple[Channel, int]] = {}
        # Without this handler CURVE would let any client in, so it is bound first.
        self.questions = self.network.open("REP").bind("inproc://zeromq.zap.01")
        self.control = self.network.open("ROUTER").serve_as(self._keys, b"control")
        self.control.socket.router_handover = True
        self.control.socket.sndhwm = 256
        self.results = self.network.open("PULL").serve_as(self._keys, b"results")
        self.control.socket.backlog = self.results.socket.backlog = 1024
        self.handshakes = self.control.watch()
        self.control.bind(scratch.endpoint("control"))
        self.results.bind(scratch.endpoint("results"))

    def listen(self, address: Address, any_port: bool = False) -> Address:
        try:
            host = _resolve(address.host)
            for port in range(address.port, address.port + (_FREE_PORT_TRIES if any_port else 1)):
                if self._listen_at(Address(host, port)):
                    return Address(host, port)
        except OSError as error:
            raise BadInput(
                f"Cannot listen at {address}: {error.strerror}. Give --listen an address of this machine, "
                "or 0.0.0.0 for all of them."
            ) from error
        raise BadInput(
            f"Port {address.port} or {address.port + 1} on {address.host} is in use, perhaps by another "
            f"farm. Choose others, as in --listen {Address(address.host, address.port + 1000)}"
        )

    def admit(self, key: bytes, socket_name: str | None) -> tuple[Channel, int]:
        """Opens a lane for that key alone, on a Unix socket or else on a port. Returns it, and the port."""
        lane = self.network.open("PUSH").serve_as(self._keys, key.hex().encode())
        try:
            if socket_name:
                lane.bind(self._scratch.endpoint(socket_name))
            self._lanes[key] = lane, 0 if socket_name else self._bind_free_port(lane)
        except OSError:
            lane.close()
            raise
        return self._lanes[key]

    def expel(self, key: bytes) -> None:
        self._lanes.pop(key)[0].close()

    def answer_questions(self) -> None:
        """ZeroMQ asks here about each client whose handshake has got as far as proving its key."""
        while self.questions.socket.poll(0):
            _, request, domain, _, _, mechanism, *credentials = self.questions.socket.recv_multipart()
            key = credentials[0] if mechanism == b"CURVE" else b""
            if key in self._lanes:
                allowed = domain in (b"control", b"results", key.hex().encode())
            else:
                allowed = domain == b"control" and key == self.admission_key
            verdict = [b"200", b"OK", key.hex().encode()] if allowed else [b"400", b"Unknown key", b""]
            self.questions.socket.send_multipart([b"1.0", request, *verdict, b""])

    def close(self) -> None:
        self.handshakes.close()
        self.control.close(linger_seconds=0.2)
        self.network.close()

    def _listen_at(self, address: Address) -> bool:
        if not _bind(self.control, address):
            return False
        if not _bind(self.results, Address(address.host, address.port + 1)):
            self.control.socket.unbind(self.control.socket.getsockopt_string(zmq.LAST_ENDPOINT))
            return False
        self.address = address
        return True

    def _bind_free_port(self, lane: Channel) -> int:
        if self.address:
            taken = {port for _, port in self._lanes.values()}
            for port in range(self.address.port + 2, 65_536):
                if port not in taken and _bind(lane, Address(self.address.host, port)):
                    return port
        raise OSError(errno.EADDRINUSE, "no port is free")


def _bind(channel: Channel, address: Address) -> bool:
    try:
        channel.bind(f"tcp://{address}")
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True


def _resolve(host: str) -> str:
    """ZeroMQ binds to addresses and interfaces but not to names. IPv4 comes first, as it does for hosts."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


class Route(Protocol):
    """Where the collector's three sockets are, as seen from a host."""

    def control(self) -> str: ...
    def results(self) -> str: ...
    def lane(self, port: int) -> str: ...
    def is_open(self) -> bool: ...


class Link:
    """A host's end, for as long as that collector knows it."""

    results: Channel
    lane: Channel

    def __init__(self, network: Network, route: Route, secret: bytes) -> None:
        self.keys = KeyPair.of(new_secret())
        self.route = route
        self._network = network
        self._server = KeyPair.of(derive(secret, "collector")).public
        self._endpoint = route.control()
        self.control = network.open("DEALER").call_as(KeyPair.of(derive(secret, "admission")), self._server)
        # The same id after a reconnection, and one that no other host can guess.
        self.control.socket.routing_id = b"h" + os.urandom(16)
        self.handshakes = self.control.watch()
        self.control.connect(self._endpoint)
        self._opened: list[Channel] = [self.handshakes, self.control]

    def open_lane(self, port: int) -> None:
        self.handshakes.close()
        self.results = self._call(self._network, "PUSH", self.route.results())
        self.lane = self._call(self._network, "PULL", self.route.lane(port))
        self._opened = [self.control, self.results, self.lane]

    def open_for_files(self, network: Network) -> Channel:
        """A connection of its own, so that a large file holds up no heartbeat."""
        return self._call(network, "DEALER", self._endpoint)

    def finds_a_listener(self) -> bool:
        """If it does, a failed handshake means a wrong key."""
        return is_listening(self._endpoint)

    def close(self, linger_seconds: float = 0.0) -> None:
        for channel in self._opened:
            channel.close(linger_seconds)

    def _call(self, network: Network, kind: str, endpoint: str) -> Channel:
        return network.open(kind).call_as(self.keys, self._server).connect(endpoint)


def is_listening(endpoint: str) -> bool:
    """Whether ZeroMQ answers there at all."""
    scheme, _, place = endpoint.partition("://")
    host, _, port = place.rpartition(":")
    with contextlib.suppress(OSError):
        if scheme == "ipc":
            probe = socket.socket(socket.AF_UNIX)
        else:
            probe = socket.create_connection((host.strip("[]"), int(port)), timeout=2)
        with probe:
            probe.settimeout(2)
            if scheme == "ipc":
                probe.connect(place)
            return probe.recv(1) == b"\xff"
    return False
