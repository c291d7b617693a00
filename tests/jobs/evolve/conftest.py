import itertools
from pathlib import Path

import pytest
import yaml

from farm.cli.evaluation_flags import read_settings
from farm.cli.evolve import evolve as command
from farm.cluster.options import ClusterOptions
from farm.jobs.evolve.request import plan_evolution, read_request
from farm.jobs.session import Session
from farm.report.progress import TerminalDisplay


@pytest.fixture(scope="package")
def session():
    with Session(ClusterOptions.parse(workers=2), TerminalDisplay()) as started:
        yield started


@pytest.fixture
def plan(session, tmp_path):
    """The job that `farm evolve` makes of these config keys, or of a config file and flags."""

    def call(*arguments, **keys):
        if keys:
            (tmp_path / "config.yaml").write_text(yaml.safe_dump(keys))
            arguments = ("--config", tmp_path / "config.yaml")
        with command.make_context("farm evolve", list(map(str, arguments))) as context:
            return plan_evolution(read_request(context.params), read_settings(context.params), session)

    return call


@pytest.fixture
def evolve(plan, session, tmp_path):
    """Runs that job on warm workers."""
    folders = (Path(tmp_path, f"run{number}") for number in itertools.count())
    return lambda *arguments, **keys: session.start(plan(*arguments, **keys), next(folders))
