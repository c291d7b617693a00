import numpy as np
import pytest
from scipy import stats

import farm
from farm.errors import BadInput
from farm.store.folder import RunFolder
from farm.work import Rows
from tests.jobs.compare.games import BANDIT, agents, plain_returns

NOISY = {"step": 0.3, "luck": 50.0, "noise": 1.0}


def test_pairs_are_those_of_scipy_on_plain_gymnasium(compare):
    result = compare(*agents(0, 4, 2), env=BANDIT, env_args=NOISY, episodes=600)
    found, seeds = result.to_json(), result[0].seeds
    assert [each["policy"] for each in found["results"]] == agents(4, 2, 0)
    assert [(pair["a"], pair["b"]) for pair in found["pairs"]] == [
        (*agents(*p),) for p in ((4, 2), (4, 0), (2, 0))
    ]
    a, b = (plain_returns(lever, seeds, **NOISY) for lever in (4, 2))
    pair = found["pairs"][0]
    assert pair["difference"] == pytest.approx(np.mean(a - b))
    assert pair["ci"] == pytest.approx(stats.ttest_rel(a, b).confidence_interval(1 - 0.05 / 3), abs=0.002)
    assert pair["probability_of_improvement"] == pytest.approx(np.mean(a > b))
    assert [gap["seed"] for gap in pair["widest_gaps"]] == list(seeds[np.argsort(-abs(a - b))[:3]])
    # Their own intervals overlap, so only the pairing can have found this winner.
    assert found["results"][0]["ci"][0] < found["results"][2]["mean"]
    assert found["winner"] == found["pick"] == agents(4)[0]
    assert found["methods"] is None


def test_it_says_when_it_cannot_tell_and_how_many_episodes_would(compare):
    result = compare(*agents(0, 1), env=BANDIT, env_args={"step": 0.0, "noise": 1.0}, episodes=200)
    [pair] = result.to_json()["pairs"]
    assert (result.winner, pair["significant"]) == (None, False)
    assert "is not significantly different from" in result.document().answer
    assert f"About {pair['episodes_needed']:,} episodes" in result.document().answer


def test_a_policy_against_itself_is_a_dead_heat(compare):
    result = compare("random", "random", env=BANDIT, episodes=50)
    assert (result.winner, result.to_json()["pairs"][0]["ci"]) == (None, [0, 0])
    assert "the same on every episode" in result.document().answer


@pytest.mark.parametrize("race", [False, True])
def test_no_winner_while_failed_episodes_are_unscored(compare, race):
    flags = {"env": BANDIT, "env_args": {"breaks": 7}, "episodes": 300, "race": race}
    result = compare(*agents(7, 1), **flags)
    assert (result[0].mean, result.winner, result.pick, result.clean) == (8, None, None, False)
    assert "--failed-return" in result.document().answer
    assert compare(*agents(7, 1), failed_return=-1000, **flags).pick == agents(1)[0]


def test_with_a_precision_all_play_until_each_has_it(compare):
    result = compare(*agents(0), "random", env=BANDIT, env_args={"noise": 0.2}, precision=0.2)
    assert result[0].episodes == result[1].episodes > 200
    assert all(each.ci[1] - each.ci[0] <= 0.4 for each in result.results)


def test_an_unfinished_run_pairs_episodes_by_number_and_names_no_winner(compare):
    result = compare(*agents(1, 0), env=BANDIT, env_args={"luck": 50.0}, episodes=100)
    with RunFolder.open(result.run, write=True) as run:
        rows = run.results.read("policy/1", 40, 100)
        run.results.discard("policy/1")
        run.results.add("policy/1", Rows(40, 100, rows.columns), "local")
        run.results.commit()
    partial = farm.load(result.run)
    [pair] = partial.to_json()["pairs"]
    assert (pair["episodes"], partial.winner, partial.clean) == (60, None, False)
    assert np.abs(pair["ci"]) == pytest.approx([1, 1])
    assert "not finished" in partial.document().answer


def test_one_policy_is_refused(compare):
    with pytest.raises(BadInput, match="only one policy"):
        compare("random", env=BANDIT)
