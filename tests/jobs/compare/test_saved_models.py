"""Checkpoints of one training run, and methods across several."""

import shutil

import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from farm.jobs.analyze.logs import find_trials
from farm.policies.sb3.reader import prepare_file
from farm.report.document import Table
from farm.work import FileRef
from tests.jobs.compare.games import BANDIT, Bandit

SMALL = {"n_steps": 32, "batch_size": 32, "policy_kwargs": {"net_arch": []}, "device": "cpu"}


def cache_networks(*paths):
    """This process has torch loaded already, which saves a helper from loading it for each comparison."""
    for path in paths:
        prepare_file(FileRef.of(path), "all", "", [])


def test_a_training_run_alone_stands_for_all_its_checkpoints(compare, tmp_path):
    logs = tmp_path / "logs"
    model = PPO("MlpPolicy", VecNormalize(DummyVecEnv([Bandit])), learning_rate=0.03, seed=0, **SMALL)
    model.learn(128, CheckpointCallback(32, str(logs), save_vecnormalize=True))
    model.save(logs / "final")
    model.get_vec_normalize_env().save(logs / "final_vecnormalize.pkl")
    model.save(logs / "best_model")
    cache_networks(*logs.glob("*.zip"))

    result = compare(logs, env=BANDIT, deterministic=False, episodes=400)
    names = ["final", *(f"rl_model_{steps}_steps" for steps in (128, 96, 64, 32))]
    assert [each.policy for each in result.results] == names
    assert result.pick == "final"
    assert result.methods is None
    assert any("best_model.zip" in warning and "left out" in warning for warning in result.warnings)
    assert "Checkpoints on" in repr(result.document())
    assert str(logs / "final_vecnormalize.pkl") in repr(result.document())

    [trial], _ = find_trials([result.run], None)
    assert trial.sessions[0].frames == [32, 64, 96, 128]
    assert trial.sessions[0].returns == [result[name].mean for name in reversed(names[1:])]

    model.learn(32).save(logs / "final")
    assert "has since changed" in repr(result.document())


@pytest.fixture(scope="module")
def scoring(tmp_path_factory):
    """Saves a model of this training seed that scores exactly 1, 2 or 3. Copies cost no second loading."""
    store = tmp_path_factory.mktemp("models")

    def save(path, score, seed):
        if not (saved := store / f"{score}-{seed}.zip").exists():
            model = PPO("MlpPolicy", Bandit(), seed=seed, **SMALL)
            model.policy.action_net.bias.data = torch.eye(8)[score - 1]
            model.save(saved)
            cache_networks(saved)
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(saved, path)

    return save


def test_the_known_answers_across_runs_and_environments(compare, evaluated, scoring, tmp_path):
    methods = {"x": [[1, 2], [2, 2], [1, 1], [2, 1]], "y": [[1, 1], [2, 2], [3, 3]]}
    runs = []
    for task, env in enumerate([BANDIT, BANDIT.replace(":", ":Other")]):
        for method, scores in methods.items():
            for seed, row in enumerate(scores):
                scoring(tmp_path / f"task{task}" / method / f"seed{seed}" / "model.zip", row[task], seed)
        runs.append(evaluated(f"on{task}", tmp_path / f"task{task}", env=env, episodes=5))
    result = compare(*runs)
    found = result.to_json()
    y, x = found["methods"]["results"]
    assert (x["method"], len(x["policies"]), y["method"], len(y["policies"])) == ("x", 8, "y", 6)
    # Returns from 1 to 3 are scaled to lie from 0 to 1.
    for name in ("iqm", "mean", "median"):
        assert [1 + 2 * method[name]["value"] for method in (x, y)] == [1.5, 2]
    [pair] = found["methods"]["pairs"]
    assert (pair["a"], 1 - pair["probability_of_improvement"]) == ("y", pytest.approx(1 / 3))
    assert (found["methods"]["winner"], found["winner"], found["pick"]) == (None, None, None)
    assert len(found["pairs"]) == 2 * 21
    assert "more training seeds" in result.document().answer
    assert "Performance profiles" in repr(result.document())
    notes = {b.name: b.note for s in result.document().sections for b in s.blocks if isinstance(b, Table)}
    assert "percentile bootstrap" in notes["Methods"]
    assert "Student's t" in notes["Methods by environment"]
    assert [each["mean"] for method in (x, y) for each in method["by_env"].values()] == [1.5, 1.5, 2, 2]
    # Student's interval of 1, 2 and 3.
    assert y["by_env"][BANDIT]["ci"] == pytest.approx((2 - 2.484, 2 + 2.484), abs=0.1)


def test_copies_of_one_training_run_count_once(compare, scoring, tmp_path):
    for name, score, seed in [
        ("new_seed0", 3, 2),
        ("new_seed1", 3, 2),
        ("old_seed0", 1, 0),
        ("old_seed1", 2, 1),
    ]:
        scoring(tmp_path / "models" / f"{name}.zip", score, seed)
    result = compare(tmp_path / "models", env=BANDIT, env_args={"noise": 1.0}, episodes=300)
    new, old = result.to_json()["methods"]["results"]
    assert (new["method"], len(new["policies"]), len(old["policies"])) == ("new", 1, 2)
    assert new["iqm"]["ci"] == (None, None)
    assert result.methods.winner is None
    assert any("More episodes cannot stand in" in warning for warning in result.warnings)


def test_a_method_wins_once_enough_of_its_runs_do(compare, scoring, tmp_path):
    for seed in range(4):
        scoring(tmp_path / "logs" / "new" / f"{seed}.zip", 2, seed)
        scoring(tmp_path / "logs" / "old" / f"{seed}.zip", 1, seed)
    result = compare(tmp_path / "logs" / "old", tmp_path / "logs" / "new", env=BANDIT, episodes=5)
    [pair] = result.methods.pairs
    assert pair.p_value == pytest.approx(2 / 70, abs=0.006)
    assert result.document().answer.startswith("new is the best of 2 methods")
