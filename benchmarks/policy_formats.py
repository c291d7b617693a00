"""Steps a second for policies that are not dense SB3 zips, each against a peer in the same run.

python benchmarks/policy_formats.py    # about 5 minutes

farm is timed as a whole command on all cores, with warm caches, and a process pool without its start-up.
`--cpu-time` counts steps for each second of CPU instead, which holds up better on a busy machine.
"""

import multiprocessing
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import numpy as np
from timing import figure, print_ratios, time_farm

HERE = Path(__file__).parent
CORES = len(os.sched_getaffinity(0))
GO1 = HERE.parent.parent / "shared" / "policies" / "go1"
_LOADER = """
import torch
from torch import nn

def load(path):
    network = nn.Sequential(nn.Linear(6, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 3))
    network.load_state_dict(torch.load(path))
    return network
"""

Rates = dict[str, list[float]]
Player = Callable[[int], Iterator[int]]
"""For a process's rank: plays on for ever, and yields how many steps it has just taken."""


@dataclass(frozen=True)
class Bench:
    scratch: Path
    seconds: float
    cpu_time: bool
    go1: Path

    def farm(self, *arguments: object, first: int) -> list[float]:
        """A run of about `seconds`, sized from one of `first` episodes."""

        def run(episodes: int) -> tuple[float, int]:
            timed = time_farm(
                "eval", *arguments, "--episodes", episodes, cwd=HERE, PYTHONPATH=str(self.scratch)
            )
            return timed.cpu_seconds / CORES if self.cpu_time else timed.seconds, timed.json["steps"]

        run(1)  # Fills the caches.
        start_up = run(1)[0]
        seconds, steps = run(first)
        if seconds < self.seconds:
            working = max(seconds - start_up, self.seconds / 50)
            seconds, steps = run(round(first * max(1, (self.seconds - start_up) / working)))
        print(
            f"  {figure(steps)} steps in {seconds:.1f} s, of which {start_up:.1f} s is start-up", flush=True
        )
        return [steps / seconds]

    def pool(self, player: Player) -> list[float]:
        """A process on each core."""
        play = partial(
            _play, player, self.seconds / 3, time.process_time if self.cpu_time else time.perf_counter
        )
        with ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn")) as processes:
            return [sum(processes.map(play, range(CORES)))]


def _play(player: Player, seconds: float, clock: Callable[[], float], rank: int) -> float:
    steps = player(rank)
    next(steps)
    began, total = clock(), 0
    while (taken := clock() - began) < seconds:
        total += next(steps)
    return total / taken


def acrobot(bench: Bench) -> list[tuple[Rates, str]]:
    """One untrained 64-64 network in four forms."""
    import torch
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "Acrobot-v1", seed=0)
    network = torch.nn.Sequential(*model.policy.mlp_extractor.policy_net, model.policy.action_net)
    model.save(bench.scratch / "acrobot.zip")
    torch.jit.script(network).save(bench.scratch / "acrobot.pt")
    torch.onnx.export(network, (torch.zeros(1, 6),), bench.scratch / "acrobot.onnx", dynamo=False)
    torch.save(network.state_dict(), bench.scratch / "acrobot.pth")
    (bench.scratch / "acrobot_loader.py").write_text(_LOADER)
    policies = {
        "SB3 zip": [bench.scratch / "acrobot.zip"],
        "ONNX": [bench.scratch / "acrobot.onnx"],
        "TorchScript": [bench.scratch / "acrobot.pt"],
        "--loader": [bench.scratch / "acrobot.pth", "--loader", "acrobot_loader:load"],
    }
    rates = {name: bench.farm(*each, "--env", "Acrobot-v1", first=20_000) for name, each in policies.items()}
    return [({name: rates[name], "SB3 zip": rates["SB3 zip"]}, name) for name in list(rates)[1:]]


def go1(bench: Bench) -> list[tuple[Rates, str]]:
    """MuJoCo Playground's policy for the Unitree Go1."""
    if not (bench.go1 / "policy.onnx").is_file():
        sys.exit(f"{bench.go1} lacks policy.onnx and scene.xml. Name their folder with --go1.")
    flags = ["--env", "go1:Go1", "--env-arg", f"scene={bench.go1 / 'scene.xml'}"]
    rates = {
        "farm": bench.farm(bench.go1 / "policy.onnx", *flags, first=100),
        "bare env.step loop": bench.pool(partial(_go1_player, bench.go1, True)),
        "process pool with onnxruntime": bench.pool(partial(_go1_player, bench.go1, False)),
    }
    return [(rates, "farm")]


def _go1_player(folder: Path, replays: bool, rank: int) -> Iterator[int]:
    """The bare loop replays the policy's first episode, since what a step costs depends on the state."""
    import onnxruntime
    from go1 import ACTIONS, Go1

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, env = (
        onnxruntime.InferenceSession(folder / "policy.onnx", options),
        Go1(str(folder / "scene.xml")),
    )
    actions: list[np.ndarray] = []
    while True:
        observation, _ = env.reset(seed=rank)
        if replays and actions:
            for action in actions:
                env.step(action)
        else:
            for _ in range(ACTIONS):
                actions.append(session.run(None, {"obs": observation[None]})[0][0])
                observation = env.step(actions[-1])[0]
        yield ACTIONS


def recurrent(bench: Bench) -> list[tuple[Rates, str]]:
    """An untrained RecurrentPPO of the default size, on farm's kernel and in torch."""
    from sb3_contrib import RecurrentPPO

    RecurrentPPO("MlpLstmPolicy", "Pendulum-v1", seed=0).save(model := bench.scratch / "recurrent.zip")
    rates = {
        "farm": bench.farm(model, "--env", "Pendulum-v1", first=2000),
        "farm --kernel dense": bench.farm(model, "--env", "Pendulum-v1", "--kernel", "dense", first=1000),
    }
    return [(rates, "farm")]


CASES = {"acrobot": acrobot, "go1": go1, "recurrent": recurrent}


@click.command(help=__doc__)
@click.option("--seconds", default=30.0, show_default=True, help="About how long each of farm's runs takes.")
@click.option("--only", type=click.Choice(list(CASES)), multiple=True)
@click.option("--cpu-time", is_flag=True, help="Count CPU time, shared among the cores, not the clock's.")
@click.option("--go1", "folder", type=Path, default=GO1, help="The folder with the Go1's policy and scene.")
def main(seconds: float, only: Sequence[str], cpu_time: bool, folder: Path) -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), seconds, cpu_time, folder.absolute())
        for name in only or CASES:
            print(f"\n{name}: {CASES[name].__doc__}")
            for rates, ours in CASES[name](bench):
                print_ratios("steps a second", rates, ours)


if __name__ == "__main__":
    main()
