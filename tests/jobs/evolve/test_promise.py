"""A population does not depend on workers, hosts, top-ups, interrupts or crashes."""

import contextlib
import json
import shutil
import signal
import subprocess

import pytest
import yaml

import farm as api
from farm.jobs.engine import Engine
from farm.jobs.evolve.population import Population
from farm.store.folder import RunFolder
from tests.cluster.sshd import SSHD, Sshd, machine
from tests.commands import command_line, export, farm_json, wait_until
from tests.jobs.evolve import problems
from tests.jobs.evolve.examples import WELLS, population_of

PENDULUM = {
    "env": "Pendulum-v1",
    "objectives": [{"maximize": "return"}, {"minimize": "action_cost"}],
    "population": 12,
    "offspring": 17,
    "episodes": 3,
    "held_out": 5,
}


def outcome(folder):
    front = api.load(folder).to_json()["front"]
    return export(folder), population_of(folder).encode(), json.dumps(front)


def test_20_generations_equal_5_and_5_and_10_with_other_workers(evolve, tmp_path):
    unbroken, parts = evolve(**PENDULUM, generations=20).run, evolve(**PENDULUM, generations=5).run
    assert farm_json("resume", parts, "--add", 5, "--workers", 1, cwd=tmp_path)["generation"] == 10
    done = farm_json("resume", parts, "--generations", 20, "--workers", 3, cwd=tmp_path)
    assert (done["generation"], done["evaluations"], done["held_out"]) == (20, 12 + 19 * 17, 5)
    assert outcome(parts) == outcome(unbroken)
    assert outcome(evolve(**PENDULUM, generations=20, seed=1).run)[1] != outcome(unbroken)[1]


def test_a_stop_after_any_batch_resumes_to_the_same_run(evolve, plan, session, tmp_path, monkeypatch):
    unbroken, job = evolve(**PENDULUM, generations=4).run, plan(**PENDULUM, generations=4)
    store, stops = Engine._store, 0

    def store_and_stop(engine, event):
        store(engine, event)
        raise KeyboardInterrupt

    monkeypatch.setattr(Engine, "_store", store_and_stop)
    monkeypatch.setattr(Engine, "take_last_rows", lambda engine: None)
    with pytest.raises(KeyboardInterrupt):
        session.start(job, tmp_path / "run")
    while not (result := api.load(tmp_path / "run")).finished:
        cautions = [getattr(block, "text", "") for block in result.document().blocks()]
        assert any("optimistic" in text for text in cautions) == bool(result.front)
        with RunFolder.open(tmp_path / "run", write=True) as run, pytest.raises(KeyboardInterrupt):
            session.resume(job, run)
        stops += 1
    assert stops >= 8
    assert outcome(tmp_path / "run") == outcome(unbroken)


@pytest.fixture
def project(tmp_path):
    """A user's folder, with a config and the module that it names."""
    folder = tmp_path / "my project"
    folder.mkdir()
    shutil.copy(problems.__file__, folder / "wells.py")
    (folder / "wells.yaml").write_text(
        yaml.safe_dump(WELLS | {"function": "wells:two_wells", "generations": 15})
    )
    return folder


def test_ctrl_c_and_then_kill_9_lose_nothing(evolve, project, tmp_path):
    def generation():
        if not (tmp_path / "run" / "run.json").exists():
            return 0
        with RunFolder.open(tmp_path / "run") as run:
            return getattr(Population.load(run.results), "generation", 0)

    (project / "slow").touch()
    begin = ["evolve", "--config", project / "wells.yaml", "--out", "run"]
    for arguments, number, status in ((begin, signal.SIGINT, 130), (["resume", "run"], signal.SIGKILL, -9)):
        before, line = generation(), command_line(*arguments, "--workers", 1)
        with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
            wait_until(lambda before=before: generation() > before)
            process.send_signal(number)
        assert process.returncode == status
        assert before < generation() < 15
    (project / "slow").unlink()
    farm_json("resume", "run", "--workers", 1, cwd=tmp_path)
    assert outcome(tmp_path / "run") == outcome(evolve(**WELLS, generations=15).run)


@pytest.mark.skipif(not SSHD, reason="sshd is not installed")
def test_a_users_function_reaches_a_remote_host(evolve, project, tmp_path):
    python = machine(tmp_path / "node", hidden=[project])
    with contextlib.closing(Sshd(tmp_path / "sshd")) as sshd:
        remote = ["--workers", 0, "--host", "node:1", "--ssh-config", sshd.config, "--remote-python", python]
        farm_json("evolve", "--config", "wells.yaml", "--out", "run", "--strict", *remote, cwd=project)
    assert outcome(project / "run") == outcome(evolve(**WELLS, generations=15).run)
