"""A Unitree Go1 told to walk forward, as MuJoCo Playground's policy for it expects."""

import gymnasium as gym
import mujoco
import numpy as np

ACTIONS = 250
_SUBSTEPS = 5
_COMMAND = (1.0, 0.0, 0.0)


class Go1(gym.Env):
    """The reward is 1 for each action on its feet. `push`, in m/s, is added once in a level direction."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (48,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (12,), np.float32)

    def __init__(self, scene: str, push: float = 0.0) -> None:
        self.model = mujoco.MjModel.from_xml_path(scene)
        self.data = mujoco.MjData(self.model)
        self._push = push
        self._home = self.model.keyframe("home").qpos[7:].copy()
        self._speed = self.data.sensor("local_linvel").data
        self._gyro = self.data.sensor("gyro").data
        self._rotation = self.data.site_xmat[self.model.site("imu").id]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetDataKeyframe(self.model, self.data, self.model.keyframe("home").id)
        mujoco.mj_forward(self.model, self.data)
        self._steps = 0
        self._push_step = self.np_random.integers(50, 150)
        self._push_angle = self.np_random.uniform(0, 2 * np.pi)
        return self._observe(np.zeros(12)), {}

    def step(self, action):
        if self._steps == self._push_step:
            self.data.qvel[:2] += self._push * np.array([np.cos(self._push_angle), np.sin(self._push_angle)])
        self.data.ctrl[:] = self._home + 0.5 * action
        mujoco.mj_step(self.model, self.data, _SUBSTEPS)
        self._steps += 1
        has_fallen = bool(self._rotation[8] < 0)
        return self._observe(action), float(not has_fallen), has_fallen, self._steps == ACTIONS, {}

    def _observe(self, action: np.ndarray) -> np.ndarray:
        joints = self.data.qpos[7:] - self._home
        parts = [self._speed, self._gyro, -self._rotation[6:], joints, self.data.qvel[6:], action, _COMMAND]
        return np.concatenate(parts, dtype=np.float32)
