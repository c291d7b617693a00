import itertools
import warnings

import pytest

from farm.rollout.planner import Planner
from tests.in_process import NoHelper


@pytest.fixture
def sweep(pool, tmp_path, monkeypatch):
    """`farm.sweep` on the warm workers, planned in this process and unverified, to save starting others."""
    monkeypatch.setattr(pool._session, "planner", Planner(NoHelper()))
    numbers = itertools.count()

    def call(*arguments, **options):
        with warnings.catch_warnings(action="ignore"):
            return pool.sweep(
                *arguments, **{"out": tmp_path / f"sweep{next(numbers)}", "verify": 0} | options
            )

    return call
