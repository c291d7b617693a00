"""Runs of the release open, replay, resume and top up to the answers that the release gave.

Never make the runs or the answers again to pass this. See scripts/store_release.py.
"""

import json
import sys

import pytest

from tests.released import steps

RUNS = list(steps.stored_runs())
TIMINGS = {"seconds", "elapsed_seconds", "steps_per_second", "units_per_second"}
WORDS = {"run", "warnings"}
PICKLED_FUNCTIONS = ("live", "live-agent")


def assert_holds(now, then, where):
    """Keys may be added. Timings and words may change."""
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), where
        for key in then.keys() - TIMINGS - WORDS:
            assert_holds(now[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert now == pytest.approx(then), where


def answers(name):
    return json.loads((steps.HERE / "answers" / f"{name}.json").read_text())


@pytest.fixture
def project(tmp_path):
    steps.unpack(tmp_path)
    yield tmp_path
    # A replay imports it here, and the next test has its own copy.
    sys.modules.pop("yards", None)


@pytest.mark.parametrize("name", RUNS)
def test_it_opens_and_stays_as_it_was(name, project):
    run = project / name
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert_holds(steps.opened(run), answers(name)["opened"], name)
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize("name", RUNS)
def test_it_replays_resumes_and_tops_up(name, project):
    expected = answers(name)
    if name in PICKLED_FUNCTIONS and sys.version_info[:2] != (3, 11):
        pytest.skip("it holds bytecode of Python 3.11")
    if name in steps.SIMULATORS and steps.simulator_digest(steps.SIMULATORS[name]) != expected["simulator"]:
        pytest.skip("stock Gymnasium gives other bits here than where the run was made")
    assert_holds(steps.replayed(project / name), expected["replayed"], f"{name} replayed")
    assert_holds(steps.resumed(project / name), expected["resumed"], f"{name} resumed")
