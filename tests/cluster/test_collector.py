"""A farm on one machine."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from farm.cluster.events import Finished
from farm.errors import BadInput, RunStopped
from farm.work import FileRef
from tests.cluster.runners import task
from tests.cluster.watching import Watch, is_gone, survey
from tests.commands import wait_until


def test_every_unit_of_several_tasks_comes_once_in_whole_grains(warm):
    watch = Watch(warm).submit(task("a"), 0, 5000).submit(task("b", grain=8), 2**40, 2**40 + 800).finish()
    watch.assert_squares()
    grained = [event.rows for event in watch.of_kind(Finished) if event.task.name == "b"]
    assert all(rows.start % 8 == rows.stop % 8 == 0 for rows in grained)


def test_inputs_larger_than_a_frame_reach_their_own_units(warm):
    genomes = np.random.default_rng(0).random((3, 400_000))
    watch = Watch(warm).submit(task(), 10, 13, {"genome": genomes, "name": ["é", "", "=1"]}).finish()
    assert np.array_equal([watch.rows["squares", unit]["genome"] for unit in (10, 11, 12)], genomes)
    assert watch.rows["squares", 10]["name"] == "é"


def test_an_abandoned_run_adds_nothing_to_the_next(warm):
    first = Watch(warm).submit(task(settings={"seconds": 0.01}), 1000, 9000)
    first.until(lambda: first.rows)
    assert {unit for _, unit in Watch(warm).submit(task(), 0, 1000).finish().rows} == set(range(1000))


def test_workers_are_light_have_one_compute_thread_and_open_no_tcp_port(warm):
    for facts in survey(warm, workers=2):
        assert facts["heavy"] == []
        for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
            assert facts["environment"][f"{library}_NUM_THREADS"] == "1"
        for pid in (facts["pid"], facts["supervisor"]):
            assert psutil.Process(pid).net_connections("tcp") == []


def test_workers_inherit_nothing_of_a_process_that_has_initialised_cuda(start_farm, monkeypatch):
    """CUDA breaks in a forked child, and only a forked child would have this module."""
    monkeypatch.setitem(sys.modules, "torch", sys.modules.get("torch", os))
    assert survey(start_farm(workers=1))[0]["heavy"] == []


@pytest.mark.parametrize(
    ("settings", "options", "kind", "words"),
    [
        ({"build": "refuse"}, {}, BadInput, "The spaces do not fit."),
        ({"build": "raise"}, {}, RunStopped, "no such wrapper"),
        ({"raise": True}, {}, RunStopped, "ZeroDivisionError: in every batch"),
        (
            {"build": "anew"},
            {"packages": ("numpy", "absent_simulator")},
            BadInput,
            "lacks the package absent_simulator",
        ),
    ],
)
def test_a_task_that_always_fails_stops_the_run_with_one_error(settings, options, kind, words, warm):
    watch = Watch(warm).submit(task(settings=settings, **options), 0, 10**5)
    with pytest.raises(kind) as caught:
        watch.finish()
    assert words in str(caught.value)
    assert words not in watch.notices()
    Watch(warm).submit(task(), 0, 10).finish().assert_squares()


def test_a_file_that_changed_is_not_used(warm, tmp_path):
    (tmp_path / "policy.zip").write_bytes(b"one")
    files = {"policy": FileRef.of(tmp_path / "policy.zip")}
    (tmp_path / "policy.zip").write_bytes(b"two")
    with pytest.raises(BadInput, match=r"policy\.zip has changed"):
        Watch(warm).submit(task(files=files), 0, 10).finish()


def test_a_job_that_reads_slowly_holds_the_workers_back(warm, monkeypatch):
    monkeypatch.setattr("farm.cluster.events.MOST_UNREAD_BYTES", 20_000)
    watch = Watch(warm).submit(task(most_batch=100), 0, 10_000)
    wait_until(lambda: warm.hosts()[0].units > 0 and warm.hosts()[0].state == "idle")
    time.sleep(0.3)
    assert warm.hosts()[0].units < 2000
    watch.finish().assert_squares()


def test_closing_ends_workers_and_their_simulators_and_clears_their_files(start_farm, monkeypatch):
    monkeypatch.delenv("TMPDIR", raising=False)
    collector = start_farm(workers=1)
    [facts] = survey(collector, simulator=True)
    collector.close()
    wait_until(lambda: all(is_gone(facts[name]) for name in ("pid", "supervisor", "simulator")))
    assert not Path(facts["litter"]).exists()
    with pytest.raises(RunStopped, match="closed"):
        while True:
            collector.poll(0)


def test_rows_say_how_they_were_computed(warm):
    watch = Watch(warm).submit(task(), 0, 10).finish()
    assert {event.rows.computed_by for event in watch.of_kind(Finished)} == {"numpy"}
