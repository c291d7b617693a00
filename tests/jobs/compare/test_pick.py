"""From a tree of methods, training seeds and checkpoints to a table and a figure."""

import functools
import shutil

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

import farm
from farm.errors import BadInput
from farm.jobs.analyze.logs import find_trials
from farm.policies.checkpoints import find_policies
from farm.report.document import Lines, Table
from farm.seeds import HELD_OUT
from tests.commands import exported_rows
from tests.jobs.compare.games import BANDIT, REACH, Bandit, plain_infos
from tests.jobs.compare.test_saved_models import SMALL, cache_networks

# The lever of each checkpoint. The best is never the last.
LEVERS = {"ppo": [[1, 6, 4], [2, 7, 3]], "a2c": [[3, 0, 1], [0, 4, 2]]}


def save(path, lever, seed, steps):
    model = PPO("MlpPolicy", Bandit(), seed=seed, **SMALL)
    model.policy.action_net.bias.data = torch.eye(8)[lever]
    model.num_timesteps = steps
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save(path)
    cache_networks(path)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("exp")
    for method, runs in LEVERS.items():
        for seed, levers in enumerate(runs):
            for steps, lever in zip((100, 200, 300), levers, strict=True):
                folder = root / method / f"seed{seed}" / "checkpoints"
                save(folder / f"rl_model_{steps}_steps.zip", lever, seed, steps)
    return root


@pytest.fixture
def compare(compare):
    return functools.partial(compare, verify=0)


def block(result, kind, name):
    return next(each for each in result.document().blocks() if isinstance(each, kind) and each.name == name)


def test_each_runs_best_checkpoint_is_scored_on_fresh_seeds(compare, tree):
    labels = [{"Ours": tree / "ppo"}]
    result = compare(
        tree, env=REACH, score="is_success", pick="best", episodes=60, pick_episodes=80, labels=labels
    )
    found = result.to_json()
    picks = {each["training_run"]: each["training_steps"] for each in found["results"]}
    assert picks == {"Ours/seed0": 200, "Ours/seed1": 200, "a2c/seed0": 100, "a2c/seed1": 200}
    assert (len(found["checkpoints"]), sum(each["picked"] for each in found["checkpoints"])) == (12, 4)

    fresh = result.results[0].seeds
    chose = result.contests[0].candidates[0].seeds
    assert (len(fresh), len(chose), set(fresh) & set(chose)) == (60, 80, set())
    ours = found["methods"]["results"][0]
    expected = np.mean([plain_infos(lever, fresh, "is_success") for lever in (6, 7)])
    assert (ours["method"], ours["mean"]["value"]) == ("Ours", pytest.approx(expected))
    assert ours["mean"]["ci"][0] < expected < ours["mean"]["ci"][1] <= 1
    assert block(result, Table, "Methods").columns == ["method", "runs", "success rate", "95% CI"]
    assert found["pairs"][0]["widest_gaps"][0]["episode"] >= HELD_OUT

    rates = np.array([[plain_infos(n, chose, "is_success").mean() for n in run] for run in LEVERS["a2c"]])
    _, curve = block(result, Lines, "Learning curves").series
    assert (curve.label, list(curve.x)) == ("a2c", [100, 200, 300])
    assert curve.y == pytest.approx(rates.mean(axis=0))
    assert curve.high == pytest.approx(rates.mean(axis=0) + rates.std(axis=0, ddof=1))

    frame = farm.load(result.run, farm.ComparisonResult).to_pandas()
    assert list(frame["policy"]) == [row["policy"] for row in exported_rows(result.run)]
    held_out = frame[frame["episode"] >= HELD_OUT].groupby(["method", "training_seed", "training_steps"])
    assert held_out["is_success"].mean()["Ours"].mean() == pytest.approx(expected)

    trials, _ = find_trials([result.run], None, "is_success")
    assert {trial.name: len(trial.sessions) for trial in trials} == {"Ours": 2, "a2c": 2}
    with pytest.raises(BadInput, match="race or a pick"):
        compare(result.run, "random", env=REACH)


def test_minimizing_picks_and_orders_the_other_way(compare, tree):
    result = compare(tree, env=BANDIT, minimize=True, pick="best", episodes=8)
    assert result.methods.order == ["a2c", "ppo"]
    assert [each.mean for each in result.results] == [1, 1, 2, 3]


def test_one_method_or_one_run_can_be_picked_from(compare, tree):
    assert compare(tree / "ppo", env=BANDIT, pick="best", episodes=8).methods.order == ["ppo"]
    result = compare(tree / "ppo" / "seed1", env=BANDIT, pick="best", episodes=8)
    assert (result.pick, result.winner, result.mean) == ("rl_model_200_steps", None, 8)


def test_every_shown_name_has_its_method_and_the_policy_column_is_as_released(compare, tree):
    paths = [
        tree / f"{run}/checkpoints/rl_model_200_steps.zip" for run in ("ppo/seed0", "a2c/seed0", "ppo/seed1")
    ]
    result = compare(*paths, env=BANDIT, episodes=8)
    assert [row[0] for row in block(result, Table, "Ranking").rows] == ["ppo/seed1", "ppo/seed0", "a2c/seed0"]
    first = result.to_json()["results"][0]
    assert (first["policy"], first["file"]) == ("seed1/checkpoints/rl_model_200_steps", str(paths[2]))


def test_a_best_model_that_these_seeds_chose_is_warned_of(compare, evaluate, tmp_path):
    for lever, run in enumerate(("ppo/seed0", "ppo/seed1", "a2c/seed0")):
        save(tmp_path / "exp" / run / "best_model.zip", lever, lever, 100)
    flags = {"env": BANDIT, "env_args": {"noise": 1.0}, "episodes": 10}
    folder = tmp_path / "exp" / "ppo" / "seed0"
    np.savez(
        folder / "evaluations",
        timesteps=[100],
        results=[evaluate(folder / "best_model.zip", out=tmp_path / "log", **flags).returns],
    )
    result = compare(tmp_path / "exp", checkpoints="best", **flags)
    known, possible = sorted((text for text in result.warnings if "same seeds" in text), reverse=True)
    assert known.startswith("ppo/seed0/best_model was chosen")
    assert possible.startswith("If farm's EvalCallback")
    assert "saved as its best" in block(result, Table, "Methods").note
    assert not any(
        "same seeds" in w for w in compare(tmp_path / "exp", checkpoints="best", seed=1, **flags).warnings
    )


def test_a_run_has_one_final_model_though_its_checkpoints_have_a_folder(tree, tmp_path):
    copy = shutil.copytree(tree / "ppo", tmp_path / "ppo")
    shutil.copy(copy / "seed0/checkpoints/rl_model_300_steps.zip", copy / "seed0/final.zip")
    found = find_policies([str(copy)], "final")
    assert [each.name for each in found] == ["final", "rl_model_300_steps"]


@pytest.mark.filterwarnings("ignore")
def test_live_models_from_python_go_by_their_labels(pool, tree, tmp_path):
    models = [PPO.load(tree / f"ppo/seed0/checkpoints/rl_model_{steps}_steps.zip") for steps in (100, 200)]
    options = {"episodes": 8, "verify": 0, "labels": {"New": "PPO (2)"}}
    result = pool.compare(models, Bandit, out=tmp_path / "run", **options)
    assert (result.winner, list(result.to_pandas()["method"].unique())) == ("New", ["PPO", "New"])
