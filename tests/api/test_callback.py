import time

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import farm
from farm.seeds import episode_seeds
from tests.policies.toys import Toy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EPISODES = 6


def make_env():
    class ReportsSuccess(gym.Wrapper):
        def step(self, action):
            *outcome, info = self.env.step(action)
            return *outcome, {**info, "is_success": outcome[1] > 0.3}

    return ReportsSuccess(Toy(actions="box"))


class FarmSeeds(gym.Wrapper):
    """Gives each of SB3's evaluations the episodes that farm runs. It resets once more than it needs."""

    resets = 0

    def reset(self, **_):
        self.resets += 1
        return self.env.reset(seed=int(episode_seeds(0, 0, EPISODES + 1)[(self.resets - 1) % (EPISODES + 1)]))


def new_model(algorithm=PPO):
    options = (
        {"n_steps": 16, "n_epochs": 2} if algorithm is PPO else {"learning_starts": 8, "buffer_size": 99}
    )
    env = VecNormalize(DummyVecEnv([make_env]))
    return algorithm(
        "MlpPolicy", env, 0.01, batch_size=16, policy_kwargs={"net_arch": [8]}, seed=0, **options
    )


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_it_writes_what_sb3s_callback_writes(algorithm, pool, tmp_path):
    def train(callback_class, env, name, **options):
        paths = {"log_path": tmp_path / name, "best_model_save_path": tmp_path / name}
        callback = callback_class(env, n_eval_episodes=EPISODES, eval_freq=15, verbose=0, **paths, **options)
        model = new_model(algorithm).learn(80, callback)
        best = algorithm.load(tmp_path / name / "best_model.zip")
        return callback, model, best, dict(np.load(tmp_path / name / "evaluations.npz"))

    stock_env = VecNormalize(DummyVecEnv([lambda: FarmSeeds(make_env())]), training=False, norm_reward=False)
    stock, stock_model, stock_best, stock_log = train(EvalCallback, stock_env, "sb3")
    ours, model, best, log = train(farm.EvalCallback, make_env(), "farm", pool=pool)

    assert log.keys() == stock_log.keys() == {"timesteps", "results", "ep_lengths", "successes"}
    for key, expected in stock_log.items():
        assert log[key].dtype.kind == expected.dtype.kind
        np.testing.assert_allclose(log[key], expected, atol=1e-4)
    assert len(set(log["results"].mean(axis=1))) == 5
    assert (ours.best_mean_reward, ours.last_mean_reward) == pytest.approx(
        (stock.best_mean_reward, stock.last_mean_reward), abs=1e-4
    )
    for each, expected in ((model, stock_model), (best, stock_best)):
        np.testing.assert_array_equal(
            each.policy.parameters_to_vector(), expected.policy.parameters_to_vector()
        )
    if algorithm is SAC:
        again = pool.evaluate(tmp_path / "farm", make_env, episodes=EPISODES, out=tmp_path / "again")
        assert again.mean == pytest.approx(ours.best_mean_reward, rel=1e-12)


def test_training_goes_on_while_an_evaluation_waits(pool, tmp_path):
    gate = tmp_path / "gate"

    class Gated(Toy):
        def reset(self, *, seed=None, options=None):
            while seed == episode_seeds(0, 0, 1)[0] and not gate.exists():
                time.sleep(0.01)
            return super().reset(seed=seed)

    callback = farm.EvalCallback(Gated(actions="box"), eval_freq=10, verbose=0, pool=pool)

    class Opens(BaseCallback):
        def _on_step(self):
            if self.n_calls == 35:
                self.finished_by_then = list(callback.evaluations_timesteps)
                gate.touch()
            return True

    new_model().learn(48, [callback, opens := Opens()])
    assert (opens.finished_by_then, callback.evaluations_timesteps) == ([], [10, 20, 30, 40])


def test_with_a_farm_of_its_own_it_stops_training_and_serves_a_second_learn(capsys):
    stop = StopTrainingOnRewardThreshold(-np.inf)
    callback = farm.EvalCallback("Pendulum-v1", stop, eval_freq=4, workers=1)
    model = PPO("MlpPolicy", "Pendulum-v1", n_steps=64, seed=0).learn(10_000, callback)
    assert model.num_timesteps <= 16 and "the best so far" in capsys.readouterr().out
    earlier = len(callback.evaluations_timesteps)
    model.learn(8, callback, reset_num_timesteps=False)
    assert len(callback.evaluations_timesteps) > earlier


def test_a_failing_evaluation_reaches_the_training_script(pool):
    with pytest.raises(farm.BadInput, match="does not fit"):
        new_model().learn(16, farm.EvalCallback("Pendulum-v1", eval_freq=10, pool=pool))


@pytest.mark.parametrize("option", [{"render": True}, {"sed": 1}, {"out": "runs"}, {"eval_freq": 2.5}])
def test_bad_options_are_refused_before_training(option):
    with pytest.raises(farm.BadInput):
        farm.EvalCallback("Pendulum-v1", **option)
