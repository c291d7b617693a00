"""Times the same whole commands in this checkout and in another, turn about.

python benchmarks/against_release.py OTHER_CHECKOUT AGENTS [REPEATS]

AGENTS is the folder of RL Zoo agents. Both checkouts use the same packages, each with a warm cache.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from timing import figure, spread, time_command

ROOT = Path(__file__).parent.parent


def workloads(agents: Path) -> dict[str, list[object]]:
    cartpole = agents / "ppo" / "CartPole-v1_1"
    lander = [agents / "ppo" / "LunarLander-v2_1", "--env", "LunarLander-v3"]
    cheetah = [agents / "sac" / "HalfCheetah-v3_1", "--env", "HalfCheetah-v5"]
    warehouse = ["random", "--env", "peers.warehouse:Warehouse"]
    return {
        "Start-up: CartPole, 1,000 episodes": [cartpole, "--episodes", 1000],
        "CartPole, 150,000 episodes": [cartpole, "--episodes", 150_000],
        "LunarLander": [*lander, "--episodes", 1500],
        "HalfCheetah": [*cheetah, "--episodes", 300],
        "Warehouse, 100 episodes": [*warehouse, "--episodes", 100],
        "Warehouse on Gymnasium": [*warehouse, "--episodes", 4000, "--engine", "gymnasium"],
    }


def seconds(checkout: Path, cache: Path, arguments: list[object]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-P", "-m", "farm", "eval", *arguments, "--out", Path(scratch, "run")]
        variables = {"PYTHONPATH": str(checkout), "FARM_CACHE": str(cache)}
        return time_command(*command, cwd=ROOT / "benchmarks", **variables).seconds


def main(other: Path, agents: Path, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sides = [(ROOT, Path(scratch, "ours")), (other, Path(scratch, "theirs"))]
        for name, arguments in workloads(agents).items():
            for side in sides:
                seconds(*side, [*arguments[: arguments.index("--episodes")], "--episodes", 4])
            times = [[seconds(*side, arguments) for side in sides] for _ in range(repeats)]
            theirs = figure(statistics.median(pair[1] for pair in times))
            ratios = spread([ours / other for ours, other in times])
            print(f"{name}: {ratios} times the other's {theirs} s", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), int(sys.argv[3]) if sys.argv[3:] else 3)
