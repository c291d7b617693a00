import functools
import itertools
import random

import pytest

from farm.cluster.scheduler.core import Scheduler
from farm.cluster.scheduler.state import GiveUp, Grant, Unfit, Work
from farm.work import RangeSet
from tests.cluster.simulation import World


def test_a_range_set_agrees_with_a_plain_set():
    rng = random.Random(0)
    for _ in range(300):
        ranges, plain = RangeSet(5, 45), set(range(5, 45))
        for _ in range(12):
            start = rng.randrange(50)
            stop = start + rng.randrange(9)
            removed = [unit for span in ranges.remove(start, stop) for unit in range(*span)]
            assert removed == sorted(plain & set(range(start, stop)))
            plain -= set(removed)
            spans = ranges.within(0, 60)
            assert [unit for span in spans for unit in range(*span)] == sorted(plain)
            assert all(start < stop for start, stop in spans)
            assert bool(ranges) == bool(plain)


def add_machine(world):
    world.add(*(world.rng.choice([0.001, 0.01, 0.05]) for _ in range(world.rng.randint(1, 3))))


def strike(world):
    rng, machine = world.rng, world.rng.choice(world.machines)
    match rng.randrange(6):
        case 0:
            world.remove(machine)
            add_machine(world)
        case 1:
            add_machine(world)
        case 2:
            machine.scheduler.set_reachable(machine.host, False)
            world.later(
                rng.random(), lambda: machine.alive and machine.scheduler.set_reachable(machine.host, True)
            )
        case 3:
            world.restart(warm=rng.random() < 0.5)
        case _ if world.kills < 2:
            world.kills += 1
            machine.kill_worker(rng.randrange(len(machine.queues)), rng.choice([-1, None, rng.randrange(50)]))


