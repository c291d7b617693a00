"""Times `farm eval` with one of four workers ten times slower, against the ideal. It takes 2.5 minutes.

python benchmarks/stragglers.py

Episodes sleep, so the result does not depend on the number of cores. In the ideal run every worker is busy
from the launch to the exit, and nothing else takes any time.
"""

import os
import socket
import subprocess
import tempfile
from pathlib import Path

from timing import FARM, time_command, time_farm

FAST_WORKERS, SLOWNESS = 3, 10
IDEAL_SECONDS = 60
ENVIRONMENT = """
import os, time
import gymnasium

class Nap(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, seconds):
        self.seconds = seconds * int(os.environ.get("SLOWNESS", 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        time.sleep(self.seconds)
        return 0, self.np_random.random(), True, False, {}
"""


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def measure(folder: Path, episode_seconds: float) -> None:
    rate = (FAST_WORKERS + 1 / SLOWNESS) / episode_seconds
    episodes, address = round(IDEAL_SECONDS * rate), free_address()
    evaluation = ["eval", "random", "--env", "nap:Nap", "--env-arg", f"seconds={episode_seconds}"]
    fixed = time_farm(*evaluation, "--episodes", 1, "--workers", 1, cwd=folder).seconds - episode_seconds
    join = [FARM, "worker", address, "--key-file", "key", "--workers", "1"]
    env = os.environ | {"SLOWNESS": str(SLOWNESS)}
    with subprocess.Popen(join, cwd=folder, env=env, stderr=subprocess.DEVNULL) as slow:
        try:
            seconds = time_command(
                *(FARM, *evaluation),
                *("--episodes", episodes, "--workers", FAST_WORKERS, "--out", episodes),
                *("--listen", address, "--key-file", "key"),
                cwd=folder,
            ).seconds
        finally:
            slow.terminate()
    hosts = time_command(FARM, "status", episodes, "--json", cwd=folder).json["hosts"]
    [by_slow] = [host["units"] for host in hosts if host["name"] != "local"]
    print(
        f"{episodes:,} episodes of {episode_seconds:g} s: {seconds:.1f} s, which is "
        f"{seconds * rate / episodes:.3f} times the ideal. The slow worker ran {by_slow}.\n"
        f"  Starting, trying the environment and reporting take {fixed:.1f} s in a run of one episode. "
        f"Without that, it is {(seconds - fixed) * rate / episodes:.3f} times."
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "nap.py").write_text(ENVIRONMENT)
        time_command(FARM, "key", folder / "key")
        time_farm("eval", "random", "--env", "nap:Nap", "--env-arg", "seconds=0", "--episodes", 9, cwd=folder)
        for episode_seconds in (0.01, 0.2):
            measure(folder, episode_seconds)
    even = (FAST_WORKERS + 1 / SLOWNESS) * SLOWNESS / (FAST_WORKERS + 1)
    print(f"Equal shares would take {even:.2f} times the ideal.")


if __name__ == "__main__":
    main()
