"""What verification costs, and how a slow or heavy simulator runs.

python benchmarks/verification.py [SECONDS]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from timing import FARM, figure, spread, time_farm

HERE = Path(__file__).parent
WAREHOUSE = ["--env", "peers.warehouse:Warehouse", "--engine", "gymnasium"]
REPEATS = 3
SIMULATOR = """
import time
import gymnasium as gym
import numpy as np

class Simulator(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, seconds=0, megabytes=0):
        time.sleep(seconds)
        self.world = np.ones(megabytes * 2**20, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.np_random.random(), True, False, {}
"""


def overhead(seconds: float) -> None:
    """Of both checks together, on a Python environment."""
    command = ["eval", "random", *WAREHOUSE, "--episodes"]
    short, long = (time_farm(*command, episodes, cwd=HERE).seconds for episodes in (100, 2100))
    episodes = round(2000 * (seconds - short) / (long - short))
    ratios = []
    for _ in range(REPEATS):
        checked = time_farm(*command, episodes, cwd=HERE)
        unchecked = time_farm(*command, episodes, "--verify", 0, cwd=HERE)
        ratios.append(checked.seconds / unchecked.seconds)
    print(f"A run of {figure(checked.seconds)} s verified {checked.json['verified']} episodes.")
    print(f"Its time over that with --verify 0, which skips the check before the run too: {spread(ratios)}")
    print(f"Median overhead: {statistics.median(ratios) - 1:.1%}")


def slow_constructor(folder: Path) -> None:
    arguments = ["--env", "simulator:Simulator", "--env-arg", "seconds=4", "--episodes", 200, "--workers", 2]
    seconds = time_farm("eval", "random", *arguments, cwd=folder).seconds
    print(f"A 4 s constructor, 200 episodes: {figure(seconds)} s")


def heavy_instances(folder: Path) -> None:
    """Slurm's variable stands in for a limit on memory."""
    limit = 2000
    arguments = [
        "--env",
        "simulator:Simulator",
        "--env-arg",
        "megabytes=300",
        "--episodes",
        "1e5",
        "--out",
        "run",
    ]
    environment = os.environ | {"SLURM_MEM_PER_NODE": str(limit)}
    command = [FARM, "eval", "random", *arguments]
    peak = 0
    with psutil.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        while run.poll() is None:
            try:
                peak = max(peak, sum(each.memory_info().rss for each in [run, *run.children(recursive=True)]))
            except psutil.Error:
                continue
            time.sleep(0.05)
    print(f"300 MB an instance, with {limit} MB allowed: exit {run.returncode}, {peak >> 20} MB at the peak")


if __name__ == "__main__":
    overhead(float(sys.argv[1]) if len(sys.argv) > 1 else 20)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "simulator.py").write_text(SIMULATOR)
        slow_constructor(Path(scratch))
        heavy_instances(Path(scratch))
