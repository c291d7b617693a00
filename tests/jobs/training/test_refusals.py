"""What is wrong is named before any training."""

import pytest

from farm.errors import BadInput
from tests.games.economist import write_economist
from tests.games.toys import mixture, rock_paper_scissors, write_rollout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"agent_types": ["rivals"]}, "Did you mean 'rival'"),
        ({"deviator": "rival_1"}, "--deviator must be"),
        ({"tags": ["7"]}, "Its tags are 0, latest"),
        ({"experiment": True}, "drop --experiment-dir"),
        ({"episodes": 0}, "from 1 to"),
        ({"repeats": 0}, "--repeat-runs"),
        ({"checkpoint_model": 0}, "--checkpoint-model"),
        ({"eval_games": 0}, "--eval-games"),
        ({"lr": float("nan")}, "lr cannot be nan"),
    ],
)
def test_a_bad_flag(options, cause, plan, tmp_path):
    with pytest.raises(BadInput, match=cause):
        plan(rock_paper_scissors(tmp_path), **options)


def test_a_folder_that_is_no_rollout(plan, tmp_path):
    rock_paper_scissors(tmp_path / "inner")
    for folder, cause in ((tmp_path, "add --experiment-dir"), (tmp_path / "gone", "no such folder")):
        with pytest.raises(BadInput, match=f"not a rollout folder.*{cause}"):
            plan(folder)


@pytest.mark.parametrize(
    ("hparams", "cause"),
    [
        ("game: tests.games.toys:Endless", "did not end in 100 steps"),
        ("game: tests.games.toys:Mismatched", "twin_0 and twin_1 are both of type 'twin'"),
        ("game: tests.games.toys:Toy", "failed under random legal actions: AttributeError"),
        ("game: tests.games.toys:Dilemma", "learner_policy_0.pt does not fit"),
        ("game: tests.games.toys:Survival\ngame_args: {size: 3}", "Check `game` and `game_args`"),
        ("game: builtins:dict", "no possible_agents"),
        ("game: no_such_module:game", "Cannot import"),
        ("train: {lr: 0.1}", "names no game"),
    ],
)
def test_a_game_that_cannot_be_played(hparams, cause, plan, tmp_path, monkeypatch):
    monkeypatch.setattr("farm.games.spec.MOST_STEPS", 100)
    (rock_paper_scissors(tmp_path) / "hparams.yaml").write_text(hparams)
    with pytest.raises(BadInput, match=cause):
        plan(tmp_path)


def test_an_economy_of_another_size_than_its_policies(plan, tmp_path):
    with pytest.raises(BadInput, match=r"consumer_policy_latest\.pt does not fit.*53 inputs"):
        plan(write_economist(tmp_path / "a", agents={"num_firms": 3}))
    with pytest.raises(BadInput, match="batch_size to 75 or less"):
        plan(write_economist(tmp_path / "b", world={"maxtime": 10_000}), batch_size=100)


def test_selfplays_entropy_bonus_does_not_weaken_a_best_response(plan, tmp_path):
    folder = rock_paper_scissors(tmp_path, train={"entropy": 0.5, "lr": 0.1, "batch_size": 3})
    training = plan(folder, batch_size=5).rollouts[0].training
    assert (training.entropy, training.lr, training.batch_size) == (0.01, 0.1, 5)


def test_two_files_for_one_policy(plan, tmp_path):
    (rock_paper_scissors(tmp_path) / "saved_models" / "rival_policy_0.zip").touch()
    with pytest.raises(BadInput, match="Both"):
        plan(tmp_path)


def test_a_game_that_ignores_its_seed_is_warned_of(plan, tmp_path):
    policies = dict.fromkeys(("learner_policy_0", "rival_policy_0"), mixture([1 / 3] * 3))
    (warning,) = plan(write_rollout(tmp_path, "Careless", policies), tags=["0"]).plan().warnings
    assert "played differently on the same seed" in warning
