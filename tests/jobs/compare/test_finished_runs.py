import json
import shutil

import pytest

import farm
from farm.errors import BadInput
from tests.commands import export
from tests.jobs.compare.games import BANDIT, agents

FLAGS = {"env": BANDIT, "env_args": {"luck": 5.0, "noise": 1.0}, "seed": 3}


@pytest.fixture
def runs(evaluated):
    return [evaluated(f"of{n}", *agents(n), episodes=100 * n, **FLAGS) for n in (1, 2)]


def edit(run, change):
    manifest = json.loads((run / "run.json").read_text())
    change(manifest["job"])
    (run / "run.json").write_text(json.dumps(manifest))


def test_runs_give_what_their_policies_give_and_are_not_needed_afterwards(compare, runs):
    direct = {count: compare(*agents(1, 2), episodes=count, **FLAGS) for count in (100, 200)}
    shared, topped_up = compare(*runs), compare(*runs, episodes=200)
    mixed = compare(runs[0], *agents(2), env=BANDIT, env_args=FLAGS["env_args"])
    for run in runs:
        shutil.rmtree(run)
    assert export(shared.run) == export(mixed.run) == export(direct[100].run)
    assert export(topped_up.run) == export(direct[200].run)
    assert farm.load(shared.run).to_json()["pairs"] == direct[100].to_json()["pairs"]
    assert any("Only the first 100 episodes" in warning for warning in shared.warnings)


def test_namesakes_go_by_their_runs_and_failures_are_carried_over(compare, evaluated):
    flags = {"env": BANDIT, "env_args": {"breaks": 7}, "episodes": 40}
    result = compare(*(evaluated(name, *agents(7), **flags) for name in ("before", "after")))
    assert [each.policy.partition("/")[0] for each in result.results] == ["before", "after"]
    assert [each.failed for each in result.results] == [4, 4]


def test_a_changed_environment_is_named_and_gets_no_more_episodes(compare, runs):
    def age(job):
        for code in (job["specs"][0]["policy"]["code"], job["specs"][0]["info"]["code"]):
            code["tests/jobs/compare/games.py"]["sha256"] = "0" * 64

    edit(runs[0], age)
    assert any("games.py changed" in warning for warning in compare(*runs).warnings)
    with pytest.raises(BadInput, match="has changed since the run began"):
        compare(*runs, episodes=200)


def test_another_simulator_or_maker_is_not_taken_for_the_same_environment(compare, runs):
    def setup(job):
        return job["specs"][0]

    edit(runs[0], lambda job: setup(job)["env"].update(factory={"path": "made", "sha256": "0", "size": 1}))
    assert any("the function that makes it changed" in warning for warning in compare(*runs).warnings)
    edit(runs[0], lambda job: setup(job).update(backends=["envpool"]))
    with pytest.raises(BadInput, match=r"same environment.*on EnvPool"):
        compare(*runs)


def test_runs_that_cannot_be_paired_are_refused(compare, evaluated, runs):
    def refusal(*arguments, **flags):
        with pytest.raises(BadInput) as raised:
            compare(*arguments, **flags)
        return str(raised.value)

    def other(name, **flags):
        return evaluated(name, *agents(3), episodes=8, **FLAGS | flags)

    assert "seeds differ" in refusal(runs[0], other("reseeded", seed=4))
    assert "--seed has 0" in refusal(*runs, seed=0)
    assert "cannot apply" in refusal(*runs, deterministic=False)
    assert "same environment" in refusal(runs[0], other("calm", env_args={}))
    assert "cut at 5 steps" in refusal(runs[0], other("short", max_steps=5))
    assert "--failed-return" in refusal(runs[0], other("scored", failed_return=0))
    assert "is a race" in refusal(runs[0], compare(*runs, race=True).run)
    edit(runs[1], lambda job: job.update(episodes=500))
    assert "not finished" in refusal(*runs)
