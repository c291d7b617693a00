import itertools
import warnings

import pytest


@pytest.fixture
def sweep(pool, tmp_path):
    """`farm.sweep` on the warm workers, unverified to save time, with its warnings left in the result."""
    numbers = itertools.count()

    def call(*arguments, **options):
        with warnings.catch_warnings(action="ignore"):
            return pool.sweep(
                *arguments, **{"out": tmp_path / f"sweep{next(numbers)}", "verify": 0} | options
            )

    return call
