import functools

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.evaluation import evaluate_policy as sb3_evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import farm
from farm.seeds import episode_seeds
from tests.policies.kinds import KINDS, build
from tests.policies.toys import Toy


class FarmSeeds(gym.Wrapper):
    """Gives SB3's loop the episodes that farm runs."""

    def __init__(self, env):
        super().__init__(env)
        self._seeds = iter(episode_seeds(0, 0, 100).tolist())

    def reset(self, **_):
        return self.env.reset(seed=next(self._seeds))


class BreaksAtOneSeed(Toy):
    def reset(self, *, seed=None, options=None):
        if seed == episode_seeds(0, 3, 4)[0]:
            raise RuntimeError("the simulator broke")
        return super().reset(seed=seed)


@pytest.fixture(scope="module")
def evaluate_policy():
    with farm.Farm(workers=1) as pool:
        yield functools.partial(farm.evaluate_policy, pool=pool, warn=False)


@pytest.fixture(scope="module")
def model():
    return build(KINDS["ppo"])


def test_it_returns_what_sb3_returns_and_leaves_nothing_behind(evaluate_policy, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    returns, lengths = sb3_evaluate_policy(model, Monitor(FarmSeeds(Toy())), 12, return_episode_rewards=True)
    env = Toy()
    assert evaluate_policy(model, env, 12, return_episode_rewards=True) == (pytest.approx(returns), lengths)
    assert evaluate_policy(model, env) == pytest.approx(sb3_evaluate_policy(model, Monitor(FarmSeeds(Toy()))))
    assert evaluate_policy(model, env, deterministic=False) != evaluate_policy(model, env)
    assert evaluate_policy(model, env, 12, reward_threshold=np.mean(returns) - 0.01)
    with pytest.raises(AssertionError, match="threshold"):
        evaluate_policy(model, env, 12, reward_threshold=np.mean(returns) + 0.01)
    assert not list(tmp_path.iterdir())


def test_the_environments_statistics_are_applied(evaluate_policy, model):
    def normalized(make):
        env = VecNormalize(DummyVecEnv([make]), training=False)
        env.obs_rms.mean += np.arange(5)
        return env

    expected = sb3_evaluate_policy(model, normalized(lambda: Monitor(FarmSeeds(Toy()))))
    assert evaluate_policy(model, normalized(Toy)) == pytest.approx(expected)
    assert sb3_evaluate_policy(model, Monitor(FarmSeeds(Toy()))) != pytest.approx(expected)


def test_a_failed_episode_is_raised_unless_it_is_given_a_score(evaluate_policy, model):
    with pytest.raises(farm.RunStopped, match=r"(?s)1 of 10 episodes failed.*the simulator broke"):
        evaluate_policy(model, BreaksAtOneSeed)
    assert evaluate_policy(model, BreaksAtOneSeed, failed_return=-5, return_episode_rewards=True)[0][3] == -5


@pytest.mark.parametrize(
    "option", [{"render": True}, {"callback": print}, {"use_masking": False}, {"episodes": 3}]
)
def test_what_cannot_be_honoured_is_refused(option, model):
    with pytest.raises(farm.BadInput):
        farm.evaluate_policy(model, "CartPole-v1", **option)
