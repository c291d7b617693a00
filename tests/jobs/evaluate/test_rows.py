"""What a row holds, against plain Gymnasium and closed forms."""

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import farm
from farm.envs.outcomes import Outcomes
from tests.commands import DEMO_POLICY, export, exported_rows, farm_json
from tests.sample_envs import Walk, plain_return

WALK, ZERO, MOODY = (f"tests.sample_envs:{name}" for name in ("Walk", "Zero", "Moody"))
ATARI = "stable_baselines3.common.atari_wrappers"


def test_a_row_s_seed_gives_its_episode_in_plain_gymnasium(evaluate):
    env = gym.make("CartPole-v1")
    rows = exported_rows(evaluate(ZERO, "CartPole-v1", episodes=50).run)
    assert list(rows[0]) == ["policy", "episode", "seed", "return", "length", "status"]
    assert [int(row["episode"]) for row in rows] == list(range(50))
    assert [float(row["return"]) for row in rows] == [plain_return(env, row["seed"]) for row in rows]


def test_floats_survive_the_export(evaluate):
    result = evaluate("random", "Pendulum-v1", episodes=30)
    assert [float(row["return"]) for row in exported_rows(result.run)] == result.returns.tolist()
    assert {row["status"] for row in exported_rows(result.run)} == {"truncated"}


@pytest.mark.parametrize("options", [{}, {"max_steps": 70}, {"env_args": {"max_episode_steps": 80}}])
def test_the_compiled_and_gymnasium_engines_agree(options, evaluate):
    fast, general = (
        evaluate(DEMO_POLICY, "Acrobot-v1", episodes=100, engine=engine, **options)
        for engine in ("auto", "gymnasium")
    )
    assert [each.to_json()["results"][0]["engine"] for each in (fast, general)] == ["array", "gymnasium"]
    assert (fast.returns == general.returns).mean() >= 0.95
    assert fast.lengths.max() == general.lengths.max()


def test_metrics_and_slices(evaluate):
    result = evaluate(ZERO, WALK, episodes=120, metrics=["cost", "sum:cost", "stats.steps"], by="colour")
    (summary,), rows, seeds = result.to_json()["results"], exported_rows(result.run), result.seeds
    assert list(rows[0])[6:] == ["cost", "sum:cost", "stats.steps", "is_success", "colour"]
    assert np.array_equal(result.metrics["stats.steps"], result.lengths)
    assert (summary["metrics"]["cost"]["sum"], summary["metrics"]["sum:cost"]["sum"]) == (
        240,
        2 * result.steps,
    )
    success = summary["metrics"]["is_success"]
    assert (success["mean"], success["ci"]) == (0.25, pytest.approx(stats.binomtest(30, 120).proportion_ci()))
    red = [plain_return(Walk(), seed) for seed in seeds[seeds % 3 == 0]]
    figures = summary["by"]["colour"]["red"]
    assert [figures[key] for key in ("episodes", "mean", "median")] == pytest.approx(
        [40, np.mean(red), np.median(red)]
    )
    assert {row["colour"] for row in rows} == {"red", "'=1+1", "blue, dark"}


def test_a_step_that_gives_nan_does_not_restart_a_sum():
    outcomes = Outcomes(1, ["sum:cost"])
    for cost in (1, np.nan, 2):
        outcomes.note_step(0, {"cost": cost})
    assert outcomes.metrics["sum:cost"].tolist() == [3]


def test_a_rate_says_that_it_leaves_out_failed_episodes_that_were_scored(evaluate):
    result = evaluate(ZERO, WALK, env_args={"fault": "raise"}, episodes=10, failed_return=0)
    assert any("have no is_success" in warning for warning in result.warnings)


def test_a_misspelt_key_is_named(evaluate):
    warnings = " ".join(evaluate(ZERO, WALK, episodes=4, metrics=["csot"], by=["color"]).warnings)
    assert "Did you mean 'cost'?" in warnings
    assert "Did you mean 'colour'?" in warnings


