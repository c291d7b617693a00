"""What the collector's sockets do with wrong keys and bad messages. Each collector is the test's own."""

import contextlib
import socket
import stat

import numpy as np
import pytest

from farm.cluster import keys
from farm.cluster import messages as wire
from farm.cluster.columns import pack_rows
from farm.cluster.events import Finished
from farm.cluster.keys import Endpoints
from farm.cluster.options import Address
from farm.cluster.transport.connections import Link
from farm.cluster.transport.sockets import MOST_FRAME_BYTES, KeyPair, Network
from farm.errors import BadInput
from farm.work import FileRef, Rows
from tests.cluster.runners import task
from tests.cluster.watching import Watch
from tests.commands import farm, refusal, wait_until


def take(network, channel, kind):
    def arrived():
        network.wait([channel], 0.05)
        messages = (wire.decode(received.data) for received in channel.receive())
        return [message for message in messages if isinstance(message, kind)]

    return wait_until(arrived)[0]


class HandHost:
    """A host with the right key, whose every message the test writes."""

    def __init__(self, network, port, secret):
        self.network = network
        self.link = link = Link(network, Endpoints.of(Address("127.0.0.1", port)), secret)
        link.control.send(wire.Hello(wire.PROTOCOL, "hand", link.keys.public, ["cpu"], {}))
        self.lane_port = take(network, link.control, wire.Welcome).lane_port
        link.open_lane(self.lane_port)
        link.results.send(wire.Heartbeat([], 0))

    def batch(self):
        return take(self.network, self.link.lane, wire.Assign)

    def fetch(self, sha256):
        with contextlib.closing(self.link.open_for_files(self.network)) as channel:
            channel.send(wire.Fetch(sha256, 0))
            return take(self.network, channel, wire.Chunk).data


def answer(batch, rows=None, more=0):
    rows = rows or Rows(
        batch.start, batch.stop + more, {"square": np.full(batch.stop + more - batch.start, -1)}
    )
    return wire.Done(batch.lease, batch.order, rows.start, rows.stop, 0.1, 0.0, pack_rows(rows))


@pytest.fixture
def network():
    with contextlib.closing(Network()) as opened:
        yield opened


@pytest.fixture
def hand_host(network, port, key_file):
    return lambda: HandHost(network, port, keys.read_key(key_file))


@pytest.mark.parametrize("which", ["control", "results", "lane"])
def test_each_socket_admits_only_the_keys_meant_for_it(which, listening, hand_host, network, port, key_file):
    watch = Watch(listening()).submit(task(), 0, 1)
    host = hand_host()
    batch, other = host.batch(), hand_host()
    kind, at, allowed = {
        "control": ("DEALER", port, {"the farm's", "another host's"}),
        "results": ("PUSH", port + 1, {"another host's"}),
        "lane": ("PULL", host.lane_port, set()),
    }[which]
    secret = keys.read_key(key_file)
    server = KeyPair.of(keys.derive(secret, "collector")).public
    clients = {
        "none": None,
        "unknown": KeyPair.of(keys.new_secret()),
        "the farm's": KeyPair.of(keys.derive(secret, "admission")),
        "another host's": other.link.keys,
    }
    for name, pair in clients.items():
        channel = network.open(kind)
        handshakes = (channel.call_as(pair, server) if pair else channel).watch()
        channel.connect(f"tcp://127.0.0.1:{at}")
        if kind != "PULL" and name not in allowed:
            channel.send(answer(batch))
        assert (wait_until(handshakes.outcomes)[0] == "succeeded") == (name in allowed), name
        assert kind == "PUSH" or not list(channel.receive())
        handshakes.close()
        channel.close()
    host.link.results.send(answer(batch, Rows(0, 1, {"square": np.zeros(1, int)})))
    watch.finish().assert_squares()


def test_a_wrong_key_is_told_at_both_ends(listening, join, tmp_path):
    watch = Watch(listening()).submit(task(), 0, 10)
    keys.write_key(tmp_path / "other.key")
    worker = join(key=tmp_path / "other.key")
    assert worker.wait(60) == 2
    assert "does not accept this key" in worker.said()
    watch.until_notice("A host with the wrong key tried to join")
    assert not watch.rows
    assert watch.collector.hosts() == []


