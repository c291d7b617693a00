"""A script that changes only its import of EvalCallback. Each test runs SB3's own callback too."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common import callbacks
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.monitor import Monitor

import farm

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def levels():
    class Levels(gym.Env):
        """One step, which pays its level whatever the action. It costs least at level 30."""

        observation_space = gym.spaces.Box(-1, 1, (1,))
        action_space = gym.spaces.Discrete(2)
        level = 10

        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {}

        def step(self, action):
            return np.zeros(1, np.float32), self.level, True, False, {"cost": abs(self.level - 30)}

    return Levels()


class Curriculum(callbacks.BaseCallback):
    def __init__(self, env):
        super().__init__()
        self.env = env

    def _on_step(self):
        self.env.level = {1: 10, 9: 30, 17: 70, 25: 20}.get(self.n_calls, self.env.level)
        return True


class Written(KVWriter):
    def __init__(self):
        self.entries = []

    def write(self, key_values, key_excluded, step=0):
        self.entries += [(key, step, value) for key, value in key_values.items()]

    def under(self, prefix):
        return [entry for entry in self.entries if entry[0].startswith(prefix)]


@pytest.fixture
def train(pool):
    def learn(kind, steps=32, **arguments):
        if issubclass(kind, farm.EvalCallback):
            arguments |= {"pool": pool, "verify": 0}
        env = levels()
        callback = kind(env, **{"eval_freq": 8, "verbose": 0, **arguments})
        model = PPO("MlpPolicy", levels(), n_steps=6, batch_size=6, n_epochs=1, seed=0)
        model.set_logger(Logger(None, [written := Written()]))
        model.learn(steps, [Curriculum(env), callback])
        return callback, written

    return learn


def pruning(base):
    class TrialEvalCallback(base):
        """As in Optuna's example for SB3."""

        reported = ()

        def _on_step(self):
            if self.n_calls % self.eval_freq == 0:
                super()._on_step()
                self.reported += ((self.evaluations_timesteps[-1], self.last_mean_reward),)
                return self.last_mean_reward < 70
            return True

        def _on_training_end(self):
            pass

    return TrialEvalCallback


def test_a_subclass_reads_each_result_at_once_and_a_changed_environment_is_played(train, tmp_path):
    ours, stock = (
        train(pruning(base), log_path=tmp_path)[0] for base in (farm.EvalCallback, callbacks.EvalCallback)
    )
    assert ours.reported == stock.reported == ((8, 10), (16, 30), (24, 70))
    assert ours.num_timesteps == stock.num_timesteps == 24
    for name in vars(stock).keys() - {"model", "locals", "globals", "eval_env", "parent"}:
        assert getattr(ours, name) == getattr(stock, name), name
    assert isinstance(ours, callbacks.EvalCallback)
    assert ours.eval_env.get_attr("level") == [70]


def test_a_child_callback_stops_training_at_the_same_step(train):
    for kind in (farm.EvalCallback, callbacks.EvalCallback):
        callback, _ = train(kind, callback_on_new_best=callbacks.StopTrainingOnRewardThreshold(25))
        assert callback.model.num_timesteps == 16


def test_the_log_is_sb3_s_with_metrics_and_intervals_and_a_score_picks_the_best(train, tmp_path, capfd):
    _, stock = train(callbacks.EvalCallback)
    options = {"score": "cost", "minimize": True, "best_model_save_path": tmp_path}
    callback, ours = train(farm.EvalCallback, **options)
    assert capfd.readouterr() == ("", "")
    assert ours.under("train/n_updates") == stock.under("train/n_updates")
    assert set(stock.under("eval/")) < set(ours.under("eval/"))
    steps = (8, 16, 24, 32)
    for key, values in (("eval/cost", (20, 0, 40, 10)), ("eval/mean_reward_ci_low", (10, 30, 70, 20))):
        assert [entry[1:] for entry in ours.entries if entry[0] == key] == list(
            zip(steps, values, strict=True)
        )
    assert (callback.best_score, callback.best_mean_reward, callback.last_score) == (0, 30, 10)
    assert PPO.load(tmp_path / "best_model.zip").num_timesteps == 16


def test_a_subclass_that_watches_each_step_has_sb3_play_them():
    class Costs(farm.EvalCallback):
        seen = ()

        def _log_success_callback(self, locals_, globals_):
            self.seen += (locals_["info"]["cost"],)

    callback = Costs(Monitor(levels()), n_eval_episodes=2, eval_freq=4, verbose=0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        PPO("MlpPolicy", levels(), n_steps=8, batch_size=8).learn(8, callback)
    assert (callback.seen, callback.last_mean_reward) == ((20,) * 4, 10)
    assert sum("SB3 plays the evaluations itself" in str(each.message) for each in caught) == 1
