"""Steps a second for a masked and a recurrent policy: SB3's own evaluation against `farm eval`.

python benchmarks/masked_recurrent.py    # about 90 seconds

farm is timed as a whole command on all cores, with the environment left in Python, and the peer without its
start-up. The policies have SB3's default sizes and no training, which does not change what a step costs.
"""

import contextlib
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import gymnasium as gym
from timing import Timed, figure, print_ratios, time_farm

FIRST_EPISODES = 1000


class MaskedTaxi(gym.Wrapper):
    def __init__(self) -> None:
        super().__init__(gym.make(max(name for name in gym.registry if name.startswith("Taxi-v"))))

    def action_masks(self) -> Any:
        taxi: Any = self.unwrapped
        return taxi.action_mask(taxi.s)


@dataclass(frozen=True)
class Case:
    model: Any
    flags: list[str]
    make_env: Callable[[], Any]
    evaluate: Callable[..., Any]


def masked() -> Case:
    from sb3_contrib import MaskablePPO
    from sb3_contrib.common.maskable.evaluation import evaluate_policy

    model = MaskablePPO("MlpPolicy", MaskedTaxi(), seed=0)
    flags = ["--env", "masked_recurrent:MaskedTaxi"]
    return Case(model, flags, MaskedTaxi, evaluate_policy)


def recurrent() -> Case:
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.evaluation import evaluate_policy

    model = RecurrentPPO("MlpLstmPolicy", "Pendulum-v1", seed=0)
    return Case(model, ["--env", "Pendulum-v1"], lambda: gym.make("Pendulum-v1"), evaluate_policy)


CASES = {"masked": masked, "recurrent": recurrent}


class TimeIsUp(Exception):
    pass


def peer_rate(case: Case, threads: int, seconds: float) -> float:
    import torch

    torch.set_num_threads(threads)
    env, times = case.make_env(), []

    def count_step(*_: object) -> None:
        times.append(time.perf_counter())
        if times[-1] - times[0] > seconds:
            raise TimeIsUp

    with contextlib.suppress(TimeIsUp):
        case.evaluate(case.model, env, 10**6, callback=count_step, warn=False)
    env.close()
    return len(times) / (times[-1] - times[0])


def run_farm(case: Case, model: Path, episodes: int) -> Timed:
    flags = [*case.flags, "--engine", "gymnasium", "--deterministic", "--episodes", episodes]
    return time_farm("eval", model, *flags, cwd=Path(__file__).parent)


def run_farm_for(case: Case, seconds: float) -> Timed:
    with tempfile.TemporaryDirectory() as scratch:
        case.model.save(model := Path(scratch, "model.zip"))
        run_farm(case, model, 1)  # Fills the caches.
        start_up = run_farm(case, model, 1).seconds
        working = max(run_farm(case, model, FIRST_EPISODES).seconds - start_up, seconds / 20)
        return run_farm(case, model, round(FIRST_EPISODES * max(1, (seconds - start_up) / working)))


@click.command(help=__doc__)
@click.option("--seconds", default=20.0, show_default=True, help="About how long farm runs for each policy.")
@click.option("--only", type=click.Choice(list(CASES)), multiple=True)
def main(seconds: float, only: tuple[str, ...]) -> None:
    import torch

    all_threads = torch.get_num_threads()
    for name in only or CASES:
        case = CASES[name]()
        rates = {
            f"SB3, {threads} torch threads": [peer_rate(case, threads, seconds / 8)]
            for threads in sorted({1, all_threads})
        }
        run = run_farm_for(case, seconds)
        steps = run.json["steps"]
        print(f"\n{name}: {figure(steps)} steps in {run.seconds:.1f} s")
        print_ratios("steps a second", {"farm": [steps / run.seconds], **rates})


if __name__ == "__main__":
    main()
