"""How many batches a second one collector stores, and whether its memory grows. It takes 100 seconds.

python benchmarks/collector_ceiling.py

The collector, its CURVE sockets on loopback TCP and the run folder are the real ones. The hosts are
simulated in one other process, and answer each batch at once with synthetic rows.

ZeroMQ keeps two blocks of 256 messages for each queue, so memory rises until every connection has carried
some hundreds, and then stays level. `collector_ceiling.py 16 15` watches it for 16 stages of 15 seconds.
"""

import contextlib
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path
from typing import ClassVar

import numpy as np
import psutil
from stragglers import free_address

from farm.cluster import keys
from farm.cluster import messages as wire
from farm.cluster.columns import pack_rows
from farm.cluster.keys import Endpoints
from farm.cluster.options import Address, ClusterOptions
from farm.cluster.scheduler.pacing import TARGET_SECONDS
from farm.cluster.transport.connections import Link
from farm.cluster.transport.sockets import Network, raise_descriptor_limit
from farm.jobs.engine import Engine
from farm.jobs.job import Job, Plan
from farm.jobs.session import Session
from farm.report.progress import Display
from farm.store.folder import RunFolder
from farm.work import Rows, Task

HOSTS, WORKERS_EACH, EPISODES = 300, 8, 100
STAGES, STAGE_SECONDS = map(float, sys.argv[1:3] or (9, 10))
"""The first stage warms up, and is not counted."""


def simulate_hosts(address: str, secret: bytes) -> None:
    raise_descriptor_limit()
    network, route = Network(), Endpoints.of(Address.parse(address, "address"))
    links = [Link(network, route, secret) for _ in range(HOSTS)]
    for number, link in enumerate(links):
        link.control.send(
            wire.Hello(wire.PROTOCOL, f"host{number}", link.keys.public, ["cpu"] * WORKERS_EACH, {})
        )
    for link in links:
        network.wait([link.control], None)
        link.open_lane(wire.decode(next(link.control.receive()).data).lane_port)
    rng = np.random.default_rng(0)
    columns = {"return": rng.random(EPISODES), "length": rng.integers(1, 500, EPISODES)}
    rows = pack_rows(Rows(0, EPISODES, columns | {"status": np.zeros(EPISODES, np.uint8)}))
    by_lane = {link.lane: link for link in links}
    while True:
        for lane in network.wait(by_lane, None):
            link = by_lane[lane]
            for received in lane.receive():
                match message := wire.decode(received.data):
                    case wire.Assign(lease, order, start=start, stop=stop):
                        link.results.send(wire.Done(lease, order, start, stop, TARGET_SECONDS, 0.0, rows))
                    case wire.Mark():
                        link.results.send(wire.Heartbeat([], message.lease))
                        link.control.send(wire.Ping())
                        list(link.control.receive())


class Enough(Exception):
    pass


class Flood(Job, frozen=True):
    kind: ClassVar[str] = "flood"

    def plan(self) -> Plan:
        return Plan([])

    def drive(self, engine: Engine) -> None:
        engine.request(Task("flood", "", grain=EPISODES, most_batch=EPISODES), 0, 10**12)
        engine.wait(Meter(engine))


class Meter:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._marks: list[tuple[float, float, int, float]] = []

    def __call__(self, task: Task, rows: Rows) -> None:
        if self._marks and time.monotonic() - self._marks[-1][0] < STAGE_SECONDS:
            return
        self._engine.commit()
        batches, megabytes = self._engine.progress.done // EPISODES, psutil.Process().memory_info().rss / 1e6
        self._marks.append((time.monotonic(), time.process_time(), batches, megabytes))
        print(f"{batches:>9,} batches stored, {megabytes:.0f} MB", flush=True)
        if len(self._marks) > STAGES:
            self._report()
            raise Enough

    def _report(self) -> None:
        seconds, cpu_seconds, batches, _ = np.subtract(self._marks[-1], self._marks[1])
        *_, late_batches, growth = np.subtract(self._marks[-1], self._marks[len(self._marks) * 2 // 3])
        print(
            f"{batches / seconds:,.0f} batches of {EPISODES} episodes a second.\n"
            f"Each took {cpu_seconds / batches * 1e6:.0f} µs of the collector's CPU time. "
            f"Memory changed by {growth:+.0f} MB over the last {late_batches:,.0f} batches.\n"
            f"A worker sends a batch every {TARGET_SECONDS:g} s, so that serves "
            f"{batches / seconds * TARGET_SECONDS:,.0f} workers."
        )


class Quiet(Display):
    def say(self, text: str) -> None:
        pass


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        key_file, out, address = Path(scratch, "key"), Path(scratch, "run"), free_address()
        arguments = (address, keys.write_key(key_file))
        hosts = multiprocessing.get_context("spawn").Process(
            target=simulate_hosts, args=arguments, daemon=True
        )
        with Session(ClusterOptions.parse(workers=0, listen=address, key_file=key_file), Quiet()) as session:
            hosts.start()
            while len(session.collector.hosts()) < HOSTS and hosts.is_alive():
                time.sleep(0.1)
            with contextlib.suppress(Enough):
                session.start(Flood(), out)
        hosts.kill()
        with RunFolder.open(out) as run:
            stored = run.results.units_by_host()
        print(f"The run folder holds {sum(stored.values()):,} episodes from {len(stored)} hosts.")


if __name__ == "__main__":
    main()
