"""Which workers get a task on hosts with GPUs. nvidia-smi is a stand-in, so no CUDA runs here."""

import json
import os
from collections import Counter

import pytest

from farm.cluster.events import DeviceUsed, Finished
from farm.cluster.host import devices
from farm.cluster.host.devices import allot
from farm.cluster.options import Share
from farm.errors import RunStopped
from tests.cluster.simulators import task
from tests.cluster.watching import Watch
from tests.commands import export, farm

MIG = """\
GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa)
  MIG 3g.20gb     Device  0: (UUID: MIG-a0)
  MIG 2g.10gb     Device  1: (UUID: MIG-a1)
  MIG 1g.5gb      Device  2: (UUID: MIG-a2)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bb)
"""
TWO = "GPU 0: Tesla T4 (UUID: GPU-aa)\nGPU 1: Tesla T4 (UUID: GPU-bb)\n"
ONE_LOST = (
    "Unable to determine the device handle for gpu 0000:3B:00.0: Unknown Error\n" + TWO.partition("\n")[2]
)


@pytest.mark.parametrize(
    ("listing", "status", "visible", "expected"),
    [
        (MIG, 0, None, ("MIG-a0", "MIG-a1", "MIG-a2", "GPU-bb")),
        (MIG, 0, "MIG-a1", ("MIG-a1",)),
        (TWO, 0, "0,5", ("0",)),
        (TWO, 0, "5,0", ()),
        (TWO, 0, "1,1", ()),
        (TWO.partition("\n")[0], 0, "0", ("0",)),  # A cgroup renumbers the node's fourth GPU,
        (TWO.partition("\n")[0], 0, "3", ()),  # so its old number names nothing.
        (ONE_LOST, 15, None, ("GPU-bb",)),
        ("No devices found.", 6, "0", ()),
        ("Failed to initialize NVML: Unknown Error", 255, "0", ("0",)),
    ],
)
def test_devices_are_those_that_cuda_would_see(listing, status, visible, expected, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'\nexit {status}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    allotment = allot(Share.parse(device="cuda"))
    assert allotment.gpus == expected
    assert bool(allotment.trouble) == (not expected)


@pytest.mark.parametrize(("each", "spares"), [(1, 4), (2, 2), (4, 0)])
def test_cores_that_the_gpus_leave_over_are_spare(each, spares, gpus, monkeypatch):
    monkeypatch.setenv("PATH", gpus(2))
    monkeypatch.setattr(devices, "usable_cores", lambda: 6)
    allotment = allot(Share.parse(device="cuda", workers_per_gpu=each))
    assert Counter(allotment.gpus) == {"0": each, "1": each}
    assert allotment.devices == ["cuda"] * 2 * each + ["spare"] * spares


def network(collector, settings=None, units=200, known_device="", **options):
    options = {"uses_gpu": True, "canary": 2, "most_batch": 5} | options
    return Watch(collector, known_device=known_device).submit(task("Network", settings, **options), 0, units)


def workers(watch):
    """The device, GPU and process of each worker that gave rows."""
    return {tuple(event.rows.computed_by.split(" ")) for event in watch.of_kind(Finished)}


def kinds(watch):
    return {device for device, _, _ in workers(watch)}


def until_kinds(watch, wanted):
    watch.until(lambda: kinds(watch) == wanted)
    watch.collector.end_run()


@pytest.mark.parametrize("each", [1, 2, 4])
def test_each_gpu_gets_its_workers(each, gpus, start_farm, monkeypatch):
    monkeypatch.setenv("PATH", gpus(1))
    watch = network(start_farm(device="cuda", workers_per_gpu=each), units=10**5)
    watch.until(lambda: len(workers(watch)) >= each)
    assert [worker[:2] for worker in workers(watch)] == [("cuda", "0")] * each


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", lambda _: "")(0)) < 2, reason="no core is spare")
def test_every_core_works_on_a_task_that_uses_no_gpu(gpus, start_farm, monkeypatch):
    monkeypatch.setenv("PATH", gpus(1))
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    collector = start_farm(device="cuda")
    assert kinds(network(collector, {"error": 0}, units=50).finish()) == {"cuda"}
    until_kinds(network(collector, units=10**5, uses_gpu=False), {"cuda", "cpu"})


def test_one_kind_of_device_computes_a_task_unless_the_other_gives_the_same_bits(
    gpus, start_farm, monkeypatch
):
    monkeypatch.setenv("PATH", gpus(1))
    collector = start_farm(workers=2, device="cuda", strict=True)
    until_kinds(network(collector, {"error": 0}, units=10**5), {"cuda", "cpu"})
    for settings in ({"error": 2e-7}, {}):
        watch = network(collector, settings).finish().until_notice("cpu workers on local are left out")
        assert kinds(watch) == {"cuda"}
        assert watch.of_kind(DeviceUsed) == [DeviceUsed("cuda")]
    assert kinds(network(collector, {"error": 2e-7}, known_device="cpu").finish()) == {"cpu"}


def test_a_resume_does_not_change_the_kind_of_device(warm):
    with pytest.raises(RunStopped, match=r"computed on cuda.*resume with --device cuda"):
        network(warm, known_device="cuda").finish()


def test_mixed_hosts_each_do_what_they_can(gpus, listening, join, monkeypatch):
    monkeypatch.setenv("PATH", gpus(1))
    join("--workers", 2, "--device", "cuda")
    monkeypatch.setenv("PATH", gpus(0))
    collector = listening(workers=1, device="cuda", strict=True)
    watch = network(collector, {"error": 2e-7}).finish()
    assert kinds(watch) == {"cuda"}
    assert "turned away" not in watch.notices()
    watch = network(collector, units=10**5, uses_gpu=False)
    watch.until(lambda: len(workers(watch)) == 3)


def test_a_lost_gpu_is_left_out_and_no_unit_is_blamed(gpus, start_farm, monkeypatch):
    monkeypatch.setenv("PATH", gpus(2))
    settings = {"lost_gpus": ["0"], "seconds": 0.01}
    watch = Watch(start_farm(device="cuda"))
    faulty = task("Faulty", settings, uses_gpu=True, canary=2, most_batch=10)
    watch.submit(faulty, 0, 100).until_notice("is left out, since 4 in a row met a fault").finish()
    assert "unspecified launch failure" in watch.notices()
    assert not watch.failures


AGENT = """
import os, sys
import numpy as np

if os.path.exists("touches_the_gpu") and "farm.helper" in str(sys.orig_argv):
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"

class Agent:
    def __init__(self, num_envs, num_actions):
        self.actions = np.full((num_envs, 1), 2e-7 * (os.environ["FARM_DEVICE"] == "cuda"))

    def batched_step(self, observations, rewards, dones, infos):
        return self.actions
"""


def test_the_plan_and_the_result_say_where_each_policy_ran(gpus, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", gpus(1))
    (tmp_path / "touches_the_gpu").touch()
    (tmp_path / "agent.py").write_text(AGENT)
    flags = ["--env", "Pendulum-v1", "--max-steps", 5, "--num-envs", 2, "--episodes", 400, "--device", "cuda"]
    done = farm(
        "eval", "agent:Agent", "random", *flags, "--workers", 2, "--out", "mixed", "--json", cwd=tmp_path
    )
    assert "cuda: Python agent can use a GPU (1); cpu: farm's kernel and `random`" in done.stderr
    assert "1 local worker on cuda; 1 local worker on the CPU, used only if" in done.stderr
    report = json.loads(done.stdout)
    assert [result["device"] for result in report["results"]] == ["cuda", "cpu"]
    assert report["verified"]
    assert all("random actions" in warning for warning in report["warnings"])

    said = farm("eval", "random", *flags, "--out", "lowered", cwd=tmp_path).stderr
    assert "on cuda" not in said
    (tmp_path / "touches_the_gpu").unlink()
    saved = export(tmp_path / "mixed")
    assert "resume with --device cuda" in farm("resume", "mixed", "--add", 8, cwd=tmp_path, status=1).stderr
    assert export(tmp_path / "mixed") == saved
    assert "matches" in farm("replay", "mixed", 3, "--policy", "agent:Agent", cwd=tmp_path).stdout
