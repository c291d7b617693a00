"""Gains against the exact ones."""

import numpy as np
import pytest

from farm.jobs.best_response.result import Gain
from farm.report.document import Caution, Intervals, Panels
from tests.commands import exported_rows
from tests.games.economist import write_economist
from tests.games.toys import mixture, rock_paper_scissors, tit_for_tat, write_rollout


def test_rock_paper_scissors_with_default_settings(respond, tmp_path):
    folder = rock_paper_scissors(tmp_path / "rollout")
    given = {path: path.read_bytes() for path in folder.rglob("*.*")}
    quick = respond(folder, 30, agent_types=["learner"], eval_games=1000)
    uniform, lines = (
        quick.to_json()["results"][1],
        (folder / "br_learner_output.txt").read_text().splitlines(),
    )
    assert [line.partition(":")[0] for line in lines] == ["checkpoint 0", "checkpoint latest"]
    result = respond(folder, 300, agent_types=["learner"], tags=["0"])
    (biased,) = result.to_json()["results"]
    assert biased["improvement"] == pytest.approx(0.3, abs=0.05)
    assert biased["improvement"] == pytest.approx(biased["after"] - biased["before"])
    assert 0 < biased["ci"][0] < biased["improvement"] < biased["ci"][1] < biased["ci"][0] + 0.06
    assert uniform["ci"][0] < 0 < uniform["ci"][1]
    output = folder / "br_learner_output.txt"
    assert {path: path.read_bytes() for path in folder.rglob("*.*") if path != output} == given
    assert f"improvement {biased['improvement']:.6g} (std 0)" in output.read_text()
    learners = result.path / "learners" / "rollout" / "from_0" / "repeat_0"
    assert sorted(path.name for path in learners.iterdir()) == [f"learner_policy_{n}00.pt" for n in (1, 2, 3)]
    assert "lower bound" in result.document().answer


def test_against_tit_for_tat_it_cooperates_until_the_last_round(respond, tmp_path):
    policies = {"learner_policy_0": mixture([0.5, 0.5], 7), "rival_policy_0": tit_for_tat()}
    folder = write_rollout(tmp_path / "rollout", "Dilemma", policies)
    (found,) = respond(folder, 100, agent_types=["learner"], tags=["0"], eval_games=600).to_json()["results"]
    assert found["before"] == pytest.approx((4 + 4 * 2.25) / 5, abs=0.05)
    # Always cooperating gives 3, and always defecting 1.8.
    assert (4 * 3 + 5) / 5 - 0.05 < found["after"] <= (4 * 3 + 5) / 5 + 1e-9


def test_one_deviator_gains_where_its_whole_type_cannot_and_a_pure_policy_is_no_trap(respond, tmp_path):
    policies, agents = {"player_policy_0": mixture([1.0, 0, 0])}, {"agents": ["player_0", "player_1"]}
    folder = write_rollout(tmp_path / "rollout", "RockPaperScissors", policies, game_args=agents)
    together, alone = (
        respond(folder, 80, tags=["0"], eval_games=200, deviator=who) for who in ("all", "one")
    )
    assert together.to_json()["results"][0]["improvement"] == 0
    assert "--deviator one" in str(together.document()) and "--deviator one" not in str(alone.document())
    (found,) = alone.to_json()["results"]
    assert (found["deviator"], found["before"]) == ("player_0", 0) and found["after"] > 0.95


def test_an_option_that_the_learner_never_took_is_found(respond, tmp_path):
    policies = {"learner_policy_0": mixture([0.5, 0, 0.5]), "rival_policy_0": mixture([1.0, 0, 0])}
    folder = write_rollout(tmp_path / "rollout", "RockPaperScissors", policies)
    (found,) = respond(folder, 80, agent_types=["learner"], tags=["0"], eval_games=200).to_json()["results"]
    assert found["before"] == pytest.approx(-0.5, abs=0.15) and found["after"] > 0.95


def test_a_gain_that_only_lengthens_the_game_is_not_hidden(respond, tmp_path):
    policies = dict.fromkeys(("learner_policy_0", "rival_policy_0"), mixture([1 / 3] * 3))
    folder = write_rollout(tmp_path / "rollout", "Survival", policies)
    result = respond(folder, 40, agent_types=["learner"], tags=["0"], eval_games=300)
    (found,) = result.to_json()["results"]
    assert (found["before"], found["after"]) == pytest.approx((1, 1))
    assert found["per_game"]["improvement"] == pytest.approx(4 - (1 + 1 / 3 + 1 / 9 + 1 / 27), abs=0.2)
    assert any(
        isinstance(block, Caution) and "whole game" in block.text for block in result.document().blocks()
    )


def test_an_experiment_of_the_ai_economists_folders_with_repeats(respond, session, tmp_path):
    for name in ("a", "b é"):
        write_economist(tmp_path / "experiment" / name)
    (tmp_path / "experiment" / "plots").mkdir()
    result = respond(tmp_path / "experiment", 2, experiment=True, repeats=2, eval_games=8)
    found = result.to_json()["results"]
    assert [(each["agent_type"], each["checkpoint"]) for each in found] == 2 * [
        (name, "latest") for name in ("consumer", "firm", "government")
    ]
    assert result.clean and found[0] | {"rollout": found[3]["rollout"]} == found[3]
    assert found[2]["before"] == pytest.approx(6 * found[0]["before"])
    warned = " ".join(session.display.warned)
    assert "Checkpoint 0 is skipped" in warned and "plots is not a rollout" in warned
    (line,) = (tmp_path / "experiment" / "b é" / "br_firm_output.txt").read_text().splitlines()
    assert f"(std {abs(np.subtract(*found[1]['improvements'])) / 2:.3g}), 95%" in line

    rows = exported_rows(result.path)[:16]
    assert len({row["seed"] for row in rows}) == 16
    assert np.mean([float(row["return_after"]) for row in rows]) / 60 == pytest.approx(found[0]["after"])
    kinds = [type(block) for block in result.document().blocks()]
    assert kinds.count(Intervals) == kinds.count(Panels) == 6


def test_the_interval_covers_the_true_gain_when_games_differ_in_length():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        short, long = rng.integers(1, 4, 150), rng.integers(1, 10, 150)
        # Over all moves, the mean reward is E[n²] / E[n]: 7/3 before and 19/3 after.
        low, high = Gain.of([np.stack([short**2, short, long**2, long], axis=1)], 1).per_step.ci
        covered += low < 4 < high
    assert 0.92 < covered / 400 < 0.98
