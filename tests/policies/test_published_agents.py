"""The RL Zoo's agents score what the Zoo published, and what stock SB3 gets from the same seeds."""

import csv
import pickle

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import ARS, QRDQN, TQC, TRPO
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from scipy import stats
from stable_baselines3 import A2C, DQN, PPO, SAC

from farm.errors import BadInput

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:numpy.core")
ALGORITHMS = {each.__name__.lower(): each for each in (A2C, ARS, DQN, PPO, QRDQN, SAC, TQC, TRPO)}
CURRENT_IDS = {
    "ppo/LunarLander-v2_1": ("LunarLander-v3", "Box2D", 40),
    "ppo/Swimmer-v3_1": ("Swimmer-v5", "mujoco", 2),
    "sac/HalfCheetah-v3_1": ("HalfCheetah-v5", "mujoco", 2),
    "ars/Hopper-v3_1": ("Hopper-v5", "mujoco", 2),
}


@pytest.fixture(scope="module")
def published(zoo):
    with (zoo / "published.csv").open() as file:
        return {row["folder"]: row for row in csv.DictReader(file)}


class WithoutGym(pickle.Unpickler):
    """Stock classes for the statistics, less the spaces' generators, which no NumPy of today can read."""

    class Ignored:
        def __init__(self, *_):
            pass

        def __setstate__(self, _):
            pass

    def find_class(self, module, name):
        return (
            self.Ignored if module.startswith(("gym.", "numpy.random")) else super().find_class(module, name)
        )


def stock_agent(folder, row, env):
    """SB3's own `load`, with what its documentation advises replacing in old files."""
    unused = dict.fromkeys(
        ("learning_rate", "lr_schedule", "clip_range", "exploration_schedule", "delta_std_schedule"), 0.0
    )
    replaced = {"observation_space": env.observation_space, "action_space": env.action_space, **unused}
    replaced |= {
        "buffer_size": 1,
        "train_freq": 1,
        "_last_obs": None,
        "_last_original_obs": None,
        "ep_info_buffer": None,
    }
    model = ALGORITHMS[row["algo"]].load(folder / f"{row['env']}.zip", custom_objects=replaced, device="cpu")
    statistics = folder / row["env"] / "vecnormalize.pkl"
    if not statistics.exists():
        return model, lambda observations: observations
    with statistics.open("rb") as file:
        return model, WithoutGym(file).load().normalize_obs


def stock_returns(folder, row, env_id, seeds, most_steps=1000):
    envs = [gym.make(env_id) for _ in seeds]
    if "TimeFeatureWrapper" in (folder / row["env"] / "config.yml").read_text():
        envs = [TimeFeatureWrapper(env) for env in envs]
    model, normalize = stock_agent(folder, row, envs[0])
    observations = np.stack([env.reset(seed=int(seed))[0] for env, seed in zip(envs, seeds, strict=True)])
    returns, live = np.zeros(len(envs)), set(range(len(envs)))
    for _ in range(most_steps):
        if not live:
            break
        actions = model.predict(normalize(observations), deterministic=True)[0]
        for index in sorted(live):
            observations[index], reward, terminated, truncated, _ = envs[index].step(actions[index])
            returns[index] += reward
            if terminated or truncated:
                live.remove(index)
    return returns


def test_classic_control_agents_need_only_their_folders(zoo, published, pool, tmp_path):
    names = [name for name in published if name not in CURRENT_IDS]
    results = pool.evaluate([zoo / name for name in names], episodes=2000, out=tmp_path / "run")
    for name in names:
        row, result = published[name], results[name]
        error = np.hypot(
            float(row["std"]) / np.sqrt(int(row["episodes"])), result.std / np.sqrt(result.episodes)
        )
        assert abs(result.mean - float(row["mean"])) <= 3.5 * error, name
        assert (result.to_json()["path"], result.spec.warnings) == ("lowered", []), name
        stock = stock_returns(zoo / name, row, row["env"], result.seeds[:20])
        assert np.isclose(result.returns[:20], stock, rtol=1e-3).mean() >= 0.95, name


@pytest.mark.parametrize("name", CURRENT_IDS)
def test_agents_of_retired_environments_run_on_the_current_ones(name, zoo, published, pool, tmp_path):
    env_id, simulator, episodes = CURRENT_IDS[name]
    pytest.importorskip(simulator)
    with pytest.raises(BadInput, match=f"--env {env_id}"):
        pool.evaluate(zoo / name, out=tmp_path / "run")
    result = pool.evaluate(zoo / name, env_id, episodes=episodes, out=tmp_path / "run")
    mean, error = float(published[name]["mean"]), float(published[name]["std"]) / np.sqrt(episodes)
    assert result.mean == pytest.approx(mean, abs=0.05 * mean + 2 * error)
    if simulator == "Box2D":
        stock = stock_returns(zoo / name, published[name], env_id, result.seeds[:20])
        assert np.isclose(result.returns[:20], stock, rtol=1e-3).mean() >= 0.95
    if "Swimmer" in name:
        # Only the start can be compared, since MuJoCo magnifies a difference in rounding.
        start = pool.evaluate(zoo / name, env_id, episodes=2, max_steps=50, out=tmp_path / "start")
        stock = stock_returns(zoo / name, published[name], env_id, start.seeds, 50)
        assert start.returns == pytest.approx(stock, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "env_id"),
    [
        ("ppo/Acrobot-v1_1", "Acrobot-v1"),
        ("tqc/Pendulum-v1_1", "Pendulum-v1"),
        ("sac/HalfCheetah-v3_1", "HalfCheetah-v5"),
    ],
)
def test_actions_agree_on_recorded_observations(name, env_id, zoo, published, prepare, actor_of):
    pytest.importorskip("mujoco")
    env = gym.make(env_id)
    model, normalize = stock_agent(zoo / name, published[name], env)
    model.set_random_seed(0)
    recorded = [normalize(env.reset(seed=0)[0])]
    for _ in range(30):
        recorded.append(normalize(env.step(model.predict(recorded[-1], deterministic=True)[0])[0]))
    spec, batch = prepare(zoo / name), np.tile(recorded, (40, 1))
    slots = np.arange(len(batch))
    greedy, sampled = (
        actor_of(spec, mode).act(slots, batch, None, slots, 0 * slots) for mode in (True, False)
    )
    np.testing.assert_allclose(greedy, model.predict(batch, deterministic=True)[0], atol=1e-4)
    if model.use_sde:
        model.policy.reset_noise(len(batch))
    deviations = ((actions - greedy).ravel() for actions in (sampled, model.predict(batch)[0]))
    assert stats.ks_2samp(*deviations, method="asymp").pvalue > 1e-3
    assert (sampled != greedy).any()
