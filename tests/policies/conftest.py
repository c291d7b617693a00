import functools
from pathlib import Path

import pytest

from farm.helper import Helper
from farm.policies.checkpoints import find_policies
from farm.policies.runtimes import build_actor
from farm.policies.sources import policy_files, prepare_policy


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
    def prepare(path, **options):
        [found] = find_policies([str(path)], **options)
        return prepare_policy(found, helper)

    return prepare


@pytest.fixture(scope="session")
def actor_of(helper):
    def actor_of(spec, deterministic=True):
        files = {key: Path(file.path) for key, file in policy_files(spec, helper).items()}
        return build_actor(spec, files, deterministic)

    return actor_of
