"""Trains the small economy, and measures its best responses. These are the figures of docs/how-to/economy.md.

    python benchmarks/small_economy.py [--seed 0] [--keep DIR]

It takes about 90 seconds on two cores.
"""

import argparse
import tempfile
from pathlib import Path

from timing import FARM, time_command

from farm.report.numbers import estimate, number

CONFIG = Path(__file__).absolute().parent.parent / "configs" / "economy-small.yaml"


def run(folder: Path, *arguments: object) -> dict:
    timed = time_command(FARM, *arguments, "--json", cwd=folder)
    print(f"\nfarm {' '.join(map(str, arguments))}")
    print(f"{timed.seconds:.0f} s, {timed.cpu_seconds:.0f} s of CPU", flush=True)
    return timed.json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="leave the runs in this folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        trained = run(folder, "selfplay", "--config", CONFIG, "--out", "runs/small", "--seed", arguments.seed)
        print(", ".join(f"{name} {number(value)}" for name, value in trained["metrics"].items()))
        for flags in ([], ["--deviator", "one", "--agent-type", "consumer", "--agent-type", "firm"]):
            for found in run(folder, "best-response", "runs/small", 100, *flags)["results"]:
                print(
                    f"{found['agent_type']:10} {found['checkpoint']:6} before {number(found['before']):>8}, "
                    f"improvement {estimate(found['improvement'], *found['ci'])}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
