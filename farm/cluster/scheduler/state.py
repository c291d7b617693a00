"""What the scheduler remembers, and the commands that it gives."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from farm.work import RangeSet

CAPACITY = 2
"""One batch to run, and one at hand so that the worker never waits."""


@dataclass(eq=False, slots=True)
class Pace:
    """A running measure of speed, in which recent batches count most."""

    seconds: float = 0.0
    units: float = 0.0
    largest: int = 0
    batches: int = 0

    def record(self, units: int, seconds: float) -> None:
        # A first batch often pays for compiling or for cold caches, so the second replaces it.
        memory = 0.6 if self.batches > 1 else 0.0
        self.seconds = self.seconds * memory + max(seconds, 1e-6)
        self.units = self.units * memory + units
        self.largest = max(self.largest, units)
        self.batches += 1

    @property
    def unit_seconds(self) -> float:
        return self.seconds / self.units


@dataclass(eq=False)
class Work:
    """A task, as far as scheduling goes."""

    grain: int = 1
    least_batch: int = 1
    most_batch: int = 65_536
    batch_seconds: float | None = None
    queue: deque["Piece"] = field(default_factory=deque)
    paces: dict["Slot", Pace] = field(default_factory=dict)
    typical: Pace = field(default_factory=Pace)
    build_seconds: float = 0.0
    row_bytes: float = 0.0
    proven: set["Host"] = field(default_factory=set)
    """Hosts that have finished a batch of it."""
    only_crashed: dict["Host", set[int]] = field(default_factory=dict)
    """Hosts on which it has only crashed, with the units that did so alone."""
    scattered: bool = False
    """Its units are what an earlier run left over, so they may well all be the ones that crash."""
    next_unit: int | None = None
    slots: frozenset["Slot"] | None = None
    """The workers that may run it, if not all may."""

    def allows(self, slot: "Slot") -> bool:
        return self.slots is None or slot in self.slots

    def grain_at(self, unit: int) -> int:
        return unit - unit % self.grain


@dataclass(eq=False, slots=True)
class Order:
    """One submitted range. Its id is never used again, so a late result cannot be taken for another's."""

    id: int
    work: Work
    missing: RangeSet
    input_bytes: float = 0.0
    only: "Slot | None" = None
    strikes: dict[int, int] = field(default_factory=dict)


class Piece(NamedTuple):
    order: Order
    start: int
    stop: int


@dataclass(eq=False, slots=True)
class Host:
    slots: list["Slot"] = field(default_factory=list)
    reachable: bool = True
    trusted: bool = False
    """Until it is, it gets only the orders that name its slots."""


@dataclass(eq=False, slots=True)
class Slot:
    """A worker's place on a host, which outlives the process in it."""

    host: Host
    index: int
    leases: list["Lease"] = field(default_factory=list)
    """The first is running, and the next waits in the worker."""
    busy_since: float = 0.0
    recent: list[Work] = field(default_factory=list)
    """Tasks whose runners the worker has, the latest first."""
    rate: float = 0.0
    fresh: bool = True
    failed_starts: int = 0


@dataclass(eq=False, slots=True)
class Lease:
    id: int
    slot: Slot
    order: Order
    start: int
    stop: int
    isolated: bool = False
    """A suspect unit, alone in a new worker."""
    cancelled: bool = False
    duplicates: list["Lease"] = field(default_factory=list)


class Grant(NamedTuple):
    lease: Lease


class Revoke(NamedTuple):
    lease: Lease


class GiveUp(NamedTuple):
    """These units are failed, and count as finished."""

    piece: Piece
    host: Host
    reason: str


class Unfit(NamedTuple):
    """Nothing but crashes can be expected of this host."""

    host: Host
    work: Work
    reason: str
    at_start: bool


Command = Grant | Revoke | GiveUp | Unfit


class LeaseTable:
    """Every worker's leases, filed by how much credit the worker has left."""

    def __init__(self) -> None:
        self.idle: OrderedDict[Slot, None] = OrderedDict()
        self.without_next: OrderedDict[Slot, None] = OrderedDict()
        self._all: dict[Slot, None] = {}
        self._leases: dict[int, Lease] = {}
        self._total_rate = 0.0
        self._measured = 0

    def __iter__(self) -> Iterator[Slot]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def add_host(self, workers: int) -> Host:
        host = Host()
        host.slots = [Slot(host, index) for index in range(workers)]
        self._all.update(dict.fromkeys(host.slots))
        return host

    def remove_host(self, host: Host) -> None:
        for slot in host.slots:
            self.set_rate(slot, 0.0)
            self._all.pop(slot, None)

    def has_credit(self, slot: Slot) -> bool:
        return len(slot.leases) < CAPACITY

    def refile(self, *slots: Slot) -> None:
        for slot in slots:
            self.idle.pop(slot, None)
            self.without_next.pop(slot, None)
            if slot.host.trusted and slot.host.reachable and self.has_credit(slot):
                (self.without_next if slot.leases else self.idle)[slot] = None

    def lease(self, host: Host, number: int) -> Lease | None:
        lease = self._leases.get(number)
        return lease if lease and lease.slot.host is host else None

    def begin_lease(self, lease: Lease, now: float) -> None:
        slot = lease.slot
        if not slot.leases:
            slot.busy_since = now
        slot.leases.append(lease)
        slot.fresh = False
        self._leases[lease.id] = lease
        self.refile(slot)

    def end_lease(self, host: Host, number: int, now: float) -> Lease | None:
        if lease := self.lease(host, number):
            if lease is lease.slot.leases[0]:
                lease.slot.busy_since = now
            lease.slot.leases.remove(lease)
            del self._leases[number]
            self.refile(lease.slot)
        return lease

    def set_rate(self, slot: Slot, rate: float) -> None:
        self._measured += bool(rate) - bool(slot.rate)
        self._total_rate = max(self._total_rate + rate - slot.rate, rate)
        slot.rate = rate

    def share(self, slot: Slot) -> float:
        """The part of the farm's speed that is this worker's. One not yet measured counts as average."""
        relative = slot.rate * self._measured / self._total_rate if slot.rate else 1.0
        return relative / len(self._all)
