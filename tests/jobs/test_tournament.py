import collections
import contextlib
import itertools
import os
import shlex
import signal
import subprocess

import numpy as np
import pytest
from pettingzoo.classic.tictactoe import tictactoe
from sb3_contrib import MaskablePPO

import farm
from farm.jobs.episodes.replay import replay
from farm.jobs.tournament.seatings import choose_seatings, choose_sides, meetings
from farm.report.document import Code, Heatmap, Lines
from farm.store.folder import RunFolder
from tests import commands
from tests.games.plain import plain_returns, predicting, quick, untrained

TIC_TAC_TOE = "classic/tictactoe_v3"
ROCK, PAPER, SCISSORS = (f"tests.games.toys:{name}" for name in ("Rock", "Paper", "Scissors"))


def toy(name):
    return f"tests.games.toys:{name}"


@pytest.fixture
def tournament(pool, tmp_path, monkeypatch):
    return quick(pool, "tournament", tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """Synthetic models by name, and their folder."""
    folder, env, models = tmp_path_factory.mktemp("checkpoints"), tictactoe.env(), {}
    spaces = env.observation_space("player_1")["observation"], env.action_space("player_1")
    for steps in (100, 200, 300):
        model = models[f"model_{steps}_steps"] = untrained(MaskablePPO, *spaces, steps)
        model.num_timesteps, model.seed = steps, 0
        model.save(folder / f"model_{steps}_steps.zip")
    return models, folder


def by_policy(result):
    return {standing.policy: standing for standing in result.ratings}


def test_every_seating_has_the_plain_loops_returns(tournament, checkpoints):
    models, folder = checkpoints
    result = tournament(folder, TIC_TAC_TOE, episodes=3, verify=1)
    assert result.verified == 6
    matches = result.to_json()["matches"]
    assert sorted(tuple(match["seats"].values()) for match in matches) == list(
        itertools.permutations(models, 2)
    )
    for match in matches:
        players = {
            agent: predicting(models[name], lambda seen: seen["observation"])
            for agent, name in match["seats"].items()
        }
        assert match["means"] == plain_returns(tictactoe.env(), players, 0)
        assert (match["episodes"], match["counted"]) == (3, 1)

    frame = result.to_pandas()
    assert frame.iloc[:, :3].astype(str).values.tolist() == [
        [row["policy"], row["episode"], row["seed"]] for row in commands.exported_rows(result.run)
    ]
    assert (
        frame["policy.player_2"] == "model_" + frame["training_steps.player_2"].astype(str) + "_steps"
    ).all()
    assert collections.Counter(frame["winner"]).items() >= {
        (s.policy, s.wins) for s in result.ratings if s.wins
    }

    blocks = list(result.document().blocks())
    (curve,) = next(block for block in blocks if isinstance(block, Lines)).series
    assert list(curve.y) == [by_policy(result)[name].rating for name in models]
    assert any(isinstance(block, Heatmap) for block in blocks)
    line = next(block for block in blocks if isinstance(block, Code)).text.splitlines()[0]
    *_, episode, _, match = shlex.split(line, comments=True)
    with RunFolder.open(result.run) as run:
        assert replay(run, match, int(episode), None).clean


def test_a_cycle_is_named_and_a_copy_changes_no_nash_average(tournament):
    result = tournament([ROCK, PAPER, SCISSORS, toy("Scripted")], "rps_v2", episodes=4)
    standings = by_policy(result)
    assert result.cycles == [[ROCK, SCISSORS, PAPER]] and "beats" in result.document().answer
    # Paper has two victims, which lifts its rating and nothing else.
    assert result.ratings[0].policy == PAPER
    assert [each.nash_average for each in result.ratings] == pytest.approx([0] * 4, abs=1e-6)
    weights = [standings[name].nash_weight for name in (ROCK, PAPER, SCISSORS)]
    assert weights == pytest.approx([1 / 6, 1 / 3, 1 / 3], abs=1e-6)
    once = by_policy(tournament(list(standings), "rps_v2", episodes=1))
    assert standings[PAPER].ci == pytest.approx(once[PAPER].ci)
    assert "Identical games count once" in " ".join(result.warnings)


def test_players_of_known_strength(tournament):
    result = tournament([ROCK, PAPER, SCISSORS], toy("Duel"), episodes=200)
    for standing, truth in zip(result.ratings, (100, 0, -100), strict=True):
        assert abs(standing.rating - truth) < standing.ci[1] - standing.ci[0] < 100
    assert abs(result.first_seat.value - 50) < np.ptp(result.first_seat.ci) < 100
    assert result.ratings[0].nash_weight == 1 and not result.cycles and not result.warnings


def test_a_league_plays_only_its_new_pairs(tournament, checkpoints, tmp_path):
    folder, options = checkpoints[1], {"episodes": 6, "openings": 2, "seed": 4, "stochastic": True}
    first = tournament(sorted(folder.glob("*.zip"))[:2], TIC_TAC_TOE, **options)
    grown = tournament([first.run, folder, "random"])
    with RunFolder.open(grown.run) as run:
        played = {host: units for host, units in run.results.units_by_host().items() if "copied" not in host}
    assert sum(played.values()) == (12 - 2) * 6
    whole = tournament([folder, "random"], TIC_TAC_TOE, **options)
    assert sorted(commands.export(grown.run).splitlines()) == sorted(commands.export(whole.run).splitlines())
    assert [each.rating for each in grown.ratings] == pytest.approx([each.rating for each in whole.ratings])
    for changed, cause in (
        ({"seed": 5}, "played with --seed 4"),
        ({"openings": 1}, "--openings differs"),
        (
            {"game": "classic/tictactoe_v3", "game_args": {"screen_height": 9}},
            "an argument of the game differs",
        ),
    ):
        with pytest.raises(farm.BadInput, match=cause):
            tournament([first.run, "random"], **changed)


def test_rows_depend_on_neither_workers_nor_a_kill(tournament, checkpoints, tmp_path):
    policies = [checkpoints[1] / "model_100_steps.zip", "random"]
    flags = [
        "tournament",
        *policies,
        "--game",
        TIC_TAC_TOE,
        "--episodes",
        300,
        "--stochastic",
        *("--workers", 3, "--verify", 0),
    ]
    process = subprocess.Popen(
        commands.command_line(*flags, "--out", "killed"),
        cwd=tmp_path,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )

    def stored():
        with contextlib.suppress(farm.BadInput):
            return len(commands.exported_rows(tmp_path / "killed"))

    commands.wait_until(stored)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert 0 < stored() < 600
    answer = commands.farm_json("resume", "killed", "--workers", 1, cwd=tmp_path)
    whole = tournament(policies, TIC_TAC_TOE, episodes=300, stochastic=True)
    assert commands.export(tmp_path / "killed") == commands.export(whole.run)
    assert [each["rating"] for each in answer["ratings"]] == [each.rating for each in whole.ratings]


@pytest.mark.parametrize(("culprit", "games"), [("Rock", 3), ("Outside", 30), ("Faulty", 3), ("Dying", 1)])
def test_an_illegal_move_or_a_crash_loses_the_game(culprit, games, tournament):
    result = tournament([toy(culprit), toy("FirstLegal")], TIC_TAC_TOE, episodes=games)
    winner, loser = result.ratings
    assert (winner.policy, winner.wins, winner.forfeits, winner.nash_weight) == (
        toy("FirstLegal"),
        2 * games,
        0,
        1,
    )
    assert loser.forfeits == 2 * games and np.isfinite(winner.rating)
    assert {row["forfeited_by"] for row in commands.exported_rows(result.run)} == {toy(culprit)}
    assert result.clean == (culprit == "Rock")


@pytest.mark.parametrize(
    ("agents", "side", "seatings"),
    [(["a", "b", "c"], [], 6), (["red_0", "red_1", "blue_0"], [], 6), (["a", "b", "c", "d"], ["a", "c"], 6)],
)
def test_more_than_two_seats(agents, side, seatings, tournament):
    result = tournament(
        [PAPER, ROCK, SCISSORS], toy("Auction"), game_args={"agents": agents}, side=side, episodes=5
    )
    assert [each.policy for each in result.ratings] == [SCISSORS, PAPER, ROCK]
    assert [each.mean_payoff for each in result.ratings] == pytest.approx([2.25, 1.25, 0.25], abs=0.2)
    assert len(result.matches) == seatings and result.ratings[0].losses == 0


def test_a_cooperative_game_is_ranked_by_payoff(tournament):
    arguments = {"agents": ["a", "b"], "shared": True}
    result = tournament(
        [ROCK, SCISSORS, PAPER], toy("Auction"), game_args=arguments, self_play=True, episodes=2
    )
    assert [each.policy for each in result.ratings] == [SCISSORS, PAPER, ROCK]
    assert result.cross_play.payoffs().tolist() == [[0, 2, 1], [2, 4, 3], [1, 3, 2]]
    assert "highest mean payoff" in result.document().answer


@pytest.mark.parametrize(("policies", "sides"), [(2, 3), (3, 7), (6, 3), (9, 4), (20, 6), (100, 3)])
def test_sampled_seatings_are_even_and_every_pair_meets(policies, sides):
    seatings = choose_seatings(policies, sides, 0)
    seats = collections.Counter((side, policy) for seating in seatings for side, policy in enumerate(seating))
    assert len(seats) == policies * sides and len(set(seats.values())) == 1
    assert meetings(seatings) >= set(itertools.permutations(range(policies), 2))
    assert len(seatings) <= policies * max(2, policies - 1)


def test_sides():
    assert choose_sides(["red_0", "blue_0", "red_1"], []) == [["red_0", "red_1"], ["blue_0"]]
    assert choose_sides(["p_0", "p_1", "p_2", "p_3"], ["p_1", "p_3"]) == [["p_1", "p_3"], ["p_0", "p_2"]]


@pytest.mark.parametrize(
    ("policies", "game", "options", "cause"),
    [
        (["random"], TIC_TAC_TOE, {}, "two policies or more"),
        (["random", ROCK], None, {}, "--game"),
        (["random", ROCK], "CartPole-v1", {}, "not a PettingZoo game"),
        (["random", ROCK], TIC_TAC_TOE, {"side": "player"}, "names every agent"),
        (["random", ROCK], TIC_TAC_TOE, {"precision": 0.1}, "no use for --precision"),
        (["random", commands.DEMO_POLICY], TIC_TAC_TOE, {}, r"Box\(6,\).*Box\(3, 3, 2\)"),
    ],
)
def test_refusals(policies, game, options, cause, tournament):
    with pytest.raises(farm.BadInput, match=cause):
        tournament(policies, game, **options)
