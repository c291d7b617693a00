"""SB3's VecEnv wrappers around one environment. Only a spec that has some imports this, and so torch."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor, unwrap_vec_wrapper


class _HeldVecEnv(DummyVecEnv):
    """It reports an episode's end as DummyVecEnv does, but leaves the reset to the caller."""

    def step_wait(self) -> Any:
        observation, reward, terminated, truncated, info = self.envs[0].step(self.actions[0])
        info = {**info, "TimeLimit.truncated": truncated and not terminated}
        if terminated or truncated:
            info["terminal_observation"] = observation
        self._save_obs(0, observation)
        dones = np.array([terminated or truncated], bool)
        return self._obs_from_buf(), np.array([reward], np.float32), dones, [info]


class ThroughVecWrappers(gym.Wrapper):
    """One environment inside VecEnv wrappers, seen as a single environment again.

    If there is a VecMonitor, its rewards are those that the outermost one saw.
    """

    def __init__(self, env: gym.Env, wrap: Callable[[VecEnv], VecEnv]) -> None:
        super().__init__(env)
        self._inner = _HeldVecEnv([lambda: env])
        self._outer = wrap(self._inner)
        self.observation_space = self._outer.observation_space
        self.action_space = self._outer.action_space
        self._monitored_rewards: Any = None
        self.monitor: Any = unwrap_vec_wrapper(self._outer, VecMonitor)
        if self.monitor:
            self._step_monitor = self.monitor.step_wait
            self.monitor.step_wait = self._note_rewards

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._inner._seeds = [seed]
        self._inner.set_options(options)
        return _only(self._outer.reset()), self._inner.reset_infos[0]

    def step(self, action: Any) -> Any:
        observations, rewards, dones, (info,) = self._outer.step(np.array([action]))
        if self.monitor:
            rewards = self._monitored_rewards
        truncated = bool(info.get("TimeLimit.truncated"))
        final = info.get("terminal_observation", _only(observations))
        return final, rewards[0], bool(dones[0]) and not truncated, truncated, info

    def _note_rewards(self) -> Any:
        outcome = self._step_monitor()
        self._monitored_rewards = outcome[1].copy()
        return outcome


def _only(batch: Any) -> Any:
    return {key: part[0] for key, part in batch.items()} if isinstance(batch, dict) else batch[0]
