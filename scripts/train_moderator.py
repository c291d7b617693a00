"""Trains a MaskablePPO moderator to agree with the ladder, in under a minute on one core."""

import argparse
import sys
from pathlib import Path

import gymnasium as gym
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_util import make_vec_env

from farm import BadInput
from farm.domains.moderation import ENV_ID
from farm.domains.moderation.rules import LANGUAGES
from farm.files import expand_home


def train(data: Path, steps: int, languages: str = ",".join(LANGUAGES), seed: int = 0) -> MaskablePPO:
    torch.set_num_threads(1)
    env = make_vec_env(lambda: gym.make(ENV_ID, data=data, languages=languages), n_envs=16, seed=seed)
    # The ladder keeps a ledger of its own, so an action earns nothing later and little needs discounting.
    settings = {"n_steps": 64, "batch_size": 256, "n_epochs": 4, "gamma": 0.1, "learning_rate": 3e-3}
    model = MaskablePPO("MultiInputPolicy", env, ent_coef=0.3, seed=seed, device="cpu", **settings)
    return model.learn(steps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data/synthetic"))
    parser.add_argument("--languages", default=",".join(LANGUAGES))
    parser.add_argument("--steps", type=lambda text: int(float(text)), default=60_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--to", type=Path, default=Path("moderator.zip"))
    arguments = parser.parse_args()
    target = expand_home(arguments.to)
    target = target if target.suffix else target.with_suffix(".zip")
    try:
        if target.exists():
            raise BadInput(f"{target} exists, and is not overwritten. Name another file with --to.")
        train(arguments.data, arguments.steps, arguments.languages, arguments.seed).save(target)
    except BadInput as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    print(f"Wrote {target}.")
