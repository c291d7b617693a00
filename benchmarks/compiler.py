"""Times `--engine compiled` against `--engine gymnasium`, with a row for each of 22 environments.

The policy is an untrained 64-64 PPO network that samples its actions. Each engine gets as many episodes as
make a whole command last about `--seconds`. The limit is the rate of that policy alone on the same cores.
The Python run has at least `--same-bytes` episodes, and its export is compared with those of compiled runs on
1 and 3 workers. It fails if an export differs, or if a ratio is under its floor. It takes about 25 minutes.

python benchmarks/compiler.py [NAME...]
"""

import hashlib
import math
import statistics
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import click
import numpy as np
from msgspec.structs import replace
from timing import FARM, Timed, figure, time_command, time_farm

from farm.api.evaluation import read_call
from farm.envs.factory import make_env
from farm.envs.spec import EnvSpec
from farm.helper import Helper
from farm.inputs.wrappers import WrapperSpec
from farm.kernels.codegen.flow import loop
from farm.kernels.codegen.kernel import Kernel
from farm.kernels.codegen.memory import local_array
from farm.kernels.codegen.values import constant
from farm.kernels.dense import TILE
from farm.kernels.network import Network
from farm.kernels.policy import POLICY, PackedPolicy, decide
from farm.rollout.planner import Planner
from farm.rollout.runner import close_slots, open_runner
from farm.work import Batch

HERE = Path(__file__).parent
LEAST_FOR_WAREHOUSE, LEAST_MEAN = 30, 10
MOST_STEPS = 250
MOST_EPISODES = 10_000_000


@dataclass(frozen=True)
class Case:
    env: str
    arguments: dict = field(default_factory=dict)
    wrappers: tuple[str, ...] = ()
    is_fresh: bool = False

    def flags(self) -> list[object]:
        flags = ["--env", self.env, "--stochastic", "--max-steps", MOST_STEPS]
        flags += ["--fresh-envs"] * self.is_fresh
        flags += [f"--env-arg={key}={value}" for key, value in self.arguments.items()]
        return flags + [f"--wrapper={wrapper}" for wrapper in self.wrappers]


class Outcome(NamedTuple):
    ratio: float
    has_same_bytes: bool


def cases() -> dict[str, Case]:
    found = {"Warehouse": Case("peers.warehouse:Warehouse")}
    stock = (
        "FrozenLake8x8-v1 Taxi-v4 CliffWalking-v1 CartPole-v1 Acrobot-v1 Pendulum-v1 MountainCarContinuous-v0"
    )
    found |= {name.partition("-")[0]: Case(name) for name in stock.split()}
    # SB3 takes neither a Tuple observation nor an action without bounds.
    found["Blackjack"] = Case("Blackjack-v1", wrappers=("gymnasium.wrappers:FlattenObservation",))
    several = (
        "deep-sea-treasure resource-gathering fishwood breakable-bottles fruit-tree four-room mo-mountaincar"
    )
    linear = ("mo_gymnasium.wrappers:LinearReward",)
    found |= {name: Case(f"{name}-v0", wrappers=linear) for name in several.split()}
    found["water-reservoir"] = Case("water-reservoir-v0", {"normalized_action": True}, linear)
    for game in ("breakout", "freeway", "space_invaders", "asterix", "seaquest"):
        found[game.title().replace("_", "")] = Case("minatar.gym:BaseEnv", {"game": game}, is_fresh=True)
    return found


def save_policy(case: Case, path: Path) -> Path:
    from stable_baselines3 import PPO

    spec = EnvSpec(
        id=case.env, arguments=case.arguments, wrappers=[WrapperSpec(each) for each in case.wrappers]
    )
    env = make_env(spec, None)[0]
    kind = "MultiInputPolicy" if env.observation_space.shape is None else "MlpPolicy"
    PPO(kind, env, seed=0).save(path)
    return path


def plan(case: Case, policy: Path, helper: Helper) -> tuple:
    """The spec and its files."""
    options = {"engine": "gymnasium", "env_args": case.arguments, "wrappers": case.wrappers, "verify": 0}
    options |= {"fresh_envs": case.is_fresh, "deterministic": False, "max_steps": MOST_STEPS}
    planner = Planner(helper)
    (spec,) = planner.plan(
        *read_call(policy, case.env, options, policy.parent, SimpleNamespace(planner=planner))
    )
    return spec, {key: Path(file.path) for key, file in spec.files(helper).items()}


def episodes_a_second(spec, files: dict, engine: str) -> float:
    """Of one warm runner in this process. It sizes the timed commands."""
    runner = open_runner(replace(spec, backends=[*dict.fromkeys([engine, "gymnasium"])]), 0, files)
    runner.run(Batch(0, 32))
    episodes = 64
    while True:
        began = time.process_time()
        runner.run(Batch(0, episodes))
        if (spent := time.process_time() - began) > 0.15:
            close_slots()
            return episodes / spent
        episodes *= 4


