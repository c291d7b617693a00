"""The loop on the collector's thread: it reads the sockets, keeps time and sends the scheduler's commands."""

import itertools
import threading
import traceback

from farm.cluster import messages as wire
from farm.cluster.events import (
    BeginRun,
    Close,
    CollectorRequest,
    EndRun,
    LaunchEnded,
    Mailbox,
    ReplaceWorkers,
    Submit,
)
from farm.cluster.head.handshake import Handshake
from farm.cluster.head.roster import HostSession, Roster
from farm.cluster.head.run import Run
from farm.cluster.launchers.base import Launcher
from farm.cluster.options import ClusterOptions, counted
from farm.cluster.scheduler.core import RESCUE_SECONDS, Scheduler
from farm.cluster.scheduler.state import Revoke
from farm.cluster.transport.connections import ServerSockets
from farm.cluster.transport.sockets import Received
from farm.errors import RunStopped
from farm.process.watchdog import AwakeClock

_TICKS_A_BEAT = 4


class Hub:
    """Outlives runs: hosts stay joined, and their workers warm, from one to the next."""

    def __init__(
        self,
        options: ClusterOptions,
        server: ServerSockets,
        mailbox: Mailbox,
        launchers: list[Launcher],
        preload: list[str],
        beat_seconds: float,
    ) -> None:
        self._options = options
        self._server = server
        self._mailbox = mailbox
        self._beat_seconds = beat_seconds
        self._scheduler = Scheduler()
        self._roster = Roster(launchers)
        self._handshake = Handshake(
            server, mailbox, self._roster, wire.Welcome(0, preload, beat_seconds), self._drop
        )
        self._task_numbers = itertools.count()
        self._ticks = itertools.count()
        self._clock = AwakeClock()
        self._now = self._next_tick = 0.0
        self._run: Run | None = None
        self._closing = False
        self._renewals = itertools.count()
        self._renewed = threading.Event()
        self._publish()

    def serve(self) -> None:
        try:
            while not self._closing:
                self._turn()
        except Exception:
            self._mailbox.fail(None, RunStopped(f"The collector failed:\n{traceback.format_exc()}"))
        finally:
            self._publish()
            for session in self._roster.by_key.values():
                if not session.local:
                    self._server.control.send(wire.Goodbye(finished=True), session.route)
            self._server.close()

    def _turn(self) -> None:
        server, wakeup = self._server, self._mailbox.wakeup.descriptor
        seconds = min(self._next_tick - self._now, RESCUE_SECONDS if self._scheduler.may_rescue else 1.0)
        ready = server.network.wait(
            [server.results, server.control, server.questions, server.handshakes, wakeup], seconds
        )
        self._now = self._clock()
        if server.questions in ready:
            server.answer_questions()
        if server.handshakes in ready:
            self._handshake.note_handshakes(self._now)
        if server.control in ready:
            for received in server.control.receive():
                self._handshake.answer(received, self._run.catalogue if self._run else None, self._now)
        if server.results in ready:
            for received in server.results.receive():
                self._read_result(received)
        if wakeup in ready:
            for request in self._mailbox.requests():
                self._obey(request)
        if self._now >= self._next_tick:
            self._tick()
        else:
            self._dispatch()

    def _dispatch(self) -> None:
        while commands := self._scheduler.decide(self._now, credit=self._mailbox.has_room):
            for command in commands:
                if isinstance(command, Revoke):
                    if session := self._roster.by_host.get(command.lease.slot.host):
                        session.lane.send(wire.Cancel([command.lease.id]))
                elif self._run:
                    self._run.carry_out(command)

    def _obey(self, request: CollectorRequest) -> None:
        match request:
            case Submit() if self._run:
                self._run.submit(request)
            case BeginRun():
                self._begin_run(request)
            case EndRun():
                self._end_run()
            case LaunchEnded():
                self._launch_ended(request)
            case ReplaceWorkers(done):
                self._renewed = done
                number = next(self._renewals)
                for session in self._roster.present:
                    session.renewals = {number}
                    session.lane.send(wire.Renew(number))
                self._note_renewal()
            case Close():
                self._closing = True

    def _begin_run(self, begin: BeginRun) -> None:
        self._end_run()
        self._roster.begin_run()
        for record in self._roster.records.values():
            # A host that could not be started may have been mended since the last run.
            if begin.run > 1 and record.launcher and not record.expected and record.launcher.start():
                record.expected, record.absence = True, "starting"
        parts = (self._server, self._mailbox, self._scheduler, self._roster, self._task_numbers)
        self._run = Run(begin, self._options, *parts)
        self._run.arrive(*self._roster.present)
        self._publish()

    def _end_run(self) -> None:
        self._publish()
        self._run = None
        self._scheduler.abandon()
        self._dispatch()

    def _launch_ended(self, ended: LaunchEnded) -> None:
        record = self._roster.records[ended.name]
        for session in list(self._roster.by_key.values()):
            if session.launcher is record.launcher:
                self._drop(session, "lost", "")
        record.expected = ended.expected_back
        record.absence = "starting" if ended.expected_back else "lost"
        news = record.note(ended.reason)
        if self._run:
            self._run.review()
            self._run.check_availability(self._now)
        if ended.had_joined and ended.expected_back:
            self._mailbox.notify(f"Lost {ended.name}, and starting it again: {ended.reason}", warning=True)
        elif (news or ended.had_joined) and not (self._run and self._run.stopped):
            outcome = "Gave up on" if ended.had_joined else "Could not start"
            self._mailbox.notify(f"{outcome} {ended.name}: {ended.reason}", warning=True)
        self._publish()

    def _read_result(self, received: Received) -> None:
        if session := self._roster.by_key.get(received.key):
            try:
                message = wire.decode(received.data)
                self._hear(session)
                self._take(session, message)
            except wire.Malformed as error:
                self._drop(session, "lost", f"it sent a malformed message ({error})")

    def _take(self, session: HostSession, message: wire.Message) -> None:
        scheduler = self._scheduler
        host = session.host
        now = self._now
        match message:
            case wire.Done() if self._run:
                self._run.take_rows(session, message, now)
            case wire.Broken() if self._run:
                self._run.take_error(session, message, now)
            case wire.Done(lease) | wire.Broken(lease):
                scheduler.release(host, [lease], now)
            case wire.Heartbeat(leases, seen):
                lost, unwanted = scheduler.reconcile(host, leases, seen, now)
                if lost:
                    session.defined.clear()
                if unwanted:
                    session.lane.send(wire.Cancel(unwanted))
            case wire.Dropped(leases):
                scheduler.release(host, leases, now)
            case wire.Crashed():
                self._take_crash(session, message)
            case wire.Slow(text):
                self._mailbox.notify(f"A worker on {session.name} {text}.")
            case wire.Renew(number):
                session.renewals.discard(number)
                self._note_renewal()
            case wire.Leaving():
                self._drop(session, "left", "")
            case _:
                raise wire.Malformed(f"a host may not send {type(message).__name__}")

    def _take_crash(self, session: HostSession, crash: wire.Crashed) -> None:
        self._scheduler.release(session.host, crash.dropped, self._now)
        if crash.reason and session.record.note(f"a worker {crash.reason}"):
            self._mailbox.notify(f"A worker on {session.name} {crash.reason}, and is replaced.", warning=True)
        if crash.lease is None:
            return
        if crash.machine_fault and self._run:
            self._run.take_fault(session, crash.lease, crash.reason, self._now)
        else:
            self._scheduler.crash(session.host, crash.lease, crash.unit, crash.reason, self._now)

    def _note_renewal(self) -> None:
        if not any(session.renewals and session.host.reachable for session in self._roster.present):
            self._renewed.set()

    def _hear(self, session: HostSession) -> None:
        session.heard_at = self._now
        if not session.joined:
            self._enrol(session)
        elif not session.host.reachable:
            self._scheduler.set_reachable(session.host, True)
            self._mailbox.notify(f"{session.name} answers again.")

    def _enrol(self, session: HostSession) -> None:
        hello = session.hello
        self._roster.enrol(session, self._scheduler.add_host(len(hello.devices)))
        if session.launcher:
            session.launcher.note_presence(True)
            session.record.expected = True
        if hello.trouble:
            session.record.note(hello.trouble)
            self._mailbox.notify(f"On {session.name}, {hello.trouble}.", warning=not session.local)
        if not session.local:
            self._mailbox.notify(f"{session.name} joined with {counted(len(hello.devices), 'worker')}.")
        if self._run:
            self._run.arrive(session)

    def _drop(self, session: HostSession, absence: str, trouble: str) -> None:
        self._server.control.send(wire.Goodbye(finished=False), session.route)
        self._server.expel(session.hello.key)
        self._roster.remove(session, absence)
        if not session.joined:
            return
        self._scheduler.remove_host(session.host)
        if session.launcher:
            session.launcher.note_presence(False)
        if trouble:
            session.record.note(trouble)
            self._mailbox.notify(f"Dropped {session.name}: {trouble}.", warning=True)
        elif not session.launcher:
            self._mailbox.notify(f"{session.name} left.")
        if self._run:
            self._run.depart(session)

    def _tick(self) -> None:
        self._next_tick = self._now + self._beat_seconds / _TICKS_A_BEAT
        beat = next(self._ticks) % _TICKS_A_BEAT == 0
        for session in list(self._roster.by_key.values()):
            if beat:
                session.lane.send(wire.Mark(session.last_lease))
            self._check_silence(session, (self._now - session.heard_at) / self._beat_seconds)
        if self._run:
            self._run.check_availability(self._now)
        self._note_renewal()
        self._dispatch()
        self._publish()

    def _check_silence(self, session: HostSession, beats: float) -> None:
        if beats > wire.LOST_BEATS:
            self._drop(session, "lost", f"it was silent for {wire.LOST_BEATS * self._beat_seconds:g} s")
            if session.launcher:
                session.launcher.abort()
        elif beats > wire.QUIET_BEATS and session.joined and session.host.reachable:
            self._scheduler.set_reachable(session.host, False)
            session.record.note("it stopped answering")
            self._mailbox.notify(
                f"{session.name} is not answering, so its batches go to others.", warning=True
            )

    def _publish(self) -> None:
        self._mailbox.hosts = self._roster.statuses(self._now)