def test_only_the_present_run_s_files_can_be_fetched(listening, hand_host, tmp_path):
    for name in ("policy", "private"):
        (tmp_path / name).write_text(name)
    policy, private = FileRef.of(tmp_path / "policy"), FileRef.of(tmp_path / "private")
    collector = listening()
    Watch(collector).submit(task(files={"policy": policy}), 0, 1)
    host = hand_host()
    host.batch()
    assert host.fetch(policy.sha256) == b"policy"
    assert host.fetch(private.sha256) is None
    Watch(collector)
    wait_until(lambda: host.fetch(policy.sha256) is None)
    host.link.open_for_files(host.network).send(wire.Fetch(private.path, 0))
    take(host.network, host.link.control, wire.Goodbye)


BAD_MESSAGES = [
    lambda batch: b"",
    lambda batch: b"\xc1 is not msgpack",
    lambda batch: b"\x91" * 100_000,
    lambda batch: wire.encode(answer(batch))[:-3],
    lambda batch: wire.Mark(3),
    lambda batch: wire.Done(batch.lease, batch.order, batch.start, batch.stop, 0.1, 0.0, b"\x80\x04N."),
    lambda batch: answer(batch, more=50),
    lambda batch: answer(batch, Rows(batch.start, batch.stop, {})),
    lambda batch: wire.Done(0, batch.order, 0, 2**60, 0.1, 0.0, pack_rows(Rows(0, 1, {}))),
]


def test_bad_messages_drop_their_senders_and_harm_no_run(listening, hand_host, join, port):
    watch = Watch(listening()).submit(task(), 0, 200)
    for bad in BAD_MESSAGES:
        host = hand_host()
        host.link.results.send(bad(host.batch()))
        assert not take(host.network, host.link.control, wire.Goodbye).finished
        host.link.close()
    host = hand_host()
    for at in (port, port + 1, host.lane_port):
        with socket.create_connection(("127.0.0.1", at)) as stray:
            stray.sendall(b"GET / HTTP/1.1\r\n\r\n" + bytes(200))
    host.link.results.send(wire.Leaving())
    join()
    watch.finish().assert_squares()
    assert watch.notices().count("Dropped hand: it sent a malformed message") == len(BAD_MESSAGES)
    assert "hand" not in {event.host for event in watch.of_kind(Finished)}


def test_an_oversized_frame_cuts_the_connection_and_its_sender_comes_back(listening, hand_host):
    watch, host = Watch(listening()).submit(task(), 0, 1), hand_host()
    batch = host.batch()
    huge = Rows(0, 1, {"square": np.full(1, -1), "padding": [bytes(MOST_FRAME_BYTES)]})
    host.link.results.socket.send(wire.encode(answer(batch, huge)))

    def resend():
        host.link.results.send(answer(batch, Rows(0, 1, {"square": np.zeros(1, int)})))
        return watch.rows

    watch.until(resend).assert_squares()


def test_a_key_file_is_private_and_never_overwritten(tmp_path):
    said = farm("key", "my keys/lab.key", cwd=tmp_path, umask=0).stdout
    path = tmp_path / "my keys" / "lab.key"
    secret = keys.read_key(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert keys.fingerprint(secret) in said
    assert secret.hex() not in said
    assert "exists" in refusal("key", path, cwd=tmp_path)
    path.write_text(path.read_text(), "utf-16", newline="\r\n")
    assert keys.read_key(path) == secret
    path.chmod(0o644)
    with pytest.raises(BadInput, match="chmod 600"):
        keys.read_key(path)
    path.write_text("ssh-ed25519 AAAA")
    with pytest.raises(BadInput, match="not a farm key"):
        keys.read_key(path)


def test_a_collector_makes_the_default_key_and_a_worker_never_does(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "default_key_file", lambda: tmp_path / "farm" / "farm.key")
    with pytest.raises(BadInput, match="There is no key"):
        keys.worker_key(None)
    assert not (tmp_path / "farm").exists()
    assert keys.collector_key(None)[1] == keys.worker_key(None) == keys.collector_key(None)[1]
