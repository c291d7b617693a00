"""Moves a second in a tournament of 20 MaskablePPO checkpoints on Connect Four, against two plain loops.

    python benchmarks/tournament.py [--episodes 200] [--seconds 5]

farm is timed as a whole command, once its cache holds the policies. Each plain loop runs on every core at
once, without its start-up. The bare one plays moves that it was given, so it has no policy at all. The
checkpoints are synthetic: they have SB3's default sizes and no training, which does not change a move's cost.
"""

import argparse
import itertools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo.classic.connect_four import connect_four
from timing import print_ratios, time_farm

CHECKPOINTS = 20


def save_checkpoints(folder: Path) -> None:
    import torch
    from sb3_contrib import MaskablePPO

    torch.manual_seed(0)
    game = connect_four.env()
    env = gym.Env()
    env.observation_space = game.observation_space("player_0")["observation"]
    env.action_space = game.action_space("player_0")
    for number in range(1, CHECKPOINTS + 1):
        model = MaskablePPO("MlpPolicy", env)
        model.num_timesteps = 1000 * number
        model.save(folder / f"model_{model.num_timesteps}_steps.zip")


def play(env: Any, choose: Callable[[str, Any], int]) -> list[int]:
    """The loop of PettingZoo's manual. Returns the moves."""
    moves = []
    env.reset()
    for agent in env.agent_iter():
        observation, _, terminated, truncated, _ = env.last()
        if terminated or truncated:
            env.step(None)
        else:
            moves.append(choose(agent, observation))
            env.step(moves[-1])
    return moves


def bare_chooser(folder: Path) -> Callable[[str, Any], int]:
    env, rng = connect_four.env(), np.random.default_rng(0)
    games = [play(env, lambda _, seen: int(rng.choice(seen["action_mask"].nonzero()[0]))) for _ in range(200)]
    moves = itertools.cycle(itertools.chain(*games))
    return lambda agent, observation: next(moves)


def predict_chooser(folder: Path) -> Callable[[str, Any], int]:
    import torch
    from sb3_contrib import MaskablePPO

    torch.set_num_threads(1)
    models = {
        f"player_{seat}": MaskablePPO.load(folder / f"model_{seat + 1}000_steps.zip") for seat in (0, 1)
    }
    return lambda agent, seen: int(
        models[agent].predict(seen["observation"], action_masks=seen["action_mask"])[0]
    )


def time_loop(
    make_chooser: Callable[[Path], Any], folder: Path, seconds: float, start: Any
) -> tuple[float, float]:
    """Moves a second, by the clock and by CPU time."""
    env, choose, moves = connect_four.env(), make_chooser(folder), 0
    start.wait()
    began, cpu_began = time.perf_counter(), time.process_time()
    while time.perf_counter() - began < seconds:
        moves += len(play(env, choose))
    return moves / (time.perf_counter() - began), moves / (time.process_time() - cpu_began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    context = multiprocessing.get_context("spawn")
    by_clock, by_cpu = {}, {}
    with tempfile.TemporaryDirectory() as scratch, context.Manager() as manager, context.Pool(cores) as pool:
        folder = Path(scratch)
        pool.apply(save_checkpoints, [folder])
        command = [
            "tournament",
            folder,
            "--game",
            "classic/connect_four_v3",
            "--stochastic",
            "--workers",
            cores,
        ]
        first = time_farm(*command, "--episodes", 1)
        timed = time_farm(*command, "--episodes", options.episodes)
        by_clock["farm"] = [timed.json["steps"] / timed.seconds]
        by_cpu["farm"] = [timed.json["steps"] / timed.cpu_seconds]
        for name, chooser in (("bare game loop", bare_chooser), ("loop with predict", predict_chooser)):
            rates = np.array(
                pool.starmap(time_loop, [(chooser, folder, options.seconds, manager.Barrier(cores))] * cores)
            )
            by_clock[name], by_cpu[name] = [rates[:, 0].sum()], [rates[:, 1].mean()]
    games = len(timed.json["matches"]) * options.episodes
    print(f"With a cold cache, one game in each seating took {first.seconds:.1f} s.")
    print(f"{games:,} games took {timed.seconds:.1f} s.\n")
    print_ratios(f"moves a second on {cores} cores", by_clock)
    print()
    print_ratios("moves a CPU second", by_cpu)


if __name__ == "__main__":
    main()
