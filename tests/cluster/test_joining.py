"""Machines that join a listening collector by themselves."""

import contextlib
import os
import re
import shutil
import signal
import socket
import time

import pytest

from farm.cluster.events import CanaryDiffers, CanarySet
from farm.cluster.messages import LOST_BEATS, release
from farm.errors import BadInput, RunStopped
from farm.work import FileRef
from tests.cluster.relay import Relay
from tests.cluster.runners import task
from tests.cluster.sshd import machine
from tests.cluster.watching import Watch, is_gone, survey
from tests.commands import ROOT, wait_until

HERE = os.uname().nodename


@pytest.fixture
def relay(port):
    try:
        link = Relay(range(port, port + 8))
    except OSError:
        pytest.skip("127.0.0.2 is not a loopback address here")
    with contextlib.closing(link):
        yield link


def test_a_worker_may_start_first_and_serves_one_run_after_another(listening, join):
    worker = join()
    wait_until(lambda: "Waiting for a collector" in worker.said())
    for runs in (1, 2):
        collector = listening()
        [facts] = survey(collector)
        assert facts["supervisor"] == worker.pid
        collector.close()
        wait_until(lambda runs=runs: worker.said().count("Waiting for the next run") == runs)
        assert is_gone(facts["pid"])


def test_a_run_with_no_workers_says_what_it_waits_for_and_once_leaves_after_it(
    listening, join, port, monkeypatch
):
    monkeypatch.setattr("farm.cluster.head.run._FIRST_REMINDER_SECONDS", 0.1)
    collector = listening()
    watch = Watch(collector).submit(task(), 0, 100)
    watch.until_notice(f"No worker is available. Waiting for a host to join at 127.0.0.1:{port}.")
    assert f"farm worker 127.0.0.1:{port} --key-file" in watch.notices()
    worker = join("--once")
    watch.finish().assert_squares()
    collector.close()
    assert worker.wait(60) == 0


def test_a_late_host_gets_its_share(listening, join):
    watch = Watch(listening(workers=1)).submit(task(settings={"seconds": 0.01}), 0, 10**6)
    watch.until(lambda: watch.rows)
    join()
    watch.until(lambda: list(watch.hosts.values()).count(HERE) > 50).assert_squares()
    assert watch.until(lambda: watch.host(HERE).units_per_second).host("local").units_per_second > 0


def test_nobody_waits_for_a_straggler_s_batches(listening, join, tmp_path):
    watch = Watch(listening()).submit(task(settings={"seconds": 0.01}), 0, 40)
    join(python=machine(tmp_path / "slow", SLOWNESS=10**6))
    watch.until_host(HERE, "working")
    join()
    watch.finish().assert_squares()
    assert set(watch.hosts.values()) == {f"{HERE}#2"}
    assert watch.host(HERE).workers == 1


def test_cut_links_and_a_partition_that_heals_lose_nothing(quick_beats, listening, join, relay, key_file):
    watch = Watch(listening()).submit(task("classified", settings={"seconds": 0.005}, most_batch=10), 0, 300)
    worker = join(at=relay.host)
    for rows in (20, 60):
        watch.until(lambda rows=rows: len(watch.rows) > rows)
        relay.cut()
    relay.frozen = True
    watch.until_notice("is not answering")
    relay.frozen = False
    watch.until(lambda: len(watch.rows) > 150)
    relay.frozen = True
    watch.until_notice("it was silent")
    wait_until(lambda: "fallen silent" in worker.said())
    relay.frozen = False
    watch.finish().assert_squares()
    assert [host.name for host in watch.collector.hosts()] == [HERE]
    assert len(relay.carried) > 10_000
    for plain in (b"square", b"Heartbeat", bytes.fromhex(key_file.read_text().partition(":")[2])):
        assert plain not in relay.carried


def test_a_file_arrives_whole_over_a_link_that_is_cut(listening, join, relay, tmp_path):
    content = os.urandom(8 * 2**20)
    (tmp_path / "policy.zip").write_bytes(content)
    relay.cut_after = 2**21
    join(at=relay.host, python=machine(tmp_path / "node"))
    [facts] = survey(listening(), options={"files": {"policy": FileRef.of(tmp_path / "policy.zip")}})
    assert relay.cut_after is None
    assert facts["files"] == {"policy": ["policy.zip", content.hex()[-20:]]}
    assert [path.read_bytes() for path in (tmp_path / "node/cache/files").iterdir()] == [content]


