"""Times `farm compare` on 100 and on 1,000 synthetic checkpoints, with warm caches.

The checkpoints are untrained PPO models with weights of their own, kept in farm's cache folder. It fails
if ten times the checkpoints take over 11 times as long, or 250 MB.

python benchmarks/many_checkpoints.py
"""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import click
from timing import FARM, Timed, spread, time_command

from farm.files import cache_folder

ENV = "CartPole-v1"
COUNTS = (100, 1000)
MOST_RATIO = 11
MOST_MEGABYTES = 250


def save_checkpoints(count: int, folder: Path) -> None:
    import torch
    from stable_baselines3 import PPO

    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    model = PPO("MlpPolicy", ENV, seed=0, device="cpu")
    for number in range(1, count + 1):
        torch.nn.init.normal_(model.policy.action_net.weight)
        model.num_timesteps = 1000 * number
        model.save(partial / f"rl_model_{model.num_timesteps}_steps")
    partial.rename(folder)


def compare(folder: Path, *flags: object) -> Timed:
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"
        return time_command(FARM, "compare", folder, "--env", ENV, "--episodes", 100, "--out", run, *flags)


@click.command(help=__doc__)
@click.option("--repeats", default=3, show_default=True)
@click.option(
    "--json", "as_json", is_flag=True, help="Time --json, which holds every pair. It has no limits."
)
@click.option("--save", type=int, hidden=True)
def main(repeats: int, as_json: bool, save: int | None) -> None:
    folders = {count: cache_folder("benchmarks") / f"untrained-{ENV}-{count}" for count in COUNTS}
    if save:
        save_checkpoints(save, folders[save])
        return
    timings = {}
    for count, folder in folders.items():
        if not folder.is_dir():
            # In a process of its own, since a child's peak memory begins at that of its parent.
            time_command(sys.executable, __file__, "--save", count)
        compare(folder)
        timings[count] = [compare(folder, *["--json"] * as_json) for _ in range(repeats)]
    print("checkpoints               seconds           CPU seconds     MB")
    for count, runs in timings.items():
        seconds, cpu = spread([run.seconds for run in runs]), spread([run.cpu_seconds for run in runs])
        print(f"{count:11,}  {seconds:>20}  {cpu:>20}  {max(run.megabytes for run in runs):5.0f}")
    few, many = (statistics.median(run.seconds for run in runs) for runs in timings.values())
    print(f"Ten times the checkpoints take {many / few:.1f} times as long.")
    megabytes = max(run.megabytes for run in timings[COUNTS[-1]])
    sys.exit(not as_json and (many / few > MOST_RATIO or megabytes >= MOST_MEGABYTES))


if __name__ == "__main__":
    main()
