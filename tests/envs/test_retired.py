import gymnasium as gym
import numpy as np
import pytest

from farm.envs.factory import make_env
from farm.envs.spec import EnvSpec
from farm.errors import BadInput

pytest.importorskip("mujoco")


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize(("task", "size"), [("Ant", 111), ("Humanoid", 376)])
def test_the_advised_environment_has_the_old_observations(task, size):
    with pytest.raises(BadInput) as refusal:
        make_env(EnvSpec(id=f"{task}-v3"), None)
    advised = str(refusal.value).rpartition("--env ")[2]
    env, today = make_env(EnvSpec(id=advised), None)[0], gym.make(f"{task}-v4")
    env.reset(seed=0), today.reset(seed=0)
    for action in np.zeros((20, *env.action_space.shape)):
        (seen, reward, *_), (expected, expected_reward, *_) = env.step(action), today.step(action)
    assert np.array_equal(seen, np.concatenate([expected[: size - 84], np.zeros(84)]))
    assert (reward, env.observation_space.shape, env.spec.max_episode_steps) == (
        expected_reward,
        (size,),
        1000,
    )
