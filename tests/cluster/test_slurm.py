"""The Slurm launcher, against shell scripts that stand in for Slurm. scripts/test-slurm has a real one."""

import os
from pathlib import Path

import pytest

from farm.cluster.launchers import remote, slurm
from farm.cluster.options import Address, ClusterOptions
from farm.errors import BadInput, RunStopped
from tests.cluster.runners import task
from tests.cluster.watching import Watch, survey
from tests.commands import wait_until

pytest.importorskip("submitit")

SBATCH = """
job=$(($(ls $STATE | grep -c script) + 1))
cp "$1" $STATE/$job.script
env >$STATE/$job.env
if [ -z "$STAYS_PENDING" ]; then
  log=$(sed -n "s/^#SBATCH --error=//p" "$1" | sed "s/%j/$job/")
  (SLURM_JOB_ID=$job bash "$1" >>"$log" 2>&1; touch $STATE/$job.ended) >/dev/null 2>&1 &
fi
echo "Submitted batch job $job"
"""
SRUN = """
[ -z "$FAILS" ] || { echo "srun: error: Unable to create step for job $SLURM_JOB_ID" >&2; exit 1; }
while [[ $1 != /*/python* ]]; do shift; done
"$@"
[ $? != 137 ] || echo "slurmstepd: error: Detected 1 oom_kill event in StepId=$SLURM_JOB_ID.0." >&2
"""
SQUEUE = """
echo "$* $SQUEUE_STATES" >>$STATE/polls
for script in $STATE/*.script; do
  job=$(basename $script .script)
  [ -e $STATE/$job.ended ] || echo "$job PENDING (Priority)"
done
"""
SCANCEL = 'echo "$* $SCANCEL_STATE" >>$STATE/cancelled'


@pytest.fixture
def state(tmp_path, port, monkeypatch):
    """The folder in which the stand-ins note what they were asked."""
    tools = tmp_path / "bin"
    tools.mkdir()
    for name, script in {"sbatch": SBATCH, "srun": SRUN, "squeue": SQUEUE, "scancel": SCANCEL}.items():
        (tools / name).write_text(f"#!/bin/bash\n{script}")
        (tools / name).chmod(0o755)
    (tmp_path / "state").mkdir()
    monkeypatch.setenv("STATE", str(tmp_path / "state"))
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    monkeypatch.setattr(remote, "EVERY_INTERFACE", Address("127.0.0.1", port))
    monkeypatch.setattr(slurm, "_FIRST_POLL_SECONDS", 0.05)
    return tmp_path / "state"


@pytest.fixture
def launch(state, start_farm):
    return lambda *settings, **options: start_farm(
        workers=0, launcher="slurm", launcher_args=settings, **options
    )


@pytest.fixture
def submission(launch, state, monkeypatch):
    """The script's lines, and the variables that sbatch saw."""
    monkeypatch.setenv("STAYS_PENDING", "1")

    def submit(*settings, uses_gpu=True, **options):
        Watch(launch(*settings, **options)).submit(task(uses_gpu=uses_gpu), 0, 1)
        wait_until(lambda: (state / "polls").exists())
        variables = dict(line.partition("=")[::2] for line in (state / "1.env").read_text().splitlines())
        return (state / "1.script").read_text(), variables

    return submit


def test_a_job_inherits_only_what_reaches_slurm_and_the_site_s_defaults(submission, monkeypatch):
    kept = ["SLURM_CONF", "SBATCH_ACCOUNT"]
    dropped = [
        "SLURM_ARRAY_JOB_ID",
        "SLURM_MEM_PER_CPU",
        "SLURM_CPU_BIND",
        "SBATCH_PARTITION",
        "SBATCH_JOB_NAME",
    ]
    for name in kept + dropped:
        monkeypatch.setenv(name, "x")
    script, variables = submission("partition=short")
    assert [name for name in kept + dropped if name in variables] == kept
    assert all(os.environ[name] == "x" for name in dropped)
    assert "#SBATCH --partition=short" in script
    assert script.count("--ntasks=1") == 2
    assert "wckey" not in script


def test_a_workload_key_can_be_given(submission):
    assert "#SBATCH --wckey=robots\n" in submission("wckey=robots")[0]


@pytest.mark.parametrize(
    ("settings", "uses_gpu", "expected"),
    [([], True, ["--gpus-per-node=1"]), (["gres=gpu:a100:2"], True, ["--gres=gpu:a100:2"]), ([], False, [])],
)
def test_gpus_are_asked_for_once_and_only_if_they_will_be_used(settings, uses_gpu, expected, submission):
    script, _ = submission(*settings, uses_gpu=uses_gpu, device="cuda")
    assert [word for word in script.split() if word.startswith(("--gpus", "--gres"))] == expected


def test_two_requests_for_gpus_are_refused():
    with pytest.raises(BadInput, match="Give only one"):
        slurm.SlurmQueue(ClusterOptions.parse(launcher="slurm", launcher_args=["gpus=1", "gres=gpu:1"]))


def test_a_pending_job_is_polled_ever_more_rarely_and_is_cancelled(launch, state, monkeypatch):
    for name in ("STAYS_PENDING", "SQUEUE_STATES", "SCANCEL_STATE"):
        monkeypatch.setenv(name, "RUNNING")
    collector = launch()
    Watch(collector).submit(task(), 0, 1).until_notice("job 1 is PENDING (Priority)")
    collector.close()
    polls = (state / "polls").read_text().splitlines()
    # The notice comes after 3 s. At the first rate, a poll would be due at each of the launcher's 12 looks.
    assert len(polls) <= 8
    assert all(f"--user={os.getuid()} " in poll and "--all " in poll for poll in polls)
    cancelled = wait_until(lambda: (state / "cancelled").exists() and (state / "cancelled").read_text())
    assert cancelled.startswith("--name=farm-")
    assert "RUNNING" not in "".join([*polls, cancelled])


def test_a_failing_srun_is_quoted_and_its_log_is_kept(launch, monkeypatch):
    monkeypatch.setenv("FAILS", "1")
    collector = launch()
    with pytest.raises(RunStopped, match="Unable to create step for job 2") as caught:
        Watch(collector).submit(task(), 0, 1).finish()
    collector.close()
    assert "srun: error" in Path(str(caught.value).rpartition("Its log is ")[2]).read_text()


def test_jobs_that_join_and_are_then_killed_for_memory_stop_the_run(launch, state, quick_beats):
    watch = Watch(launch()).submit(task(runner="KillsItsJob"), 0, 1)
    with pytest.raises(RunStopped, match=r"job 3 ended: .*oom_kill.*--launcher-arg memory=SIZE"):
        watch.finish()
    assert not watch.failures


def test_a_job_that_sees_no_gpu_ends_and_says_why(launch, gpus, monkeypatch):
    monkeypatch.setenv("PATH", gpus(0))
    with pytest.raises(RunStopped, match="In this job, cuda was asked for, but nvidia-smi shows no GPU"):
        survey(launch(device="cuda"))


def test_srun_outside_a_job_is_refused(state, start_farm, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises(BadInput, match="this is no job"):
        start_farm(launcher="srun")
