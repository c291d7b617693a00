"""Each job gets the compiled environment through the planner, and the results that Python gives."""

import contextlib

import pytest

import farm
from tests.cluster.sshd import SSHD, Sshd, machine
from tests.commands import ROOT, export, farm_json

OWN = "tests.compiler.environments:"
ENGINES = ("compiled", "gymnasium")
pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_run_says_what_was_compiled_and_exports_the_same_bytes(evaluate):
    ours, theirs = (evaluate("random", OWN + "Flaky", episodes=500, engine=each) for each in ENGINES)
    assert export(ours.run) == export(theirs.run)
    assert "% fell back to Python: " in ours.to_json()["compiled"]


def test_a_recurrent_model_in_a_comparison_and_in_the_stand_in_for_sb3(pool, tmp_path):
    from sb3_contrib import RecurrentPPO

    model = RecurrentPPO("MlpLstmPolicy", "FrozenLake-v1", policy_kwargs={"lstm_hidden_size": 8}, seed=0)
    shared = {"episodes": 200, "deterministic": False}
    ours, theirs = (
        pool.compare([model, "random"], "FrozenLake-v1", engine=each, out=tmp_path / each, **shared)
        for each in ENGINES
    )
    assert ours.to_json()["compiled"].startswith("100%") and export(ours.run) == export(theirs.run)
    asked = {"deterministic": False, "return_episode_rewards": True, "pool": pool, "engine": "compiled"}
    _, lengths = farm.evaluate_policy(model, "FrozenLake-v1", 200, **asked)
    assert lengths == theirs[0].lengths.tolist()


def test_evolution_finds_the_same_members(tmp_path):
    flags = "--env CliffWalking-v1 --max-steps 20 --population 6 --generations 2 --workers 1"
    runs = [farm_json("evolve", *flags.split(), "--engine", each, cwd=tmp_path) for each in ENGINES]
    assert runs[0]["compiled"] and export(tmp_path / runs[0]["run"]) == export(tmp_path / runs[1]["run"])


@pytest.mark.skipif(not SSHD, reason="sshd is not installed")
def test_a_remote_host_compiles_the_source_that_it_is_sent(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "delivery.py").write_text((ROOT / "examples" / "delivery.py").read_text())
    python = machine(tmp_path / "node", hidden=[project])
    command = ["eval", "random", "--env", "delivery:Delivery", "--engine"]
    with contextlib.closing(Sshd(tmp_path / "sshd")) as sshd:
        remote = ["--workers", 0, "--host", "node:1", "--ssh-config", sshd.config, "--remote-python", python]
        there = farm_json(*command, "compiled", *remote, "--out", "there", cwd=project)
    farm_json(*command, "gymnasium", "--workers", 1, "--out", "here", cwd=project)
    assert there["compiled"].startswith("100%") and export(project / "there") == export(project / "here")
