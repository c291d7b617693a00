import json
import shlex
import signal
import subprocess

import numpy as np
import pytest
from scipy import stats

import farm
from farm.errors import BadInput
from farm.jobs.episodes.replay import replay
from farm.jobs.job import load_job
from farm.jobs.reporting import report_of
from farm.report.document import Code, Heatmap, Lines
from farm.store.folder import RunFolder
from tests import commands
from tests.commands import export, exported_rows

TOYS = "tests.envs.conditions.toys"
DRIFT = f"{TOYS}:Drift"
RAMP = f"{TOYS}:Ramp"
RELEASED = ["policy", "episode", "seed", "return", "length", "status"]


def blocks(result, kind):
    return [block for block in result.document().blocks() if isinstance(block, kind)]


def test_a_cells_rows_are_those_of_eval_with_set(sweep, evaluate):
    vary = {"arg.g": [4, 12], "action-noise": "0.5", "attr.m": "uniform(0.5,2)"}
    result = sweep("random", "Pendulum-v1", vary=vary, set={"obs-delay": 1}, episodes=4, max_steps=30)
    rows = exported_rows(result.run)
    assert list(rows[0]) == [*RELEASED, "cell", *vary]
    assert len({row["attr.m"] for row in rows if row["cell"] != "0"}) == 4
    returns = {}
    for cell in [*result.unchanged, *result.cells]:
        given = cell.conditions | {"obs-delay": 1}
        alone = evaluate("random", "Pendulum-v1", set=given, episodes=4, verify=0, max_steps=30)
        own = [{key: row[key] for key in RELEASED} for row in rows if row["cell"] == str(cell.cell)]
        assert own == exported_rows(alone.run)
        assert (cell.mean, cell.ci) == (alone.mean, alone.ci)
        returns[cell.cell] = alone.returns
        assert cell.change == pytest.approx(np.mean(alone.returns - returns[0]))


def test_the_unchanged_environment_has_gymnasiums_bits(sweep, evaluate):
    result = sweep("random", "Pendulum-v1", vary={"attr.g": [10, 11]}, episodes=4)
    assert (
        result.unchanged[0].mean
        == evaluate("random", "Pendulum-v1", episodes=4, engine="gymnasium", verify=0).mean
    )
    assert (result.cells[0].change, result.cells[0].change_ci) == (0, (0, 0))


def test_compiled_cells_have_gymnasiums_rows(sweep):
    vary = {"attr.config.drag": [0.1, 0.2, 0.3], "obs-delay": 1, "action-noise": "uniform(0,1)"}
    compiled, plain = (
        sweep("random", DRIFT, vary=vary, episodes=8, engine=engine) for engine in ("compiled", "gymnasium")
    )
    assert export(compiled.run) == export(plain.run)
    with RunFolder.open(compiled.run) as run:
        assert list(run.results.units_by_way()) == ["compiled/CompiledLoop"]


def test_an_argument_may_lengthen_the_time_limit(sweep):
    result = sweep("random", "Pendulum-v1", vary={"arg.max_episode_steps": [5, 230]}, episodes=1)
    assert [row["length"] for row in exported_rows(result.run)] == ["200", "5", "230"]


def test_conditions_that_do_nothing_are_named(sweep):
    vary = {"attr.unused": [2, 3], "attr.fuel": [0.1, 0.2], "attr.wind": [0, 1], "option.x": "uniform(0,1)"}
    warned = " ".join(sweep("random", DRIFT, vary=vary, episodes=3).warnings)
    assert "attr.unused changed no episode" in warned
    assert "attr.fuel is overwritten" in warned
    assert "option.x changed nothing" in warned
    assert "attr.wind" not in warned


def test_a_drawn_value_that_an_instance_would_keep_does_not_leak(sweep):
    lazy, plain = (
        sweep("random", env, vary={"attr.load": "uniform(0,9)"}, episodes=40)
        for env in (f"{TOYS}:Lazy", RAMP)
    )
    assert export(lazy.run) == export(plain.run)


def test_a_condition_that_brings_in_a_global_generator_gets_the_remedy(sweep):
    result = sweep("random", f"{TOYS}:Gusty", vary={"attr.load": [0, 1]}, episodes=3, verify=None)
    for row in exported_rows(result.run)[-3:]:
        np.random.seed(int(row["seed"]))
        assert float(row["return"]) == np.random.normal()


def test_a_cell_that_only_fails_is_a_finding(sweep):
    result = sweep("random", DRIFT, vary={"attr.wind": [200, 1]}, episodes=60)
    assert [(cell.episodes, cell.failed) for cell in result.cells] == [(0, 60), (60, 0)]
    assert not result.clean
    assert result.document().answer == "Every episode of random fails with attr.wind=200."


def test_which_policy_is_best_where(sweep):
    policies = [f"{TOYS}:Left", f"{TOYS}:Right"]
    result = sweep(policies, RAMP, vary={"attr.tilt": [-1, 0, 1]}, episodes=16)
    left, right = result.policies
    assert [(each.policy, each.tied) for each in result.leaders] == [(left, []), (left, [right]), (right, [])]
    assert [cell.policy for cell in result.cells] == [left] * 3 + [right] * 3
    _, change = blocks(result, Lines)
    assert change.series[1].y == pytest.approx([-1, 0, 1])


