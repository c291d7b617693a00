"""Passes batches from a collector's lane to the workers and rows back, and says what it holds."""

import enum
from collections import OrderedDict
from collections.abc import Callable

import msgspec

from farm.cluster import messages as wire
from farm.cluster.host.pool import ReadyTask, WorkerPool
from farm.cluster.host.staging import FileStaging, StagingResult
from farm.cluster.transport.connections import Link
from farm.process.watchdog import AwakeClock

_EXAMINE_SECONDS = 0.1


class Ending(enum.Enum):
    FINISHED = "The collector has finished."
    FORGOTTEN = "The collector has restarted or lost track of this host."
    SILENT = "The collector has fallen silent."
    REFUSED = "This host was turned away."


class Supervisor:
    """The loop of a host that has joined."""

    def __init__(self, link: Link, pool: WorkerPool, staging: FileStaging, beat: float) -> None:
        self._link = link
        self._pool = pool
        self._staging = staging
        self._beat_seconds = beat
        self._clock = AwakeClock()
        self._tasks: OrderedDict[int, ReadyTask | None] = OrderedDict()
        self._waiting: dict[int, wire.Assign] = {}
        self._seen = 0
        self._renewal: wire.Renew | None = None
        self._heard_lane = self._heard_control = self._next_examination = 0.0
        self._next_beat: float | None = None

    def run(self, patient: bool, pause: Callable[..., set], refused: Callable[[str], bool]) -> Ending:
        """`pause` waits as `Network.wait` does. `refused` gets the reason, and says whether to leave."""
        link, wakeup = self._link, self._staging.wakeup.descriptor
        while True:
            seconds = _EXAMINE_SECONDS if self._pool.is_busy else self._beat_seconds / 2
            ready = pause([link.control, link.lane, self._pool.rows, wakeup], seconds)
            now = self._clock()
            self._pool.keep_time()
            if self._pool.rows in ready:
                self._forward_rows()
            if link.lane in ready:
                self._read_lane(now)
            if wakeup in ready:
                for staged in self._staging.collect():
                    self._take_staged(staged)
            if link.control in ready and (ending := self._read_control(now, refused)):
                return ending
            self._keep_time(now)
            silence = now - min(self._heard_lane, self._heard_control)
            if not patient and (silence > wire.LOST_BEATS * self._beat_seconds or not link.route.is_open()):
                return Ending.SILENT

    def _read_control(self, now: float, refused: Callable[[str], bool]) -> Ending | None:
        self._heard_control = now
        for received in self._link.control.receive():
            match wire.decode(received.data):
                case wire.Goodbye(finished):
                    return Ending.FINISHED if finished else Ending.FORGOTTEN
                case wire.Refused(reason) if refused(reason):
                    return Ending.REFUSED
        return None

    def _read_lane(self, now: float) -> None:
        self._heard_lane = now
        if self._next_beat is None:
            # The first heartbeat asks for work, so it waits until the lane is known to carry it.
            self._next_beat = now
        for received in self._link.lane.receive():
            match message := wire.decode(received.data):
                case wire.Assign():
                    self._seen = max(self._seen, message.lease)
                    self._assign(message)
                case wire.Define():
                    self._define(message)
                case wire.Cancel(leases):
                    self._drop([lease for lease in leases if self._waiting.pop(lease, None)])
                    for lease in leases:
                        self._pool.cancel(lease)
                case wire.Renew():
                    self._renewal = message
                    self._drop(self._pool.renew())
                case wire.Mark(lease):
                    self._seen = max(self._seen, lease)

    def _define(self, define: wire.Define) -> None:
        self._tasks[define.task] = None
        self._tasks.move_to_end(define.task)
        while len(self._tasks) > 2 * wire.TASKS_KEPT:
            self._tasks.popitem(last=False)
        self._staging.request(define)

    def _assign(self, assign: wire.Assign) -> None:
        # If the definition was lost, the next heartbeat lacks this lease, and both are sent again.
        if assign.task in self._tasks and assign.worker < len(self._pool):
            self._tasks.move_to_end(assign.task)
            if ready := self._tasks[assign.task]:
                self._drop(self._pool.assign(assign, ready))
            else:
                self._waiting[assign.lease] = assign

    def _take_staged(self, staged: StagingResult) -> None:
        if staged.outdates_workers:
            self._drop(self._pool.renew())
        waiting = [assign for assign in self._waiting.values() if assign.task == staged.task]
        for assign in waiting:
            del self._waiting[assign.lease]
        if isinstance(staged.outcome, ReadyTask):
            self._tasks[staged.task] = staged.outcome
            for assign in waiting:
                self._drop(self._pool.assign(assign, staged.outcome))
            return
        self._tasks.pop(staged.task, None)
        if staged.outcome:
            for assign in waiting:
                self._link.results.send(msgspec.structs.replace(staged.outcome, lease=assign.lease))

    def _forward_rows(self) -> None:
        for received in self._pool.rows.receive():
            match message := wire.decode(received.data):
                case wire.Crashed():
                    self._link.results.send(self._pool.replace_faulted(message))
                    continue
                case wire.Done(lease) | wire.Broken(lease):
                    self._pool.forget(lease, finished=True)
                case wire.Dropped(leases):
                    for lease in leases:
                        self._pool.forget(lease)
            self._link.results.send(received.data)

    def _drop(self, leases: list[int]) -> None:
        if leases:
            self._link.results.send(wire.Dropped(leases))

    def _keep_time(self, now: float) -> None:
        if now >= self._next_examination:
            self._next_examination = now + _EXAMINE_SECONDS * 0.9
            for report in self._pool.examine():
                self._link.results.send(report)
        if self._renewal and not self._pool.is_renewing:
            self._link.results.send(self._renewal)
            self._renewal = None
        if self._next_beat is not None and now >= self._next_beat:
            self._next_beat = now + self._beat_seconds * 0.9
            self._link.results.send(wire.Heartbeat([*self._waiting, *self._pool.leases], self._seen))
            self._link.control.send(wire.Ping())
