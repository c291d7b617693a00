import itertools

import msgspec
import pytest

from farm.cluster.options import ClusterOptions
from farm.games.spec import GameInfo
from farm.helper import Helper
from farm.inputs.references import resolve_reference
from farm.jobs.best_response.cases import BestResponseRequest
from farm.jobs.best_response.job import BestResponse
from farm.jobs.session import Session
from farm.report.progress import Display


class QuietDisplay(Display):
    def warn(self, text):
        self.warned.append(text)


class ThisProcess(Helper):
    """Saves each test an import of torch. The tests of the commands use the real helper."""

    def call(self, function, *arguments, timeout=None):
        found = resolve_reference(function)(*arguments)
        # Everything that pytest has imported would pass for the game's own code.
        return msgspec.structs.replace(found, code={}) if isinstance(found, GameInfo) else found


@pytest.fixture(scope="session")
def session():
    with Session(ClusterOptions.parse(workers=1), QuietDisplay()) as started:
        yield started


@pytest.fixture(scope="session")
def helper():
    return ThisProcess()


@pytest.fixture
def plan(helper):
    return lambda folder, episodes=1, **options: BestResponse.of(
        BestResponseRequest(folder=folder, episodes=episodes, **options), helper
    )


@pytest.fixture
def respond(session, plan, tmp_path):
    numbers = itertools.count()
    return lambda *arguments, **options: session.start(
        plan(*arguments, **options), tmp_path / f"run{next(numbers)}"
    )
