import itertools
import warnings

import pytest

from farm.cluster.options import ClusterOptions
from farm.jobs.compare.job import Comparison
from farm.jobs.episodes.entrants import Entrants
from farm.jobs.evaluate import Evaluation
from farm.jobs.session import Session
from farm.report.progress import Display
from farm.rollout.settings import Settings


@pytest.fixture(scope="package")
def session():
    with Session(ClusterOptions.parse(workers=1), Display(), Evaluation.preload) as started:
        yield started


@pytest.fixture
def start(session, tmp_path):
    numbers = itertools.count()

    def call(job, out=None):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return session.start(job, tmp_path / (out or f"run{next(numbers)}"))

    return call


@pytest.fixture
def compare(session, start):
    """`farm compare` on a warm worker."""

    def call(*arguments, race=False, pick=None, pick_episodes=None, **flags):
        entrants = Entrants(list(map(str, arguments)), Settings(**flags), "seed" in flags)
        return start(Comparison.between(entrants, race, session, pick, pick_episodes))

    return call


@pytest.fixture
def evaluated(session, start):
    """The folder of a finished `farm eval`."""

    def call(out, *policies, **flags):
        return start(Evaluation.of(list(map(str, policies)), Settings(**flags), session), out).run

    return call
