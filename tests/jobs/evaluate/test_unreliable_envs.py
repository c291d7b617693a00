import numpy as np
import pytest

import farm
from tests import sample_envs
from tests.commands import export, exported_rows, farm_json
from tests.commands import farm as run_farm
from tests.sample_envs import Walk, plain_return

ZERO = "tests.sample_envs:Zero"


def env(name):
    return f"tests.sample_envs:{name}"


def assert_only_the_faulty_failed(result, clean, reason):
    faulty = result.seeds % 10 == 3
    assert np.array_equal(np.isnan(result.returns), faulty)
    assert np.array_equal(result.returns[~faulty], clean.returns[~faulty])
    assert result.mean == pytest.approx(clean.returns[~faulty].mean())
    assert (result.episodes, result.failed) == ((~faulty).sum(), faulty.sum())
    assert all(reason in text for text in result[0].rows.failures.values())
    assert [row["status"] == "failed" for row in exported_rows(result.run)] == faulty.tolist()
    assert any("--failed-return" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("raise", 'raise ValueError("the physics exploded")'),
        ("reset", "OSError: no level file"),
        ("nan reward", "reward is NaN"),
        ("nan observation", "observation holds NaN"),
    ],
)
def test_a_fault_fails_its_own_episode_and_no_other(fault, reason, evaluate):
    result = evaluate("random", env("Walk"), env_args={"fault": fault}, episodes=200)
    assert_only_the_faulty_failed(result, evaluate("random", env("Walk"), episodes=200), reason)


@pytest.mark.parametrize(
    ("fault", "reason"), [("crash", "SIGKILL"), ("hang", ""), ("slow", "--episode-timeout")]
)
def test_a_crash_hang_or_timeout_fails_its_own_episode(fault, reason, evaluate, monkeypatch):
    monkeypatch.setattr("farm.envs.info._CHECK_SECONDS", 2.0)
    result = evaluate("random", env("Walk"), env_args={"fault": fault}, episodes=12, episode_timeout=0.25)
    assert_only_the_faulty_failed(result, evaluate("random", env("Walk"), episodes=12), reason)


def test_an_array_environment_that_raises_fails_only_the_episodes_to_blame(evaluate):
    result = evaluate("random", env("Countdown"), env_args={"fragile": True}, episodes=60)
    assert_only_the_faulty_failed(
        result, evaluate("random", env("Countdown"), episodes=60), "one of these broke"
    )


def test_failed_episodes_can_be_scored(evaluate):
    result = evaluate("random", env("Walk"), env_args={"fault": "raise"}, episodes=50, failed_return=-100)
    assert (result.returns == -100).sum() == result.failed == 5
    assert result.mean == pytest.approx(result.returns.mean())
    assert not result.clean


def test_groups_say_that_they_leave_out_failed_episodes(evaluate):
    options = {"env_args": {"fault": "raise"}, "failed_return": -100, "by": "colour"}
    result = evaluate("random", env("Walk"), episodes=20, **options)
    assert any("have no colour" in warning for warning in result.warnings)


def test_failures_exit_1_and_show_their_seed_and_traceback_once(tmp_path):
    done = run_farm(
        "eval", "random", "--env", env("Walk"), "--env-arg", "fault=raise", cwd=tmp_path, status=1
    )
    assert done.stdout.count("ValueError: the physics exploded") == 1
    assert "100 episodes, such as episode 8 of random (seed 1327217893)" in done.stdout


def test_a_run_of_nothing_but_failures_stops_and_resumes_once_mended(tmp_path):
    arguments = ["random", "--env", env("NeedsFile"), "--episodes", 3000, "--out", "run"]
    done = run_farm("eval", *arguments, cwd=tmp_path, status=1)
    assert done.stderr.count("FileNotFoundError") == 1
    assert "farm resume run" in done.stderr
    (tmp_path / "weights.txt").touch()
    result = farm_json("resume", tmp_path / "run", cwd=tmp_path.parent)["results"][0]
    assert (result["episodes"], result["failed"]) == (3000, 0)


def test_an_endless_episode_is_cut_at_the_stated_limit(evaluate):
    result = evaluate("random", env("Endless"), episodes=1)
    assert result.returns.tolist() == [100_000]
    assert sum("--max-steps" in warning and "100,000" in warning for warning in result.warnings) == 2
    limited = evaluate("random", env("Endless"), episodes=3, max_steps=7)
    assert {(row["length"], row["status"]) for row in exported_rows(limited.run)} == {("7", "truncated")}


def flaws(result):
    return " ".join(warning for warning in result.warnings if "not reproducible" in warning)


def test_a_sound_environment_gets_no_warning(evaluate):
    assert flaws(evaluate("random", env("Walk"), episodes=5)) == ""


def test_an_ignored_seed_is_found(evaluate):
    assert "ignores its seed" in flaws(evaluate("random", env("IgnoresSeed"), episodes=5))


@pytest.mark.parametrize("name", ["DrawsGlobally", "SeedsGlobally"])
def test_global_generators_are_found_and_one_flag_mends_them(name, evaluate, tmp_path):
    assert "--seed-globals" in flaws(evaluate("random", env(name), episodes=5))
    mended = evaluate("random", env(name), episodes=150, seed_globals=True)
    assert flaws(mended) == ""
    assert len(set(mended.returns)) == 150
    fewer = evaluate("random", env(name), episodes=70, seed_globals=True)
    assert export(mended.run).startswith(export(fewer.run))


def test_carried_state_is_found_and_fresh_environments_mend_it(evaluate):
    assert "--fresh-envs" in flaws(evaluate(ZERO, env("Remembers"), episodes=5))
    mended = evaluate(ZERO, env("Remembers"), episodes=40, fresh_envs=True)
    assert flaws(mended) == ""
    assert mended.returns.tolist() == [plain_return(sample_envs.Remembers(), seed) for seed in mended.seeds]


def test_what_an_environment_prints_stays_out_of_the_json(tmp_path):
    arguments = [ZERO, "--env", env("Walk"), "--env-arg", "fault=print", "--episodes", 20, "--out", "run"]
    mean = farm_json("eval", *arguments, cwd=tmp_path)["results"][0]["mean"]
    assert mean == pytest.approx(
        np.mean([plain_return(Walk(), seed) for seed in farm.load(tmp_path / "run").seeds])
    )
    assert farm_json("replay", "run", 8, cwd=tmp_path)["matches"]
