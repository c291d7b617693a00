"""`farm report`, on real runs."""

import csv
import shlex

import numpy as np

from farm.jobs.job import load_job
from farm.jobs.reporting import report_of
from farm.report.files import render
from farm.store.folder import RunFolder
from farm.work import Rows
from tests.commands import export, farm, farm_json, refusal
from tests.report.browser import assert_fits, opened

LABELS = ["<script>alert(1)</script>", "=cmd|' /C calc'!A0", r"50% of \input{x} & $y_1$"]
ENV = f"""
from tests.sample_envs import Walk

class Labelled(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {{"level": {LABELS!r}[seed % 3]}}
"""


def test_a_comparison_with_failures_and_awkward_names(tmp_path):
    (tmp_path / "own.py").write_text(ENV)
    flags = ["--env", "own:Labelled", "--env-arg", "fault=raise", "--failed-return", 0, "--by", "level"]
    flags += ["--episodes", 60, "--workers", 1, "--out", "my run"]
    farm("compare", "tests.sample_envs:Zero", "random", *flags, cwd=tmp_path, status=1)
    saved = farm_json(
        "report", "my run", "--figures", "svg", "--tables", "csv", "--tables", "tex", cwd=tmp_path
    )
    run = tmp_path / "my run"
    assert "my run/figures/the-lead-of-random.svg" in saved["figures"]

    assert farm_json("report", "my run", "--to", "paper", cwd=tmp_path)["report"] == "paper/report.html"

    with (run / "tables" / "by-level.csv").open() as file:
        assert {row["level"] for row in csv.DictReader(file)} >= {LABELS[0], f"'{LABELS[1]}", LABELS[2]}
    latex = (run / "tables" / "by-level.tex").read_text()
    assert r"50\% of \textbackslash{}input\{x\} \& \$y\_1\$" in latex

    with opened(tmp_path / saved["report"]) as page:
        assert page.locator(".answer").inner_text().startswith("random is the best of 2 policies")
        assert page.locator("script").count() == 0
        assert set(LABELS) <= set(page.locator("td").all_inner_texts())
        sections = {"Ranking", "Returns", "By level", "Worst episodes", "Failures", "Hosts", "Run it again"}
        assert sections <= set(page.locator("h2").all_inner_texts())
        for width in (1400, 360):
            assert_fits(page, width)
        code = "\n".join(page.locator("pre").all_inner_texts())
    assert "the physics exploded" in code

    again = next(line for line in code.splitlines() if line.startswith("farm compare"))
    farm(*shlex.split(again)[1:], "--out", "again", cwd=tmp_path, status=1)
    assert export(tmp_path / "again") == export(run)


def test_a_million_episodes_make_a_small_report(evaluate):
    """The rows are synthetic, since what matters here is their number."""
    folder, count, rng = (
        evaluate("random", env="tests.sample_envs:Walk", episodes=1).run,
        10**6,
        np.random.default_rng(0),
    )
    columns = {
        "return": rng.normal(size=count),
        "length": rng.integers(1, 500, count),
        "status": np.zeros(count, np.uint8),
    }
    with RunFolder.open(folder, write=True) as run:
        run.results.discard("policy/0")
        run.results.add("policy/0", Rows(0, count, columns), "local")
        page = render(report_of(load_job(run).resized(count), run))
    assert "over 1,000,000 episodes" in page
    assert len(page.encode()) < 10**6


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    assert "has no run.json" in refusal("report", ".", cwd=tmp_path)
