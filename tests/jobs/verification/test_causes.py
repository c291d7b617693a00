"""Each kind of environment that does not repeat itself gets the plain loop's rows, or a warning."""

from collections import Counter

import gymnasium as gym
import numpy as np
import pytest

import farm
from farm.jobs.episodes.replay import replay
from farm.store.folder import RunFolder
from tests.cluster.sshd import free_ports
from tests.commands import export, farm_json
from tests.commands import farm as run_farm
from tests.jobs.verification import simulators
from tests.sample_envs import Walk, plain_return

ZERO = "tests.sample_envs:Zero"


def env(name):
    return f"{simulators.__name__}:{name}"


def plain_loop(instance, result):
    return [plain_return(instance, seed) for seed in result.seeds]


def said(result):
    return " ".join([*result.warnings, *result[0].spec.remedies])


def test_a_sound_run_says_how_many_rows_were_verified(evaluate):
    result = evaluate("random", "tests.sample_envs:Walk", episodes=200, metrics=["sum:cost"], by="colour")
    assert result.to_json()["verified"] == result.verified >= 3
    assert f"{result.verified} episodes gave the same result" in repr(result.document())
    assert evaluate("random", "tests.sample_envs:Walk", episodes=200, verify=50).verified == 50
    assert evaluate("random", "CartPole-v1", episodes=20).verified == 0
    assert evaluate("random", "CartPole-v1", episodes=20, verify=5).verified == 5


def test_verify_0_checks_nothing(evaluate):
    result = evaluate("random", "tests.sample_envs:IgnoresSeed", episodes=5, verify=0)
    assert result.verified == 0 and "reproducible" not in said(result)


@pytest.mark.parametrize(
    ("name", "episodes", "cause"),
    [
        ("Wears", 40, "carries state"),
        ("Days", 30, "cursor over a data set"),
        ("Curriculum", 600, "differ from those of a new instance"),
        ("OneWorld", 40, "share one world"),
    ],
)
def test_the_remedy_gives_the_plain_loops_rows(name, episodes, cause, evaluate):
    result = evaluate(ZERO, env(name), episodes=episodes)
    assert result.returns.tolist() == plain_loop(getattr(simulators, name)(), result)
    assert cause in said(result) and result.verified
    assert export(result.run).count("\n") == episodes + 1


def test_a_late_draw_from_a_global_generator_is_seeded(evaluate):
    result = evaluate("random", env("DrawsLate"), episodes=20)
    assert result.returns.tolist() == [np.random.RandomState(seed).random() for seed in result.seeds]
    assert "--seed-globals" in said(result)


def test_state_in_a_module_is_played_in_order(tmp_path):
    done = farm_json(
        "eval", ZERO, "--env", env("CountsInClass"), "--episodes", 12, "--out", "run", cwd=tmp_path
    )
    result = farm.load(tmp_path / "run")
    assert (result.returns / result.lengths).tolist() == list(range(1, 13))
    assert "a module or class carries state" in said(result) and done["verified"]


def test_episodes_in_order_resume_and_replay_from_the_first(evaluate, tmp_path):
    result = evaluate("random", env("Days"), episodes=7, in_order=True)
    assert "reproducible" not in said(result)
    run_farm("resume", result.run, "--add", 16, "--workers", 2, cwd=tmp_path)
    assert export(result.run) == export(evaluate("random", env("Days"), episodes=23, in_order=True).run)
    with RunFolder.open(result.run) as run:
        assert replay(run, None, 15, None).clean
    with pytest.raises(farm.BadInput, match="--fresh-envs contradicts"):
        evaluate("random", env("Days"), in_order=True, fresh_envs=True)


@pytest.mark.parametrize(
    ("name", "options", "warning"),
    [
        ("Hashes", {}, "depend on the hash seed"),
        ("Times", {"metrics": "clock"}, "gave another clock"),
        ("RandomMap", {}, "its constructor draws"),
        ("Days", {"fresh_envs": True}, "every episode is its first"),
        ("normalized", {}, "NormalizeObservation wrapper whose statistics"),
    ],
)
def test_what_has_no_remedy_gets_a_warning_with_the_cause(name, options, warning, evaluate):
    assert warning in said(evaluate("random", env(name), episodes=8, **options))


def test_statistics_that_were_restored_and_fixed_get_no_warning(evaluate):
    assert "statistics" not in said(
        evaluate("random", env("normalized"), env_args={"frozen": True}, episodes=4)
    )


def test_exclusive_simulators_run_and_are_verified(tmp_path):
    for name, flags in (("OnePerProcess", []), ("OnePerMachine", ["--env-arg", f"port={free_ports()}"])):
        arguments = [ZERO, "--env", env(name), *flags, "--episodes", 60, "--workers", 2, "--out", name]
        assert farm_json("eval", *arguments, cwd=tmp_path)["verified"]
        result = farm.load(tmp_path / name)
        assert result.returns.tolist() == plain_loop(Walk(), result)
        assert ("on each machine" in said(result)) == (name == "OnePerMachine")


@pytest.mark.parametrize(("flags", "most"), [(["--env-arg", "megabytes=150"], 3), (["--num-envs", 2], 2)])
def test_instances_are_few_where_they_cost_much_and_all_are_closed(flags, most, tmp_path):
    arguments = ["random", "--env", env("Heavy"), "--env-arg", "log=log", *flags, "--workers", 1]
    run_farm("eval", *arguments, "--episodes", 300, cwd=tmp_path)
    live, peak = Counter(), 0
    for process, word in map(str.split, (tmp_path / "log").read_text().splitlines()):
        live[process] += 1 if word == "made" else -1
        peak = max(peak, live[process])
    assert peak <= most and not any(live.values())


@pytest.mark.parametrize("seed", [1327217885 + 17, 1_000_003 + 5], ids=["in the run", "in the baseline"])
def test_a_draw_that_one_ordinary_episode_makes_is_noticed(seed, evaluate):
    result = evaluate("random", env("DrawsRarely"), env_args={"when": seed}, episodes=60)
    assert "--seed-globals" in said(result)


@pytest.mark.parametrize("make", [simulators.Tolls, lambda: gym.Wrapper(simulators.Tolls())])
def test_settings_changed_in_this_process_reach_a_factorys_environments(make, evaluate, monkeypatch):
    monkeypatch.setattr(simulators.Tolls, "toll", 30.0)
    monkeypatch.setattr(simulators.TARIFF, "base", 200.0)
    monkeypatch.setattr(simulators, "RATES", [4000.0])
    result = evaluate(ZERO, make, episodes=4)
    assert result.returns.tolist() == (4230 * result.lengths).tolist()


def test_a_policy_object_that_carries_state_is_told_that_it_is_copied(evaluate):
    assert "starts from a copy" in said(evaluate(simulators.Tiring(), "tests.sample_envs:Walk", episodes=2))
