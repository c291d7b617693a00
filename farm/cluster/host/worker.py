"""A worker process: it pulls batches from its supervisor, runs them and pushes the rows back."""

import contextlib
import gc
import importlib
import os
import sys
import time
import traceback
from collections import deque

from farm.cluster import messages as wire
from farm.cluster.columns import pack_rows, unpack_rows
from farm.cluster.host.gauge import BUILDING, IDLE, RUNNING, Gauge
from farm.cluster.host.runners import ChangedFile, Runners
from farm.cluster.host.tether import die_with_parent
from farm.cluster.transport.sockets import Network
from farm.errors import BadInput, FarmError
from farm.work import Batch, Rows, Runner


def serve() -> None:
    inbox, outbox, gauge, lifeline = sys.argv[1:5]
    del sys.argv[1:]
    die_with_parent(int(lifeline))
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    Worker(inbox, outbox, Gauge(int(gauge))).run()
    sys.stdout.flush()
    os._exit(0)


class Worker:
    def __init__(self, inbox: str, outbox: str, gauge: Gauge) -> None:
        self._network = Network()
        self._inbox = self._network.open("PULL").connect(inbox)
        self._outbox = self._network.open("PUSH").connect(outbox)
        self._gauge = gauge
        self._runners = Runners()
        self._waiting: deque[tuple[wire.Assign, wire.Setup]] = deque()
        self._setup: wire.Setup | None = None

    def run(self) -> None:
        while True:
            if self._network.wait([self._inbox], 0 if self._waiting else None):
                for received in self._inbox.receive():
                    message = wire.decode(received.data)
                    if isinstance(message, wire.Goodbye):
                        self._runners.close()
                        return
                    self._take(message)
            if self._waiting:
                answer = self._attempt(*self._waiting.popleft())
                self._gauge.show(0, IDLE)
                self._outbox.send(answer)

    def _take(self, message: wire.Message) -> None:
        match message:
            case wire.Assign():
                assert self._setup
                self._waiting.append((message, self._setup))
            case wire.Setup():
                self._setup = message
            case wire.Cancel(leases):
                if dropped := [assign.lease for assign, _ in self._waiting if assign.lease in leases]:
                    self._waiting = deque(pair for pair in self._waiting if pair[0].lease not in leases)
                    self._outbox.send(wire.Dropped(dropped))
            case wire.Preload(modules, search_path):
                self._runners.look_in(search_path)
                for module in modules:
                    # What is wrong with a module is reported when a task needs it.
                    with contextlib.suppress(Exception):
                        importlib.import_module(module)
                gc.freeze()
                gc.enable()

    def _attempt(self, assign: wire.Assign, setup: wire.Setup) -> wire.Done | wire.Broken:
        runner = None
        try:
            self._gauge.show(assign.lease, BUILDING)
            runner, build_seconds = self._runners.get(setup)
            self._gauge.show(assign.lease, RUNNING)
            began = time.perf_counter()
            rows = self._compute(runner, assign)
            packed = pack_rows(rows)
        except Exception as error:
            self._runners.drop(setup.fingerprint)
            return _describe(error, assign.lease, building=runner is None, local=setup.local)
        seconds = time.perf_counter() - began
        batch = (assign.lease, assign.order, assign.start, assign.stop)
        return wire.Done(*batch, seconds, build_seconds, packed, wire.sendable(rows.computed_by))

    def _compute(self, runner: Runner, assign: wire.Assign) -> Rows:
        start, stop = assign.start, assign.stop
        inputs = unpack_rows(assign.inputs, start, stop).columns if assign.inputs else {}
        rows = runner.run(Batch(start, stop, inputs, self._gauge.pulse))
        if (rows.start, rows.stop) != (start, stop):
            raise ValueError(f"Asked for units {start} up to {stop}, got {rows.start} up to {rows.stop}.")
        if not rows.columns and len(rows.failures) < stop - start:
            raise ValueError("A runner must give at least one column, unless every unit failed.")
        return rows


def _describe(error: Exception, lease: int, building: bool, local: bool) -> wire.Broken:
    if isinstance(error, ChangedFile):
        # Away from the collector it is only a copy that went, and it can be fetched again.
        return wire.Broken(lease, wire.sendable(str(error)), building, changed_file=local)
    explained = isinstance(error, FarmError)
    reason = str(error) if explained else "".join(traceback.format_exception(error)).strip()
    return wire.Broken(lease, wire.sendable(reason), building, isinstance(error, BadInput), final=explained)
