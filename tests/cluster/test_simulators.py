"""Simulators that are slow, large, one to a machine or made of several processes."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from farm.errors import BadInput, MachineFault, RunStopped, describe_failure
from farm.helper import Helper
from farm.process import resources
from tests.cluster.simulators import task
from tests.cluster.watching import Watch, is_gone
from tests.commands import ROOT, wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")


class Log:
    def __init__(self, path):
        self.path = str(path)
        path.touch()

    def lines(self):
        return [line.split() for line in Path(self.path).read_text().splitlines()]

    def events(self):
        return [line[0] for line in self.lines()]

    def all_gone(self):
        return all(is_gone(int(pid)) for line in self.lines() for pid in line[1:])


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")


def values(watch):
    return {unit: row["value"] for (_, unit), row in watch.rows.items() if row}


def test_a_slow_constructor_is_not_a_hang(warm):
    watch = Watch(warm).submit(task("SlowToStart", stall_seconds=0.3), 0, 2).finish()
    assert values(watch) == {0: 0, 1: 1}
    assert "hung" not in watch.notices()


def test_time_in_which_the_job_is_suspended_does_not_count(warm, log):
    watch = Watch(warm).submit(task("Timed", {"log": log.path}, stall_seconds=1.2), 0, 1)
    family = list(map(int, wait_until(log.lines)[0]))
    for number, pause in ((signal.SIGSTOP, 2), (signal.SIGCONT, 0)):
        for pid in reversed(family):
            os.kill(pid, number)
        time.sleep(pause)
    assert values(watch.finish())[0] < 1
    assert "hung" not in watch.notices()


@linux_only
@pytest.mark.parametrize("seconds", [0, 1000], ids=["idle", "in the middle of a step"])
def test_closing_waits_for_a_slow_close_and_ends_the_servers(seconds, start_farm, log):
    collector = start_farm(workers=1)
    watch = Watch(collector).submit(
        task("Simulator", {"log": log.path, "closing": 1.3, "seconds": seconds}), 0, 1
    )
    watch.until(lambda: log.lines() if seconds else watch.rows)
    collector.close()
    assert log.events() == ["opened", "closed"]
    wait_until(log.all_gone, 2)


@linux_only
def test_a_simulator_that_is_one_to_a_machine_is_closed_before_the_next_opens(warm, log):
    settings = {"log": log.path, "hang": 3, "closing": 0.1}
    watch = Watch(warm).submit(task("Simulator", settings, workers_per_host=1, stall_seconds=0.3), 0, 20)
    assert list(watch.finish().failures) == [3]
    warm.replace_workers()
    events = log.events()
    assert len(events) >= 8
    assert events == ["opened", "closed"] * (len(events) // 2)
    wait_until(log.all_gone, 2)


def test_two_supervisors_on_one_machine_share_its_limit(listening, join):
    join()
    watch = Watch(listening(workers=1)).until_host(os.uname().nodename, "idle")
    for name in "ab":
        watch.submit(task("Plain", {"seconds": 0.01}, name=name, workers_per_host=1), 0, 30)
    assert len({row["value"] for row in watch.finish().rows.values()}) == 1


@linux_only
def test_a_crashed_worker_s_server_is_ended_during_the_run(start_farm, log):
    watch = Watch(start_farm(workers=1)).submit(task("Simulator", {"log": log.path, "crash": 0}), 0, 1)
    watch.until(lambda: len(log.lines()) > 1)
    assert is_gone(int(log.lines()[0][2]))


@linux_only
@pytest.mark.parametrize("busy_seconds", [0, 1000])
def test_the_helper_closes_what_it_opened_and_ends_the_servers(busy_seconds, log):
    with Helper() as helper:
        helper.call("tests.cluster.simulators:open_in_helper", log.path)
        if busy_seconds:
            with pytest.raises(BadInput, match=r"gave no answer in 0\.5 s"):
                helper.call("tests.cluster.simulators:open_in_helper", log.path, busy_seconds, timeout=0.5)
    assert log.events().count("closed") == log.events().count("opened") > 0
    wait_until(log.all_gone, 2)


HEAD = """
import sys, time
from farm.cluster.collector import Collector
from farm.cluster.options import ClusterOptions
from farm.helper import Helper
from tests.cluster.simulators import task
from tests.cluster.watching import Watch

