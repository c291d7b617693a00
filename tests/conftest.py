import itertools
import os
import warnings
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def pytest_configure():
    # One cache for all test processes, so that kernels compile once. It is not the user's own.
    os.environ.setdefault("FARM_CACHE", str(ROOT / ".pytest_cache" / "farm"))
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # Under --dist loadgroup, a file's tests share a process and its fixtures, unless they name a group.
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))


@pytest.fixture(scope="session")
def zoo():
    """The folder of published RL Zoo agents."""
    folder = ROOT.parent / "shared" / "agents"
    if not folder.is_dir():
        pytest.skip("../shared/agents is not here")
    return folder


@pytest.fixture(scope="session")
def pool():
    """Two warm workers, for tests that need not start their own."""
    import farm

    with farm.Farm(workers=2) as started:
        yield started


@pytest.fixture
def evaluate(pool, tmp_path):
    """`farm.evaluate` on the warm workers, with its warnings left in the result."""
    numbers = itertools.count()

    def call(*arguments, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return pool.evaluate(*arguments, **{"out": tmp_path / f"run{next(numbers)}"} | options)

    return call
