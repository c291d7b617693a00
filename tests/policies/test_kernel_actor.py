import numpy as np
import pytest
from gymnasium import spaces

from farm.kernels.network import Head, Layer, Network
from farm.kernels.streams import normals
from farm.policies.actor import UnusableOutputs
from farm.policies.runtimes.native import KernelActor
from farm.spaces import Space
from tests.kernels.networks import act, box, plain_actor, random_layers

PARTS = {
    "grid": spaces.Box(-1, 1, (2, 3), np.float64),
    "scalar": spaces.Box(0, 9, (), np.int64),
    "choice": spaces.Discrete(4, start=-1),
    "choices": spaces.MultiDiscrete([2, 3], start=[0, 7]),
    "bits": spaces.MultiBinary([2, 2]),
}


def echo(space):
    """Its actions are its inputs."""
    width = spaces.flatdim(space)
    layer = Layer(np.eye(width, dtype="f"), np.zeros(width, "f"))
    return KernelActor(Network(Space.of(space), (layer,), Head("fixed", box(width))), deterministic=True)


@pytest.mark.parametrize("space", [*PARTS.values(), spaces.Dict(PARTS)], ids=[*PARTS, "dict"])
def test_observations_are_flattened_as_gymnasium_flattens_them(space):
    space.seed(0)
    samples = [space.sample() for _ in range(9)]
    is_dict = isinstance(space, spaces.Dict)
    batch = (
        {key: np.array([each[key] for each in samples]) for key in PARTS} if is_dict else np.array(samples)
    )
    expected = np.array([spaces.flatten(space, sample) for sample in samples], np.float32)
    np.testing.assert_array_equal(act(echo(space), batch), expected)


def test_a_discrete_observation_outside_its_space_fails_its_own_slot():
    with pytest.raises(UnusableOutputs) as raised:
        act(echo(spaces.Discrete(2)), np.array([1, 2, 0]))
    assert raised.value.unusable.tolist() == [False, True, False]


@pytest.mark.parametrize("activation", ["relu", "tanh", "leaky_relu", "elu", "sigmoid", "silu"])
@pytest.mark.parametrize("count", [3, 40])
def test_nan_passes_through_the_layers_and_spares_other_slots_and_later_calls(activation, count):
    actor, inputs = plain_actor(random_layers([3, 20, 2], activation)), np.ones((count, 3), "f")
    clean, spoiled = act(actor, inputs), inputs.copy()
    spoiled[1, 2] = np.nan
    with pytest.raises(UnusableOutputs) as raised:
        act(actor, spoiled)
    assert np.flatnonzero(raised.value.unusable).tolist() == [1]
    np.testing.assert_array_equal(np.delete(raised.value.actions, 1, 0), np.delete(clean, 1, 0))
    np.testing.assert_array_equal(act(actor, inputs), clean)


@pytest.mark.parametrize("widths", [[5, 2], [5, 19, 2], [5, 40, 19, 2]])
@pytest.mark.parametrize("count", [1, 3, 70])
def test_gsde_noise_comes_from_the_last_layers_inputs(widths, count):
    layers, inputs = random_layers(widths), np.random.default_rng(0).standard_normal((count, 5), "f")
    head, seeds = Head("sde", box(2), np.ones((widths[-2], 2), "f")), np.arange(count)
    latent = act(plain_actor(layers[:-1]), inputs) if layers[:-1] else inputs
    matrices = normals(seeds, -1, head.std.size).reshape(count, -1, 2)
    expected = act(plain_actor(layers), inputs) + np.einsum("ef,efa->ea", latent, matrices)
    found = act(KernelActor(Network(box(5), layers, head), deterministic=False), inputs)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_uniform_policy_ignores_observations_and_holds_masks_for_one_call_only():
    network = Network(Space("Other"), (), Head("uniform", Space.of(spaces.Discrete(3))))
    actor, texts = KernelActor(network, deterministic=True, uses_masks=True), ["any text"] * 60
    assert set(act(actor, texts, np.tile([False, False, True], (60, 1)))) == {2}
    assert set(act(actor, texts)) == {0, 1, 2}


def test_observations_of_another_size_are_refused():
    with pytest.raises(ValueError, match="2 rows of 3 values"):
        act(plain_actor(random_layers([3, 2])), np.zeros((2, 4)))
