"""Rows do not depend on workers, top-ups, interrupts or crashes."""

import json
import signal
import subprocess

import psutil
import pytest

import farm as api
from tests.commands import DEMO_POLICY, command_line, export, farm, farm_json, refusal, wait_until

ACROBOT = [DEMO_POLICY, "--env", "Acrobot-v1"]
SLOW = ["random", "--env", "tests.sample_envs:Walk", "--env-arg", "pause=0.001", "--episodes", 1500]


@pytest.mark.parametrize(
    ("flags", "total"),
    [
        (["--deterministic"], 1000),
        (["--stochastic"], 1000),
        (["--stochastic", "--engine", "gymnasium", "--max-steps", 85], 150),
    ],
)
def test_the_export_is_the_same_for_any_workers_and_after_a_top_up(flags, total, tmp_path):
    for workers, episodes in ((1, total), (2, total * 3 // 10), (5, total)):
        sizes = ["--workers", workers, "--episodes", episodes]
        farm("eval", *ACROBOT, *flags, *sizes, "--out", workers, cwd=tmp_path)
    assert farm_json("resume", 2, "--episodes", total, cwd=tmp_path)["results"][0]["episodes"] == total
    expected = farm("export", 1, cwd=tmp_path).stdout
    assert expected.count("\n") == total + 1
    assert export(tmp_path / "2") == export(tmp_path / "5") == expected


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    farm("eval", *SLOW[:3], *SLOW[5:], "--out", "run", cwd=folder)
    return export(folder / "run")


def stored(folder):
    return api.load(folder).episodes if (folder / "run.json").exists() else 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_resumes_to_the_same_rows(number, unbroken, tmp_path):
    line = command_line("eval", *SLOW, "--workers", 1, "--out", "my run")
    with subprocess.Popen(
        line, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        saved = wait_until(lambda: stored(tmp_path / "my run"))
        children = psutil.Process(process.pid).children(recursive=True)
        if number == signal.SIGINT:
            assert "in use" in refusal("resume", "my run", cwd=tmp_path)
            assert farm_json("status", "my run", cwd=tmp_path)["state"] == "running"
        process.send_signal(number)
        stdout, stderr = process.communicate(timeout=60)
    assert children
    wait_until(lambda: not any(is_running(child) for child in children))
    if number != signal.SIGKILL:
        assert (process.returncode, stdout) == (130, "")
        assert stderr.endswith("farm resume 'my run' --workers 1\n")
    assert saved <= stored(tmp_path / "my run") < 1500
    assert farm_json("status", "my run", cwd=tmp_path)["state"] == "stopped"
    farm("resume", "my run", "--workers", 4, cwd=tmp_path)
    assert export(tmp_path / "my run") == unbroken


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_replay_tells_a_row_that_matches_from_one_that_does_not(tmp_path):
    farm("eval", *ACROBOT, "--stochastic", "--episodes", 20, "--out", "run", cwd=tmp_path)
    assert "matches its stored result" in farm("replay", "run", 7, cwd=tmp_path).stdout
    assert "0 to 19" in refusal("replay", "run", 20, cwd=tmp_path)
    manifest = json.loads((tmp_path / "run" / "run.json").read_text())
    manifest["job"]["specs"][0]["max_steps"] = 5
    (tmp_path / "run" / "run.json").write_text(json.dumps(manifest))
    assert "does not match" in farm("replay", "run", 7, cwd=tmp_path, status=1).stdout
