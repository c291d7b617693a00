"""Whole runs on plain functions, whose answers are known."""

import json

import numpy as np
import pytest
from msgspec.structs import replace

from farm.errors import RunStopped
from farm.jobs.evolve.result import export_members
from farm.jobs.evolve.saving import save_members
from farm.jobs.evolve.search import Goal, Objectives
from farm.jobs.job import load_job
from farm.jobs.reporting import report_of
from farm.report.document import Panels
from farm.report.files import save_report
from farm.store.folder import RunFolder
from tests.commands import ROOT, exported_rows
from tests.jobs.evolve import problems
from tests.jobs.evolve.examples import PROBLEMS, WELLS, population_of


def test_the_zdt1_config_beats_the_papers_distance(evolve):
    result = evolve("--config", ROOT / "configs" / "evolve-zdt1.yaml")
    assert (result.generation, result.evaluations, len(result.front), result.clean) == (
        250,
        25_000,
        100,
        True,
    )
    f1 = np.linspace(0, 1, 2000) ** 2
    true_front = np.column_stack([f1, 1 - np.sqrt(f1)])
    distances = np.linalg.norm(result.scores[:, None] - true_front, axis=2).min(axis=1)
    assert distances.mean() < 0.033482 / 10
    assert 0.658 < result.hypervolume < 2 / 3
    whole_population = 100 * 30 * 8
    assert (result.run / "results.sqlite").stat().st_size / 250 < whole_population / 3


def test_children_that_fail_rank_last_and_are_counted(evolve, tmp_path):
    result = evolve(**WELLS | {"function": f"{PROBLEMS}:treacherous", "generations": 12})
    rows = exported_rows(result.run)
    assert [int(row["id"]) for row in rows] == list(range(240))
    assert result.failed == result.failures.total() == sum(row["status"] == "failed" for row in rows) > 0
    assert {reason.splitlines()[-1] for reason in result.failures} == {
        "ValueError: too high",
        "The score left is missing, NaN or infinite.",
    }
    assert not result.clean
    assert np.isfinite(population_of(result.run).scores).all()
    for member in result.front:
        assert member.scores.items() <= problems.two_wells(member.x).items()
        assert (rows[member.id]["status"], json.loads(rows[member.id]["x"])) == ("front", member.x)
    assert np.median([abs(member.x[1]) for member in result.front]) < 0.1

    with RunFolder.open(result.run) as run:
        document = report_of(load_job(run), run)
        saved = save_members(run, [], tmp_path / "vectors").files
    assert [np.load(saved[member.id]).tolist() for member in result.front] == [m.x for m in result.front]
    last = [block for block in document.blocks() if isinstance(block, Panels)][-1]
    names = [chart.name for chart in last.charts]
    assert (names[:2], names[3]) == (["parents (20)", "children (20)"], "survivors (20)")
    assert "Selection in generation 12" in save_report(document, tmp_path / "report.html").read_text()


def test_a_child_that_ends_its_worker_fails_alone(evolve):
    result = evolve(**WELLS | {"function": f"{PROBLEMS}:fatal", "generations": 1, "population": 8})
    population = population_of(result.run)
    fatal = population.genomes[:, 1] > 1.4
    assert result.failed == fatal.sum() == 1
    assert (np.isnan(population.scores[:, 0]) == fatal).all()


def test_failures_from_outside_lose_nothing(plan, session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = plan(**WELLS | {"function": f"{PROBLEMS}:needs_licence", "generations": 2})
    (tmp_path / "expired").touch()
    with pytest.raises(RunStopped, match=r"(?s)first generation failed.*no licence"):
        session.start(job, tmp_path / "run")
    (tmp_path / "expired").unlink()
    with RunFolder.open(tmp_path / "run", write=True) as run:
        assert session.resume(job, run).clean
        before = population_of(run.path)
        assert np.isfinite(before.scores).all()
        (tmp_path / "expired").touch()
        assert session.resume(job.resized(3), run).failed == 20
    assert (population_of(tmp_path / "run").genomes == before.genomes).all()


def test_luck_neither_keeps_a_member_nor_shows_in_its_score(evolve):
    settings = {"function": f"{PROBLEMS}:noisy", "bounds": [[-0.1, 0.1]], "objectives": {"minimize": "cost"}}
    result = evolve(**settings, population=20, generations=30, episodes=1, held_out=100)
    [best] = result.front
    assert result.history[-1].front[0, 0] < -1
    low, high = best.ci["cost"]
    assert low < best.x[0] ** 2 < high
    assert high - low == pytest.approx(2 * 1.98 / 10, rel=0.2)
    # Were a score kept for life, the luckiest of all the generations would make up the population.
    assert population_of(result.run).ids.min() >= 20 * 18


def test_a_function_that_does_not_repeat_is_warned_of(plan):
    job = plan(function=f"{PROBLEMS}:unseeded", bounds=[[0, 1]], objectives={"minimize": "cost"})
    assert "not reproducible" in job.plan().warnings[0]


@pytest.mark.parametrize(("function", "noisy"), [("seldom_loses", True), ("seeds_itself", False)])
def test_noise_is_found_even_where_two_seeds_agree(function, noisy, plan):
    job = plan(function=f"{PROBLEMS}:{function}", bounds=[[0, 1]], objectives={"minimize": "cost"})
    assert (job.search.noisy, job.warnings) == (noisy, [])


def test_a_score_never_shares_an_exported_columns_name(plan):
    search = replace(plan(**WELLS).search, objectives=Objectives([[Goal("minimize", "x")]]))
    assert export_members(None, search, 0).header[-2:] == ["score_x", "x"]


def test_a_run_starts_from_the_best_of_an_earlier_one(evolve):
    settings = WELLS | {"objectives": {"maximize": "right"}, "generations": 5}
    earlier = evolve(**settings)
    later = evolve(**settings | {"start_from": str(earlier.run), "population": 2, "generations": 1})
    assert later.front[0].x == earlier.front[0].x
    assert later.front[0].scores["right"] > 10
