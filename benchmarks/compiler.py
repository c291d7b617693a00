"""Times `--engine compiled` against `--engine gymnasium`, with a row for each of 22 environments.

The policy is an untrained 64-64 PPO network that samples its actions. Each engine gets as many episodes as
make a whole command last about `--seconds`. The limit is the rate of that policy alone on the same cores.
It fails if a target is missed, or if an export differs.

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

import click
import numpy as np
from msgspec.structs import replace
from timing import FARM, figure, time_command, time_farm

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
MOST_STEPS = 1000


@dataclass(frozen=True)
class Case:
    env: str
    arguments: dict = field(default_factory=dict)
    wrappers: tuple[str, ...] = ()
    is_fresh: bool = False

    def flags(self) -> list[object]:
        flags = [
            "--env",
            self.env,
            "--stochastic",
            "--max-steps",
            MOST_STEPS,
            *["--fresh-envs"] * self.is_fresh,
        ]
        flags += [f"--env-arg={key}={value}" for key, value in self.arguments.items()]
        return flags + [f"--wrapper={wrapper}" for wrapper in self.wrappers]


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
    PPO("MlpPolicy" if env.observation_space.shape is not None else "MultiInputPolicy", env, seed=0).save(
        path
    )
    return path


def command_rate(command: list[object], seconds: float) -> tuple[float, str]:
    """Steps a second of a whole command that lasts about this long, and what it says of compiling."""
    episodes, least = 50, math.inf
    while (run := time_farm(*command, "--episodes", episodes, cwd=HERE)).seconds < 0.7 * seconds:
        least = min(least, run.seconds)
        episodes = math.ceil(episodes * min(30, (seconds - least) / max(run.seconds - least, 1e-3)))
    return run.json["steps"] / run.seconds, run.json["compiled"]


def plan(case: Case, policy: Path, engine: str, helper: Helper) -> tuple:
    """The spec and its files."""
    options = {"engine": engine, "env_args": case.arguments, "wrappers": case.wrappers, "verify": 0}
    options |= {"fresh_envs": case.is_fresh, "deterministic": False, "max_steps": MOST_STEPS}
    planner = Planner(helper)
    (spec,) = planner.plan(
        *read_call(policy, case.env, options, policy.parent, SimpleNamespace(planner=planner))
    )
    return spec, {key: Path(file.path) for key, file in spec.files(helper).items()}


def steady_rate(spec, files: dict, seconds: float) -> tuple[float, str]:
    """Steps in a second of this process's CPU, once the environment is open."""
    runner, episodes = open_runner(spec, 0, files), 64
    runner.run(Batch(0, 32))
    while True:
        began = time.process_time()
        rows = runner.run(Batch(0, episodes))
        if (spent := time.process_time() - began) > 0.5 * seconds:
            close_slots()
            return rows.columns["length"].sum() / spent, rows.computed_by.partition(": ")[2]
        episodes = math.ceil(episodes * min(30, seconds / spent))


def have_same_rows(spec, files: dict, episodes: int) -> bool:
    specs = (replace(spec, backends=names) for names in (["compiled", "gymnasium"], ["gymnasium"]))
    ours, theirs = (open_runner(each, 0, files).run(Batch(0, episodes)).columns for each in specs)
    return {name: column.tobytes() for name, column in ours.items()} == {
        name: column.tobytes() for name, column in theirs.items()
    }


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


def export_digests(command: list[object], episodes: int, folder: Path) -> set[str]:
    digests = set()
    for engine, workers in (("gymnasium", 2), ("compiled", 1), ("compiled", 3)):
        run = folder / f"{engine}-{workers}"
        time_command(
            FARM,
            *command,
            "--engine",
            engine,
            "--workers",
            workers,
            "--episodes",
            episodes,
            "--out",
            run,
            cwd=HERE,
        )
        digests.add(hashlib.sha256(time_command(FARM, "export", run).output.encode()).hexdigest())
    return digests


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
@click.option(
    "--same-bytes", default=0, metavar="EPISODES", help="Also compare exports, with 1 and 3 workers."
)
@click.option("--in-process", is_flag=True, help="Time one warm runner by its CPU time, not whole commands.")
def main(names: tuple[str, ...], seconds: float, workers: int, same_bytes: int, in_process: bool) -> None:
    warnings.simplefilter("ignore")
    ratios, faults, helper = {}, [], Helper()
    print(f"{'steps a second':22} {'gymnasium':>10} {'compiled':>10} {'ratio':>7} {'limit':>8}")
    for name in names or cases():
        case = cases()[name]
        with tempfile.TemporaryDirectory() as scratch:
            policy = save_policy(case, Path(scratch) / "ppo.zip")
            command = ["eval", policy, *case.flags()]
            spec, files = plan(case, policy, "gymnasium", helper)
            (python, _), (ours, remark) = (
                steady_rate(replace(spec, backends=[*dict.fromkeys([engine, "gymnasium"])]), files, seconds)
                if in_process
                else command_rate([*command, "--engine", engine, "--workers", workers], seconds)
                for engine in ("gymnasium", "compiled")
            )
            limit = policy_rate(Network.load(files["network"])) * (1 if in_process else workers)
            ratios[name] = ours / python
            print(
                f"{name:22} {figure(python):>10} {figure(ours):>10} {figure(ours / python):>7}",
                f"{figure(limit):>8}  {remark}",
                flush=True,
            )
            if same_bytes and in_process and not have_same_rows(spec, files, same_bytes):
                faults.append(f"The rows of {name} differ.")
            if same_bytes and not in_process and len(export_digests(command, same_bytes, Path(scratch))) > 1:
                faults.append(f"The exports of {name} differ.")
            if name == "Warehouse" and not in_process:
                print_start_up(command)
    helper.close()
    mean = statistics.geometric_mean(ratios.values())
    print(f"The geometric mean of the ratios is {figure(mean)}.")
    if mean < LEAST_MEAN or ratios.get("Warehouse", math.inf) < LEAST_FOR_WAREHOUSE:
        faults.append(
            f"The targets are {LEAST_FOR_WAREHOUSE} times for Warehouse, and {LEAST_MEAN} for the mean."
        )
    sys.exit(" ".join(faults) or None)


if __name__ == "__main__":
    main()
