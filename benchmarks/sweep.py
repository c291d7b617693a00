"""Times a sweep of Pendulum's gravity and mass against one evaluation, and against a shell loop.

The evaluation plays as many episodes as the sweep. The loop runs `farm eval --set` for each cell, and is
timed on a sample of them. It fails if the sweep has under 70% of the evaluation's rate, or a mean that
differs from the loop's.

python benchmarks/sweep.py POLICY
"""

import sys
from collections import defaultdict

import click
from timing import print_ratios, time_farm

LEAST_SHARE = 0.7


@click.command(help=__doc__)
@click.argument("policy")
@click.option("--side", default=20, show_default=True, help="Values of each of the two conditions.")
@click.option("--episodes", default=1000, show_default=True, help="For each cell.")
@click.option("--looped", default=10, show_default=True, help="Cells that the shell loop is timed on.")
@click.option("--repeats", default=3, show_default=True)
@click.option("--engine", default="compiled", show_default=True)
def main(policy: str, side: int, episodes: int, looped: int, repeats: int, engine: str) -> None:
    common = [policy, "--env", "Pendulum-v1", "--engine", engine]
    grid = ["--vary", f"attr.g=5:15:{side}", "--vary", f"attr.m=0.5:1.5:{side}"]
    rates, cpu_rates = defaultdict(list), defaultdict(list)

    def timed(name: str, commands: list[list[object]]) -> list[dict]:
        runs = [time_farm(*command) for command in commands]
        steps = sum(run.json["steps"] for run in runs)
        rates[name].append(steps / sum(run.seconds for run in runs))
        cpu_rates[name].append(steps / sum(run.cpu_seconds for run in runs))
        return [run.json for run in runs]

    # Both start with a warm cache.
    time_farm("eval", *common, "--episodes", 2)
    time_farm("sweep", *common, "--episodes", 2, "--vary", "attr.g=9.5", "--vary", "attr.m=1.5")
    for _ in range(repeats):
        (swept,) = timed("farm sweep", [["sweep", *common, *grid, "--episodes", episodes]])
        timed("farm eval", [["eval", *common, "--episodes", episodes * (side**2 + 1)]])
    sample = swept["cells"][:: max(1, side**2 // looped + 1)]
    settings = [[f"--set={name}={value}" for name, value in cell["conditions"].items()] for cell in sample]
    alone = timed("shell loop", [["eval", *common, "--episodes", episodes, *each] for each in settings])
    print_ratios("steps a second", rates, "farm sweep")
    print_ratios("steps a second of CPU", cpu_rates, "farm sweep")
    if [each["results"][0]["mean"] for each in alone] != [cell["mean"] for cell in sample]:
        sys.exit("A cell's mean differs from that of `farm eval --set`.")
    if max(rates["farm sweep"]) < LEAST_SHARE * max(rates["farm eval"]):
        sys.exit(f"The sweep has under {LEAST_SHARE:.0%} of the evaluation's rate.")


if __name__ == "__main__":
    main()