def test_a_host_that_differs_is_named_and_strict_turns_it_away(listening, join, tmp_path):
    worker = join(python=machine(tmp_path / "odd", SQUARES_ERROR=1))
    checked = task(settings={"seconds": 0.002}, canary=4)
    with listening(workers=1) as collector:
        watch = Watch(collector).submit(checked, 0, 10**6)
        watch.until(lambda: HERE in watch.hosts.values())
    [differs], [reference] = watch.of_kind(CanaryDiffers), watch.of_kind(CanarySet)
    assert (differs.host, reference.canary.host) == (HERE, "local")
    assert "a different square than on local" in differs.difference

    # As on a resume: the first host is gone, and its task is finished.
    watch = Watch(listening(strict=True), known_canary=reference.canary)
    watch.submit(checked, 0, 0).submit(task("second"), 0, 100)
    watch.until_notice(f"{HERE} was turned away: With --strict")
    wait_until(lambda: "With --strict hosts must agree" in worker.said())
    assert not watch.rows


def test_hosts_are_not_compared_on_a_task_that_disagrees_with_itself(listening, join):
    join()
    watch = Watch(listening(strict=True)).submit(task(runner="Noise", canary=4), 0, 50).finish()
    watch.until_notice("hosts are not compared")
    assert not watch.of_kind(CanaryDiffers)


def test_a_host_that_lacks_a_package_says_which_and_the_others_go_on(listening, join, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "head_only.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "site")
    worker = join("--once")
    watch = Watch(listening(workers=1)).until_host(HERE, "idle")
    watch.submit(task(packages=("head_only",), canary=4), 0, 100).finish().assert_squares()
    watch.until_notice("lacks the package head_only")
    assert set(watch.hosts.values()) == {"local"}
    assert worker.wait(60) == 1
    assert "lacks the package head_only" in worker.said()


def test_a_host_with_a_full_disk_is_turned_away_and_keeps_no_partial_file(listening, join, tmp_path):
    (tmp_path / "data.bin").write_bytes(bytes(2**22))
    worker = join(python=machine(tmp_path / "full", before="ulimit -f 1000"))
    watch = Watch(listening(workers=1)).until_host(HERE, "idle")
    watch.submit(task(files={"data": FileRef.of(tmp_path / "data.bin")}, canary=4), 0, 100).finish()
    watch.until_notice("cannot be stored there").assert_squares()
    wait_until(lambda: "Free some space" in worker.said())
    assert not list((tmp_path / "full/cache/files").iterdir())


@pytest.fixture
def copy_of_farm(tmp_path):
    """A checkout that the test may edit."""
    folder = tmp_path / "copy"
    shutil.copytree(ROOT / "farm", folder / "farm", ignore=shutil.ignore_patterns("demo"))
    shutil.copy(ROOT / "boot_worker.py", folder)
    return folder


def append(path, line):
    path.write_text(f"{path.read_text()}{line}\n")


def test_other_source_of_the_same_version_is_told_at_both_ends(listening, join, copy_of_farm):
    append(copy_of_farm / "farm/work.py", "# Another commit.")
    watch, worker = Watch(listening()), join(checkout=copy_of_farm)
    assert worker.wait(60) == 2
    for said in (watch.until_notice("turned away").notices(), worker.said()):
        theirs, ours = re.search(r"it runs farm (\S+), and the collector (\S+)\. Install", said).groups()
        assert theirs != ours == release()


def test_a_waiting_worker_whose_source_changes_asks_to_be_restarted(listening, join, copy_of_farm):
    worker = join(checkout=copy_of_farm)
    wait_until(lambda: "Waiting for a collector" in worker.said())
    append(copy_of_farm / "farm/work.py", "# An upgrade.")
    listening()
    assert worker.wait(60) == 2
    assert "Start it again" in worker.said()


def test_another_protocol_version_is_told_at_both_ends(listening, join, copy_of_farm):
    append(copy_of_farm / "farm/cluster/messages.py", "PROTOCOL = 1")
    watch, worker = Watch(listening()), join(checkout=copy_of_farm)
    watch.until_notice("protocol version 1, and the collector 2")
    assert worker.wait(60) == 2
    assert "protocol version 1, and the collector 2" in worker.said()


def test_closing_does_not_wait_for_a_peer_that_is_gone(listening, join, port):
    collector, worker = listening(), join()
    watch = Watch(collector).submit(task(settings={"seconds": 0.01}), 0, 10**6)
    watch.until(lambda: watch.rows)
    worker.send_signal(signal.SIGSTOP)
    began = time.monotonic()
    collector.close()
    assert time.monotonic() - began < LOST_BEATS - 5
    socket.create_server(("127.0.0.1", port)).close()


def test_a_port_in_use_is_refused(listening, port):
    with socket.create_server(("127.0.0.1", port + 1)), pytest.raises(BadInput, match="is in use"):
        listening()


def test_an_error_on_every_host_stops_a_listening_run(listening, join):
    join()
    with pytest.raises(RunStopped, match="in every batch"):
        Watch(listening()).submit(task(settings={"raise": True}), 0, 100).finish()
