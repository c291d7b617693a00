"""Training plays the games, and loads the policies, that `farm eval` does."""

import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from farm.games.play import Seat, load_policy, play
from farm.games.spec import GameSpec, make_game
from farm.jobs.selfplay.job import SelfPlay
from tests.commands import exported_rows
from tests.games import toys
from tests.games.plain import plain_returns, predicting, shell, untrained


def test_a_best_response_on_a_turn_based_game_with_memory_and_normalisation(respond, tmp_path):
    env, models = toys.Relay(), toys.write_rollout(tmp_path / "rollout", "Relay", {}) / "saved_models"
    spaces = env.observation_space("late_0"), env.action_space("late_0")
    recurrent = untrained(RecurrentPPO, *spaces, 3, lstm_hidden_size=8)
    normalised = untrained(PPO, *spaces, 4)
    for name, model in (("runner", recurrent), ("late", normalised)):
        for parameter in model.policy.action_net.parameters():
            parameter.data *= 1e5  # So that sampling takes the likeliest action.
        model.save(models / f"{name}_policy_0.zip")
    statistics = VecNormalize(DummyVecEnv([lambda: shell(*spaces)]))
    statistics.obs_rms.mean[:], statistics.obs_rms.var[:] = (2, 5, -1), (9, 1, 4)
    statistics.save(models / "late_policy_0_vecnormalize.pkl")

    result = respond(models.parent, 12, tags=["0"], eval_games=40, lr=0.03)
    players = dict.fromkeys(env.possible_agents, predicting(recurrent))
    players["late_0"] = predicting(normalised, statistics.normalize_obs)
    for row in exported_rows(result.path):
        returns = plain_returns(env, players, int(row["seed"]))
        expected = sum(total for agent, total in returns.items() if agent.startswith(row["agent_type"]))
        assert float(row["return_before"]) == expected
    assert result.to_json()["results"][0]["ci"][0] > 0
    RecurrentPPO.load(next(result.path.rglob("runner_policy_12.zip")))
    assert next(result.path.rglob("late_policy_12_vecnormalize.pkl"))


def test_selfplays_checkpoints_can_be_evaluated(session, helper, evaluate, tmp_path):
    game = "classic/tictactoe_v3"
    session.start(
        SelfPlay.of({"game": game, "train": {"lr": 0.01}}, helper, episodes=3), tmp_path / "rollout"
    )
    path = tmp_path / "rollout" / "saved_models" / "player_policy_3.pt"
    weights = torch.load(path)
    torch.save(weights | {name: 1e6 * weights[name] for name in ("fc3.weight", "fc3.bias")}, path)
    result = evaluate(tmp_path / "rollout", game, episodes=2)
    assert [each.policy for each in result.results] == [f"player_policy_{tag}" for tag in (0, 3, "latest")]
    assert [each.spec.mode for each in result.results] == ["sampled"] * 3

    batch = make_game(GameSpec(reference=game))
    seat = Seat(load_policy(path.read_bytes(), batch.roles["player"], str(path)))
    (trained,) = play(batch, [seat], np.arange(1))
    assert result[1].lengths.tolist() == [len(trained.rewards)] * 2
    returns = [result[1].metrics[f"return.player_{number}"][0] for number in (1, 2)]
    assert returns == pytest.approx(np.sum(trained.rewards, axis=(0, 1)))
