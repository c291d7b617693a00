import gc
import itertools
import os
import warnings
from pathlib import Path

import pytest

from tests import forks

ROOT = Path(__file__).parent.parent


def pytest_addoption(parser):
    parser.addoption("--no-forks", action="store_true", help="start every process anew; see tests/forks.py")


def pytest_configure():
    # Imports and the compiler make many objects and little garbage.
    gc.set_threshold(50_000)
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


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def fork_servers(request):
    with forks.servers() as folder, pytest.MonkeyPatch.context() as patch:
        if not request.config.getoption("--no-forks"):
            forks.install()
            patch.setenv(forks.FOLDER_VARIABLE, folder)
        yield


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
