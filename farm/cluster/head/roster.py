"""The hosts that have joined or are expected to, and what is known of each."""

from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from farm.cluster import messages as wire
from farm.cluster.events import HostStatus
from farm.cluster.launchers.base import Launcher
from farm.cluster.options import LOCAL
from farm.cluster.scheduler.state import Host, Slot
from farm.cluster.transport.sockets import Channel

_TROUBLES_KEPT = 5
_RATE_SECONDS = 10.0


@dataclass(eq=False)
class HostRecord:
    """A host by its name, however often it joins."""

    name: str
    launcher: Launcher | None = None
    session: "HostSession | None" = None
    absence: str = "starting"
    expected: bool = True
    units: int = 0
    troubles: dict[str, int] = field(default_factory=dict)
    history: deque[tuple[float, int]] = field(default_factory=deque)

    def note(self, trouble: str) -> bool:
        """True if it is news."""
        count = self.troubles[trouble] = self.troubles.pop(trouble, 0) + 1
        if len(self.troubles) > _TROUBLES_KEPT:
            del self.troubles[next(iter(self.troubles))]
        return count == 1

    def status(self, now: float) -> HostStatus:
        history = self.history
        history.append((now, self.units))
        # Units may be far apart, so the window reaches back at least to before the latest.
        while len(history) > 2 and now - history[1][0] > _RATE_SECONDS:
            if history[1][1] == self.units and len(history) < 2400:
                break
            history.popleft()
        state = self.session.state if self.session else self.absence
        seconds = now - history[0][0]
        rate = (self.units - history[0][1]) / seconds if seconds and state in ("working", "idle") else 0.0
        troubles = [
            text if count == 1 else f"{text} ({count} times)" for text, count in self.troubles.items()
        ]
        workers = len(self.session.hello.devices) if self.session else 0
        return HostStatus(self.name, state, workers, self.units, rate, troubles)


@dataclass(eq=False)
class HostSession:
    """One stay of a host, from its greeting until it leaves or is lost."""

    hello: wire.Hello
    route: bytes
    lane: Channel
    heard_at: float
    launcher: Launcher | None
    record: HostRecord = field(init=False)
    host: Host = field(init=False)
    joined: bool = False
    """All three of its connections have carried a message, and it has a record and a host."""
    barred: bool = False
    last_lease: int = 0
    renewals: set[int] = field(default_factory=set)
    """The `Renew` that it has yet to answer."""
    defined: OrderedDict[int, None] = field(default_factory=OrderedDict)

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def local(self) -> bool:
        return bool(self.launcher and self.launcher.local)

    def model_of(self, slot: Slot) -> str:
        """The model of that worker's GPU, or `cpu`."""
        models = self.hello.models
        return models[slot.index] if slot.index < len(models) else wire.CPU

    @property
    def state(self) -> str:
        if self.barred:
            return "refused"
        if not self.host.reachable:
            return "lost"
        if not any(slot.leases for slot in self.host.slots):
            return "idle"
        return "working" if self.host.trusted else "checking"


class Roster:
    """Finds a host by its name, its key, its connection or its place in the scheduler."""

    def __init__(self, launchers: list[Launcher]) -> None:
        self.launchers = launchers
        self.records = {launcher.name: HostRecord(launcher.name, launcher) for launcher in launchers}
        self.by_key: dict[bytes, HostSession] = {}
        self.by_route: dict[bytes, HostSession] = {}
        self.by_host: dict[Host, HostSession] = {}

    @property
    def present(self) -> list[HostSession]:
        return list(self.by_host.values())

    def first_host(self, serves: Callable[[HostSession], bool] = lambda session: True) -> HostSession | None:
        """The host that others are held to: the collector's own if it can be, so that no race decides."""
        local = self.records.get(LOCAL)
        if local and local.expected and not local.session:
            return None
        usable = [session for session in self.present if session.host.slots and not session.barred]
        return min(filter(serves, usable), key=lambda session: not session.local, default=None)

    def statuses(self, now: float) -> list[HostStatus]:
        return [record.status(now) for record in self.records.values()]

    def add(self, session: HostSession) -> None:
        self.by_key[session.hello.key] = self.by_route[session.route] = session

    def enrol(self, session: HostSession, host: Host) -> None:
        record = self.records[session.launcher.name] if session.launcher else self.vacant(session.hello.name)
        session.record = record
        session.host = host
        session.joined = True
        record.session = session
        self.by_host[host] = session

    def remove(self, session: HostSession, absence: str) -> None:
        del self.by_key[session.hello.key], self.by_route[session.route]
        if session.joined:
            del self.by_host[session.host]
            session.record.session, session.record.absence = None, "refused" if session.barred else absence

    def vacant(self, wanted: str) -> HostRecord:
        """The record for a host that joins by itself: its old one, unless a namesake is using that."""
        name, number = wanted, 1
        while name in self.records and (self.records[name].session or self.records[name].launcher):
            number += 1
            name = f"{wanted}#{number}"
        return self.records.setdefault(name, HostRecord(name, expected=False))

    def begin_run(self) -> None:
        self.records = {
            name: record for name, record in self.records.items() if record.session or record.launcher
        }
        for record in self.records.values():
            record.units = 0
            record.history.clear()
            if record.session:
                record.session.barred = False
                record.troubles = dict.fromkeys(filter(None, [record.session.hello.trouble]), 1)
