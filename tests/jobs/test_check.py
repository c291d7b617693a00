import warnings

import numpy as np
import pytest

import farm
from tests.commands import exported_rows, farm_json
from tests.jobs.compare.games import BANDIT, REACH, agents, plain_returns

A3, A4, A7 = agents(3, 4, 7)
NOISY = {"env": BANDIT, "env_args": {"luck": 3.0, "noise": 1.0}}


@pytest.fixture
def check(pool, tmp_path):
    def call(*arguments, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return pool.check(
                *arguments, out=tmp_path / f"check{len(list(tmp_path.iterdir()))}", verify=0, **options
            )

    return call


@pytest.mark.parametrize(
    ("new", "old", "options", "verdict"),
    [
        (3, 4, {"tolerance": 2}, "pass"),
        (3, 7, {"tolerance": 2}, "fail"),
        (7, 3, {"tolerance": 2, "minimize": True}, "fail"),
        (3, 4, {"tolerance": 0, "minimize": True}, "pass"),
        (3, 4, {"tolerance": 1, "episodes": 120}, "undecided"),
    ],
)
def test_the_verdict_rests_on_the_plain_loops_differences(check, new, old, options, verdict):
    result = check(*agents(new), against=agents(old)[0], **NOISY, **options)
    assert (result.verdict, result.passed) == (verdict, verdict == "pass")
    assert result.episodes <= 800
    assert len(exported_rows(result.run)) == 2 * result.episodes
    returns = [plain_returns(lever, result.seeds, **NOISY["env_args"]) for lever in (new, old)]
    assert result.difference == pytest.approx(np.mean(returns[0] - returns[1]))
    assert result.ci[0] < new - old < result.ci[1]
    assert result.document().answer.lower().startswith(verdict)


@pytest.mark.parametrize(
    ("policy", "options", "verdict"),
    [
        (A7, {"score": "is_success", "at_least": 0.9}, "pass"),
        (A4, {"score": "is_success", "at_least": 0.9}, "fail"),
        (A3, {"score": "cost", "at_least": 4, "minimize": True}, "pass"),
        (A4, {"score": "is_success", "at_least": 0.1, "env_args": {"silent": True}}, "undecided"),
        (A7, {"at_least": -5, "env_args": {"breaks": 7}}, "undecided"),
    ],
)
def test_a_bar_of_its_own(check, policy, options, verdict):
    result = check(policy, REACH, **options)
    assert result.verdict == verdict
    assert result.episodes <= 100
    assert not any("--checkpoints" in warning for warning in result.warnings)


def test_a_stored_run_gives_its_rows_its_seed_and_its_environment(check, evaluate, tmp_path):
    stored = evaluate(A4, **NOISY, seed=5, episodes=900)
    result = check(A3, against=stored.run, tolerance=2)
    direct = check(A3, against=A4, tolerance=2, seed=5, **NOISY)
    assert [each.policy for each in result.results] == [A3, A4]
    assert (result.verdict, result.difference) == ("pass", direct.difference)
    with pytest.raises(farm.BadInput, match="different environments"):
        check(A3, REACH, against=stored.run, tolerance=2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "either --against"),
        ({"against": A4}, "needs --tolerance"),
        ({"against": A4, "tolerance": -1}, "from 0 up"),
        ({"at_least": 1, "tolerance": 1}, "goes with --against"),
        ({"at_least": 1, "precision": 1}, "does not apply"),
    ],
)
def test_a_bar_that_is_unclear_is_refused(check, options, cause):
    with pytest.raises(farm.BadInput, match=cause):
        check(A3, BANDIT, **options)


def test_the_exit_status_and_a_resume_that_decides(tmp_path):
    flags = ["--against", A4, "--tolerance", 1.5, "--env", BANDIT, "--env-arg", "noise=1", "--workers", 1]
    found = farm_json("check", A3, *flags, "--episodes", 30, "--out", "run", cwd=tmp_path, status=3)
    assert (found["verdict"], found["episodes"]) == ("undecided", 30)
    found = farm_json("resume", "run", "--episodes", 5000, "--workers", 1, cwd=tmp_path)
    assert found["verdict"] == "pass"
    assert -1.5 < found["ci"][0] < found["difference"] < found["ci"][1]
