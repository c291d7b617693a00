import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import StackedObservations

from farm.errors import BadInput
from farm.rollout.fit import check_fit
from farm.rollout.transforms import ObservationPipeline
from farm.spaces import Space

VECTOR = gym.spaces.Box(-1, 1, (3,))
GREY, COLOUR, CHANNELS_FIRST = (
    gym.spaces.Box(0, 255, s, np.uint8) for s in [(6, 5, 1), (6, 5, 3), (2, 6, 5)]
)
TWO = Space.of(gym.spaces.Discrete(2))


@pytest.mark.parametrize(
    "space", [VECTOR, GREY, COLOUR, CHANNELS_FIRST, gym.spaces.Box(0, 1, (4, 1))], ids=str
)
def test_frames_stack_as_sb3_stacks_them(space):
    space.seed(0)
    slots, rng = np.arange(3), np.random.default_rng(0)
    ours, theirs = ObservationPipeline(Space.of(space), 3, {}, 4, None), StackedObservations(3, 4, space)
    first = np.stack([space.sample() for _ in slots])
    ours.write(slots, first, slots)
    assert np.array_equal(ours.read(slots), theirs.reset(first))
    for _ in range(20):
        new, dones = np.stack([space.sample() for _ in slots]), rng.random(3) < 0.2
        ours.write(slots, new, slots[dones])
        infos = [{"terminal_observation": each} for each in new]
        assert np.array_equal(ours.read(slots), theirs.update(new, dones, infos)[0])


def test_images_are_transposed_for_a_policy_that_wants_channels_first():
    pipeline = ObservationPipeline(
        Space.of(COLOUR), 1, {}, 1, Space.of(gym.spaces.Box(0, 255, (3, 6, 5), np.uint8))
    )
    image = np.arange(90, dtype=np.uint8).reshape(1, 6, 5, 3)
    pipeline.write(np.array([0]), image)
    assert np.array_equal(pipeline.read(np.array([0]))[0, 2], image[0, :, :, 2])


def fit(wanted, given):
    return check_fit("P", "E", (Space.of(wanted), TWO), (Space.of(given), TWO), 1, False)


def test_other_shapes_are_refused_with_both_shown():
    with pytest.raises(BadInput, match=r"Box\(12,\).*Box\(3,\).*--frame-stack 4"):
        fit(gym.spaces.Box(-1, 1, (12,)), VECTOR)


def test_other_bounds_get_a_warning():
    assert "[-2] to [2] against [-1] to [1]" in fit(gym.spaces.Box(-2, 2, (3,)), VECTOR)[0]
    largest = np.finfo(np.float32).max
    assert fit(gym.spaces.Box(-largest, largest, (3,)), gym.spaces.Box(-np.inf, np.inf, (3,))) == []
