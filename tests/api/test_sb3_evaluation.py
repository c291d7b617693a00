import functools
import warnings

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.evaluation import evaluate_policy as sb3_evaluate_policy
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

import farm
from farm.seeds import episode_seeds
from tests.envs.differential.parts import Probe
from tests.in_process import play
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


def test_a_callback_for_each_step_is_served_by_sb3_itself(model):
    seen = []
    with pytest.warns(UserWarning, match="SB3 plays these episodes itself"):
        got = farm.evaluate_policy(
            model, Monitor(FarmSeeds(Toy())), 3, callback=lambda at, _: seen.append(at["done"])
        )
    assert got == sb3_evaluate_policy(model, Monitor(FarmSeeds(Toy())), 3)
    assert sum(seen) == 3


def test_the_caller_s_monitor_logs_the_episodes(evaluate_policy, tmp_path):
    env = Monitor(gym.make("CartPole-v1"), str(tmp_path))
    returns, _ = evaluate_policy("random", env, 3, False, return_episode_rewards=True)
    assert env.get_episode_rewards() == load_results(tmp_path)["r"].tolist() == returns


def test_warn_silences_what_it_does_in_sb3_and_no_wrong_number(evaluate_policy, model):
    with warnings.catch_warnings(action="error"):
        evaluate_policy(model, Toy(), 3, verify=0)
    with pytest.warns(UserWarning) as caught:
        evaluate_policy(model, Toy(), 3, verify=0, warn=True)
    assert any("not wrapped with a ``Monitor``" in str(each.message) for each in caught)
    with pytest.warns(UserWarning, match="taken inside ClipReward"):
        evaluate_policy(model, gym.wrappers.ClipReward(Toy(), 0, 1), 3, verify=0)


def test_a_subproc_vec_env_is_copied_as_it_is_now_and_a_plain_object_can_predict():
    class Constant:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return np.full(len(observation), 2), state

    venv = SubprocVecEnv([lambda: Monitor(Probe())] * 2, start_method="fork")
    venv.env_method("set_wrapper_attr", "bonus", 1000.0, indices=1)
    played = play(Constant(), venv, 5)
    expected, _ = sb3_evaluate_policy(Constant(), venv, 5, return_episode_rewards=True)
    venv.close()
    assert (played.returns > 1000).sum() == (np.array(expected) > 1000).sum() == 3
