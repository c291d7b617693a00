"""Slurm and Ray. Only scripts/test-slurm and scripts/test-ray run these, on clusters that they start."""

import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from farm.cluster.options import Address
from farm.errors import RunStopped
from tests.cluster import simulators
from tests.cluster.runners import task
from tests.cluster.watching import Watch, is_gone, survey
from tests.commands import DEMO_POLICY, command_line, export, exported_rows, farm, wait_until

CLUSTER = os.environ.get("FARM_TEST_CLUSTER")
ENDLESS = task(settings={"seconds": 0.02}), 0, 10**7
ACROBOT = [DEMO_POLICY, "--env", "Acrobot-v1", "--stochastic"]

pytestmark = pytest.mark.skipif(not CLUSTER, reason="scripts/test-slurm and scripts/test-ray run these")
on_both = pytest.mark.parametrize("launcher", ["slurm", "ray"])


def shell(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def is_released():
    if CLUSTER == "slurm" and shell("squeue", "--noheader", "--all"):
        return False
    return not any("farm.cluster.host" in str(process.info) for process in psutil.process_iter(["cmdline"]))


@pytest.fixture
def launch(start_farm):
    return lambda *settings, jobs=1, **options: start_farm(
        workers=0, launcher=CLUSTER, jobs=jobs, launcher_args=settings, **options
    )


@pytest.fixture(autouse=True)
def nothing_stays_behind():
    yield
    wait_until(is_released)


def goes_on_after(watch, notice, seconds=90):
    watch.until(lambda: notice in watch.notices(), seconds)
    rows = len(watch.rows)
    watch.until(lambda: len(watch.rows) > rows + 50).assert_squares()


@on_both
def test_the_rows_are_those_of_a_local_run(launcher, tmp_path):
    farm("eval", *ACROBOT, "--out", "local", cwd=tmp_path)
    flags = ["--workers", 0, "--launcher", launcher, "--jobs", 2, "--launcher-arg", "memory=500M"]
    farm("eval", *ACROBOT, *flags, "--out", "cluster", cwd=tmp_path)
    assert export(tmp_path / "cluster") == export(tmp_path / "local")


@on_both
def test_jobs_get_their_cores_and_set_up_and_a_killed_one_is_replaced(launcher, launch):
    collector = launch("cpus=2", "setup=export A='one two'", "setup=export B=$A", jobs=2)
    seen = survey(collector, workers=4)
    assert [host.workers for host in collector.hosts()] == [2, 2]
    assert {facts["environment"]["B"] for facts in seen} == {"one two"}
    watch = Watch(collector).submit(*ENDLESS)
    for supervisor in {facts["supervisor"] for facts in seen}:
        os.kill(supervisor, signal.SIGKILL)
    goes_on_after(watch, f"Lost {launcher}-1, and starting it again")
    assert all(is_gone(facts["pid"]) for facts in seen)


@on_both
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_collector_releases_running_and_queued_jobs(launcher, number, tmp_path):
    flags = ["--workers", 0, "--launcher", launcher, "--jobs", 2, "--launcher-arg", "cpus=3"]
    line = command_line("eval", "random", "--env", "tests.sample_envs:Walk", "--env-arg", "pause=0.01")
    with subprocess.Popen(
        [*line, *map(str, flags), "--episodes", "1e6", "--out", "run"], cwd=tmp_path
    ) as head:
        try:
            wait_until(lambda: (tmp_path / "run/run.json").exists() and exported_rows(tmp_path / "run"))
        finally:
            began = time.monotonic()
            head.send_signal(number)
    print(f"It exited in {time.monotonic() - began:.2f} s.")
    assert head.returncode == (130 if number == signal.SIGINT else -number)
    wait_until(is_released, 30)
    wait_until(lambda: not list(Path(os.environ["FARM_CACHE"]).glob("slurm/*")))


@on_both
def test_a_job_that_cannot_start_says_why(launcher, launch):
    with pytest.raises(RunStopped, match="/no/python: No such file"):
        Watch(launch("python=/no/python")).submit(*ENDLESS).finish()


def test_slurm_s_refusal_is_shown(launch):
    with pytest.raises(RunStopped, match="invalid partition"):
        Watch(launch("partition=absent")).submit(*ENDLESS).finish()


def test_slurm_preempts_a_job_and_later_one_expires(launch):
    watch = Watch(launch("cpus=4", "time=1")).submit(*ENDLESS)
    watch.until(lambda: watch.rows)
    shell("sbatch", "--partition=high", "--output=/dev/null", "--wrap=sleep 15")
    watch.until_notice("is PENDING")
    goes_on_after(watch, "DUE TO PREEMPTION")
    goes_on_after(watch, "DUE TO TIME LIMIT", 150)


def test_ray_says_when_it_has_no_room(launch):
    Watch(launch("cpus=64")).submit(*ENDLESS).until_notice("Ray has not yet found room")


def job_facts(collector):
    """Slurm's record of the job that runs a worker, and that worker's variables."""
    environment = survey(collector)[0]["environment"]
    return shell("scontrol", "show", "job", environment["SLURM_JOB_ID"]), environment


def evaluation_in_a_job(folder, *sbatch_flags, flags, as_a_step=True):
    """Runs `farm eval` in a batch job, and returns its log."""
    line = shlex.join(command_line("eval", "random", "--env", "CartPole-v1", "--out", "run", *flags))
    script = f"--wrap=srun --nodes=1 --ntasks=1 --overlap {line}" if as_a_step else f"--wrap={line}"
    done = subprocess.run(["sbatch", "--wait", "--output=log", *sbatch_flags, script], cwd=folder, timeout=90)
    assert done.returncode == 0, (folder / "log").read_text()
    return (folder / "log").read_text()


def test_slurm_jobs_can_be_submitted_from_a_step_of_an_array_job(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CPU_BIND", "mask_cpu:0xF00")
    flags = ["--workers", 0, "--launcher", "slurm", "--launcher-arg", "memory=900M"]
    log = evaluation_in_a_job(tmp_path, "--array=3", "--mem-per-cpu=1000", flags=flags)
    assert "Warning" not in log
    assert len(exported_rows(tmp_path / "run")) == 1000


def test_slurm_s_variables_yield_to_settings_and_jobs_are_still_cancelled(launch, monkeypatch):
    for name, value in {"PARTITION": "absent", "JOB_NAME": "mine", "TIMELIMIT": "7", "WAIT": "1"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    job, _ = job_facts(launch("partition=low", "cpus=3", jobs=2))
    assert "Partition=low" in job
    assert "TimeLimit=00:07:00" in job


@pytest.mark.parametrize("partition", ["threads", "whole"])
def test_a_slurm_job_has_one_task_whatever_it_is_granted(partition, launch):
    job, environment = job_facts(launch(f"partition={partition}"))
    assert "NumCPUs=1 " not in job
    assert environment["SLURM_STEP_NUM_TASKS"] == "1"


def test_a_slurm_job_in_a_hidden_partition_is_known_to_be_pending(launch):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"SQUEUE_STATES": "R", "SQUEUE_PARTITION": "low", "SCANCEL_STATE": "R"}.items():
            patch.setenv(name, value)
        collector = launch("partition=hidden")
        Watch(collector).submit(*ENDLESS).until_notice("is PENDING")
    assert len(shell("squeue", "--noheader", "--all").splitlines()) == 1


def test_slurm_jobs_that_are_killed_for_memory_stop_the_run(launch):
    hungry = simulators.task("Hungry", {"bytes": 400 * 2**20})
    with pytest.raises(RunStopped, match=r"(?s)memory limit.*memory=SIZE"):
        Watch(launch("memory=300M")).submit(hungry, 0, 10).finish()


def test_slurm_s_srun_says_why_it_failed_and_the_log_is_kept(launch):
    with pytest.raises(RunStopped, match=r"srun: error: .*") as caught:
        Watch(launch("setup=export SLURM_GRES=gpu:9")).submit(*ENDLESS).finish()
    assert "srun: error" in Path(str(caught.value).rpartition("Its log is ")[2]).read_text()


@pytest.mark.parametrize("setting", ["gres=gpu:1", "cpus=1"])
def test_slurm_is_asked_for_a_gpu_once(setting, launch):
    job, environment = job_facts(launch("partition=gpu", setting, device="cuda"))
    assert "TresPerNode=gres:gpu:1\n" in job
    assert (environment["FARM_DEVICE"], environment["CUDA_VISIBLE_DEVICES"]) == ("cuda", "0")


def test_slurm_reserves_a_gpu_only_when_a_task_needs_one(launch):
    collector = launch("partition=gpu", device="cuda")
    assert "SLURM_JOB_GPUS" not in survey(collector, options={"uses_gpu": False})[0]["environment"]
    assert survey(collector, options={"uses_gpu": True})[0]["environment"]["FARM_DEVICE"] == "cuda"


def test_a_slurm_job_that_sees_no_gpu_ends_and_says_why(launch):
    with pytest.raises(RunStopped, match="In this job, cuda was asked for"):
        Watch(launch("gpus=0", device="cuda")).submit(*ENDLESS).finish()


def test_slurm_s_nodes_find_a_collector_whose_name_they_cannot_resolve(launch, monkeypatch):
    monkeypatch.setattr(Address, "from_elsewhere", lambda self: Address("login.invalid", self.port))
    assert survey(launch())


def test_a_suspended_slurm_job_carries_on_and_fails_nothing(launch, quick_beats):
    collector = launch()
    _, environment = job_facts(collector)
    watch = Watch(collector).submit(task(settings={"seconds": 0.3}, stall_seconds=2), 0, 30)
    watch.until(lambda: watch.rows)
    shell("scontrol", "suspend", environment["SLURM_JOB_ID"])
    watch.until_notice("is SUSPENDED")
    shell("scontrol", "resume", environment["SLURM_JOB_ID"])
    watch.finish().assert_squares()
    assert "hung" not in watch.notices()
    assert "Lost" not in watch.notices()


@pytest.mark.parametrize(("workers", "hosts"), [(0, 2), (1, 1)])
def test_srun_uses_the_nodes_of_an_allocation_with_no_new_job(workers, hosts, tmp_path):
    def jobs():
        return set(shell("squeue", "--noheader", "--all", "--states=all", "--format=%i").split())

    before = jobs()
    flags = ["--workers", workers, "--launcher", "srun", "--env-arg", "sutton_barto_reward=true"]
    sbatch = ["--partition=pair", "--nodes=2", "--ntasks-per-node=2", "--mem-per-cpu=1000"]
    log = evaluation_in_a_job(tmp_path, *sbatch, flags=[*flags, "--episodes", 40_000], as_a_step=not workers)
    assert log.count("joined with 2 workers") == hosts, log
    assert len(jobs() - before) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_srun_s_steps_end_with_the_collector(number, tmp_path):
    job = shell("sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 200").strip()
    try:
        env = os.environ | {"SLURM_JOB_ID": job, "SLURM_JOB_NODELIST": "node"}
        wait_until(lambda: shell("squeue", "--noheader", "--states=R"))
        line = command_line("eval", "random", "--env", "tests.sample_envs:Walk", "--env-arg", "pause=0.01")
        flags = ["--workers", "0", "--launcher", "srun", "--episodes", "1e6", "--out", "run"]
        with subprocess.Popen([*line, *flags], cwd=tmp_path, env=env) as head:
            try:
                wait_until(lambda: (tmp_path / "run/run.json").exists() and exported_rows(tmp_path / "run"))
            finally:
                head.send_signal(number)
        wait_until(lambda: "farm" not in shell("squeue", "--steps", "--noheader"), 20)
    finally:
        shell("scancel", job)
