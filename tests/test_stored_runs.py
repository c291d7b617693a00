"""Runs that released versions saved. Never make these again: a later version must open them as they are."""

import json
import shutil

import pytest

import farm
from farm.jobs.job import KINDS, load_job
from farm.jobs.reporting import report_of
from farm.store.folder import FORMAT, RunFolder
from tests.commands import ROOT, export, farm_json

STORED = ROOT / "tests" / "stored"
RUNS = sorted(manifest.parent for manifest in STORED.glob("*/*/run.json"))


def assert_holds(now, then, where):
    """Keys may be added, and words may change."""
    if isinstance(then, dict):
        for key in then.keys() - {"run", "warnings"}:
            assert_holds(now[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert now == pytest.approx(then, nan_ok=True), where


def test_every_kind_has_one():
    assert {run.name for run in RUNS if run.parent.name == f"format-{FORMAT}"} == set(KINDS)


@pytest.mark.parametrize("stored", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_it_opens_whole(stored, tmp_path):
    run = shutil.copytree(stored, tmp_path / stored.name)
    assert export(run) == stored.with_suffix(".csv").read_text()
    result = json.loads(json.dumps(farm.load(run).to_json()))
    assert_holds(result, json.loads(stored.with_suffix(".json").read_text()), stored.name)
    with RunFolder.open(run) as folder:
        assert report_of(load_job(folder), folder).sections[-1].title == "Run it again"


def test_runs_that_need_no_other_file_go_on(tmp_path):
    for kind in ("roll", "evolve", "selfplay"):
        shutil.copytree(STORED / "format-1" / kind, tmp_path / kind)
    rolled = farm_json("resume", "roll", "--add", 500, "--workers", 1, cwd=tmp_path)
    assert [sum(each["counts"].values()) for each in rolled["results"]] == [1500, 1500]
    assert farm_json("resume", "evolve", "--add", 1, "--workers", 1, cwd=tmp_path)["generation"] == 4
    assert farm_json("resume", "selfplay", "--add", 1, "--workers", 1, cwd=tmp_path)["episodes"] == 2