@pytest.mark.parametrize("first_seed", [0, 1000])
def test_every_unit_is_stored_once_through_loss_duplication_delay_and_restarts(first_seed):
    for seed in range(first_seed, first_seed + 1000):
        rng = random.Random(seed)
        grain = rng.choice([1, 1, 4])
        kinds = [functools.partial(Work, grain, rng.choice([1, 8]), rng.choice([8, 1000])) for _ in range(3)]
        wanted = {kind: grain * rng.randint(1, 60 // grain) for kind in kinds[: rng.randint(1, 3)]}
        poison = rng.sample(range(40), rng.choice([0, 0, 1, 2]))
        network = (rng.choice([0.01, 0.1, 0.3]), rng.choice([0, 0.3]), rng.choice([0.001, 0.05, 0.2]))
        world = World(rng, wanted, *network, poison, names_culprits=rng.random() < 0.5)
        world.kills = 0
        add_machine(world)
        for _ in range(rng.randrange(10)):
            world.later(rng.expovariate(1), functools.partial(strike, world))
        world.run()

        everything = {(task, unit): 1 for task, units in enumerate(wanted.values()) for unit in range(units)}
        assert world.stored == everything, seed
        groups = {unit // grain for unit in poison}
        assert world.failed == {unit for _, unit in everything if unit // grain in groups}, seed
        assert all(lease.start % grain == lease.stop % grain == 0 for lease in world.grants), seed
        assert all(0 < lease.stop - lease.start <= lease.order.work.most_batch for lease in world.grants), (
            seed
        )
        assert world.scheduler.unfinished == 0


@pytest.mark.parametrize("workers", [2, 4, 16])
@pytest.mark.parametrize(
    ("unit_seconds", "least_batch"), [(0.0005, 192), (0.005, 1), (0.05, 1), (0.005, 128)]
)
@pytest.mark.parametrize("batch_seconds", [None, 1.2])
def test_a_worker_ten_times_slower_holds_nobody_up(workers, unit_seconds, least_batch, batch_seconds):
    units = round(10 * (workers - 0.9) / unit_seconds)
    world = World(random.Random(0), {functools.partial(Work, 1, least_batch, 65_536, batch_seconds): units})
    world.add(unit_seconds * 10, *[unit_seconds] * (workers - 1))
    assert world.run() < 10 * 1.08


def test_equal_workers_do_next_to_nothing_twice_in_batches_of_a_useful_size():
    world = World(random.Random(0), {Work: 40_000})
    world.add(*[0.001] * 4)
    assert world.run() < 10.1
    assert world.computed < 40_200
    assert len(world.grants) < 160


def test_a_task_can_ask_for_longer_batches():
    world = World(random.Random(0), {functools.partial(Work, batch_seconds=1.2): 40_000})
    world.add(0.001, 0.001)
    world.run()
    assert max(lease.stop - lease.start for lease in world.grants) == pytest.approx(1200, abs=1)


def test_a_late_host_gets_its_share_even_of_batches_already_queued():
    world = World(random.Random(0), {Work: 4})
    world.add(100, 100)
    world.later(1, lambda: world.add(100, 100))
    assert world.run() < 102


def test_workers_keep_to_one_task_until_it_runs_out():
    world = World(random.Random(0), {functools.partial(Work): 500 for _ in range(40)})
    world.add(*[0.002] * 4)
    world.run()
    assert len({(lease.slot, lease.order.work) for lease in world.grants}) <= 40 + 8


def test_a_small_generation_goes_out_as_one_batch_a_worker():
    scheduler, work = Scheduler(), Work(least_batch=64)
    scheduler.trust(scheduler.add_host(4), True)
    scheduler.submit(work, 2**53, 2**53 + 100)
    assert [grant.lease.stop - grant.lease.start for grant in scheduler.decide(0)] == [25] * 4


def test_nothing_is_given_out_without_credit():
    scheduler = Scheduler()
    scheduler.trust(scheduler.add_host(1), True)
    scheduler.submit(Work(), 0, 2**28)
    assert scheduler.decide(0, credit=False) == []
    assert len(scheduler.decide(0)) == 2
    assert scheduler.decide(0) == []


def test_a_host_on_which_everything_crashes_is_unfit_and_gets_no_unit_failed():
    scheduler, verdicts = Scheduler(), []
    good, bad = scheduler.add_host(1), scheduler.add_host(4)
    for host in (good, bad):
        scheduler.trust(host, True)
    scheduler.submit(Work(most_batch=1), 0, 100)
    for now in itertools.takewhile(lambda _: scheduler.orders, range(1000)):
        for command in scheduler.decide(now):
            if not isinstance(command, Grant):
                verdicts.append(command)
            elif (lease := command.lease).slot.host is bad:
                scheduler.crash(bad, lease.id, lease.start, "was killed by SIGILL", now)
            else:
                scheduler.finish(good, lease.id, lease.order.id, (lease.start, lease.stop), now)
    assert not scheduler.orders
    assert {verdict.host for verdict in verdicts if isinstance(verdict, Unfit)} == {bad}
    assert not any(isinstance(verdict, GiveUp) for verdict in verdicts)


def test_a_resumed_run_with_only_deadly_units_left_fails_them_instead_of_stopping():
    world = World(random.Random(0), {Work: 40}, poison=range(0, 40, 2))
    world.stored.update((0, unit) for unit in range(1, 40, 2))
    world.restart()
    world.add(0.01, 0.01)
    world.run()
    assert world.failed == set(range(0, 40, 2))


def test_tasks_keep_to_their_workers_and_faults_of_the_machine_fail_no_unit():
    for seed in range(300):
        rng = random.Random(seed)
        grain = rng.choice([1, 4])
        wanted = {functools.partial(Work, grain, 1, 16): grain * rng.randint(1, 15) for _ in range(3)}
        poison = rng.sample(range(40), rng.choice([0, 1]))
        world = World(rng, wanted, rng.choice([0.01, 0.2]), 0.1, 0.02, poison)
        machines = [world.add(*(rng.choice([0.01, 0.1]) for _ in range(3))) for _ in range(2)]
        slots = [slot for machine in machines for slot in machine.host.slots]
        for order in world.scheduler.orders.values():
            world.scheduler.restrict(order.work, frozenset(rng.sample(slots, rng.randint(1, 4))))
        for _ in range(rng.randrange(30)):
            fault = functools.partial(rng.choice(machines).kill_worker, rng.randrange(3), None, True)
            world.later(rng.expovariate(1), fault)
        world.run()

        everything = {(task, unit): 1 for task, units in enumerate(wanted.values()) for unit in range(units)}
        assert world.stored == everything, seed
        assert {unit // grain for unit in world.failed} <= {unit // grain for unit in poison}, seed
        assert all(lease.slot in lease.order.work.slots for lease in world.grants), seed
        assert all(lease.start % grain == lease.stop % grain == 0 for lease in world.grants), seed
