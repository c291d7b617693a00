"""A made-up cluster around the real scheduler, with virtual time and a network that misbehaves on demand."""

import heapq
import itertools
from collections import Counter

from farm.cluster.scheduler.core import Scheduler
from farm.cluster.scheduler.state import GiveUp, Grant, Revoke, Unfit

STEP = 0.05


class Machine:
    """Stands for a supervisor and its workers. `unit_seconds` has an entry for each worker."""

    def __init__(self, world, unit_seconds):
        self.world, self.unit_seconds = world, unit_seconds
        self.scheduler = world.scheduler
        self.host = self.scheduler.add_host(len(unit_seconds))
        self.queues = [[] for _ in unit_seconds]
        self.seen = self.last_sent = 0
        self.alive = True
        self.scheduler.trust(self.host, True)

    def receive(self, lease):
        self.seen = max(self.seen, lease.id)
        queue = self.queues[lease.slot.index]
        if lease not in queue:
            queue.append(lease)
            if len(queue) == 1:
                self._begin(lease)

    def cancel(self, number):
        for queue in self.queues:
            for lease in [lease for lease in queue[1:] if lease.id == number]:
                queue.remove(lease)
                self._report(lambda: self.scheduler.release(self.host, [number], self.world.now))

    def mark(self, number):
        self.seen = max(self.seen, number)
        held, seen = [lease.id for queue in self.queues for lease in queue], self.seen
        self._report(lambda: self._reconcile(held, seen))

    def kill_worker(self, index, unit, machine_fault=False):
        queue = self.queues[index]
        if queue:
            (running, *waiting), queue[:] = queue, []

            def report():
                self.scheduler.release(self.host, [lease.id for lease in waiting], self.world.now)
                if machine_fault:
                    self.scheduler.fault(self.host, running.id, self.world.now)
                else:
                    self.scheduler.crash(self.host, running.id, unit, "died", self.world.now)

            self._report(report)

    def _reconcile(self, held, seen):
        for number in self.scheduler.reconcile(self.host, held, seen, self.world.now)[1]:
            self.world.send(lambda number=number: self.cancel(number))

    def _begin(self, lease):
        seconds = (lease.stop - lease.start) * self.unit_seconds[lease.slot.index]
        self.world.later(seconds, lambda: self._end(lease, seconds))

    def _end(self, lease, seconds):
        world, queue = self.world, self.queues[lease.slot.index]
        if queue[:1] != [lease]:
            return
        if deadly := [unit for unit in world.poison if lease.start <= unit < lease.stop]:
            self.kill_worker(lease.slot.index, min(deadly) if world.names_culprits else -1)
            return
        queue.pop(0)
        world.computed += lease.stop - lease.start
        self._report(lambda: self._finish(lease, seconds))
        if queue:
            self._begin(queue[0])

    def _finish(self, lease, seconds):
        span = (lease.start, lease.stop)
        self.scheduler.measure(self.host, lease.id, seconds, 0.0, 100)
        for new in self.scheduler.finish(self.host, lease.id, lease.order.id, span, self.world.now):
            self.world.store(lease.order.work, *new)

    def _report(self, action):
        self.world.send(lambda: self.alive and action())


class World:
    def __init__(self, rng, wanted, loss=0.0, duplication=0.0, delay=0.0002, poison=(), names_culprits=True):
        """`wanted` maps each function that makes a `Work` to its number of units."""
        self.rng, self.wanted = rng, wanted
        self.loss, self.duplication, self.delay = loss, duplication, delay
        self.poison, self.names_culprits = poison, names_culprits
        self.now, self.computed, self.grants = 0.0, 0, []
        self.stored, self.failed = Counter(), set()
        self.machines = []
        self._agenda, self._ties = [], itertools.count()
        self.restart()
        self._tick(0)

    def restart(self, warm=False):
        """A new collector, or a new run of the same one, asks for whatever the store lacks."""
        if warm:
            self.scheduler.abandon()
        else:
            for machine in self.machines:
                machine.alive = False
            self.scheduler = Scheduler()
            self.machines = [Machine(self, machine.unit_seconds) for machine in self.machines]
        self._tasks = {make(): task for task, make in enumerate(self.wanted)}
        for (work, task), units in zip(self._tasks.items(), self.wanted.values(), strict=True):
            missing = (unit for unit in range(units) if (task, unit) not in self.stored)
            for _, run in itertools.groupby(enumerate(missing), lambda pair: pair[1] - pair[0]):
                run = [unit for _, unit in run]
                self.scheduler.submit(work, run[0], run[-1] + 1)

    def add(self, *unit_seconds):
        self.machines.append(Machine(self, unit_seconds))
        return self.machines[-1]

    def remove(self, machine):
        machine.alive = False
        self.machines.remove(machine)
        self.scheduler.remove_host(machine.host)

    def later(self, seconds, action):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._ties), action))

    def send(self, action):
        if self.rng.random() >= self.loss:
            for _ in range(1 + (self.rng.random() < self.duplication)):
                self.later(self.delay * (self.rng.expovariate(1) if self.loss else 1), action)

    def store(self, work, start, stop):
        self.stored.update((self._tasks[work], unit) for unit in range(start, stop))

    def run(self, limit=3000):
        while self.scheduler.orders:
            assert self.now < limit, "the run does not end"
            self.now, _, action = heapq.heappop(self._agenda)
            action()
            self._obey(self.scheduler.decide(self.now))
        return self.now

    def _obey(self, commands):
        for command in commands:
            assert not isinstance(command, Unfit)
            if isinstance(command, GiveUp):
                order, start, stop = command.piece
                self.store(order.work, start, stop)
                self.failed.update(range(start, stop))
                continue
            lease = command.lease
            for machine in (machine for machine in self.machines if machine.host is lease.slot.host):
                if isinstance(command, Grant):
                    assert len(lease.slot.leases) <= 2
                    self.grants.append(lease)
                    machine.last_sent = lease.id
                    self.send(lambda machine=machine, lease=lease: machine.receive(lease))
                elif isinstance(command, Revoke):
                    self.send(lambda machine=machine, lease=lease: machine.cancel(lease.id))

    def _tick(self, count):
        for machine in self.machines if count % 5 == 0 else ():
            self.send(lambda machine=machine, last=machine.last_sent: machine.mark(last))
        self.later(STEP, lambda: self._tick(count + 1))
