"""`--score` and `--minimize`, labels, and `--by` on many values."""

import functools
import io

import numpy as np
import pytest
from scipy import stats

from farm.errors import BadInput
from farm.report.terminal import show
from tests.commands import exported_rows
from tests.jobs.compare.games import REACH, agents, plain_infos

A0, A3, A7 = agents(0, 3, 7)


@pytest.fixture
def compare(compare):
    return functools.partial(compare, verify=0)


def terminal(result):
    show(result.document(), text := io.StringIO())
    return text.getvalue()


def test_a_success_rate_ranks_and_is_right_at_both_ends(compare):
    result = compare(A0, A3, A7, env=REACH, score="is_success", episodes=60)
    assert ([each.policy for each in result.results], result.winner) == ([A7, A3, A0], A7)
    for each, lever in zip(result.results, (7, 3, 0), strict=True):
        successes = plain_infos(lever, each.seeds, "is_success")
        assert (each.scores == successes).all()
        assert each.ci == pytest.approx(tuple(stats.binomtest(int(successes.sum()), 60).proportion_ci()))
    found = result.to_json()
    assert (found["score"], found["results"][0]["mean"], found["results"][0]["return"]["mean"]) == (
        "is_success",
        1,
        0,
    )
    assert "has a success rate of 1.000" in terminal(result)


@pytest.mark.parametrize("race", [False, True])
def test_the_lowest_cost_wins_and_differences_keep_their_sign(compare, race):
    result = compare(A7, A0, A3, env=REACH, score="cost", minimize=True, episodes=40, race=race)
    assert result.winner == A0
    pair = next(pair for pair in result.to_json()["pairs"] if pair["b"] == A3)
    assert (pair["difference"], *pair["ci"]) == pytest.approx((-3, -3, -3))
    assert (pair["probability_of_improvement"], pair["widest_gaps"][0]["difference"]) == pytest.approx(
        (1, -3)
    )
    [worst] = [
        block for block in result.document().blocks() if getattr(block, "name", "") == "Worst episodes"
    ]
    assert worst.rows[0][3] == result[A0].scores.max()


def test_a_precision_is_of_the_score(evaluate):
    result = evaluate(A3, REACH, score="is_success", precision=0.04)
    assert 0.06 < result.ci[1] - result.ci[0] <= 0.08


@pytest.mark.parametrize(
    ("key", "cause"), [("succes", "no episode of .* had that key.*is_success"), ("name", "not a number")]
)
def test_a_score_that_is_missing_or_text_is_refused(compare, key, cause):
    with pytest.raises(BadInput, match=cause):
        compare(A0, A3, env=REACH, score=key, episodes=20, verify=None)


def test_a_score_that_some_episodes_lack_is_never_zero_and_names_no_winner(compare):
    result = compare(A3, A7, env=REACH, env_args={"silent": True}, score="is_success", episodes=40)
    assert (result.pick, result.clean) == (None, False)
    assert np.isnan(result[A3].scores).sum() == (plain_infos(3, result[A3].seeds, "is_success") == 0).sum()
    assert "gave no is_success" in result.document().answer
    assert any("such as episode" in warning for warning in result.warnings)


def test_failed_episodes_take_the_failed_score_and_not_the_failed_return(compare):
    flags = {"env": REACH, "env_args": {"breaks": 7}, "score": "is_success", "episodes": 40}
    assert "--failed-score" in compare(A3, A7, failed_return=-9, **flags).document().answer
    result = compare(A3, A7, failed_score=0, **flags)
    assert result[A7].mean == 1 - result[A7].failed / 40 < 1


def test_finished_runs_are_ranked_by_any_score_that_they_recorded(compare, evaluated):
    runs = [
        evaluated(f"of{n}", each, env=REACH, metrics=["cost"], episodes=30) for n, each in enumerate((A0, A7))
    ]
    assert compare(*runs, score="cost", labels=[f"Low={runs[0]}", f"High={runs[1]}"]).winner == "High"
    with pytest.raises(BadInput, match="did not record distance"):
        compare(*runs, score="distance")


def test_labels_name_policies_and_may_stand_for_them(compare):
    result = compare(env=REACH, labels=[{"Idle": A0, "Eager": A7}], episodes=8)
    assert {row["policy"] for row in exported_rows(result.run)} == {"Idle", "Eager"}
    with pytest.raises(BadInput, match="--label x=nowhere: there is no policy"):
        compare(A0, A7, env=REACH, labels=["x=nowhere"])


def test_metrics_reach_the_terminal_however_many_policies(compare):
    result = compare(*agents(*range(8)), "random", env=REACH, metrics=["is_success"], episodes=8)
    assert "success rate" in terminal(result)


def test_a_continuous_value_is_binned_and_a_long_table_is_cut(evaluate):
    result = evaluate(A3, REACH, score="cost", by=["distance", "name", "level"], episodes=3000)
    text = terminal(result)
    assert len(text) < 12_000
    assert "0.5 to 1.0" in text
    assert "These are the first 100 of 3,000 rows" in text
    [found] = result.to_json()["results"]
    assert (len(found["by"]["distance"]), list(found["bins"])) == (3000, ["distance"])
    distances = plain_infos(3, result.seeds, "distance")
    for each in found["bins"]["distance"]:
        inside = (each["low"] <= distances) & (distances < each["high"])
        assert (each["episodes"], each["mean"]) == (inside.sum(), pytest.approx(result.scores[inside].mean()))
