"""`farm eval` on a game gives the returns of a plain PettingZoo loop."""

import numpy as np
import pytest
import supersuit
import torch
from gymnasium import spaces
from mpe2 import simple_spread_v4
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.rps import rps
from pettingzoo.classic.tictactoe import tictactoe
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from farm.errors import BadInput
from farm.jobs.episodes.replay import replay
from farm.store.folder import RunFolder
from tests.commands import exported_rows
from tests.games import toys
from tests.games.plain import assert_plain, predicting, quick, shell, untrained

TIC_TAC_TOE = "classic/tictactoe_v3"


@pytest.fixture
def evaluate(pool, tmp_path, monkeypatch):
    return quick(pool, "evaluate", tmp_path, monkeypatch)


def toy(name):
    return f"tests.games.toys:{name}"


def spaces_of(env):
    agent = env.possible_agents[0]
    return env.observation_space(agent), env.action_space(agent)


@pytest.mark.parametrize("module", [tictactoe, connect_four])
def test_board_games_with_each_form_of_the_observation(module, evaluate):
    env = module.env()
    first, second = env.possible_agents
    whole, moves = spaces_of(env)
    flat = spaces.flatten_space(whole["observation"])
    forms = [
        (whole["observation"], lambda seen: seen["observation"]),
        (whole, lambda seen: seen),
        (flat, lambda seen: seen["observation"].ravel()),
    ]
    models = [untrained(MaskablePPO, space, moves, seed) for seed, (space, _) in enumerate(forms)]
    players = [predicting(model, prepare) for model, (_, prepare) in zip(models, forms, strict=True)]
    for mine, theirs in ((0, 1), (1, 2), (2, 0)):
        result = evaluate(models[mine], f"{module.__name__}:env", seats={second: models[theirs]}, episodes=2)
        assert_plain(result, env, {first: players[mine], second: players[theirs]})
        assert result.returns.tolist() == result.metrics[f"return.{first}"].tolist()


@pytest.mark.parametrize("make", ["env", "parallel_env"])
def test_rock_paper_scissors(make, evaluate):
    env = getattr(rps, make)()
    mine, theirs = (untrained(PPO, *spaces_of(env), seed) for seed in (1, 2))
    result = evaluate(mine, f"{rps.__name__}:{make}", seats={"player_1": theirs}, episodes=2)
    assert_plain(result, env, {"player_0": predicting(mine), "player_1": predicting(theirs)})
    assert result.returns.any()


def test_a_cooperative_game_with_continuous_actions_and_supersuits_wrappers(evaluate):
    env = supersuit.frame_stack_v1(simple_spread_v4.parallel_env(continuous_actions=True, max_cycles=5), 2)
    model = untrained(PPO, *spaces_of(env), 0)
    result = evaluate(
        model,
        "mpe2.simple_spread_v4:parallel_env",
        env_args={"continuous_actions": True, "max_cycles": 5},
        wrappers=[{"supersuit:frame_stack_v1": {"stack_size": 2}}],
        episodes=6,
    )
    assert_plain(result, env, dict.fromkeys(env.possible_agents, predicting(model)))
    assert result.returns == pytest.approx(np.mean(list(result.metrics.values()), axis=0))
    assert (
        result.to_json()["results"][0]["score_is"] == "the mean of the returns of agent_0, agent_1, agent_2"
    )


def test_each_seat_has_its_own_normalisation_and_memory(evaluate, tmp_path):
    env = toys.Relay()
    recurrent = untrained(RecurrentPPO, *spaces_of(env), 3, lstm_hidden_size=8)
    normalised = untrained(PPO, *spaces_of(env), 4, tmp_path / "late.zip")
    statistics = VecNormalize(DummyVecEnv([lambda: shell(*spaces_of(env))]))
    statistics.obs_rms.mean[:], statistics.obs_rms.var[:] = (2, 5, -1), (9, 1, 4)
    statistics.save(tmp_path / "late_vecnormalize.pkl")
    result = evaluate(recurrent, toy("Relay"), seats={"late": str(tmp_path / "late.zip")}, episodes=40)
    players = dict.fromkeys(env.possible_agents, predicting(recurrent))
    assert_plain(result, env, players | {"late_0": predicting(normalised, statistics.normalize_obs)})
    assert 0 < np.isnan(result.metrics["return.late_0"]).sum() < 40
    assert {row["status"] for row in exported_rows(result.run)} == {"truncated"}


def test_masks_in_infos_and_an_agent_that_joins_and_leaves(evaluate):
    env = toys.Shifts()
    model = untrained(MaskablePPO, *spaces_of(env), 0)
    result = evaluate(model, toys.Shifts, episodes=20)
    assert_plain(result, env, dict.fromkeys(env.possible_agents, predicting(model)))


def test_a_game_that_is_cut_keeps_the_rewards_that_nobody_was_told_of(evaluate):
    result = evaluate(toy("Paper"), toy("Relay"), max_steps=2, episodes=20, metrics=["time"])
    # Each move of 1 pays its mover 1, and the second pays the first mover 0.5.
    assert np.nansum([result.metrics[f"return.runner_{n}"] for n in (0, 1)], axis=0).tolist() == [2.5] * 20
    assert np.nanmax(result.metrics["time"]) == 2


def test_random_players_draw_apart_and_never_break_the_rules(evaluate):
    result = evaluate("random", TIC_TAC_TOE, seats={"player_2": "random"}, episodes=300)
    # Between random players the first wins 737 games in 1260, and the second 363.
    assert result.ci[0] < (737 - 363) / 1260 < result.ci[1]
    assert result.warnings == []
    assert evaluate("random", "rps_v2", seats={"player_1": "random"}, episodes=20).std > 1