def _decide_often(policy, rounds) -> None:
    seeds, steps, unusable = local_array(np.int64, TILE), local_array(np.int64, TILE), local_array(bool, TILE)
    for _ in loop(rounds):
        decide(policy, seeds, steps, constant(TILE, np.int64), unusable)


def policy_rate(network: Network) -> float:
    """Of one core."""
    policy, kernel = PackedPolicy.of(network, False), Kernel(_decide_often, [POLICY, int])
    kernel.call(policy.record, 1)
    began = time.process_time()
    kernel.call(policy.record, 3000)
    return 3000 * TILE / (time.process_time() - began)


def evaluate(command: list[object], engine: str, workers: int, episodes: int, out: Path) -> Timed:
    flags = ["--engine", engine, "--workers", workers, "--episodes", episodes, "--out", out, "--json"]
    return time_command(FARM, *command, *flags, cwd=HERE)


def export_digest(run: Path) -> str:
    return hashlib.sha256(time_command(FARM, "export", run).output.encode()).hexdigest()


def measure(name: str, case: Case, seconds: float, workers: int, same_bytes: int, folder: Path) -> Outcome:
    """Prints the environment's row."""
    policy = save_policy(case, folder / "ppo.zip")
    command = ["eval", policy, *case.flags()]
    with Helper() as helper:
        spec, files = plan(case, policy, helper)
    python_episodes, compiled_episodes = (
        min(math.ceil(episodes_a_second(spec, files, engine) * workers * 0.8 * seconds), MOST_EPISODES)
        for engine in ("gymnasium", "compiled")
    )
    python_episodes = max(python_episodes, same_bytes)
    python = evaluate(command, "gymnasium", workers, python_episodes, folder / "python")
    digests = {export_digest(folder / "python")}
    for count in (1, 3):
        evaluate(command, "compiled", count, python_episodes, folder / f"on-{count}")
        digests.add(export_digest(folder / f"on-{count}"))
    compiled = evaluate(command, "compiled", workers, compiled_episodes, folder / "compiled")
    slow, fast = (run.json["steps"] / run.seconds for run in (python, compiled))
    limit = policy_rate(Network.load(files["network"])) * workers
    print(
        f"| {name} | {figure(slow)} | {figure(fast)} | **{figure(fast / slow)}** | {figure(limit)} |",
        f"{python.seconds:.0f} s and {compiled.seconds:.0f} s; {python_episodes:,} episodes compared;",
        f"compiled {compiled.json['compiled']}",
        flush=True,
    )
    if name == "Warehouse":
        print_start_up(command)
    return Outcome(fast / slow, has_same_bytes=len(digests) == 1)


def print_start_up(command: list[object]) -> None:
    """What compiling Warehouse costs, and what `auto` costs a short run."""
    short = [*command, "--episodes", 100]
    with tempfile.TemporaryDirectory() as cache:
        time_farm(*short, "--engine", "gymnasium", cwd=HERE, FARM_CACHE=cache)
        plain, cold = (
            time_farm(*short, "--engine", e, cwd=HERE, FARM_CACHE=cache) for e in ("gymnasium", "compiled")
        )
    print(f"Compiling Warehouse with no machine code cached adds {figure(cold.seconds - plain.seconds)} s.")
    times = [
        [time_farm(*short, "--engine", e, cwd=HERE).seconds for e in ("auto", "gymnasium")] for _ in range(5)
    ]
    auto, python = map(statistics.median, zip(*times, strict=True))
    print(f"100 episodes of it take {figure(auto / python)} times as long under auto as under gymnasium.")


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(cases())))
@click.option("--seconds", default=20.0, show_default=True)
@click.option("--workers", default=2, show_default=True)
@click.option("--same-bytes", default=10_000, show_default=True, metavar="EPISODES")
def main(names: tuple[str, ...], seconds: float, workers: int, same_bytes: int) -> None:
    warnings.simplefilter("ignore")
    outcomes = {}
    print("| Environment | `gymnasium` | `compiled` | Ratio | Limit |")
    for name in names or cases():
        with tempfile.TemporaryDirectory() as scratch:
            outcomes[name] = measure(name, cases()[name], seconds, workers, same_bytes, Path(scratch))
    mean = statistics.geometric_mean(each.ratio for each in outcomes.values())
    print(f"The geometric mean of the ratios is {figure(mean)}.")
    faults = [f"The exports of {name} differ." for name, each in outcomes.items() if not each.has_same_bytes]
    if mean < LEAST_MEAN:
        faults.append(f"The mean is under {LEAST_MEAN}.")
    if "Warehouse" in outcomes and outcomes["Warehouse"].ratio < LEAST_FOR_WAREHOUSE:
        faults.append(f"Warehouse is under {LEAST_FOR_WAREHOUSE}.")
    sys.exit(" ".join(faults) or None)


if __name__ == "__main__":
    main()
