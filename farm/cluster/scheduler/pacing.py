"""How large a batch should be, and which batches are worth running elsewhere."""

import math
from collections.abc import Iterable

from farm.cluster.scheduler.state import Lease, Order, Slot, Work

TARGET_SECONDS = 0.4
FIRST_SECONDS = 0.04
"""For a worker's first batch of a task, and the shortest that is worth its messages."""
GROWTH = 16
MOST_BYTES = 8 * 2**20
WORTHWHILE_SECONDS = 0.03


def batch_size(order: Order, slot: Slot, queued_share: float, unfinished_share: float) -> int:
    """The shares are this worker's part, by speed, of the units not yet leased and not yet finished."""
    work = order.work
    if slot.host in work.only_crashed:
        return work.grain
    size = floor = float(work.least_batch)
    if work.typical.batches:
        pace = work.paces.get(slot, work.typical)
        seconds = (work.batch_seconds or TARGET_SECONDS) if slot in work.paces else FIRST_SECONDS
        size = min(seconds / pace.unit_seconds, pace.largest * GROWTH)
        floor = max(floor, min(size, FIRST_SECONDS / pace.unit_seconds))
    size = max(min(size, queued_share / 2), min(floor, unfinished_share))
    fits = MOST_BYTES / max(work.row_bytes, order.input_bytes, 1)
    return max(1, min(math.ceil(size), work.most_batch, int(fits)))


def cut(work: Work, start: int, stop: int, size: int) -> int:
    """Where a batch of about `size` units from `start` ends."""
    if stop - start <= min(size + work.least_batch // 4, work.most_batch):
        return stop
    end = work.grain_at(start + size)
    if end - start < min(size, work.least_batch) and end + work.grain - start <= work.most_batch:
        end += work.grain
    return min(stop, max(end, work.grain_at(start) + work.grain))


def stragglers(busy: Iterable[Slot], helper: Slot, now: float) -> list[Lease]:
    """The leases that the idle `helper` would finish sooner than their holders, the latest first."""
    late = []
    for slot in busy:
        ends_in = 0.0
        for place, lease in enumerate(slot.leases):
            expected = _seconds(lease, slot)
            # A batch that is overdue is expected to need as long again.
            ends_in += expected if place else abs(expected - (now - slot.busy_since))
            if lease.cancelled or lease.isolated or lease.duplicates or lease.order.only:
                continue
            if not place and not lease.order.work.typical.batches:
                continue
            # Moving a batch that has not begun wastes nothing, but running one twice does.
            if ends_in > _seconds(lease, helper) * (1.0 if place else 1.25) + WORTHWHILE_SECONDS:
                late.append((ends_in, lease))
    return [lease for _, lease in sorted(late, key=lambda pair: -pair[0])]


def _seconds(lease: Lease, slot: Slot) -> float:
    work = lease.order.work
    if not work.typical.batches:
        return 0.0
    running = work.paces.get(slot, work.typical).unit_seconds * (lease.stop - lease.start)
    return running if slot in work.paces else running + work.build_seconds
