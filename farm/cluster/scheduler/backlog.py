"""The units that wait for a worker."""

import math
from collections import OrderedDict
from collections.abc import Callable

from farm.cluster.scheduler.pacing import cut
from farm.cluster.scheduler.state import Order, Piece, Slot, Work

SPLIT_INTO = 8


class Backlog:
    def __init__(self) -> None:
        self.units = 0
        self.suspects: list[Piece] = []
        """Single grains that were running when a worker died."""
        self.unwanted: set[Slot] = set()
        """Workers that no queued task allows, so that they are not tried against each one again."""
        self._works: OrderedDict[Work, None] = OrderedDict()

    def append(self, piece: Piece) -> None:
        piece.order.work.queue.append(piece)
        self._count(piece)

    def put_back(self, order: Order, start: int, stop: int) -> None:
        for span in reversed(order.missing.within(start, stop)):
            piece = Piece(order, *span)
            order.work.queue.appendleft(piece)
            self._count(piece)

    def split(self, order: Order, start: int, stop: int, unit: int) -> None:
        """Queues a batch that crashed so that the next try narrows down the cause, which `unit` may name."""
        work = order.work
        if work.grain_at(start) == work.grain_at(stop - 1):
            unit = start
        if start <= unit < stop:
            low, high = max(start, work.grain_at(unit)), min(stop, work.grain_at(unit) + work.grain)
            self.put_back(order, high, stop)
            self.put_back(order, start, low)
            self.suspects.append(Piece(order, low, high))
            return
        step = math.ceil((stop - start) / SPLIT_INTO / work.grain) * work.grain
        for low in reversed(range(work.grain_at(start), stop, step)):
            self.put_back(order, max(low, start), min(low + step, stop))

    def postpone(self, order: Order, start: int, stop: int) -> None:
        """Queues a batch last and in halves, so that one unit which no machine can run holds up no other."""
        middle = max(start, order.work.grain_at((start + stop) // 2))
        for span in (*order.missing.within(middle, stop), *order.missing.within(start, middle)):
            self.append(Piece(order, *span))

    def take(self, slot: Slot, size_for: Callable[[Order, Slot], int]) -> Piece | None:
        while work := self._choose(slot):
            order, start, stop = work.queue.popleft()
            end = cut(work, start, stop, size_for(order, slot))
            # A late result may have brought some of these units since they were queued.
            spans = order.missing.within(start, end)
            if spans:
                end = spans[0][1]
            if end < stop:
                work.queue.appendleft(Piece(order, end, stop))
            elif not work.queue:
                del self._works[work]
            self.units -= end - start
            if spans:
                return Piece(order, *spans[0])
        return None

    def take_suspect(self, slot: Slot) -> Piece | None:
        self.suspects = [piece for piece in self.suspects if piece.order.missing.within(*piece[1:])]
        for piece in self.suspects:
            if _may_judge(slot, piece.order.work):
                self.suspects.remove(piece)
                return piece
        return None

    def _count(self, piece: Piece) -> None:
        self.units += piece.stop - piece.start
        if piece.order.work not in self._works:
            self.unwanted.clear()
        self._works[piece.order.work] = None

    def _choose(self, slot: Slot) -> Work | None:
        """A worker stays with the runners that it has, and otherwise workers spread over the tasks."""
        for work in slot.recent:
            if work in self._works and work.allows(slot):
                return work
        for work in self._works:
            if work.allows(slot):
                self._works.move_to_end(work)
                return work
        self.unwanted.add(slot)
        return None


def _may_judge(slot: Slot, work: Work) -> bool:
    """A host on which everything crashes must not get a sound unit failed."""
    if not work.allows(slot):
        return False
    if slot.host in work.proven:
        return True
    at_hand = [host for host in work.proven if host.trusted and host.reachable]
    return not work.queue and not any(work.allows(other) for host in at_hand for other in host.slots)
