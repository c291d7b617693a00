"""What every row needs: the agents, a scratch folder, farm's command and a fresh process for each peer."""

import multiprocessing
import pkgutil
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.peers.workloads import Agent, Workload
from benchmarks.timing import Timed, time_farm

ROOT = Path(__file__).parents[2]
_ATARI_FLAGS = (
    "--wrapper",
    "stable_baselines3.common.atari_wrappers:AtariWrapper",
    "--frame-stack",
    "4",
    "--stochastic",
)


@dataclass(frozen=True)
class Bench:
    zoo: Path
    scratch: Path
    seconds: float
    """Of one run of farm."""
    repeats: int

    @property
    def peer_seconds(self) -> float:
        """The least. A peer's start-up is not timed, so it needs no long run to spread it over."""
        return self.seconds / 10

    def agent(self, workload: Workload) -> Agent:
        """It is made here if the Zoo's folder lacks it."""
        folder, flags = self.zoo / workload.agent, ("--env", workload.env)
        name = folder.name.removesuffix("_1")
        if (model := folder / f"{name}.zip").is_file():
            statistics = folder / name / "vecnormalize.pkl"
            return Agent(workload, model, statistics if statistics.exists() else None, flags)
        if workload.agent.startswith("sac/") or workload.gymnax:
            sys.exit(
                f"{model} is missing. docs/contributing/development.md says where to get the RL Zoo's agents."
            )
        model = self.scratch / f"{name}.zip"
        apart("making:make_agent", workload, model)
        return Agent(workload, model, flags=(*flags, *_ATARI_FLAGS * workload.is_atari))

    def farm(self, *arguments: object, cache: str = "cache") -> Timed:
        """`farm eval`, with this cache of the benchmark's own."""
        return time_farm("eval", *arguments, cwd=ROOT, FARM_CACHE=str(self.scratch / cache))


def apart(function: str, *arguments: Any) -> Any:
    """Calls `module:name` of this package in a process of its own, which leaves no thread behind."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.peers.stock", "torch._dynamo"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_call, function, arguments).result()


def _call(function: str, arguments: tuple[Any, ...]) -> Any:
    warnings.simplefilter("ignore")
    return pkgutil.resolve_name(f"benchmarks.peers.{function}")(*arguments)
