import pytest

import farm as api
from farm.jobs.job import load_job
from farm.seeds import HELD_OUT
from farm.store.folder import RunFolder
from farm.work import Rows
from tests.commands import export, exported_rows, farm, farm_json
from tests.jobs.compare.games import BANDIT, agents, plain_returns

CLOSE = {"step": 0.12, "noise": 1.0}
FIELD = {"env": BANDIT, "env_args": CLOSE, "episodes": 640}


def test_the_pick_is_scored_on_seeds_that_took_no_part(compare):
    result = compare(*agents(*range(8)), race=True, **FIELD)
    rows, found = exported_rows(result.run), result.to_json()
    raced = {row["seed"] for row in rows if int(row["episode"]) < HELD_OUT}
    fresh = [row["seed"] for row in rows if int(row["episode"]) >= HELD_OUT]
    assert result.pick == agents(7)[0]
    assert len(fresh) == 640
    assert raced.isdisjoint(fresh)
    assert found["results"][0]["mean"] == pytest.approx(plain_returns(7, fresh, **CLOSE).mean())
    assert found["episodes"] == found["steps"] == len(rows) <= 5 * 640
    assert "behind" in [each["race"]["left"] for each in found["results"]]


def test_one_that_left_for_the_budget_alone_bars_a_winner(compare):
    result = compare(*agents(*range(8)), race=True, env=BANDIT, env_args={"step": 0.0}, episodes=80)
    assert {each["race"]["left"] for each in result.to_json()["results"]} == {None, "budget"}
    assert (result.pick, result.winner) == (agents(7)[0], None)


def test_a_precision_is_for_the_fresh_score(compare):
    result = compare(*agents(0, 7), race=True, precision=0.05, **FIELD)
    assert result.winner == agents(7)[0]
    assert result[0].episodes > 640 > result[1].episodes
    assert result[0].ci[1] - result[0].ci[0] <= 0.1


def cut_short(folder, episodes):
    """As a crash leaves a run: some rows are there, with a hole before them."""
    with RunFolder.open(folder, write=True) as run:
        for index in range(len(load_job(run).specs)):
            table = run.results.read(f"policy/{index}", 4, episodes)
            run.results.discard(f"policy/{index}")
            if table.stored.all():
                run.results.add(f"policy/{index}", Rows(4, episodes, table.columns), "local")
        run.results.commit()


def resumed(session, folder, episodes):
    with RunFolder.open(folder, write=True) as run:
        return session.resume(load_job(run).resized(episodes), run).to_json()


def test_workers_resumes_and_top_ups_change_nothing(compare, session, tmp_path):
    unbroken = compare(*agents(*range(8)), race=True, **FIELD)
    flags = ["--env", BANDIT, "--env-arg", "step=0.12", "--env-arg", "noise=1.0", "--race", "--workers", 2]
    farm("compare", *agents(*range(8)), *flags, "--episodes", 200, "--out", "run", cwd=tmp_path)
    cut_short(tmp_path / "run", 24)
    assert api.load(tmp_path / "run").pick is None
    assert resumed(session, tmp_path / "run", 640)["pairs"] == unbroken.to_json()["pairs"]
    assert export(tmp_path / "run") == export(unbroken.run)
    assert "matches" in farm("replay", "run", HELD_OUT + 5, "--policy", unbroken.pick, cwd=tmp_path).stdout


def test_where_an_evaluation_reaches_its_precision_depends_on_its_rows_alone(evaluated, session, tmp_path):
    unbroken = evaluated("unbroken", "random", env=BANDIT, precision=0.08)
    flags = ["--env", BANDIT, "--precision", 0.08, "--workers", 2, "--out", "run"]
    [capped] = farm_json("eval", "random", *flags, "--episodes", 1000, cwd=tmp_path)["results"]
    assert capped["episodes"] == 1000
    assert "before its precision" in " ".join(capped["warnings"])
    cut_short(tmp_path / "run", 700)
    [found] = resumed(session, tmp_path / "run", 10**6)["results"]
    assert export(tmp_path / "run") == export(unbroken)
    assert found["ci"][0] < 4.5 < found["ci"][1] <= found["ci"][0] + 0.16
    # The textbook count is (1.96 * 2.29 / 0.08) ** 2, or 3,150.
    assert 3000 < found["episodes"] < 4000
