"""Sweeps a Unitree Go1's walking policy over pushes, and holds the result against a plain loop's.

FOLDER holds `scene.xml` and `policy.onnx`, from MuJoCo Playground. It fails if the share of episodes in which
the robot stays up differs significantly from that of a plain loop over onnxruntime, with pushes of its own.

python benchmarks/go1.py FOLDER
"""

import math
import sys
from pathlib import Path
from typing import Any

import click
import gymnasium as gym
import mujoco
import numpy as np

ACTIONS = 250
PUSHES = (2, 3, 4, 5)
LEAST_P = 0.01


class Go1(gym.Env):
    """Told to walk forwards at 1 m/s. A step that leaves it the right way up earns 1."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (48,))
    action_space = gym.spaces.Box(-1, 1, (12,))

    def __init__(self, scene: str) -> None:
        self.model = mujoco.MjModel.from_xml_path(scene)
        self.data = mujoco.MjData(self.model)
        self.home = self.model.keyframe("home").qpos[7:].copy()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        mujoco.mj_resetDataKeyframe(self.model, self.data, self.model.keyframe("home").id)
        self.data.qvel[6:] = self.np_random.normal(0, 0.1, 12)
        mujoco.mj_forward(self.model, self.data)
        return self._observe(np.zeros(12)), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.data.ctrl = self.home + 0.5 * action
        mujoco.mj_step(self.model, self.data, 5)
        is_up = bool(self.data.site("imu").xmat[8] > 0)
        return self._observe(action), float(is_up), not is_up, False, {"is_success": is_up}

    def _observe(self, action: np.ndarray) -> np.ndarray:
        data = self.data
        sensors = [data.sensor(name).data for name in ("local_linvel", "gyro")]
        down = -data.site("imu").xmat[6:]
        parts = [*sensors, down, data.qpos[7:] - self.home, data.qvel[6:], action, [1, 0, 0]]
        return np.concatenate(parts, dtype=np.float32)


def stays_up(env: Go1, policy: Any, speed: float, seed: int) -> bool:
    generator = np.random.default_rng(seed)
    time, angle = generator.integers(25, 126), generator.uniform(0, 2 * math.pi)
    observation, _ = env.reset(seed=seed)
    for step in range(ACTIONS):
        if step == time:
            env.data.qvel[:2] += speed * math.cos(angle), speed * math.sin(angle)
        observation, _, fell, _, _ = env.step(policy.run(None, {"obs": observation[None]})[0][0])
        if fell:
            return False
    return True


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--episodes", default=200, show_default=True, help="For each push.")
def main(folder: Path, episodes: int) -> None:
    import onnxruntime
    from scipy.stats import fisher_exact
    from timing import time_farm

    scene, onnx = folder / "scene.xml", folder / "policy.onnx"
    flags = [
        "--env",
        "go1:Go1",
        "--env-arg",
        f"scene={scene}",
        "--max-steps",
        ACTIONS,
        "--episodes",
        episodes,
    ]
    vary = f"mujoco.push={','.join(map(str, PUSHES))}"
    cells = time_farm("sweep", onnx, *flags, "--vary", vary, cwd=Path(__file__).parent).json["cells"]
    env, policy = Go1(str(scene)), onnxruntime.InferenceSession(onnx)
    print("push  stayed up in the sweep  in the plain loop")
    differing = 0
    for speed, cell in zip(PUSHES, cells, strict=True):
        swept = int(cell["metrics"]["is_success"]["sum"])
        plain = sum(stays_up(env, policy, speed, seed) for seed in range(episodes))
        differing += fisher_exact([[swept, episodes - swept], [plain, episodes - plain]]).pvalue < LEAST_P
        print(f"{speed:4}  {swept / episodes:22.1%}  {plain / episodes:17.1%}")
    if differing:
        sys.exit(f"The sweep differs from the plain loop at {differing} of the pushes.")


if __name__ == "__main__":
    main()