def test_a_heat_map_says_what_it_averages_over(sweep):
    vary = {"attr.load": [0, 4], "attr.tilt": [0, -1], "obs-delay": [0, 1]}
    first = blocks(sweep("random", RAMP, vary=vary, episodes=4), Heatmap)[0]
    assert first.x_label == "attr.tilt (averaged over obs-delay)"


def test_the_report_of_a_grid_and_its_replay_command(sweep):
    result = sweep("random", RAMP, vary={"attr.load": [0, 4], "attr.tilt": [0, -1, -2]}, episodes=20)
    means, changes = blocks(result, Heatmap)
    assert (list(means.rows), list(means.columns)) == (["4", "0"], ["0", "-1", "-2"])
    assert np.asarray(changes.values)[:, 0] == pytest.approx([-4, 0])
    *_, episode, flag, cell = shlex.split(blocks(result, Code)[0].text.splitlines()[0])
    assert (flag, cell) == ("--cell", "6")
    with RunFolder.open(result.run) as run:
        again = replay(run, None, int(episode), None, 6)
        with pytest.raises(BadInput, match="--cell"):
            replay(run, None, 0, None)
        assert report_of(load_job(run), run).title == "Sweep"
    assert again.clean
    assert again.replayed.total == min(float(row["return"]) for row in exported_rows(result.run)[-20:])


def test_which_drawn_value_matters_most(sweep):
    result = sweep(
        "random", RAMP, vary={"attr.tilt": "uniform(0,1)", "attr.load": "uniform(0,8)"}, episodes=300
    )
    first, _ = result.cells[0].effects
    assert (first.name, first.leads) == ("attr.load", True)
    (line,) = blocks(result, Lines)[1].series
    assert stats.linregress(line.x, line.y).slope == pytest.approx(-1, abs=0.1)


def test_breaking_points(sweep):
    def searched(span, level):
        return sweep("random", RAMP, vary={"attr.load": span}, breaking_point=level, episodes=75)

    result = searched("0:10:3", 6.3)
    (point,) = result.breaking_points
    assert point.ci[0] < 3.7 < point.ci[1] < point.ci[0] + 1
    assert "falls below a mean return of 6.3 at attr.load = 3." in result.document().answer
    assert {cell.episodes for cell in result.cells if abs(cell.conditions["attr.load"] - 3.7) > 4} == {25}
    assert farm.load(result.run).to_json()["breaking_points"] == result.to_json()["breaking_points"]
    assert "stays above" in searched("0:2:3", 5).document().answer
    assert searched("-10:10:3", 5).breaking_points[0].verdict == "several"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either --vary"),
        ({"vary": {"attr.lod": [1]}}, "Did you mean 'load'"),
        ({"vary": {"attr.load": [1]}, "set": {"attr.load": 2}}, "both varied and fixed"),
        ({"vary": {"attr.load": "0:1", "attr.tilt": "0:1"}, "breaking_point": 1}, "one range"),
        ({"vary": {"attr.load": "uniform(0,1)"}, "breaking_point": 1}, "not drawn values"),
        ({"vary": {"attr.load": [1]}, "engine": "envpool"}, "nv[pP]ool"),
    ],
)
def test_refusals(sweep, options, message):
    with pytest.raises(BadInput, match=message):
        sweep("random", RAMP, **options)


def test_the_command_gives_one_export_after_a_kill_and_a_top_up(sweep, tmp_path):
    scenarios = "name,attr.wind,action-noise\nweak,2,\n=blind,,0.5\n"
    (tmp_path / "cases.csv").write_text(scenarios)
    (tmp_path / "sweep.yaml").write_text(
        f"env: {DRIFT}\nscenarios: cases.csv\nset: {{action-delay: 1}}\nepisodes: 1500\nverify: 0\n"
    )
    line = commands.command_line("sweep", "random", "--config", "sweep.yaml", "--workers", 1, "--out", "run")
    with subprocess.Popen(
        line, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        commands.wait_until(lambda: (tmp_path / "run/run.json").exists() and exported_rows(tmp_path / "run"))
        process.send_signal(signal.SIGKILL)
    json.dumps(farm.load(tmp_path / "run").to_json())
    resumed = commands.farm_json("resume", "run", "--add", 4, "--workers", 3, cwd=tmp_path)
    unbroken = sweep(
        "random", DRIFT, scenarios=tmp_path / "cases.csv", set={"action-delay": 1}, episodes=1504
    )
    assert export(tmp_path / "run") == export(unbroken.run)
    assert [cell["conditions"] for cell in resumed["cells"]] == [{"attr.wind": 2}, {"action-noise": 0.5}]
    assert resumed["cells"][1]["change_ci"] == list(unbroken.cells[1].change_ci)
    assert exported_rows(unbroken.run)[-1]["scenario"] == "'=blind"


def test_another_score_decides_the_cells_and_the_worst(sweep):
    rates = sweep("random", RAMP, vary={"attr.load": [1, 5, 10]}, score="is_success", episodes=40)
    successes = sum(row["is_success"] == "1.0" for row in exported_rows(rates.run) if row["cell"] == "2")
    assert [cell.mean for cell in rates.cells] == [1, successes / 40, 0]
    assert rates.cells[2].ci == pytest.approx(tuple(stats.binomtest(0, 40).proportion_ci()))
    costs = sweep("random", RAMP, vary={"attr.load": [1, 5]}, score="cost", minimize=True, episodes=5)
    frame = costs.to_pandas()
    assert costs.worst().conditions == {"attr.load": 5}
    assert costs.worst().worst[0][2] == frame["cost"].max()
