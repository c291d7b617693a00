"""Makes the agents that the RL Zoo's folder lacks."""

from pathlib import Path

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from benchmarks.peers.stock import FRAMES, make_env
from benchmarks.peers.workloads import Workload

_ENVS, _STEPS = 8, 32


def make_agent(workload: Workload, path: Path) -> None:
    if workload.is_atari:
        # Its steps cost what a trained one's do.
        PPO("CnnPolicy", VecFrameStack(DummyVecEnv([lambda: make_env(workload)]), FRAMES), seed=0).save(path)
    else:
        envs = make_vec_env(lambda: make_env(workload), _ENVS, seed=0)
        _small_ppo(envs).learn(64 * _ENVS * _STEPS).save(path)


def make_checkpoints(env_id: str, count: int, folder: Path) -> None:
    model = _small_ppo(make_vec_env(env_id, _ENVS, seed=0))
    model.learn(count * _ENVS * _STEPS, CheckpointCallback(_STEPS, str(folder)))


def _small_ppo(envs: object) -> PPO:
    return PPO("MlpPolicy", envs, 1e-3, _STEPS, batch_size=_ENVS * _STEPS, n_epochs=8, seed=0)
