"""Workers and supervisors that die, hang or are stopped."""

import os
import signal
import subprocess
import sys

import pytest

from farm.cluster.collector import Collector
from farm.cluster.options import ClusterOptions
from farm.errors import RunStopped
from tests.cluster.runners import task
from tests.cluster.watching import Watch, is_gone, survey
from tests.commands import ROOT, wait_until

STEADY = task(settings={"seconds": 0.005})


@pytest.fixture(scope="module")
def alone():
    """With one worker nobody else can take over, so each fault must really be mended."""
    with Collector(ClusterOptions.parse(workers=1)) as collector:
        yield collector


@pytest.mark.parametrize(
    ("fault", "stall", "reason"),
    [("crash", None, "killed by SIGSEGV"), ("hang", 0.5, "no progress for 0.5 s")],
)
def test_a_deadly_unit_fails_alone_after_three_tries(fault, stall, reason, alone):
    watch = Watch(alone).submit(task(settings={fault: [17]}, stall_seconds=stall), 0, 40).finish()
    assert list(watch.failures) == [17]
    assert "3 new workers" in watch.failures[17]
    assert reason in watch.failures[17]
    assert all(row["square"] == unit**2 for (_, unit), row in watch.rows.items() if unit != 17)


def test_workers_that_die_while_loading_stop_the_run(alone):
    watch = Watch(alone).submit(task(settings={"build": "crash"}), 0, 1000)
    with pytest.raises(RunStopped, match=r"dies while it loads squares.*SIGSEGV"):
        watch.finish()
    assert not watch.rows


@pytest.mark.parametrize(
    ("victim", "number", "notice"),
    [
        ("pid", signal.SIGKILL, "was killed by SIGKILL, and is replaced"),
        ("pid", signal.SIGSTOP, "was stopped by a signal, and is replaced"),
        ("supervisor", signal.SIGKILL, "Lost local, and starting it again"),
    ],
)
def test_a_process_struck_in_mid_run_is_replaced(victim, number, notice, alone):
    [facts] = survey(alone, simulator=True)
    watch = Watch(alone).submit(STEADY, 0, 150)
    watch.until(lambda: watch.rows)
    os.kill(facts[victim], number)
    watch.finish().until_notice(notice).assert_squares()
    wait_until(lambda: is_gone(facts["pid"]) and is_gone(facts["simulator"]))


def test_a_stopped_supervisor_is_replaced(start_farm, quick_beats):
    collector = start_farm(workers=1)
    [facts] = survey(collector)
    os.kill(facts["supervisor"], signal.SIGSTOP)
    watch = Watch(collector).submit(task(), 0, 100).finish()
    watch.assert_squares()
    assert "local is not answering" in watch.notices()
    wait_until(lambda: is_gone(facts["pid"]) and is_gone(facts["supervisor"]))


LINUX_ONLY = """
import fcntl, os
for name in ("sched_getaffinity", "sched_setaffinity", "memfd_create"):
    vars(os).pop(name, None)
vars(fcntl).pop("F_SETSIG", None)
"""
COLLECTOR = """
import time
from farm.cluster.collector import Collector
from farm.cluster.options import ClusterOptions
from tests.cluster.watching import survey

with Collector(ClusterOptions.parse(workers=1)) as collector:
    [facts] = survey(collector, simulator=True)
    print(facts["supervisor"], facts["pid"], facts["simulator"], flush=True)
    time.sleep(1000)
"""


@pytest.mark.parametrize("prelude", ["", LINUX_ONLY], ids=["as it is", "without the calls that macOS lacks"])
@pytest.mark.parametrize("supervisor_too", [False, True])
def test_a_killed_collector_leaves_no_process(prelude, supervisor_too, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(prelude)
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", COLLECTOR], cwd=ROOT, env=env, stdout=subprocess.PIPE
    ) as head:
        try:
            pids = list(map(int, head.stdout.readline().split()))
            if supervisor_too:
                head.send_signal(signal.SIGSTOP)
                os.kill(pids[0], signal.SIGKILL)
        finally:
            head.kill()
    assert len(pids) == 3
    wait_until(lambda: all(map(is_gone, pids)))