def test_a_metric_that_is_no_number_is_refused(evaluate, tmp_path):
    with pytest.raises(farm.BadInput, match="not a number"):
        evaluate(ZERO, WALK, metrics=["stats"], out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_user_s_array_environment(evaluate):
    result = evaluate("random", "tests.sample_envs:Countdown", episodes=500, by="parity")
    assert np.array_equal(result.returns, result.seeds % 7 + 1)
    assert result.to_json()["results"][0]["by"]["parity"]["1"]["episodes"] == 250


def test_the_score_is_the_whole_game_s_whatever_wrappers_clip_or_end(evaluate):
    wrappers = [f"{ATARI}:EpisodicLifeEnv", f"{ATARI}:ClipRewardEnv"]
    whole = evaluate("random", "tests.sample_envs:Lives", episodes=70, wrappers=wrappers)
    assert (set(whole.returns), set(whole.lengths)) == ({60}, {12})
    cut = evaluate("random", "tests.sample_envs:Lives", episodes=70, wrappers=wrappers, max_steps=2)
    assert set(cut.returns) == {10}


def test_the_same_holds_for_wrappers_inside_a_factory_and_the_monitor_that_sb3_adds(evaluate):
    def make():
        from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
        from stable_baselines3.common.monitor import Monitor

        from tests.sample_envs import Lives

        return Monitor(ClipRewardEnv(EpisodicLifeEnv(Lives())))

    assert set(evaluate("random", make, episodes=5).returns) == {60}


def test_a_score_no_better_than_random_gets_a_note(evaluate):
    def notes(policy):
        return [
            text for text in evaluate(policy, "Acrobot-v1", episodes=16).warnings if "random actions" in text
        ]

    assert "is not significantly different from" in notes(ZERO)[0]
    assert notes(DEMO_POLICY) == []


def test_the_same_file_twice_gives_the_same_sampled_rows(evaluate):
    first, second = evaluate([DEMO_POLICY, DEMO_POLICY], "Acrobot-v1", episodes=50, stochastic=True)
    assert first.policy != second.policy
    assert np.array_equal(first.returns, second.returns)
    assert first.to_json()["mode"] == "sampled"


def test_precision_decides_the_number_of_episodes(evaluate):
    result = evaluate(DEMO_POLICY, "Acrobot-v1", precision=0.7)
    assert 0.45 < (result.ci[1] - result.ci[0]) / 2 <= 0.7
    assert export(result.run) == export(evaluate(DEMO_POLICY, "Acrobot-v1", episodes=result.episodes).run)


def test_an_agent_is_called_as_the_challenge_calls_it(evaluate):
    result = evaluate("tests.sample_envs:Auditor", WALK, episodes=50, num_envs=3)
    assert result.returns.tolist() == [plain_return(Walk(), seed, action=1) for seed in result.seeds]


def test_an_agent_with_state_gives_the_same_rows_topped_up_and_replayed(evaluate, tmp_path):
    whole = evaluate(MOODY, WALK, episodes=100, num_envs=3)
    assert len(set(np.round(whole.returns - [plain_return(Walk(), seed) for seed in whole.seeds]))) > 3
    part = evaluate(MOODY, WALK, episodes=17, num_envs=3)
    assert len(part.returns) == 17
    farm_json("resume", part.run, "--episodes", 100, "--workers", 3, cwd=tmp_path)
    assert export(part.run) == export(whole.run)
    assert farm_json("replay", part.run, 41, cwd=tmp_path)["matches"]


def test_what_an_environment_draws_as_it_is_made_does_not_reach_the_agent(evaluate):
    def make():
        np.random.random()
        return Walk()

    drawing, plain = (evaluate(MOODY, env, episodes=16) for env in (make, WALK))
    assert drawing.returns.tolist() == plain.returns.tolist()


def test_an_agent_s_error_fails_its_episodes_with_the_traceback(evaluate):
    class Lazy:
        def __init__(self, num_envs, num_actions):
            pass

        def batched_step(self, observations, rewards, dones, infos):
            return [0]

    result = evaluate(Lazy, WALK, episodes=8)
    assert result.failed == 8
    assert "one action for each of 4 observations" in result[0].rows.failures[0]
