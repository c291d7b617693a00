import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from farm.helper import Helper
from farm.policies.checkpoints import find_policies
from farm.policies.runtimes import build_actor
from farm.policies.sources import capture_policy, policy_files, prepare_policy
from farm.rollout.planner import Planner
from farm.rollout.runner import open_runner
from farm.rollout.settings import Settings
from farm.work import Batch
from tests.in_process import NoHelper


@pytest.fixture(scope="session")
def helper():
    with Helper() as helper:
        yield helper


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The live model of a kind, and its zip."""
    from tests.policies.kinds import KINDS, MISBEHAVING, build

    @functools.cache
    def save(name):
        model, path = build({**KINDS, **MISBEHAVING}[name]), tmp_path_factory.mktemp("model") / "model.zip"
        model.save(path)
        return model, path

    return save


@pytest.fixture(scope="session")
def prepare(helper):
    def prepare(path, kernel="dense", **options):
        """Only dense networks run on the kernel unless asked, so that the others try torch."""
        [found] = find_policies([str(path)], **options)
        return prepare_policy(replace(found, kernel=kernel), helper)

    return prepare


@pytest.fixture(scope="session")
def actor_of(helper):
    def actor_of(spec, deterministic=True):
        files = {key: Path(file.path) for key, file in policy_files(spec, helper).items()}
        return build_actor(spec, files, deterministic)

    return actor_of


@pytest.fixture(scope="session")
def plan(tmp_path_factory):
    """The specs for a policy on a toy, or on `env`."""
    planner = Planner(NoHelper())

    def plan(policy, observations="vector", actions="discrete", masks=False, **options):
        if "env" not in options:
            options["env"] = f"tests.policies.toys:{'Toy' if masks else 'Unmasked'}"
            options["engine"] = "gymnasium"  # Compiling each toy would take longer than all the rest.
            options["env_args"] = {"observations": observations, "actions": actions}
        given = capture_policy(policy, tmp_path_factory.mktemp("live"), None)
        return planner.plan([given], Settings(**options))

    return plan


@pytest.fixture(scope="session")
def returns_of():
    """Plays a spec's first episodes here, and checks that some have the same bits alone."""

    def returns_of(spec, episodes=40, after_planning=lambda: None):
        files = {key: Path(file.path) for key, file in spec.files(NoHelper()).items()}
        after_planning()
        runner = open_runner(spec, 0, files)
        rows = runner.run(Batch(0, episodes))
        assert not rows.failures
        for episode in (episodes - 1, 1):
            alone = runner.run(Batch(episode, episode + 1))
            assert alone.columns["return"][0] == rows.columns["return"][episode]
        return np.asarray(rows.columns["return"])

    return returns_of
