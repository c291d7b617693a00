"""Formats and back ends from outside farm, and what the planner chooses and records."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import farm
from farm.cluster.keys import write_key
from farm.rollout.transforms import ObservationPipeline, Transform
from farm.spaces import Space
from farm.store.folder import RunFolder
from tests.cluster.sshd import free_ports
from tests.commands import command_line, farm_json

WITH_TOYS = "import toy_backend, toy_format; from farm.cli.main import main; main()"
COIN = ["--env", "toy_backend:Coin", "--episodes", "40"]


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / "models").mkdir(parents=True)
    for name in ("toy_format.py", "toy_backend.py"):
        shutil.copy(Path(__file__).with_name(name), folder)
    for name, text in (("zero", "always 0"), ("one", "always 1"), ("notes", "no policy")):
        (folder / "models" / f"{name}.txt").write_text(text)
    return folder


def with_toys(*arguments, cwd):
    command = [sys.executable, "-c", WITH_TOYS, *map(str, arguments), "--json"]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def ways(run):
    with RunFolder.open(run) as folder:
        return folder.results.units_by_way()


def test_a_format_and_a_back_end_of_one_module_each_serve_compare_and_replay(project):
    compared, said = with_toys("compare", "models", *COIN, "--workers", 1, "--out", "run", cwd=project)
    assert "a constant on coin arrays" in said
    assert {each["policy"]: each["mean"] for each in compared["results"]} == {"one": 5.5, "zero": 4.5}
    assert ways(project / "run") == {"toy_backend:CoinBackend/Always": 80}
    # The run names the parts, so a later command need not register them.
    assert farm_json("replay", "run", 7, "--policy", "one", cwd=project)["matches"]


def test_a_joining_worker_gets_both_and_takes_the_next_back_end_if_the_first_declines(project, tmp_path):
    write_key(key := tmp_path / "farm.key")
    address = f"127.0.0.1:{free_ports()}"
    joining = command_line("worker", address, "--key-file", key, "--workers", 1)
    (project / "declines").touch()
    with subprocess.Popen(joining, cwd=tmp_path, stderr=subprocess.DEVNULL) as worker:
        try:
            remote = ["--workers", 0, "--listen", address, "--key-file", key]
            with_toys("eval", "models/one.txt", *COIN, *remote, "--out", "run", cwd=project)
        finally:
            worker.terminate()
    assert ways(project / "run") == {"toy_backend:CoinBackend/Always": 40}
    farm_json("resume", "run", "--add", 10, "--workers", 1, cwd=project)
    assert ways(project / "run") == {"toy_backend:CoinBackend/Always": 40, "gymnasium/Always": 10}
    exported = subprocess.run(command_line("export", "run"), cwd=project, capture_output=True, text=True)
    rows = [line.split(",") for line in exported.stdout.splitlines()[1:]]
    assert [float(row[3]) for row in rows] == [1 + int(row[2]) % 10 for row in rows] and len(rows) == 50


def test_the_gymnasium_engine_is_plain_gymnasium(evaluate):
    pytest.importorskip("Box2D")
    direct = evaluate("random", "LunarLander-v3", episodes=4)
    plain = evaluate("random", "LunarLander-v3", episodes=4, engine="gymnasium")
    assert [list(ways(each.run)) for each in (direct, plain)] == [
        ["direct/KernelActor"],
        ["gymnasium/KernelActor"],
    ]
    assert np.array_equal(direct.returns, plain.returns)
    assert farm.load(plain.run)[0].spec.backends == ["gymnasium"]


def test_transforms_take_observations_in_order_and_actions_in_reverse():
    class Affine(Transform):
        def __init__(self, spaces, factor, offset):
            self.spaces, self.factor, self.offset = spaces, factor, offset

        def observations(self, slots, parts, fresh):
            return {"": parts[""] * self.factor + self.offset}

        def actions(self, slots, actions):
            return actions * self.factor + self.offset

    pipeline = ObservationPipeline(Space("Box", (1,), "float32"), 2, {}, 1, None)
    pipeline.append(Affine(pipeline.spaces, 2, 0))
    pipeline.append(Affine(pipeline.spaces, 1, 3))
    slots = np.array([1])
    pipeline.write(slots, np.array([[5.0]]))
    assert pipeline.read(slots).tolist() == [[13]]
    assert pipeline.actions(slots, np.array([5])).tolist() == [16]
