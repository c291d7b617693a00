"""Leases batches to workers against credit, and sees that each unit is finished exactly once."""

import itertools
import math
from collections.abc import Collection

from farm.cluster.messages import RUNNERS_KEPT
from farm.cluster.scheduler import pacing
from farm.cluster.scheduler.backlog import Backlog
from farm.cluster.scheduler.state import (
    Command,
    GiveUp,
    Grant,
    Host,
    Lease,
    LeaseTable,
    Order,
    Pace,
    Piece,
    Revoke,
    Slot,
    Unfit,
    Work,
)
from farm.work import RangeSet, Span

STRIKES = 3
HOPELESS_UNITS = 8
FAILED_STARTS = 5
RESCUE_SECONDS = 0.04


class Scheduler:
    """Call it with what happened, and then `decide` for what to do."""

    def __init__(self) -> None:
        self.orders: dict[int, Order] = {}
        self.unfinished = 0
        self._ids = itertools.count(1)
        self._slots = LeaseTable()
        self._backlog = Backlog()
        self._probes: list[Piece] = []
        self._commands: list[Command] = []
        self._next_rescue = 0.0

    def submit(self, work: Work, start: int, stop: int, input_bytes: float = 0.0) -> Order:
        work.scattered |= work.next_unit not in (None, start)
        work.next_unit = stop
        order = self._open(Order(next(self._ids), work, RangeSet(start, stop), input_bytes), stop - start)
        self._backlog.append(Piece(order, start, stop))
        return order

    def probe(self, work: Work, units: int, slot: Slot) -> Order:
        """Runs the first units as one batch on that very worker, trusted or not."""
        order = self._open(Order(next(self._ids), work, RangeSet(0, units), only=slot), 0)
        self._probes.append(Piece(order, 0, units))
        return order

    def abandon(self) -> None:
        """Forgets all orders. Their leases use up credit until the hosts give them back."""
        self.orders = {}
        self.unfinished = 0
        self._backlog = Backlog()
        self._probes = []
        for slot in self._slots:
            slot.recent.clear()
            slot.failed_starts = 0
            for lease in slot.leases:
                self._revoke(lease)

    def restrict(self, work: Work, slots: frozenset[Slot] | None) -> None:
        """From now on only these workers get its batches, or all if None."""
        work.slots = slots
        self._backlog.unwanted.clear()

    def withdraw(self, order: Order) -> None:
        """Forgets a probe."""
        self.orders.pop(order.id, None)

    def add_host(self, workers: int) -> Host:
        return self._slots.add_host(workers)

    def trust(self, host: Host, trusted: bool) -> None:
        host.trusted = trusted
        self._slots.refile(*host.slots)

    def set_reachable(self, host: Host, reachable: bool) -> None:
        """An unreachable host's leases expire, though their results still count if they come."""
        host.reachable = reachable
        if not reachable:
            self.release(host, [lease.id for slot in host.slots for lease in slot.leases], 0.0)
        self._slots.refile(*host.slots)

    def dismiss(self, host: Host) -> None:
        """Takes all work from a host, probes too. It gets none until it is trusted again."""
        self.trust(host, False)
        for slot in host.slots:
            for lease in slot.leases:
                self._requeue(lease)
                self._revoke(lease)
        for piece in self._probes:
            if piece.order.only in host.slots:
                self.orders.pop(piece.order.id, None)

    def remove_host(self, host: Host) -> None:
        self.dismiss(host)
        self.set_reachable(host, False)
        self._slots.remove_host(host)

    def lease(self, host: Host, number: int) -> Lease | None:
        return self._slots.lease(host, number)

    def reconcile(self, host: Host, held: Collection[int], seen: int, now: float) -> tuple[int, list[int]]:
        """Takes a heartbeat: of the leases up to `seen`, the host has only `held`.

        Returns how many were lost, and which of those held are not wanted.
        """
        live = {lease.id: lease for slot in host.slots for lease in slot.leases}
        lost = [number for number in live.keys() - held if number <= seen]
        self.release(host, sorted(lost), now)
        return len(lost), [number for number in held if number not in live or live[number].cancelled]

    def release(self, host: Host, leases: Collection[int], now: float) -> None:
        """These leases ended with no result, through no fault of their units."""
        for number in leases:
            if lease := self._slots.end_lease(host, number, now):
                self._requeue(lease)

    def finish(self, host: Host, lease_id: int, order_id: int, span: Span, now: float) -> list[Span]:
        """Takes a result from any attempt. Returns the parts that nobody had brought before."""
        lease = self._slots.end_lease(host, lease_id, now)
        order = self.orders.get(order_id)
        new = []
        if order and (order.only is None or order.only.host is host):
            order.work.proven.add(host)
            order.work.only_crashed.pop(host, None)
            new = self._settle(order, *span)
        if lease:
            lease.slot.failed_starts = 0
            self._requeue(lease)
            for duplicate in lease.duplicates:
                if not duplicate.order.missing.within(duplicate.start, duplicate.stop):
                    self._revoke(duplicate)
        return new

    def measure(self, host: Host, lease_id: int, seconds: float, build_seconds: float, size: int) -> None:
        """Notes what a lease took and how many bytes it gave. Call it before `finish`."""
        if lease := self._slots.lease(host, lease_id):
            work, units = lease.order.work, lease.stop - lease.start
            pace = work.paces.setdefault(lease.slot, Pace())
            pace.record(units, seconds)
            work.typical.record(units, seconds)
            work.build_seconds = build_seconds or work.build_seconds
            work.row_bytes = size / units
            self._slots.set_rate(lease.slot, 1 / pace.unit_seconds)

    def crash(self, host: Host, lease_id: int, unit: int | None, reason: str, now: float) -> None:
        """A worker died holding this lease. `unit` is -1 if unknown, and None if no unit had begun."""
        lease = self._slots.end_lease(host, lease_id, now)
        if lease is None:
            return
        lease.slot.fresh = True
        if lease.cancelled:
            return
        if unit is not None:
            self._blame(lease, unit, reason)
            return
        self._requeue(lease)
        lease.slot.failed_starts += 1
        if lease.slot.failed_starts >= FAILED_STARTS:
            self._commands.append(Unfit(host, lease.order.work, reason, at_start=True))

    def fault(self, host: Host, lease_id: int, now: float) -> None:
        """The machine failed the worker that held this lease, so none of its units is blamed."""
        if lease := self._slots.end_lease(host, lease_id, now):
            lease.slot.fresh = True
            if lease.cancelled or lease.isolated or lease.order.only:
                self._requeue(lease)
            else:
                self._backlog.postpone(lease.order, lease.start, lease.stop)

    def decide(self, now: float, credit: bool = True) -> list[Command]:
        """What to do now. Without `credit`, no batch is given out."""
        if credit:
            self._grant_probes(now)
            self._grant_suspects(now)
            self._grant_batches(now)
            if self.may_rescue and now >= self._next_rescue:
                self._rescue(now)
        commands, self._commands = self._commands, []
        return commands

    @property
    def may_rescue(self) -> bool:
        """Workers are idle while others are not done, so time alone may change what `decide` says."""
        return bool(self.unfinished and self._slots.idle)

    def _open(self, order: Order, units: int) -> Order:
        self.orders[order.id] = order
        self.unfinished += units
        return order

    def _settle(self, order: Order, start: int, stop: int) -> list[Span]:
        new = order.missing.remove(start, stop)
        if not order.only:
            self.unfinished -= sum(high - low for low, high in new)
        if not order.missing:
            self.orders.pop(order.id, None)
        return new

    def _requeue(self, lease: Lease) -> None:
        if lease.cancelled or not lease.order.missing.within(lease.start, lease.stop):
            return
        piece = Piece(lease.order, lease.start, lease.stop)
        if lease.order.only:
            self._probes.append(piece)
        elif lease.isolated:
            self._backlog.suspects.append(piece)
        else:
            self._backlog.put_back(*piece)

    def _revoke(self, lease: Lease) -> None:
        if not lease.cancelled and lease in lease.slot.leases:
            lease.cancelled = True
            self._commands.append(Revoke(lease))

    def _blame(self, lease: Lease, unit: int, reason: str) -> None:
        order = lease.order
        work = lease.order.work
        host = lease.slot.host
        if lease.isolated or order.only:
            order.strikes[lease.start] = order.strikes.get(lease.start, 0) + 1
            if order.strikes[lease.start] >= STRIKES:
                for span in self._settle(order, lease.start, lease.stop):
                    self._commands.append(GiveUp(Piece(order, *span), host, reason))
            self._requeue(lease)
        else:
            self._backlog.split(order, lease.start, lease.stop, unit)
        if host not in work.proven:
            alone = work.only_crashed.setdefault(host, set())
            if lease.stop - lease.start <= work.grain:
                alone.add(lease.start)
            if len(alone) >= HOPELESS_UNITS and (work.proven or not work.scattered):
                self._commands.append(Unfit(host, work, reason, at_start=False))

    def _grant(self, slot: Slot, piece: Piece, now: float, isolated: bool = False) -> Lease:
        lease = Lease(next(self._ids), slot, *piece, isolated=isolated)
        work = piece.order.work
        if slot.recent[:1] != [work]:
            slot.recent = [work, *(other for other in slot.recent if other is not work)][:RUNNERS_KEPT]
        self._slots.begin_lease(lease, now)
        self._commands.append(Grant(lease))
        return lease

    def _grant_probes(self, now: float) -> None:
        waiting, self._probes = self._probes, []
        for piece in waiting:
            slot = piece.order.only
            if slot is None or piece.order.id not in self.orders:
                continue
            if slot.host.reachable and self._slots.has_credit(slot):
                self._grant(slot, piece, now)
            else:
                self._probes.append(piece)

    def _grant_suspects(self, now: float) -> None:
        if self._backlog.suspects:
            # A suspect needs a new process, and the slot that has just lost one has it already.
            for slot in sorted(self._slots.idle, key=lambda slot: not slot.fresh):
                if piece := self._backlog.take_suspect(slot):
                    self._grant(slot, piece, now, isolated=True)

    def _grant_batches(self, now: float) -> None:
        for slots in (self._slots.idle, self._slots.without_next):
            for slot in list(slots) if self._backlog.units else ():
                if slot in self._backlog.unwanted:
                    continue
                if piece := self._backlog.take(slot, self._size):
                    self._grant(slot, piece, now)

    def _size(self, order: Order, slot: Slot) -> int:
        allowed = order.work.slots
        share = 1 / len(allowed) if allowed else self._slots.share(slot)
        return pacing.batch_size(order, slot, self._backlog.units * share, self.unfinished * share)

    def _rescue(self, now: float) -> None:
        """Idle workers take over batches that wait behind others, and run late ones a second time."""
        self._next_rescue = now + RESCUE_SECONDS * (1 + len(self._slots) // 1000)
        idle = sorted(self._slots.idle, key=lambda slot: -slot.rate)
        helpers = [slot for slot in idle if not 0 < slot.rate < idle[0].rate / 3]
        late = pacing.stragglers(self._slots, helpers[0], now)[: len(helpers)]
        each = len(helpers) // max(len(late), 1)
        for place, lease in enumerate(late):
            allowed = list(filter(lease.order.work.allows, helpers[place :: len(late)]))
            if not allowed:
                continue
            copies = self._copy(lease, allowed[:each], now)
            if lease is lease.slot.leases[0]:
                lease.duplicates = copies
                for copy in copies:
                    copy.duplicates = [lease]
            else:
                self._revoke(lease)

    def _copy(self, lease: Lease, helpers: list[Slot], now: float) -> list[Lease]:
        size = math.ceil((lease.stop - lease.start) / len(helpers))
        start, copies = lease.start, []
        for slot in helpers:
            stop = (
                lease.stop if slot is helpers[-1] else pacing.cut(lease.order.work, start, lease.stop, size)
            )
            if start < stop:
                copies.append(self._grant(slot, Piece(lease.order, start, stop), now))
            start = stop
        return copies
