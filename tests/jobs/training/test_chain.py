"""A result does not depend on workers, checkpoints, crashes or resumes."""

import pytest

from farm.cluster.options import ClusterOptions
from farm.errors import BadInput
from farm.games.training import Chain
from farm.jobs.job import load_job
from farm.jobs.selfplay.job import SelfPlay
from farm.jobs.session import Session
from farm.report.progress import Display
from farm.store.folder import RunFolder
from tests.commands import export, exported_rows
from tests.games.toys import rock_paper_scissors

SHORT = {"eval_games": 200, "tags": ["0"], "checkpoint_model": 4}
ECONOMY = {
    "agents": {"num_consumers": 5, "num_firms": 2},
    "stages": {"consumers": 2, "firms": 2, "government": 2},
}


def resume(session, path, total=None):
    with RunFolder.open(path, write=True) as run:
        job = load_job(run)
        return session.resume(job.resized(total) if total else job, run)


def outcome(path, pattern="*_12.pt"):
    files = {file.relative_to(path): file.read_bytes() for file in path.rglob(pattern)}
    assert files
    return export(path), files


def stop_after(monkeypatch, updates):
    """As if the collector died with a segment's row stored, and its state not."""
    take = Chain.take

    def dying(chain, rows):
        if chain.done >= updates:
            monkeypatch.undo()
            raise KeyboardInterrupt
        return take(chain, rows)

    monkeypatch.setattr(Chain, "take", dying)
    return pytest.raises(KeyboardInterrupt)


def test_best_responses_survive_everything(session, plan, respond, tmp_path, monkeypatch):
    trap = tmp_path / "trap"
    folder = rock_paper_scissors(tmp_path / "rollout", game_args={"trap": str(trap)})
    expected = outcome(respond(folder, 12, **SHORT | {"checkpoint_model": 100}).path)
    assert outcome(resume(session, respond(folder, 5, **SHORT).path, 12).path) == expected

    job = plan(folder, 12, **SHORT)
    with stop_after(monkeypatch, 4):
        session.start(job, tmp_path / "stopped")
    trap.write_text("raise")
    failed = resume(session, tmp_path / "stopped")
    assert not failed.clean and failed.to_json()["results"][0]["improvement"] is None
    assert "out of scissors" in str(failed.document())
    trap.unlink()
    assert resume(session, tmp_path / "stopped").clean
    assert outcome(tmp_path / "stopped") == expected

    trap.write_text("die")
    with Session(ClusterOptions.parse(workers=2), Display()) as pair:
        assert outcome(pair.start(job, tmp_path / "crashed").path) == expected
    assert not trap.exists()

    (folder / "saved_models" / "rival_policy_0.pt").write_bytes(b"other")
    with pytest.raises(BadInput, match="has changed"):
        resume(session, tmp_path / "stopped", 20)


def test_selfplay_goes_by_stages_and_resumes_to_the_same_rollout(session, helper, tmp_path, monkeypatch):
    def start(name, episodes, every):
        return session.start(
            SelfPlay.of(ECONOMY, helper, episodes=episodes, checkpoint_model=every), tmp_path / name
        )

    def saved(name, tag):
        return (tmp_path / "whole" / "saved_models" / f"{name}_policy_{tag}.pt").read_bytes()

    assert start("whole", 7, 2).to_json()["checkpoints"] == ["0", "2", "4", "6", "7", "latest"]
    assert saved("consumer", 0) != saved("consumer", 2)
    assert saved("firm", 0) == saved("firm", 2) != saved("firm", 4)
    assert (
        saved("government", 0)
        == saved("government", 4)
        != saved("government", 7)
        == saved("government", "latest")
    )
    rows = exported_rows(tmp_path / "whole")
    assert [float(row["price"]) == 1000 for row in rows] == [True] * 2 + [False] * 5
    assert [float(row["income_tax"]) == 0 for row in rows] == [True] * 4 + [False] * 3

    with stop_after(monkeypatch, 3):
        start("broken", 5, 3)
    resume(session, tmp_path / "broken", 7)
    assert outcome(tmp_path / "broken", "*latest.pt") == outcome(tmp_path / "whole", "*latest.pt")
