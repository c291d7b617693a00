"""SB3's `evaluate_policy`."""

import contextlib
import time
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecFrameStack

from benchmarks.peers.figures import Figure
from benchmarks.peers.meter import CORES, Meter, at_its_best
from benchmarks.peers.stock import FRAMES, Policy, make_env
from benchmarks.peers.workloads import Agent

THREADS = sorted({1, CORES})


class _TimeIsUp(Exception):
    pass


class _Metered(VecEnvWrapper):
    """Stops `evaluate_policy` while every environment is still busy, so that it pays for no idle tail."""

    def __init__(self, envs: Any, meter: Meter) -> None:
        super().__init__(envs)
        self._meter = meter

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        outcome = self.venv.step_wait()
        if not self._meter.goes_on(outcome[1], outcome[2]):
            raise _TimeIsUp
        return outcome


def one_env(agent: Agent, seconds: float) -> Figure:
    return _measure("One environment", agent, DummyVecEnv, [1], seconds)


def dummy_vec_env(agent: Agent, seconds: float) -> Figure:
    return _measure("DummyVecEnv", agent, DummyVecEnv, agent.workload.sizes, seconds)


def subproc_vec_env(agent: Agent, seconds: float) -> Figure:
    sizes = [4 * CORES, (8 if agent.workload.is_atari else 16) * CORES]
    return _measure("SubprocVecEnv", agent, partial(SubprocVecEnv, start_method="fork"), sizes, seconds)


def _measure(name: str, agent: Agent, vector: Any, sizes: Any, seconds: float) -> Figure:
    def run(envs: Any, threads: int, seconds: float, scored: bool) -> Any:
        torch.set_num_threads(threads)
        envs.seed(0)
        meter = Meter(envs.num_envs, seconds, scored)
        with contextlib.suppress(_TimeIsUp):
            evaluate_policy(policy, _Metered(envs, meter), n_eval_episodes=10**12, warn=False)
        return meter.reading()

    settings = {}
    with contextlib.ExitStack() as stack:
        for size in sizes:
            envs = stack.enter_context(contextlib.closing(vector([partial(make_env, agent.workload)] * size)))
            envs = VecFrameStack(envs, FRAMES) if agent.workload.is_atari else envs
            settings |= {f"envs {size}, torch threads {n}": partial(run, envs, n) for n in THREADS}
        policy = Policy(agent)
        return at_its_best(name, settings, seconds)


def load_and_evaluate(path: Path, env_id: str, envs: int, episodes: int) -> tuple[float, float, list, int]:
    """Seconds to load, seconds to evaluate, the returns and the steps."""
    torch.set_num_threads(1)
    vector = DummyVecEnv([partial(gym.make, env_id, disable_env_checker=True)] * envs)
    vector.seed(0)
    began = time.perf_counter()
    model = PPO.load(path, device="cpu")
    loaded = time.perf_counter()
    returns, lengths = evaluate_policy(model, vector, episodes, return_episode_rewards=True, warn=False)
    return loaded - began, time.perf_counter() - loaded, returns, int(sum(lengths))
