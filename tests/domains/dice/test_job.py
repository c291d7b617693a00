import json
import re

import pytest
from scipy import stats

from farm.cluster.options import ClusterOptions
from farm.domains.dice.job import Roll
from farm.errors import BadInput
from farm.jobs.job import load_job
from farm.jobs.reporting import report_of
from farm.jobs.resuming import resized
from farm.jobs.session import Session
from farm.report.document import Histogram
from farm.report.progress import Display
from farm.store.folder import RunFolder
from tests.commands import ROOT, export, exported_rows, farm, farm_json, refusal
from tests.domains.dice.enumeration import chi_squared_p, die, pool, rerolled

EXPRESSIONS = ["(4d6rr1kh3)rr<12", "-d4 * (2D20KL1)ro>15", "7"]


@pytest.fixture(scope="module")
def session():
    with Session(ClusterOptions.parse(workers=1), Display()) as started:
        yield started


def test_the_study_matches_enumeration_with_any_workers_and_after_adding(tmp_path, session):
    farm(
        "roll",
        "--config",
        ROOT / "configs/dice-study.yaml",
        "--rolls",
        "5e5",
        "--workers",
        2,
        "--out",
        "a",
        cwd=tmp_path,
    )
    results = farm_json("resume", "a", "--add", "1e5", "--workers", 1, cwd=tmp_path)["results"]
    best_three = pool(rerolled(die(6), "rr", "", 1), 4, slice(1, None))
    for threshold, result in zip(range(9, 17), results, strict=True):
        assert (result["expression"], result["rolls"]) == (f"(4d6rr1kh3)rr<{threshold}", 600_000)
        counts = {int(total): count for total, count in result["counts"].items()}
        assert chi_squared_p(counts, rerolled(best_three, "rr", "<", threshold)) > 1e-3
    session.start(Roll.of([result["expression"] for result in results], 600_000, 0), tmp_path / "b")
    assert export(tmp_path / "a") == export(tmp_path / "b")


def test_a_definition_survives_saving_and_loading(tmp_path, session):
    session.start(Roll.of(EXPRESSIONS, 1, 5), tmp_path / "a")
    first = json.loads((tmp_path / "a/run.json").read_text())["job"]
    for add in (1, 998, 600_000, 0):
        with RunFolder.open(tmp_path / "a", write=True) as run:
            assert session.resume(resized(load_job(run), {}, add), run).clean
    assert json.loads((tmp_path / "a/run.json").read_text())["job"] == first | {"rolls": 601_000}
    session.start(Roll.of(EXPRESSIONS, 601_000, 5), tmp_path / "b")
    assert export(tmp_path / "a") == export(tmp_path / "b")


def test_shares_have_intervals_in_the_export_and_the_report(tmp_path, session):
    session.start(Roll.of(EXPRESSIONS, 500, 0), tmp_path / "a")
    for row in exported_rows(tmp_path / "a"):
        expected = stats.binomtest(int(row["count"]), 500).proportion_ci(method="wilson")
        assert (float(row["low"]), float(row["high"])) == pytest.approx(expected)
    with RunFolder.open(tmp_path / "a") as run:
        [chart] = [each for each in report_of(load_job(run), run).blocks() if isinstance(each, Histogram)]
    assert [bins.label for bins in chart.series] == EXPRESSIONS
    assert all(
        (bins.low <= bins.heights).all() and (bins.heights <= bins.high).all() for bins in chart.series
    )


@pytest.mark.parametrize("arguments", [([], 1, 0), (["d6"], 0, 0), (["d6"], 10**13, 0), (["d6"], 1, -1)])
def test_sizes_out_of_range_are_refused(arguments):
    with pytest.raises(BadInput, match=r"from [01] to"):
        Roll.of(*arguments)


def test_a_bad_expression_leaves_no_run(tmp_path):
    assert "  (3d6)rr<19\n       ^" in refusal("roll", "d6", "(3d6)rr<19", cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_job_in_the_manual_runs(tmp_path, session, monkeypatch):
    [code] = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/contributing/new-job.md").read_text(), re.DOTALL
    )
    (tmp_path / "sixes.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    import sixes

    job = sixes.Sixes(blocks=3, seed=0)
    result = session.start(job, tmp_path / "a")
    assert result.clean and "sixes" in result.document().answer
    assert result.to_json()["share"] == pytest.approx(1 / 6, abs=0.003)
    with RunFolder.open(tmp_path / "a", write=True) as run:
        assert session.resume(resized(job, {}, 2), run).to_json()["rolls"] == 500_000
        assert len(next(job.resized(5).export(run).chunks)[0]) == 5