with Collector(ClusterOptions.parse(workers=1)) as collector, Helper() as helper:
    helper.call("tests.cluster.simulators:open_in_helper", sys.argv[1])
    Watch(collector).submit(task("Simulator", {"log": sys.argv[1], "seconds": 1000}), 0, 1).finish()
"""


@linux_only
def test_servers_end_even_if_the_collector_and_supervisor_are_killed_at_once(log):
    with subprocess.Popen([sys.executable, "-c", HEAD, log.path], cwd=ROOT) as head:
        try:
            wait_until(lambda: len(log.lines()) == 2)
            head.send_signal(signal.SIGSTOP)
            psutil.Process(int(log.lines()[1][1])).parent().kill()
        finally:
            head.kill()
    wait_until(log.all_gone)


def test_workers_share_the_job_s_memory_and_only_those_that_fit_are_used(start_farm, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    collector = start_farm(workers=2)
    for worker_memory, least, most in ((0, 300, 400), (500 * 2**20, 700, 800)):
        watch = Watch(collector).submit(task("Memory", worker_memory=worker_memory), 0, 4).finish()
        assert all(least < spare / 2**20 < most for spare in values(watch).values())


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": "900",
                "job/memory.stat": "anon 100\nfile 700\nshmem 50",
                "job/step/memory.max": "max",
            },
            750,
        ),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "500", "memory/memory.stat": "total_rss 200"}, 300),
        ("0::/", {"memory.max": "max"}, None),
    ],
)
def test_the_tightest_cgroup_s_room_counts(membership, files, expected, tmp_path):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert resources.cgroup_memory(tmp_path, tmp_path / "membership") == expected


def test_a_brief_lack_of_memory_fails_nothing(warm, tmp_path):
    (tmp_path / "flag").touch()
    watch = Watch(warm).submit(task("Faulty", {"once": str(tmp_path / "flag")}), 0, 50).finish()
    assert values(watch) == {unit: unit for unit in range(50)}
    watch.until_notice("met a fault of the machine (MemoryError), and is replaced")


def test_a_unit_that_no_machine_can_hold_stops_the_run_after_the_others(start_farm):
    watch = Watch(start_farm(workers=1)).submit(task("Faulty", {"greedy": 1}), 0, 50)
    with pytest.raises(RunStopped, match=r"(?s)Nothing was stored as failed.*Unable to allocate"):
        watch.finish()
    assert set(values(watch)) == set(range(50)) - {1}
    assert not watch.failures


def test_the_out_of_memory_killer_blames_no_unit_and_a_slow_step_is_mentioned(
    start_farm, tmp_path, monkeypatch
):
    (tmp_path / "kills").touch()
    (tmp_path / "sitecustomize.py").write_text(
        f"import os, sys\nsys.path.append({str(ROOT)!r})\nfrom farm.process import resources\n"
        f"resources.oom_kills = lambda: os.stat({str(tmp_path / 'kills')!r}).st_size\n"
        "if 'launched' in str(sys.orig_argv):\n"
        "    from farm.cluster.host import pool\n"
        "    pool.SLOW_SECONDS, pool._FAULT_PAUSES = 0.2, [0]\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    collector = start_farm(workers=1)
    watch = Watch(collector).submit(task("Faulty", {"oom_counter": str(tmp_path / "kills")}), 7, 8).finish()
    assert values(watch) == {7: 7}
    assert "was killed for lack of memory" in watch.notices()
    watch = Watch(collector).submit(task("Plain", {"seconds": 0.7}, stall_seconds=600), 0, 1).finish()
    assert "has been in one step for 0.2 s, and is given 600 s" in watch.notices()


def wrapped(cause):
    error = ValueError("the simulator failed")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.ENOSPC, "No space left on device"),
        RuntimeError("CUDA out of memory. Tried to allocate 20.00 MiB"),
        RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"),
        RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
        RuntimeError("[enforce fail at alloc_cpu.cpp:127] DefaultCPUAllocator: can't allocate memory"),
        wrapped(MemoryError()),
    ],
)
def test_a_fault_of_the_machine_is_never_described_as_a_unit_s(error):
    with pytest.raises(MachineFault):
        describe_failure(error)


@pytest.mark.parametrize(
    "error", [KeyError("memory"), FileNotFoundError(errno.ENOENT, "cuda.txt"), wrapped(KeyError())]
)
def test_other_errors_are_the_unit_s(error):
    assert type(error).__name__ in describe_failure(error)
