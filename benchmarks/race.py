"""Checks `farm compare --race` against a full comparison, on the checkpoints of one real training run.

It trains PPO once, and keeps the checkpoints in farm's cache folder. It fails if a race takes over a quarter
of the episodes, or picks a checkpoint that the full comparison can tell from its best.

python benchmarks/race.py
"""

import shutil
import sys
from pathlib import Path

import click
from timing import time_farm

from farm.files import cache_folder

ENVS = 16
STEPS_BETWEEN_CHECKPOINTS = 4096
MOST_SHARE = 0.25


def train(env_id: str, checkpoints: int, folder: Path) -> None:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import CheckpointCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    env = VecNormalize(make_vec_env(env_id, ENVS, seed=0))
    model = PPO("MlpPolicy", env, n_steps=256, batch_size=256, n_epochs=4, seed=0, device="cpu")
    saver = CheckpointCallback(STEPS_BETWEEN_CHECKPOINTS // ENVS, str(partial), save_vecnormalize=True)
    model.learn(checkpoints * STEPS_BETWEEN_CHECKPOINTS, saver)
    partial.rename(folder)


@click.command(help=__doc__)
@click.option("--env", default="Acrobot-v1", show_default=True)
@click.option("--checkpoints", default=30, show_default=True)
@click.option("--episodes", default=1000, show_default=True, help="For each checkpoint, in full.")
@click.option("--seeds", default=5, show_default=True, help="How many times to race.")
def main(env: str, checkpoints: int, episodes: int, seeds: int) -> None:
    folder = cache_folder("benchmarks") / f"ppo-{env}-{checkpoints}"
    if not folder.is_dir():
        print(f"Training {checkpoints} checkpoints into {folder}", file=sys.stderr)
        train(env, checkpoints, folder)
    print("seed  episodes  steps  rank of the pick  behind the best by  told from the best")
    missed = 0
    for seed in range(seeds):
        arguments = ["compare", folder, "--env", env, "--episodes", episodes, "--seed", seed]
        full, race = time_farm(*arguments).json, time_farm(*arguments, "--race").json
        names = [result["policy"] for result in full["results"]]
        pairs = (pair for pair in full["pairs"] if (pair["a"], pair["b"]) == (names[0], race["pick"]))
        gap = next(pairs, {"difference": 0.0, "significant": False})
        share = race["episodes"] / full["episodes"]
        missed += share > MOST_SHARE or gap["significant"]
        rank = names.index(race["pick"]) + 1
        print(
            f"{seed:4}  {share:8.1%}  {race['steps'] / full['steps']:5.1%}  {rank:16}"
            f"  {gap['difference']:18.2f}  {'yes' if gap['significant'] else 'no':>18}"
        )
    if missed:
        sys.exit(f"{missed} of {seeds} races missed the target.")


if __name__ == "__main__":
    main()
