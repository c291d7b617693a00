"""A worker process: it pulls batches from its supervisor, runs them and pushes the rows back."""

import contextlib
import gc
import importlib
import importlib.util
import os
import sys
import traceback
from collections import OrderedDict, deque
from collections.abc import Callable
from pathlib import Path

from farm.cluster import messages as wire
from farm.cluster.columns import pack_rows, unpack_rows
from farm.cluster.messages import RUNNERS_KEPT, Setup
from farm.cluster.transport.sockets import Network
from farm.errors import BadInput, FarmError, MachineFault, machine_fault
from farm.inputs.references import resolve_reference
from farm.process.cleanup import Terminated, close_at_exit, is_terminating, run_then_exit, watch_parent
from farm.process.resources import oom_kills, set_memory_allowance
from farm.process.watchdog import IDLE, RUNNING, STARTING, Watchdog, awake_seconds, starting
from farm.work import Batch, Rows, Runner


def serve() -> None:
    inbox, outbox, shared_memory, parent_pipe = sys.argv[1:5]
    del sys.argv[1:]
    watch_parent(int(parent_pipe))
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    watchdog = Watchdog(int(shared_memory))
    watchdog.install()
    run_then_exit(Worker(inbox, outbox, watchdog).run, before_closing=watchdog.show_closing)


class Worker:
    """Runs batches in the order in which they came."""

    def __init__(self, inbox: str, outbox: str, watchdog: Watchdog) -> None:
        self._network = Network()
        self._inbox = self._network.open("PULL").connect(inbox)
        self._outbox = self._network.open("PUSH").connect(outbox)
        self._watchdog = watchdog
        self._oom_kills = oom_kills()
        self._faulted = False
        self._runners = Runners()
        self._waiting: deque[tuple[wire.Assign, wire.Setup]] = deque()
        self._setup: wire.Setup | None = None

    def run(self) -> None:
        while True:
            ready = bool(self._waiting) and not self._faulted
            if self._network.wait([self._inbox], 0 if ready else None):
                for received in self._inbox.receive():
                    message = wire.decode(received.data)
                    if isinstance(message, wire.Goodbye):
                        return
                    self._take(message)
            if self._waiting and not self._faulted:
                answer = self._attempt(*self._waiting.popleft())
                if is_terminating():
                    raise Terminated  # The user's code caught it, so the rows may be wrong.
                self._watchdog.show(0, IDLE)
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

    def _attempt(self, assign: wire.Assign, setup: wire.Setup) -> wire.Message:
        runner = None
        try:
            self._watchdog.show(assign.lease, STARTING)
            runner, build_seconds = self._runners.get(setup)
            self._watchdog.show(assign.lease, RUNNING)
            began = self._watchdog.clock()
            rows = self._compute(runner, assign)
            packed = pack_rows(rows)
        except Exception as error:
            if fault := machine_fault(error):
                # CUDA's errors last as long as the process, so this one only waits to be replaced.
                self._faulted = True
                reason = wire.sendable(f"met a fault of the machine ({fault})")
                return wire.Crashed(reason, assign.lease, None, [], machine_fault=True)
            self._runners.drop(setup.fingerprint)
            return _describe(error, assign.lease, building=runner is None, local=setup.local)
        seconds = self._watchdog.clock() - began
        batch = (assign.lease, assign.order, assign.start, assign.stop)
        return wire.Done(*batch, seconds, build_seconds, packed, wire.sendable(rows.computed_by))

    def _compute(self, runner: Runner, assign: wire.Assign) -> Rows:
        start, stop = assign.start, assign.stop
        inputs = unpack_rows(assign.inputs, start, stop).columns if assign.inputs else {}
        rows = runner.run(Batch(start, stop, inputs, self._watchdog.heartbeat, assign.compares_devices))
        if rows.failures and oom_kills() > self._oom_kills:
            raise MachineFault("a process, perhaps its simulator, was killed for lack of memory")
        if (rows.start, rows.stop) != (start, stop):
            raise ValueError(f"Asked for rows {start} up to {stop}, got {rows.start} up to {rows.stop}.")
        if not rows.columns and len(rows.failures) < stop - start:
            raise ValueError("A runner must give at least one column, unless every row failed.")
        return rows


def _describe(error: Exception, lease: int, building: bool, local: bool) -> wire.Broken:
    if isinstance(error, ChangedFile):
        # Away from the collector it is only a copy that went, and it can be fetched again.
        return wire.Broken(lease, wire.sendable(str(error)), building, changed_file=local)
    explained = isinstance(error, FarmError)
    reason = str(error) if explained else "".join(traceback.format_exception(error)).strip()
    return wire.Broken(lease, wire.sendable(reason), building, isinstance(error, BadInput), final=explained)


class ChangedFile(Exception):
    pass


class Runners:
    """A worker's few most recent runners."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, Runner] = OrderedDict()
        self._closers: dict[str, Callable[[], None]] = {}
        self._own_path = list(sys.path)
        self._search_path: list[str] = []
        self._active: Setup | None = None

    def look_in(self, search_path: list[str]) -> None:
        if search_path != self._search_path:
            sys.path[:] = dict.fromkeys([*search_path, *self._own_path])
            self._search_path = search_path

    def get(self, setup: Setup) -> tuple[Runner, float]:
        """The task's runner, and how long it took to build if it was not at hand."""
        if setup is not self._active:
            os.chdir(setup.folder)
            self.look_in(setup.search_path)
            set_memory_allowance(setup.memory)
            self._active = setup
        if setup.fingerprint in self._kept:
            self._kept.move_to_end(setup.fingerprint)
            return self._kept[setup.fingerprint], 0.0
        while len(self._kept) >= RUNNERS_KEPT:
            self.drop(next(iter(self._kept)))
        began = awake_seconds()
        try:
            self._kept[setup.fingerprint] = runner = _build(setup)
            if hasattr(runner, "close"):
                self._closers[setup.fingerprint] = close_at_exit(runner.close)
        finally:
            # Checked afterwards, so that no change can slip in between the check and the reading.
            for file, known in setup.checked:
                if not file.verify(known):
                    raise ChangedFile(file.describe_change())
        return runner, awake_seconds() - began

    def drop(self, fingerprint: str) -> None:
        self._kept.pop(fingerprint, None)
        if close := self._closers.pop(fingerprint, None):
            with starting():
                close()


def _build(setup: Setup) -> Runner:
    importlib.invalidate_caches()
    if missing := [name for name in setup.packages if not _can_import(name)]:
        remedy = "Install it." if setup.local else "Install it there, or send it with --ship."
        raise BadInput(f"{sys.executable} lacks the package {', '.join(missing)}. {remedy}")
    files = {key: Path(path) for key, path in setup.files.items()}
    return resolve_reference(setup.entry)(setup.payload, files)


def _can_import(name: str) -> bool:
    try:
        return name in sys.modules or importlib.util.find_spec(name) is not None
    except ImportError:
        return False
