"""Every kind of run from Python."""

import csv
import io
import subprocess
import sys

import pytest

import farm
from tests.commands import export
from tests.test_stored_runs import RUNS, STORED


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_the_frame_holds_the_rows_of_the_export(run):
    pandas = pytest.importorskip("pandas")
    result = farm.load(run)
    assert type(result) is getattr(farm, type(result).__name__)
    frame = result.to_pandas()
    header, *rows = csv.reader(io.StringIO(export(run)))
    assert (list(frame.columns[: len(header)]), len(frame)) == (header, len(rows))
    for place, cells in enumerate(zip(*rows, strict=True)):
        column = frame.iloc[:, place]
        if pandas.api.types.is_float_dtype(column):
            assert list(column) == pytest.approx([float(cell or "nan") for cell in cells], nan_ok=True)
        else:
            assert [str(value) for value in column.fillna("")] == list(cells)


def test_the_frame_says_how_each_policy_was_trained():
    pytest.importorskip("pandas")
    steps = farm.load(STORED / "format-1" / "eval").to_pandas().groupby("policy")["training_steps"].first()
    assert steps.isna().to_dict() == {"model": False, "random": True}


def test_load_can_insist_on_a_kind():
    with pytest.raises(farm.BadInput, match="made by `farm roll`"):
        farm.load(STORED / "format-1" / "roll", farm.ComparisonResult)


def test_pandas_is_imported_only_when_asked_for():
    run = str(STORED / "format-1" / "compare")
    code = f"import sys, farm; farm.load({run!r}).to_json(); print(*sys.modules)"
    assert "pandas" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
