"""Each kind of dense policy becomes a genome, and comes back as a stock model that acts the same."""

import io
from pathlib import Path

import numpy as np
import pytest
import sb3_contrib
import stable_baselines3

from farm.errors import BadInput
from farm.jobs.evolve.architecture import read_architecture
from farm.jobs.evolve.sb3_models import pack_model
from farm.policies.sb3.loading import load_model
from farm.policies.sb3.to_network import model_to_network
from tests.policies.kinds import DENSE, build, plain_episode
from tests.policies.toys import Toy

REFUSED = {"ppo flat image": "dense networks", "crossq gsde": "same activation", "maskable bits": "Masked"}
NAMES = {"QRDQN": "QR-DQN"}


def as_genome(model):
    model.save(file := io.BytesIO())
    algorithm = type(model).__name__
    network = model_to_network(load_model(file.getvalue(), Path("model")))
    architecture, genome = read_architecture(network, NAMES.get(algorithm, algorithm), "model")
    architecture.check("Toy")
    return architecture, genome


@pytest.mark.parametrize("name", sorted(DENSE.keys() - REFUSED.keys()))
def test_a_saved_member_acts_as_the_policy_that_it_was(name):
    model, env = build(DENSE[name]), Toy(**DENSE[name].env_args)
    architecture, genome = as_genome(model)
    assert len(architecture.fresh_scales()) == len(architecture.trained_scales(genome)) == architecture.size
    package = sb3_contrib if architecture.algorithm == "MaskablePPO" else stable_baselines3
    member = getattr(package, architecture.algorithm).load(
        io.BytesIO(pack_model(architecture, genome, False)), env
    )
    expected, played = ([plain_episode(each, env, seed) for seed in range(2)] for each in (model, member))
    assert np.array(played) == pytest.approx(np.array(expected), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("name", REFUSED)
def test_what_could_not_be_saved_is_refused(name):
    with pytest.raises(BadInput, match=REFUSED[name]):
        as_genome(build(DENSE[name]))
