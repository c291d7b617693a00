"""Cores, GPUs and the file cache. The GPUs are a stand-in for nvidia-smi, so no CUDA runs here."""

import functools
import hashlib
import os
import sys

import pytest

from farm.cluster.host.devices import allot
from farm.cluster.host.staging import FileCache
from farm.cluster.options import Share
from farm.errors import BadInput
from farm.process import resources as cores
from tests.cluster.watching import survey

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins processes")


@pytest.mark.parametrize(
    ("granted", "asked", "expected"),
    [
        (None, (None, "cuda"), ("0", "1", "2")),
        (None, (None, "cuda:0,2", 2), ("0", "2", "0", "2")),
        (None, (3, "cuda:1"), ("1", None, None)),
        (None, (2, "cuda", 4), ("0", "1")),
        (None, (2, "cpu"), (None, None)),
        ("2,1", (None, "cuda:0"), ("2",)),
        ("GPU-aa, MIG-bb,-1,0", (None, "cuda"), ("GPU-aa", "MIG-bb")),
    ],
)
def test_workers_are_dealt_over_the_granted_gpus(granted, asked, expected, gpus, monkeypatch):
    monkeypatch.setenv("PATH", gpus(3))
    if granted:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", granted)
    assert allot(Share.parse(*asked)).gpus == expected


@pytest.mark.parametrize(("granted", "device"), [("", "cuda"), ("2", "cuda:1"), (None, "cuda:3")])
def test_a_gpu_that_was_not_granted_is_an_error(granted, device, gpus, start_farm, monkeypatch):
    monkeypatch.setenv("PATH", gpus(3))
    if granted is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", granted)
    with pytest.raises(BadInput, match=f"{device} was asked for"):
        start_farm(device=device)


def test_each_worker_sees_only_its_own_gpu(gpus, start_farm, monkeypatch):
    monkeypatch.setenv("PATH", gpus(3))
    seen = [facts["environment"] for facts in survey(start_farm(workers=2, device="cuda:2"), workers=2)]
    devices = {(each["FARM_DEVICE"], each["CUDA_VISIBLE_DEVICES"]) for each in seen}
    assert devices == {("cuda", "2"), ("cpu", "")}


@linux_only
def test_two_farms_claim_different_cores_within_their_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {1004, 1005, 1009})
    claims = functools.partial(cores.CoreClaims, f"farm-test-{os.getpid()}")
    first, second, third = claims(), claims(), claims()
    taken = [first.claim(), second.claim(), first.claim()]
    assert sorted(taken) == [1004, 1005, 1009]
    assert second.claim() is None
    second.release()
    assert third.claim() == taken[1]
    first.release()
    third.release()


@linux_only
def test_a_worker_is_pinned_to_the_core_that_was_claimed(start_farm, tmp_path, monkeypatch):
    # Claims of its own, since other farms on this machine may hold every core.
    (tmp_path / "sitecustomize.py").write_text(
        "from socket import socket\nbind = socket.bind\n"
        f"socket.bind = lambda self, name: bind(self, name + '-{os.getpid()}')"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    [first], [second] = (survey(start_farm(workers=1)) for _ in range(2))
    assert len(first["cores"]) == len(second["cores"]) == 1
    assert first["cores"] != second["cores"] or len(os.sched_getaffinity(0)) == 1


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_the_tightest_cgroup_quota_counts(membership, files, expected, tmp_path):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.cgroup_limit(tmp_path, tmp_path / "membership") == expected


def test_the_cache_drops_what_was_used_longest_ago_and_keeps_only_true_content(tmp_path):
    cache = FileCache(tmp_path, most_bytes=400)
    names = [hashlib.sha256(bytes([number]) * 100).hexdigest() for number in range(4)]
    for number, name in enumerate(names):
        assert cache.store(name, [bytes([number]) * 50] * 2)
        os.utime(cache.path(name), (number, number))
    cache.mark_used(names[1])
    cache.make_room(150, in_use={names[0]})
    assert not cache.store(names[2], [b"something else"])
    assert {path.name for path in tmp_path.iterdir()} == {names[0], names[1]}