def test_identical_games_count_once_and_openings_vary_them(evaluate):
    options = {"seats": {"player_2": toy("FirstLegal")}, "episodes": 100}
    same = evaluate(toy("FirstLegal"), TIC_TAC_TOE, **options)
    assert same.mean == 1 and np.isnan(same.ci).all()
    assert same[0].metric_figures["return.player_2"]["ci"] == [None, None]
    assert "played one game 100 times" in " ".join(same.warnings)
    opened = evaluate(toy("FirstLegal"), TIC_TAC_TOE, openings=1, **options)
    assert opened.to_json()["results"][0]["counted"] == 9
    assert opened.ci[1] - opened.ci[0] > 2 * 2.3 * opened.std / 9**0.5


@pytest.mark.parametrize(
    ("opponent", "failed", "said"),
    [
        ("Rock", 0, "Rock made 5 illegal moves, and ended 5 games"),
        ("Outside", 5, "Outside made an illegal move as player_2"),
        ("Faulty", 5, "Faulty failed as player_2"),
    ],
)
def test_an_illegal_move_or_an_error_is_charged_to_its_policy(opponent, failed, said, evaluate):
    result = evaluate(toy("FirstLegal"), TIC_TAC_TOE, seats={"player_2": toy(opponent)}, episodes=5)
    assert result.failed == failed
    assert result.to_json()["results"][0]["forfeits"] == {toy(opponent): 5}
    assert said in str(result.document())


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_policy_that_fails_in_some_games_of_a_batch_loses_only_those(evaluate):
    model = untrained(MaskablePPO, *spaces_of(toys.Shifts()), 0)
    # This unit overflows on about one observation in forty, and adds nothing to the others.
    layer, last = model.policy.mlp_extractor.policy_net[0], model.policy.action_net
    model.policy.mlp_extractor.policy_net[1] = torch.nn.ReLU()
    layer.weight.data[0, :], layer.bias.data[0], last.weight.data[:, 0] = 1e30, -1.55e30, 1e30
    result = evaluate(model, toy("Shifts"), episodes=60)
    assert 0 < result.failed < 30
    for episode in (next(iter(result[0].rows.failures)), int(np.nanargmax(result.returns))):
        with RunFolder.open(result.run) as run:
            assert replay(run, None, episode, None).clean


def test_a_game_is_recorded_as_a_video(evaluate, tmp_path):
    result = evaluate("random", TIC_TAC_TOE, env_args={"screen_height": 120}, episodes=2)
    with RunFolder.open(result.run) as run:
        again = replay(run, None, 1, tmp_path / "game.gif")
    assert again.clean and again.on_video == again.stored
    assert (tmp_path / "game.gif").stat().st_size > 1000
    assert "its score says nothing" in " ".join(result.warnings)


@pytest.mark.parametrize(
    ("env", "options", "cause"),
    [
        (TIC_TAC_TOE, {"seats": {"player_0": "random"}}, "no agent or type 'player_0'.*player_1, player_2"),
        (TIC_TAC_TOE, {"seats": {"player": "random"}}, "leaves no agent"),
        (TIC_TAC_TOE, {"engine": "gymnasium"}, "Drop --engine"),
        (TIC_TAC_TOE, {"set": {"obs-noise": 0.1}}, "takes no conditions"),
        ("classic/tictactoe_v9", {}, "Did you mean 'classic/tictactoe-v3'"),
        ("CartPole-v1", {"openings": 2}, "for PettingZoo games"),
    ],
)
def test_refusals(env, options, cause, evaluate):
    with pytest.raises(BadInput, match=cause):
        evaluate("random", env, **options)


def test_a_policy_that_does_not_fit_is_refused_with_both_spaces(evaluate):
    model = untrained(PPO, spaces.Box(0, 1, (4,)), spaces.Discrete(2), 0)
    with pytest.raises(BadInput, match=r"player_2 .*Box\(4,\).*Discrete\(2\).*Box\(3, 3, 2\).*Discrete\(9\)"):
        evaluate("random", TIC_TAC_TOE, seats={"player_2": model})


def test_a_game_that_ignores_its_seed_is_warned_of(evaluate):
    assert "not reproducible" in evaluate("random", toy("Careless"), episodes=2, verify=None).warnings[0]


def test_a_game_that_carries_state_is_made_anew(evaluate):
    assert evaluate("random", toy("Tiring"), episodes=70, verify=None).returns.tolist() == [1.5] * 70


def test_identical_games_decide_no_comparison(pool, tmp_path, monkeypatch):
    compare = quick(pool, "compare", tmp_path, monkeypatch)
    result = compare([toy("Paper"), toy("Scissors")], "rps_v2", seats={"player_1": toy("Rock")}, episodes=30)
    assert result.to_json()["winner"] is None
    assert [each["mean"] for each in result.to_json()["results"]] == [15, -15]


def test_functions_and_graphs_play_too(evaluate, tmp_path):
    env = tictactoe.env()
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(18, 9))

    def last_legal(observation):
        return int(np.flatnonzero(observation["action_mask"])[-1])

    def by_network(observation, info):
        values = network(torch.tensor(observation["observation"]).float()[None])[0].detach().numpy()
        return int(np.where(observation["action_mask"], values, -np.inf).argmax())

    result = evaluate(network, TIC_TAC_TOE, seats={"player_2": last_legal}, episodes=2)
    assert_plain(
        result, env, {"player_1": lambda: by_network, "player_2": lambda: lambda seen, _: last_legal(seen)}
    )
    sampled = evaluate(network, TIC_TAC_TOE, seats={"player_2": last_legal}, episodes=20, stochastic=True)
    assert sampled.std > 0 and "--stochastic does not change it" in " ".join(sampled.warnings)
