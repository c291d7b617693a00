"""The real commands, on more than one machine."""

import contextlib
import json
import os
import resource
import signal
import subprocess

import pytest

from tests.cluster.sshd import Sshd, machine
from tests.commands import (
    DEMO_POLICY,
    ROOT,
    command_line,
    export,
    exported_rows,
    farm,
    farm_json,
    wait_until,
)

EXTRACTOR = """
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

class Sines(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)

    def forward(self, observations):
        return torch.sin(9 * observations)
"""
COIN = """
import os, time
import gymnasium

class Coin(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        time.sleep(float(os.environ.get("PAUSE", 0)))
        return 0, self.np_random.random() + int(os.environ.get("BIAS", 0)), True, False, {}
"""
TOSS = ["random", "--env", "coin:Coin"]


@pytest.fixture
def head(tmp_path):
    (tmp_path / "head").mkdir()
    (tmp_path / "head" / "coin.py").write_text(COIN)
    return tmp_path / "head"


@pytest.fixture
def node(sshd, head, tmp_path):
    """The flags that add a machine which cannot see the head's folder."""

    def flags(name="node", **environment):
        python = machine(tmp_path / name, hidden=[head], **environment)
        return ["--host", f"{name}:1", "--ssh-config", sshd.config, "--remote-python", python]

    return flags


def test_a_feature_extractor_beside_the_script_reaches_a_remote_worker(head, node, monkeypatch):
    import gymnasium
    from stable_baselines3 import PPO

    (head / "sine_features.py").write_text(EXTRACTOR)
    monkeypatch.syspath_prepend(head)
    options = {"features_extractor_class": __import__("sine_features").Sines}
    model = PPO(
        "MlpPolicy", env := gymnasium.make("CartPole-v1"), policy_kwargs=options, seed=0, device="cpu"
    )
    model.save(head / "model.zip")
    flags = ["--env", "CartPole-v1", "--deterministic", "--episodes", 10, "--out", "run", "--workers", 0]
    farm("eval", "model.zip", *flags, *node(), cwd=head)

    rows = exported_rows(head / "run")
    assert len(rows) == 10
    for row in rows:
        observation, steps, over = env.reset(seed=int(row["seed"]))[0], 0, False
        while not over:
            observation, _, *ends, _ = env.step(model.predict(observation, deterministic=True)[0])
            steps, over = steps + 1, any(ends)
        assert int(row["length"]) == steps


def test_a_remote_host_gives_the_rows_of_the_python_call(head, node, evaluate, tmp_path):
    flags = ["--env", "Acrobot-v1", "--stochastic", "--episodes", 500, "--out", "run", "--workers", 0]
    farm("eval", DEMO_POLICY, *flags, *node(FARM_CACHE=os.environ["FARM_CACHE"]), cwd=head)
    evaluate(DEMO_POLICY, env="Acrobot-v1", stochastic=True, episodes=500, out=tmp_path / "local")
    assert export(head / "run") == export(tmp_path / "local")


def test_status_an_interrupt_and_a_resume_on_a_host_that_differs(head, node, key_file):
    flags = [*node(PAUSE=0.01), "--workers", 0, "--key-file", key_file]
    line = command_line("eval", *TOSS, "--episodes", 10**5, "--out", "run", *flags)
    with (head / "log").open("w") as log, subprocess.Popen(line, cwd=head, stderr=log) as process:
        try:
            wait_until(lambda: (head / "run/run.json").exists() and exported_rows(head / "run"))
            wait_until(lambda: farm_json("status", "run", cwd=head)["hosts"][0]["units_per_second"])
            assert "node" in farm("status", "run", cwd=head).stdout
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert "farm resume run --workers 0 --host node:1 --ssh-config" in (head / "log").read_text()
    assert "[node]" not in (head / "log").read_text()
    assert farm_json("status", "run", cwd=head)["hosts"][0]["units_per_second"] is None
    secret = key_file.read_text().partition(":")[2].strip()
    for file in (head / "run").iterdir():
        assert secret.encode() not in file.read_bytes()
        assert bytes.fromhex(secret) not in file.read_bytes()

    saved = export(head / "run")
    said = farm("resume", "run", "--workers", 0, "--strict", *node("odd", BIAS=1), cwd=head, status=1).stderr
    assert "odd: With --strict hosts must agree, but the canary episodes gave a different return" in said
    assert export(head / "run") == saved


def test_a_local_run_resumed_on_another_kind_of_machine_says_so(head, node, tmp_path):
    farm("eval", *TOSS, "--episodes", 10, "--workers", 1, "--out", "run", cwd=head)
    (tmp_path / "site" / "gymnasium-0.1.dist-info").mkdir(parents=True)
    flags = ["--add", 10, "--workers", 0, *node(PYTHONPATH=tmp_path / "site")]
    said = farm("resume", "run", *flags, cwd=head).stderr
    assert "node is unlike local, which made the earlier results (gymnasium 0.1 against" in said


def test_a_full_disk_stops_the_run_and_a_resume_finishes_it(head):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    flags = [*TOSS, "--episodes", 6000, "--workers", 1]
    farm("eval", *flags, "--out", "whole", cwd=head)
    said = farm("eval", *flags, "--out", "run", cwd=head, status=1, preexec_fn=small_disk).stderr
    assert "If the disk is full" in said
    assert "farm resume run" in said
    assert "Traceback" not in said
    farm("resume", "run", "--workers", 1, cwd=head)
    assert export(head / "run") == export(head / "whole")


def test_doctor_names_each_host_s_trouble(head, sshd, tmp_path):
    hosts = [
        {"host": "good:1", "python": str(machine(tmp_path / "good", hidden=[head]))},
        {"host": "odd:1", "python": str(machine(tmp_path / "odd", hidden=[head], BIAS=1))},
        "stranger",
    ]
    (head / "hosts.yaml").write_text(
        json.dumps({"workers": 1, "hosts": hosts, "ssh-config": str(sshd.config)})
    )
    report = farm_json("doctor", *TOSS, "--config", "hosts.yaml", cwd=head, status=1)
    troubles = {host["name"]: " ".join(host["troubles"]) for host in report["hosts"]}
    assert troubles["local"] == troubles["good"] == ""
    assert "a different return" in troubles["odd"]
    assert "Permission denied" in troubles["stranger"]
    assert not (head / "runs").exists()


def test_the_example_hosts_file_works(head, tmp_path):
    home = tmp_path / "home"
    for folder in ("farm/.venv/bin", "venvs/farm/bin"):
        machine(home / folder, SLURM_CPUS_ON_NODE=1)
    with contextlib.closing(Sshd(tmp_path / "sshd", f"SetEnv HOME={home}")) as server:
        flags = ["--config", ROOT / "configs/hosts.yaml", "--ssh-config", server.config, "--workers", 0]
        said = farm("doctor", *TOSS, *flags, cwd=head).stdout
    assert "Ready: 2 hosts with 3 workers." in said
